"""Tiny jobs that between them call all the compiled code, with each set of argument types.

Numba compiles a function when it is first called. So this is how `fourier-beam compile` does it.
"""

import json
import logging
import tempfile
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from fourier_beam.models.config.catalog import RECIPES, TASKS
from fourier_beam.models.cycles.clock import LATEST
from fourier_beam.models.cycles.durations import SECOND
from fourier_beam.operators.events.messages import Message
from fourier_beam.operators.events.plain_table import MOST_ROWS_ONE_BY_ONE
from fourier_beam.operators.learning.chunks import Advance
from fourier_beam.operators.learning.driver import ShardDriver
from fourier_beam.operators.learning.learner import Learner, warm_up
from fourier_beam.operators.learning.shard import Shard
from fourier_beam.operators.scoring.scorer import Scorer
from fourier_beam.operators.sources.live.parsing import MessageParser
from fourier_beam.operators.spec import Spec

_EVENTS = 600
_FIRST_SECOND = 1_704_067_200  # The start of 2024.
_SECONDS_APART = 1800
_USUAL: dict[str, Any] = {
    "time": "ts",
    "period": "1d,7d",
    "micro_batch": "1h",
    "id": "id",
    "target": "flag",
    "task": "binary",
    "numeric": "number",
    "categorical": "category,categories",
    "device": "cpu",
}
_FORECAST = {"target": "amount", "task": "regression", "horizon": "1d", "categorical": None}
# These are made otherwise: by --horizon, and from a network of the user's.
_SPECIAL_MODELS = ("forecast", "production")


def _events() -> pa.Table:
    random = np.random.default_rng(0)
    seconds = _FIRST_SECOND + _SECONDS_APART * np.arange(_EVENTS)
    words = [f"word{number}" for number in random.integers(0, 100, _EVENTS)]
    return pa.table(
        {
            "id": np.arange(_EVENTS),
            "ts": seconds,
            "known": seconds + _SECONDS_APART,
            "shop": random.choice(["north", "south"], _EVENTS),
            "number": random.normal(size=_EVENTS),
            "category": random.integers(0, 100, _EVENTS),
            "categories": [[word, "other"] for word in words],
            "words": [f"{word} and more" for word in words],
            "flag": random.integers(0, 2, _EVENTS),
            "amount": random.poisson(5, _EVENTS),
            "kind": random.choice(["low", "middle", "high"], _EVENTS),
        }
    )


def _variations() -> Iterator[dict[str, Any]]:
    """Each job's changes to the usual settings."""
    labels = {"binary": {}, "multiclass": {"target": "kind", "classes": "low,middle,high"}}
    for task in TASKS:
        yield {"task": task, "compare": "fmlp,linear"} | labels.get(task, {"target": "amount"})
    for model in RECIPES:
        if model not in _SPECIAL_MODELS:
            yield {"model": model}
    yield {"model": "default-1", "task": "regression", "target": "amount"}
    for form in ("exact", "random"):
        yield {"model": "kernel", "kernel_form": form}
    yield {"key": "shop", "shards": 2, "text": "words", "group": "category", "weight": "amount"}
    yield {"id": None, "numeric": "", "label_delay": "2h", "downsample": 0.5, "guard": "hold"}
    yield {"categorical": "", "timezone": "Europe/Paris", "period": "1d,1mo"}
    yield {"label_time": "known", "label_timeout": "1d", "missing_label": 0, "learn_early": True}
    yield {"cross": "shop:category,category:categories"}
    yield {"hash_bits": 4, "compare": "fmlp"}  # Its table of categories overflows.
    yield {"hidden": "512,512"}  # Torch takes its hidden layers.
    yield {"backend": "torch", "compare": "fmlp"}  # As on a GPU.
    yield _FORECAST | {"series": "shop"}
    yield _FORECAST | {"task": "count", "numeric": "", "aggregate": "sum", "id": None}


def _learn_and_score(spec: Spec, events: pa.Table) -> None:
    """As a run on files does, and then `forecast`, `predict` and `serve`."""
    learner = Learner(spec)
    learner.learn(events)
    learner.summary()
    if spec.horizon and not spec.features:  # Otherwise it would need their future values.
        learner.forecast()
    with tempfile.TemporaryDirectory() as folder:
        learner.save(folder)
        scorer = Scorer.load(folder)
        if spec.horizon and not spec.aggregate:
            correction = events[-1:].drop_columns("amount").append_column("amount", [[99]])
            Learner.load(folder, restate=True).learn(correction)
    scorer.predict(events)
    rows = events[-(MOST_ROWS_ONE_BY_ONE + 1) :].to_pylist()
    scorer.answer(rows[-2:])
    scorer.answer(rows)


def _learn_live(spec: Spec, events: pa.Table) -> None:
    warm_up(spec)
    messages = [
        Message(id=str(row["id"]), data=json.dumps(row).encode(), published=row["ts"] * SECOND)
        for row in events[: _EVENTS // 10].to_pylist()
    ]
    arrivals = MessageParser(spec, "sample", ahead=0, labels=False).parse(messages)
    shards = [Shard(spec, number) for number in range(spec.shard_count)]
    driver = ShardDriver(shards, on_arrival=True)
    list(driver.run([arrivals, Advance(LATEST)]))


def run_all() -> None:
    events = _events()
    for changes in _variations():
        spec = Spec(**_USUAL | changes)
        _learn_and_score(spec, events)
        _learn_live(spec.replace(id_type="integer") if spec.id else spec, events)


if __name__ == "__main__":
    # What the jobs have to say of their random events is of no interest.
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    run_all()
