"""The sentences that lead the report and end a run: is the model better than its rivals?"""

from typing import Any, Literal, NamedTuple

from fourier_beam.models.errors import UsageError
from fourier_beam.operators.learning.metrics.baseline import task_for_one_value
from fourier_beam.operators.learning.metrics.published import TOLERATED_RATIO
from fourier_beam.operators.learning.metrics.running_mean import task_for_means
from fourier_beam.operators.learning.scores import labels_are_all_alike
from fourier_beam.operators.spec import Spec
from fourier_beam.pipelines.report import words

Tone = Literal["good", "bad", "neutral"]
_TONES: dict[str, Tone] = {"better": "good", "helps": "good", "worse": "bad", "hurts": "bad"}
# --base-rate is suggested if the warm-up raises the whole run's loss by more than this share.
_COSTLY_WARM_UP = 0.02
_NEARLY_ALL = 0.9
_SUSPECT_LOSS = 1.5  # For a baseline, as a multiple of the running mean's loss.


class Finding(NamedTuple):
    name: str  # Its id on the page.
    text: str
    tone: Tone


def tone_of(verdict: str) -> Tone:
    return _TONES.get(verdict, "neutral")


def of_rivals(spec: Spec, summary: dict[str, Any]) -> list[Finding]:
    """Against --baseline, and against the running mean, where the run has them."""
    gains = summary["gains"]
    findings = []
    if gain := gains.get("baseline"):
        column = f"“{gain['column']}”"
        loss_title = task_for_one_value(spec).loss_title
        finding = _against("baseline", column, column, loss_title, gain)
        if doubts := _doubts_of_baseline(spec, gains):
            tone = "neutral" if finding.tone == "good" else finding.tone
            finding = Finding(finding.name, " ".join([finding.text, *doubts]), tone)
        findings.append(finding)
    gain = gains.get("running_mean")
    if gain and labels_are_all_alike(spec, gain):
        text = f"Every label is the same, so there is nothing to learn; check {spec.target}."
        findings.append(Finding("constant", text, "bad"))
    elif gain:
        constant = "each class's running share" if spec.classes else "the running mean"
        loss_title = task_for_means(spec).loss_title
        findings.append(_against("constant", "a constant", constant, loss_title, gain))
    return findings


def _doubts_of_baseline(spec: Spec, gains: dict[str, Any]) -> list[str]:
    """Signs that its column holds something else, such as per cents or decisions."""
    gain = gains["baseline"]
    labelled = gain["lacking"] + gain["rival"]["labelled"]
    doubts = []
    if gain["lacking"] > (1 - _NEARLY_ALL) * labelled:
        doubts.append(
            f"It has no usable prediction for {gain['lacking'] / labelled:.0%} of the labels."
        )
    constant = gains.get("running_mean")
    if constant and constant["loss_name"] == gain["loss_name"] and constant["rival"]["loss"]:
        times = (gain["rival"]["loss"] or 0.0) / constant["rival"]["loss"]
        if times > _SUSPECT_LOSS:
            doubts.append(
                f"Its loss is {times:,.1f} times a constant's, so check that it is on the labels' "
                f"scale: {spec.objective.prediction_kind}."
            )
    return doubts


def _against(
    name: str, rival: str, predictor: str, loss_title: str, gain: dict[str, Any]
) -> Finding:
    """`rival` and `predictor` name the same, in the verdict and in the figures."""
    if gain["model"]["loss"] is None:
        return Finding(name, f"There is too little data to compare with {rival}.", "neutral")
    if gain["gain"] is None:
        return Finding(name, f"The model cannot beat {rival}, which makes no error.", "bad")
    is_behind = gain["gain"] < 0
    if gain["verdict"] == "better":
        opening = f"The model beats {rival}"
    elif gain["verdict"] == "worse":
        opening = f"The model loses to {rival}"
    elif gain["interval"] is None:
        opening = f"The run is too short for a verdict against {rival}"
    elif is_behind:
        opening = f"The model does not beat {rival}"
    else:
        opening = f"The model is not clearly better than {rival}"
    change = words.change(gain, f"with {predictor}")
    tone = "bad" if is_behind else tone_of(gain["verdict"])
    return Finding(name, f"{opening}: {loss_title} is {change}.", tone)


def of_published(spec: Spec, summary: dict[str, Any]) -> list[Finding]:
    """What was published on arrival, beside the predictions that all other figures score."""
    published = summary["published"]
    if not published or published["loss"] is None:
        return []
    in_order = published["in_order"]
    figures = (
        f"{spec.objective.loss_title} {words.number(published['loss'])} and calibration "
        f"{words.number(published['calibration'])}, against {words.number(in_order['loss'])} and "
        f"{words.number(in_order['calibration'])} had each event waited for its turn"
    )
    if published["loss"] <= TOLERATED_RATIO * in_order["loss"]:
        return [Finding("published", f"What was published has {figures}.", "neutral")]
    text = (
        f"What was published is worse than the other figures say: it has {figures}. "
        "The model was behind the events, as it is after a backlog."
    )
    return [Finding("published", text, "bad")]


def notes(spec: Spec, summary: dict[str, Any]) -> str:
    """Which events the scores and the gains leave out. Empty if none."""
    return " ".join(filter(None, [_warm_up_note(spec, summary), _earlier_note(spec, summary)]))


def _earlier_note(spec: Spec, summary: dict[str, Any]) -> str:
    gain = summary["gains"].get("running_mean")
    labelled = summary["after_warm_up"][spec.model]["labelled"]
    if not gain or gain["rival"]["labelled"] >= _NEARLY_ALL * labelled:
        return ""
    note = f"The gains cover only the newest {gain['rival']['labelled']:,} of {labelled:,} labels."
    if not summary["warm_up"]["labelled"]:
        note += " If an earlier release began this run, the other scores include its warm-up."
    return note


def _warm_up_note(spec: Spec, summary: dict[str, Any]) -> str:
    """Empty if no label was of the warm-up."""
    warm_up = summary["warm_up"]
    if not warm_up["labelled"]:
        return ""
    labels = words.counted(warm_up["labelled"], "labelled event")
    note = f"The scores leave out the warm-up: {labels}, predicted before any label was learned."
    if _needs_base_rate(spec, summary):
        rate = f"{warm_up['mean_label']:.3g}"
        note += (
            f" Their mean label was {rate} and their mean prediction "
            f"{warm_up['mean_prediction']:.3g}; to start nearer, give --base-rate {rate}."
        )
    return note


def _needs_base_rate(spec: Spec, summary: dict[str, Any]) -> bool:
    warm_up = summary["warm_up"]
    if not _takes_base_rate(spec) or warm_up["loss"] is None:
        return False
    lowest, highest = spec.objective.bounds
    suggested = float(f"{warm_up['mean_label']:.3g}")
    if not lowest < suggested < highest:
        return False
    is_far_off = abs(warm_up["mean_prediction"] - suggested) > abs(suggested) / 2
    later_loss = summary["after_warm_up"][spec.model]["loss"]
    is_costly = not later_loss or summary["metrics"]["loss"] > (1 + _COSTLY_WARM_UP) * later_loss
    return is_far_off and is_costly


def _takes_base_rate(spec: Spec) -> bool:
    try:
        spec.replace(base_rate=0.5)  # Every task that takes the flag takes this value.
    except UsageError:
        return False
    return True
