"""One model of a server: its answers, and keeping it up to date."""

import time
from typing import Any

from fourier_beam.operators.checkpoints.folder import Folder
from fourier_beam.operators.scoring.current_model import CurrentModel, LoadedModel
from fourier_beam.operators.scoring.fields import described_fields
from fourier_beam.pipelines.server.bodies import Request, as_columns
from fourier_beam.pipelines.server.field_counts import FieldCounts
from fourier_beam.pipelines.server.metrics import ModelMetrics, ServerMetrics

Answer = dict[str, Any]


def open_model(path: str, device: str) -> CurrentModel:
    """Only a path with a scheme needs Beam."""
    if "://" not in path:
        return CurrentModel(path, 0, Folder, device)
    from fourier_beam.operators.storage import open_folder

    return CurrentModel(path, 0, open_folder, device)


def _add_warning(answer: Answer, warning: str) -> None:
    answer["warning"] = f"{answer['warning']}; {warning}" if "warning" in answer else warning


class ServedModel:
    """Any thread may ask it. A fault of a request as a whole raises UsageError."""

    def __init__(self, name: str, current: CurrentModel, metrics: ServerMetrics) -> None:
        self._name = name
        self._current = current
        self.metrics = ModelMetrics(metrics, name)
        self.metrics.follow(current)
        self._field_counts = FieldCounts(name, self.metrics)

    def follow(self, seconds: float) -> None:
        """Look for a newer checkpoint so often, for as long as the process lives."""
        while True:
            time.sleep(seconds)
            self._current.refresh()
            self.metrics.follow(self._current)

    def publish_field_counts(self) -> None:
        self._field_counts.publish()

    def predict(self, request: Request) -> Answer:
        model = self._current.loaded
        predictions = model.scorer.answer(request.instances, request.context, dates_rows=True)
        unscored_count = sum(row["prediction"] is None for row in predictions)
        for index in self._review(model, request, unscored_count):
            _add_warning(predictions[index], model.field_check.warning)
        if request.is_columnar:
            return {"model_id": model.scorer.model_id, "outputs": as_columns(predictions)}
        return {"model_id": model.scorer.model_id, "predictions": predictions}

    def rank(self, request: Request) -> Answer:
        model = self._current.loaded
        ranking = model.scorer.answer_ranking(
            request.context, request.instances, **request.rank_options
        )
        featureless = set(self._review(model, request, len(ranking.unscored)))
        for entry in ranking.best:
            if entry["index"] in featureless:
                _add_warning(entry, model.field_check.warning)
        answer = {"model_id": model.scorer.model_id, "ranking": ranking.best}
        if ranking.unscored:
            answer["unscored"] = ranking.unscored
        return answer

    def _review(self, model: LoadedModel, request: Request, unscored_count: int) -> list[int]:
        """Count an answered request's instances and fields. Returns those that need a warning."""
        findings = model.field_check.of(request.instances, request.context)
        self._field_counts.add(findings, model.field_check.known)
        self.metrics.count_instances(
            total=len(request.instances),
            unscored=unscored_count,
            featureless=len(findings.featureless),
        )
        return findings.featureless

    def status(self) -> Answer:
        """KServe reads `ready`, and TensorFlow Serving's clients `model_version_status`."""
        model = self._current.loaded
        version = str(model.version)
        return {
            "name": self._name,
            "ready": True,
            "model_id": model.scorer.model_id,
            "version": version,
            "model_version_status": [{"version": version, "state": "AVAILABLE"}],
        }

    def metadata(self) -> Answer:
        model = self._current.loaded
        spec = model.scorer.spec
        answer: Answer = {
            "name": self._name,
            "model_id": model.scorer.model_id,
            "version": str(model.version),
            "task": spec.task,
            "target": spec.target,
            "timezone": spec.timezone,
            "fields": described_fields(spec),
        }
        if spec.crosses:
            answer["crosses"] = list(spec.crosses.values())
        for setting in ("classes", "quantiles", "horizon"):
            if getattr(spec, setting):
                answer[setting] = getattr(spec, setting)
        return answer
