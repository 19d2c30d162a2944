"""`Scorer.rank` against Vowpal Wabbit's linear model, from Python: a part of `make serving`.

Each request has 500 candidates. Vowpal Wabbit gets a line for each, ready made, with the same
features and the time as sines. Neither making its lines nor sorting its results is timed.
"""

import json
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import vowpalwabbit

from benchmarks import ad_log
from benchmarks.commands import row
from benchmarks.workloads import AD_LOG, FLIGHTS, INTEGER_AD_LOG, Workload
from fourier_beam import Learner, Scorer, Spec

CANDIDATES = 500
_REQUESTS = 20  # Each has other rows, so that no cache has seen them all.
_ROUNDS = 15
_TRAINING_ROWS = 200_000
_PEER_TRAINING_ROWS = 20_000


@dataclass(frozen=True)
class Model:
    title: str
    work: Workload
    splits: Sequence[list[str]]  # In each, the fields of a candidate. The context has the others.
    settings: dict[str, Any] = field(default_factory=dict)


def _narrowed(work: Workload) -> Workload:
    """About as wide as the log of a news site: a count, and eight columns of ids."""
    return replace(work, numeric=ad_log.COUNTS[:1], categorical=ad_log.IDS[4::3])


_NARROW = _narrowed(AD_LOG)
_ITEM = ["n0", "c13", "c19", "c25"]
MODELS = [
    Model("flights", FLIGHTS, [["dest"], ["dest", "distance"], ["carrier", "dest", "distance"]]),
    Model("narrow ad log", _NARROW, [["c25"], _ITEM]),
    Model("narrow ad log, integer ids", _narrowed(INTEGER_AD_LOG), [_ITEM]),
    Model("narrow ad log, two crosses", _NARROW, [_ITEM], {"cross": "c22:c25,c16:c13"}),
    Model(
        "ad log",
        AD_LOG,
        [
            _ITEM,
            [*ad_log.COUNTS[::2], *ad_log.IDS[1::2]],
            [*ad_log.COUNTS, *ad_log.IDS],
        ],
    ),
]


def spec_of(work: Workload, **settings: Any) -> Spec:
    return Spec(
        time=work.time,
        target=work.target,
        task="binary",
        period="1d,7d",
        micro_batch="15m",
        numeric=work.numeric,
        categorical=work.categorical,
        **settings,
    )


def as_requests(work: Workload, frame: pd.DataFrame) -> list[dict[str, Any]]:
    """The rows as a server would have them from JSON."""
    fields = frame[[work.time, *work.numeric, *work.categorical]]
    return json.loads(fields.to_json(orient="records", date_format="iso", date_unit="s"))


def _scorer(model: Model, frame: pd.DataFrame) -> Scorer:
    learner = Learner(spec_of(model.work, **model.settings))
    learner.learn(frame)
    with tempfile.TemporaryDirectory() as folder:
        learner.save(folder)
        return Scorer.load(folder)


def _peer(work: Workload, frame: pd.DataFrame) -> vowpalwabbit.Workspace:
    """It stays linear in the plain features, even where ours has crosses."""
    peer = vowpalwabbit.Workspace("--loss_function logistic --quiet")
    for line in work.vw_lines(frame[-_PEER_TRAINING_ROWS:], timed=True):
        peer.learn(line.strip())
    return peer


def _with_contexts(frame: pd.DataFrame, own_fields: list[str]) -> pd.DataFrame:
    """Each request's rows take all other fields from the first of them."""
    first_rows = np.arange(len(frame)) // CANDIDATES * CANDIDATES
    merged = frame.iloc[first_rows].reset_index(drop=True)
    merged[own_fields] = frame[own_fields].reset_index(drop=True)
    return merged


def _cpu_seconds(call: Callable[[], object]) -> float:
    began = time.process_time()
    call()
    return time.process_time() - began


def _compare(
    model: Model,
    scorer: Scorer,
    peer: vowpalwabbit.Workspace,
    frame: pd.DataFrame,
    own_fields: list[str],
) -> None:
    """The two take turns, and each figure is the median of the rounds."""
    merged = _with_contexts(frame, own_fields)
    lines = [line[line.index("|") :].strip() for line in model.work.vw_lines(merged, timed=True)]
    rows = as_requests(model.work, merged)
    requests = []
    for start in range(0, len(rows), CANDIDATES):
        context = {name: value for name, value in rows[start].items() if name not in own_fields}
        of_request = rows[start : start + CANDIDATES]
        candidates = [{name: fields[name] for name in own_fields} for fields in of_request]
        requests.append((context, candidates))

    def rank_all() -> list[list[dict[str, Any]]]:
        return [scorer.rank(context, candidates) for context, candidates in requests]

    predictions = [scored["prediction"] for scored in scorer.predict(rows[:CANDIDATES])]
    assert [entry["prediction"] for entry in rank_all()[0]] == sorted(predictions)[::-1][:10]

    ours = []
    theirs = []
    for _ in range(_ROUNDS):
        ours.append(_cpu_seconds(rank_all))
        theirs.append(_cpu_seconds(lambda: list(map(peer.predict, lines))))
    ratio = statistics.median(np.divide(ours, theirs))
    micros = [statistics.median(seconds) * 1e6 / _REQUESTS for seconds in (ours, theirs)]
    field_count = len(model.work.numeric) + len(model.work.categorical)
    row(model.title, f"{len(own_fields)} of {field_count}", *micros, f"{ratio:.2f}")


def main() -> None:
    row("Ranking", "Features in a candidate", "Scorer, µs", "VW, µs", "÷ VW")
    for model in MODELS:
        frame = model.work.part(0)
        training = frame[:_TRAINING_ROWS]
        later = frame[_TRAINING_ROWS : _TRAINING_ROWS + _REQUESTS * CANDIDATES]
        scorer = _scorer(model, training)
        peer = _peer(model.work, training)
        for own_fields in model.splits:
            _compare(model, scorer, peer, later, own_fields)


if __name__ == "__main__":
    main()
