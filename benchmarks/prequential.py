"""Our predictions for a stream, and any learner's loss. It imports no peer, for the tests."""

from typing import Any

import numpy as np

from benchmarks.streams import Stream
from fourier_beam import Learner, Spec


def learned(stream: Stream, model: str, **settings: Any) -> tuple[np.ndarray, Learner]:
    """The predictions in the stream's order. Every stream gets the same periods."""
    spec = Spec(
        time="t",
        target="y",
        id="row",
        task=stream.task,
        period="1d,7d",
        micro_batch=stream.micro_batch,
        label_delay=stream.delay,
        numeric=stream.numeric,
        categorical=stream.categorical,
        text=stream.text,
        model=model,
        **settings,
    )
    learner = Learner(spec)
    frame = stream.frame[["t", "y", *spec.features]].rename_axis("row")
    return learner.learn(frame).sort_values("id").prediction.to_numpy(), learner


def loss(stream: Stream, predictions: np.ndarray) -> float:
    """Log loss or RMSE over the labelled rows."""
    labelled = stream.frame.y.notna().to_numpy()
    y, p = stream.frame.y.to_numpy()[labelled], predictions[labelled]
    if stream.task == "regression":
        return float(np.sqrt(np.mean((y - p) ** 2)))
    return float(-np.mean(np.log(np.clip(np.where(y == 1, p, 1 - p), 1e-7, 1))))
