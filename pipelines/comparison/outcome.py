"""Which of two runs is better, and what a reader of that should know."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fourier_beam.models.cycles.durations import format_duration
from fourier_beam.models.errors import UsageError
from fourier_beam.operators.learning.summary import iso_seconds
from fourier_beam.pipelines.comparison.interval import Difference, LossSums
from fourier_beam.pipelines.comparison.matching import Fates, Matches
from fourier_beam.pipelines.comparison.rows import PartsMissingError, RunRows, Terms
from fourier_beam.pipelines.comparison.runs import Run, require_comparable, share

# If the runs disagree on more of the labels than this, their ids do not name the same events.
_MOST_OTHER_LABELS = 0.1
_SECONDS_BEFORE_RETRIES = (0.2, 2.0)  # In which a live job may finish merging its parts.


@dataclass(frozen=True)
class Outcome:
    runs: tuple[Run, Run]
    terms: Terms
    fates: Fates
    difference: Difference
    first_time: int  # Of the events that were scored.
    last_time: int
    # How many of them each run predicted before it had learned anything.
    guesses: tuple[int, int]

    @property
    def better(self) -> Run | None:
        """None unless the interval lies wholly on one side of zero."""
        if self.difference.interval is None:
            return None
        low, high = self.difference.interval
        if high < 0:
            return self.runs[0]
        return self.runs[1] if low > 0 else None

    def to_dict(self) -> dict[str, Any]:
        """What --json prints."""
        return {
            "events": self.fates.scored,
            "losses": self.difference.losses,
            "interval": self.difference.interval,
            "better": self.better.path if self.better else None,
            "loss_name": self.terms.task.loss_name,
            "weighted": self.terms.is_weighted,
            "first_time": iso_seconds(self.first_time),
            "last_time": iso_seconds(self.last_time),
            "waiting": self.fates.waiting,
            "unlabelled": self.fates.unlabelled,
            "other_label": self.fates.other_label,
        }

    def warnings(self) -> Iterator[str]:
        first, second = self.runs
        if self.fates.other_label:
            yield f"left out {self.fates.other_label:,} events whose labels differ between the runs"
        if share(first, second, "weight") and not self.terms.is_weighted:
            which = "either run" if self.terms.by_id else "both runs"
            yield (
                "the predictions lack the weights, so each event counts once; to weigh them, "
                f"give {which} --keep {first.spec.weight}"
            )
        elif (first.spec.weight or second.spec.weight) and not self.terms.is_weighted:
            yield "the runs differ in --weight, so each event counts once"
        if self.fates.unlabelled and any(run.ignores_silence for run in self.runs):
            yield (
                f"left out {self.fates.unlabelled:,} events with no label, since predict does not "
                "apply --missing-label; if they are negatives, label them so and predict again"
            )
        # Where positives are rare, even a few guesses may be much of a run's loss.
        for run, guesses in zip(self.runs, self.guesses, strict=True):
            if guesses > min(self.guesses):
                yield (
                    f"{run.path} predicted {guesses:,} of these events before it had learned "
                    "anything, which counts against it; start it with --init-from, or on history"
                )
        cycle = first.spec.cycle_length
        if self.last_time - self.first_time < cycle - first.spec.width:
            yield (
                f"these events span less than a cycle of {format_duration(cycle)}, and say "
                "nothing of the rest of it"
            )


def compare(first_path: str, second_path: str) -> Outcome:
    for seconds in _SECONDS_BEFORE_RETRIES:
        try:
            return _compare(first_path, second_path)
        except PartsMissingError:
            time.sleep(seconds)
    return _compare(first_path, second_path)


def _compare(first_path: str, second_path: str) -> Outcome:
    runs = first, second = Run.open(first_path), Run.open(second_path)
    require_comparable(first, second)
    terms = Terms.of(first, second)
    with Matches.of(RunRows(first, terms), RunRows(second, terms), terms) as matches:
        fates = matches.fates()
        _require_events(runs, terms, fates, matches)
        guesses = matches.guesses()
        sums = LossSums(fates.scored)
        for pairs in matches.scored():
            both_values = (pairs.first_values, pairs.second_values)
            losses = [terms.task.losses(values, pairs.label) for values in both_values]
            sums.add(pairs.time, pairs.weight, np.array(losses))
    if not sums.weight:
        raise UsageError("the events that both runs have all have a weight of zero")
    return Outcome(
        runs=runs,
        terms=terms,
        fates=fates,
        difference=sums.difference(),
        first_time=sums.first_time,
        last_time=sums.last_time,
        guesses=guesses,
    )


def _require_events(runs: tuple[Run, Run], terms: Terms, fates: Fates, matches: Matches) -> None:
    if not sum(fates):
        spans = [_span_text(matches.span(name)) for name in ("first", "second")]
        rule = "--id and time" if terms.by_id else "time"
        raise UsageError(
            f"the runs have no event with the same {rule}: {runs[0].path} has {spans[0]}, "
            f"and {runs[1].path} has {spans[1]}"
        )
    many_differ = fates.other_label > _MOST_OTHER_LABELS * (fates.other_label + fates.scored)
    if many_differ or matches.disagree_on_rare_labels():
        advice = "" if terms.by_id else "; give both runs --id, or the same input"
        raise UsageError(
            f"the runs have different labels for {fates.other_label:,} of the events that both "
            f"have, so they seem to be of different data{advice}"
        )
    if not fates.scored:
        cause = "still wait for their labels" if fates.waiting else "have no label"
        raise UsageError(f"the {sum(fates):,} events that both runs have {cause}")


def _span_text(span: tuple[int, int] | None) -> str:
    if span is None:
        return "no prediction"
    first, last = span
    return f"predictions from {iso_seconds(first)} to {iso_seconds(last)}"
