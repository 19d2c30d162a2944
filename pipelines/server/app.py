"""The V1 protocol of KServe and TensorFlow Serving, as an ASGI application."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple

import orjson

from fourier_beam.models.errors import UsageError, log
from fourier_beam.operators.scoring.current_model import CurrentModel
from fourier_beam.operators.scoring.fields import listed
from fourier_beam.pipelines.server import bodies
from fourier_beam.pipelines.server.bodies import PREDICT, RANK, RefusedError, Request
from fourier_beam.pipelines.server.metrics import ServerMetrics
from fourier_beam.pipelines.server.model import Answer, ServedModel

_MODELS = "/v1/models"
# A larger request is answered on another thread, and so holds up no other.
_SMALL_BYTES = 32 << 10
_SMALL_INSTANCES = 1000
_PUBLISH_SECONDS = 1
_JSON = b"application/json"
_PROMETHEUS_TEXT = b"text/plain; version=0.0.4; charset=utf-8"

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]


class _Response(NamedTuple):
    status: int
    body: bytes
    content_type: bytes = _JSON


class _Action(NamedTuple):
    """What a POST asks for."""

    model: ServedModel
    verb: str
    answer: Callable[[Request], Answer]


class App:
    def __init__(self, models: Mapping[str, CurrentModel]) -> None:
        """`models` are by their names."""
        self._metrics = ServerMetrics()
        self._models = {name: ServedModel(name, models[name], self._metrics) for name in models}
        # By path, what takes GET and what takes POST.
        self._pages: dict[str, Callable[[], _Response]] = {
            "/": _json_page(lambda: {"status": "alive"}),
            "/metrics": self._metrics_page,
            _MODELS: _json_page(lambda: {"models": list(models)}),
        }
        self._actions: dict[str, _Action] = {}
        for name, model in self._models.items():
            path = f"{_MODELS}/{name}"
            self._pages[path] = _json_page(model.status)
            self._pages[f"{path}/metadata"] = _json_page(model.metadata)
            self._actions[f"{path}:{PREDICT}"] = _Action(model, PREDICT, model.predict)
            self._actions[f"{path}:{RANK}"] = _Action(model, RANK, model.rank)

    def start_threads(self, refresh_seconds: float) -> None:
        """Each model follows its folder on a thread of its own, so a slow one delays no other."""
        threading.Thread(target=self._keep_publishing, daemon=True).start()
        if refresh_seconds:
            for model in self._models.values():
                threading.Thread(target=model.follow, args=[refresh_seconds], daemon=True).start()

    def _keep_publishing(self) -> None:
        while True:
            time.sleep(_PUBLISH_SECONDS)
            self._publish_field_counts()

    def _publish_field_counts(self) -> None:
        for model in self._models.values():
            model.publish_field_counts()

    def _metrics_page(self) -> _Response:
        self._publish_field_counts()
        return _Response(200, self._metrics.text(), _PROMETHEUS_TEXT)

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        began = time.perf_counter()
        action = self._actions.get(scope["path"])
        try:
            response = await _act(action, scope, receive) if action else self._page(scope)
        except RefusedError as error:
            response = _error(error.status, str(error))
        except UsageError as error:
            response = _error(400, str(error))
        except Exception:
            log.exception("a request to %r failed", scope["path"])
            response = _error(500, "the server failed; its log has the cause")

        headers = [
            (b"content-type", response.content_type),
            (b"content-length", b"%d" % len(response.body)),
        ]
        if response.status == 405:
            headers.append((b"allow", b"POST" if action else b"GET"))
        if action:
            action.model.metrics.count_request(response.status, time.perf_counter() - began)
        await send({"type": "http.response.start", "status": response.status, "headers": headers})
        await send({"type": "http.response.body", "body": response.body})

    def _page(self, scope: Message) -> _Response:
        page = self._pages.get(scope["path"])
        if page is None:
            paths = listed([f"{_MODELS}/{name}" for name in self._models])
            where = "the model is" if len(self._models) == 1 else "the models are"
            raise RefusedError(404, f"no such route; {where} at {paths}")
        _require_method(scope, "GET")
        return page()


def _json_page(content: Callable[[], Answer]) -> Callable[[], _Response]:
    return lambda: _Response(200, orjson.dumps(content()))


def _error(status: int, reason: str) -> _Response:
    return _Response(status, orjson.dumps({"error": reason}))


def _require_method(scope: Message, method: str) -> None:
    if scope["method"] != method:
        raise RefusedError(405, f"{scope['path']} takes {method}")


async def _act(action: _Action, scope: Message, receive: Receive) -> _Response:
    _require_method(scope, "POST")
    headers = dict(scope["headers"])
    bodies.require_size(int(headers.get(b"content-length", 0)))
    data = await _received(receive)
    if encoding := headers.get(b"content-encoding"):
        data = await asyncio.to_thread(bodies.inflated, data, encoding)

    if len(data) > _SMALL_BYTES:
        return await asyncio.to_thread(_read_and_answered, action, data)
    request = bodies.read_request(data, action.verb)
    if len(request.instances) > _SMALL_INSTANCES:
        return await asyncio.to_thread(_answered, action, request)
    return _answered(action, request)


def _read_and_answered(action: _Action, data: bytes) -> _Response:
    return _answered(action, bodies.read_request(data, action.verb))


def _answered(action: _Action, request: Request) -> _Response:
    answer = action.answer(request)
    return _Response(200, orjson.dumps(answer, default=str, option=orjson.OPT_UTC_Z))


async def _received(receive: Receive) -> bytes:
    """The whole body. One that comes in chunks states no length, so it is measured as it comes."""
    parts = []
    size = 0
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise RefusedError(408, "the connection ended before the body did")
        parts.append(message["body"])
        size += len(message["body"])
        bodies.require_size(size)
        if not message["more_body"]:
            return b"".join(parts)
