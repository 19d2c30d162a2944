"""The threads that models share. What runs on them gives the same bits on any number of them."""

import functools
import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

# A task keeps its inputs in memory until it ends, so only this many may be waiting or running.
_OPEN_TASKS_PER_CORE = 12


def core_count() -> int:
    """The number of cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def pool() -> ThreadPoolExecutor:
    """The process's pool, with a thread for each core."""
    return _pool(os.getpid(), core_count())


@functools.cache
def _pool(process_id: int, size: int) -> ThreadPoolExecutor:
    """The process id is part of the cache's key, since threads do not survive a fork."""
    return ThreadPoolExecutor(size, "fourier-beam")


class Stages:
    """Runs the tasks of each stage in the order given, and different stages at the same time.

    A task goes to the pool only once it can start, so none takes up a thread while it waits.
    Unless `parallel` is set, each task runs at once on the caller's thread.
    """

    def __init__(self, parallel: bool) -> None:
        self._is_parallel = parallel
        self._last_of_stage: dict[Any, Future[Any]] = {}
        self._open: deque[Future[Any]] = deque()

    def submit(self, stage: Any, task: Callable[..., Any], *needs: Future[Any]) -> Future[Any]:
        """Call `task` with the results of `needs`, once the stage's previous task has ended.

        If one of those failed, this task fails with the same error. The call waits while too many
        tasks are open.
        """
        outcome: Future[Any] = Future()
        if not self._is_parallel:
            outcome.set_result(task(*(need.result() for need in needs)))
            return outcome

        argument_count = len(needs)
        awaited = list(needs)
        if stage in self._last_of_stage:
            awaited.append(self._last_of_stage[stage])

        def run() -> None:
            try:
                results = [future.result() for future in awaited]
                # Their callbacks refer to this function, and that cycle would keep their arrays.
                awaited.clear()
                outcome.set_result(task(*results[:argument_count]))
            except BaseException as error:
                outcome.set_exception(error)

        _call_when_done(list(awaited), lambda: pool().submit(run))
        self._last_of_stage[stage] = outcome
        self._open.append(outcome)
        while len(self._open) > _OPEN_TASKS_PER_CORE * core_count():
            self._open.popleft().result()
        return outcome

    def wait(self) -> None:
        """Wait until every task has ended. Raises the error of the first that failed."""
        wait(self._open)
        while self._open:
            self._open.popleft().result()


def _call_when_done(futures: list[Future[Any]], callback: Callable[[], Any]) -> None:
    """Call back once all the futures are done, without waiting for them. Empties the list."""
    if futures:
        futures.pop().add_done_callback(lambda _: _call_when_done(futures, callback))
    else:
        callback()
