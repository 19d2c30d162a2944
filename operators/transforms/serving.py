"""Scoring by a checkpoint in Beam's RunInference."""

from collections.abc import Iterable, Sequence
from typing import Any

from apache_beam.metrics import Metrics
from apache_beam.ml.inference.base import ModelHandler, PredictionResult

from fourier_beam.models.cycles.durations import SECOND, parse_duration
from fourier_beam.operators.scoring.current_model import CurrentModel
from fourier_beam.operators.storage import open_folder
from fourier_beam.operators.transforms.counters import NAMESPACE
from fourier_beam.operators.transforms.elements import record_of


class FourierModelHandler(ModelHandler):
    """Scores dicts, Beam rows or JSON text on any number of workers, and learns nothing.

    A result's `inference` is a dict with the columns of predictions/. For an unusable example, or a
    key with no model, it has a `prediction` of None and a `reason`. An example that has fields, but
    none of the model's features, also gets a `warning`.

    Args:
        checkpoint: A run's folder, or one checkpoint's JSON file. A `model_metadata_pcoll` of
            RunInference replaces it.
        refresh: How often each worker looks there for a newer checkpoint. None is never.
        with_model_id: Add to each `inference` the `model_id` of the checkpoint that made it, as
            `serve` gives it. A result's own `model_id` is the path, as RunInference expects.
        batching: Passed to ModelHandler, such as `max_batch_size`.

    >>> import tempfile
    >>> from fourier_beam import Learner, Spec
    >>> spec = Spec(time="ts", target="y", period="1d", micro_batch="1h", task="binary", numeric=[])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     Learner(spec).save(folder)
    ...     handler = FourierModelHandler(folder)  # In a pipeline: | RunInference(handler)
    ...     results = handler.run_inference([{"ts": "2024-01-01"}, {}], handler.load_model())
    >>> scored, unusable = (result.inference for result in results)
    >>> round(scored["prediction"], 1), unusable["prediction"]
    (0.5, None)
    """

    _with_model_id = False  # For a handler that an earlier release pickled.

    def __init__(
        self,
        checkpoint: str,
        *,
        refresh: str | None = "60s",
        with_model_id: bool = False,
        **batching: Any,
    ) -> None:
        super().__init__(**batching)
        self._with_model_id = with_model_id
        self._path = str(checkpoint)
        self._seconds = parse_duration(refresh, "refresh") / SECOND if refresh else float("inf")

    def load_model(self) -> CurrentModel:
        return CurrentModel(self._path, self._seconds, open_folder)

    def update_model_path(self, model_path: str | None = None) -> None:
        self._path = model_path or self._path

    def get_metrics_namespace(self) -> str:
        return NAMESPACE

    def run_inference(
        self,
        batch: Sequence[Any],
        model: CurrentModel,
        inference_args: dict[str, Any] | None = None,
    ) -> Iterable[PredictionResult]:
        model.refresh()
        loaded = model.loaded
        rows: list[Any] = []
        unread = {}  # By place, why an example is no record.
        for place, example in enumerate(batch):
            try:
                rows.append(record_of(example))
            except ValueError as error:
                rows.append({})
                unread[place] = str(error)

        inferences = loaded.scorer.answer(rows)
        for place, reason in unread.items():
            inferences[place]["reason"] = reason
        for place in loaded.field_check.of(rows).featureless:
            inferences[place]["warning"] = loaded.field_check.warning
            Metrics.counter(NAMESPACE, "featureless").inc()
        for example, inference in zip(batch, inferences, strict=True):
            if "id" in inference and inference["prediction"] is None:
                Metrics.counter(NAMESPACE, "no_model").inc()
            if self._with_model_id:
                inference["model_id"] = loaded.scorer.model_id
            yield PredictionResult(example, inference, self._path)
