"""The V1 protocol of KServe and TensorFlow Serving, as an ASGI application."""

import asyncio
import json
import logging
import os
import sys
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import orjson

from fourier_beam.models.errors import UsageError, log
from fourier_beam.operators.checkpoints.folder import Folder
from fourier_beam.operators.events import records
from fourier_beam.operators.events.columns import Header
from fourier_beam.operators.scoring.current_model import CurrentModel
from fourier_beam.operators.spec import Spec
from fourier_beam.pipelines.server.metrics import ServerMetrics

MOST_BYTES, MOST_INSTANCES = 4 << 20, 10_000
SETTINGS = "FOURIER_BEAM_SERVE"  # The variable that takes them to each worker.
_MODEL = "/v1/models/default"
_SMALL_BYTES = 32 << 10  # A larger body is answered on another thread, and holds up no other.
_SWITCH_SECONDS = 0.0005  # How long that thread, or one that loads, may keep Python's lock.
_JSON, _TEXT = b"application/json", b"text/plain; version=0.0.4; charset=utf-8"
Message = dict[str, Any]


class _RefusedError(Exception):
    """With the status and the reason."""


class App:
    def __init__(self, current: CurrentModel) -> None:
        self._current = current
        self._metrics = ServerMetrics()
        self._metrics.follow(current)

    def follow(self, seconds: float) -> None:
        """Look for a newer checkpoint so often, for as long as the process lives."""
        while True:
            time.sleep(seconds)
            try:
                self._current.refresh()
            except Exception as error:
                self._current.failures += 1
                log.warning("still serving the earlier checkpoint: %s", error)
            self._metrics.follow(self._current)

    async def __call__(
        self,
        scope: Message,
        receive: Callable[[], Awaitable[Message]],
        send: Callable[[Message], Awaitable[None]],
    ) -> None:
        began, status, kind, path = time.perf_counter(), 200, _JSON, scope["path"]
        is_predict = path == f"{_MODEL}:predict"
        try:
            about = None if is_predict or path == "/metrics" else self._about(path)
            if scope["method"] != ("POST" if is_predict else "GET"):
                raise _RefusedError(405, f"{path} takes {'POST' if is_predict else 'GET'}")
            if is_predict:
                small = len(data := await _body(scope, receive)) <= _SMALL_BYTES
                body = (
                    self._predict(data) if small else await asyncio.to_thread(self._predict, data)
                )
            elif path == "/metrics":
                body, kind = self._metrics.text(), _TEXT
            else:
                body = orjson.dumps(about)
        except _RefusedError as error:
            status, body = error.args[0], orjson.dumps({"error": error.args[1]})
        headers = [(b"content-type", kind), (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})
        if is_predict:
            self._metrics.request(status, time.perf_counter() - began)

    def _about(self, path: str) -> Message:
        if path == _MODEL:
            version = str(self._current.version)
            states = [{"version": version, "state": "AVAILABLE"}]
            return {
                "name": "default",
                "ready": True,
                "version": version,
                "model_version_status": states,
            }
        if path in (others := {"/": {"status": "alive"}, "/v1/models": {"models": ["default"]}}):
            return others[path]  # type: ignore[return-value]
        raise _RefusedError(404, f"no such route; the model is at {_MODEL}")

    def _predict(self, data: bytes) -> bytes:
        try:
            instances = orjson.loads(data)["instances"]
        except orjson.JSONDecodeError as error:
            raise _RefusedError(400, f"the body is not JSON: {error}") from None
        except (KeyError, TypeError):
            instances = None
        if type(instances) is not list:
            raise _RefusedError(400, 'the body must be {"instances": [...]}')
        if len(instances) > MOST_INSTANCES:
            raise _RefusedError(413, f"over the limit of {MOST_INSTANCES:,} instances")
        scorer = self._current.scorer
        for instance in instances:
            _date(instance, scorer.spec)
        found = scorer.answer(instances) if instances else []
        self._metrics.answered(found)
        return orjson.dumps({"predictions": found}, default=str, option=orjson.OPT_UTC_Z)


def _date(instance: Any, spec: Spec) -> None:
    """One that has no time is scored for now."""
    if type(instance) is dict and instance.get(spec.time) is None:
        with suppress(ValueError, UsageError):  # It will get its reason when it is scored.
            flat = records.flat_record(instance)
            header = Header([name for name, value in flat.items() if value is not None])
            if all(header.find(name) is None for name in header.parts(spec.time)):
                instance[spec.time] = datetime.now(UTC).isoformat()


async def _body(scope: Message, receive: Callable[[], Awaitable[Message]]) -> bytes:
    size = next((int(value) for name, value in scope["headers"] if name == b"content-length"), 0)
    parts, read, more = [], 0, True
    while more and max(size, read) <= MOST_BYTES:
        message = await receive()
        parts.append(message.get("body", b""))
        read, more = read + len(parts[-1]), message.get("more_body", False)
    if max(size, read) > MOST_BYTES:
        raise _RefusedError(413, f"the body is over the limit of {MOST_BYTES >> 20} MiB")
    return b"".join(parts)


def open_model(path: str, device: str) -> CurrentModel:
    """Only a path with a scheme needs Beam."""
    if "://" not in path:
        return CurrentModel(path, 0, Folder, device)
    from fourier_beam.operators.storage import open_folder

    return CurrentModel(path, 0, open_folder, device)


def following(current: CurrentModel, seconds: float) -> App:
    sys.setswitchinterval(_SWITCH_SECONDS)
    app = App(current)
    if seconds:
        threading.Thread(target=app.follow, args=(seconds,), daemon=True).start()
    return app


def for_a_worker() -> App:
    logging.basicConfig(format="fourier-beam: %(message)s")
    path, seconds, device = json.loads(os.environ[SETTINGS])
    return following(open_model(path, device), seconds)
