"""Dropping clients that stall. uvicorn has a timeout only for those that are between requests.

This and workers.py extend classes that uvicorn does not promise to keep, which is why
requirements.txt bounds its version.
"""

import asyncio
import math
import time
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

# Once the server is told to stop, how long a client may still take. Docker kills it after 10 s.
STOPPING_SECONDS = 5
_CHECKS_IN_A_TIMEOUT = 4


class Connection(HttpToolsProtocol):
    """A client has `timeout` seconds to send all of a request, and as long to take the answer.

    A request only moves the deadlines. They are checked by a timer of the connection's own, which
    costs less than a timer for each request.
    """

    def __init__(self, timeout: float, **for_uvicorn: Any) -> None:
        super().__init__(**for_uvicorn)
        self._timeout = timeout
        # These are times on the monotonic clock.
        self._send_by = time.monotonic() + timeout
        self._read_by = math.inf
        self._answering: RequestResponseCycle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        # Writing then pauses whenever any of an answer waits for the client.
        transport.set_write_buffer_limits(high=0)
        self._check_later()

    def connection_lost(self, exc: Exception | None) -> None:
        self._next_check.cancel()
        # After a reset, uvicorn would hold the connection's memory until the keep-alive ends.
        if self.timeout_keep_alive_task:
            self.timeout_keep_alive_task.cancel()
        # uvicorn tells only the last of pipelined requests, and the first would fail to write.
        if self._answering:
            self._answering.disconnected = True
        super().connection_lost(exc)

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._answering = cycle
        super()._start_asgi_task(cycle, app)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._send_by = time.monotonic() + self._timeout

    def on_message_complete(self) -> None:
        super().on_message_complete()
        # uvicorn closes an idle connection sooner, unless a byte came after its last answer.
        self._send_by = time.monotonic() + self.timeout_keep_alive + self._timeout

    def pause_writing(self) -> None:
        super().pause_writing()
        self._read_by = time.monotonic() + self._timeout

    def resume_writing(self) -> None:
        super().resume_writing()
        self._read_by = math.inf

    def shutdown(self) -> None:
        super().shutdown()
        self.loop.call_later(STOPPING_SECONDS, self.transport.abort)

    def _check_later(self) -> None:
        self._next_check = self.loop.call_later(self._timeout / _CHECKS_IN_A_TIMEOUT, self._check)

    def _check(self) -> None:
        if time.monotonic() > min(self._send_by, self._read_by):
            self.transport.abort()  # `close` would wait for the client to read what is left.
        else:
            self._check_later()
