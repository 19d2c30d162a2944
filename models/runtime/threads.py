"""The threads that models share. What runs on them gives the same bits on any number."""

import functools
import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

_OPEN_TASKS = 12  # For each core. Each holds its inputs in memory.


def count() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def pool() -> ThreadPoolExecutor:
    return _pool(os.getpid(), count())


@functools.cache
def _pool(process: int, size: int) -> ThreadPoolExecutor:
    """By process id, since threads do not survive a fork."""
    return ThreadPoolExecutor(size, "fourier-beam")


class Stages:
    """Runs each stage's tasks in the order given, and different stages at once, if `parallel`.

    A task goes to the pool only once it can start, so none holds a thread while it waits.
    """

    def __init__(self, parallel: bool) -> None:
        self._parallel = parallel
        self._last: dict[Any, Future[Any]] = {}
        self._open: deque[Future[Any]] = deque()

    def submit(self, stage: Any, task: Callable[..., Any], *needs: Future[Any]) -> Future[Any]:
        """`task` is called with the results of `needs`. Waits while too many tasks are open."""
        done: Future[Any] = Future()
        if not self._parallel:
            done.set_result(task(*(need.result() for need in needs)))
            return done
        earlier = [*needs, *([self._last[stage]] if stage in self._last else [])]

        def run() -> None:
            try:
                results = [future.result() for future in earlier]
                earlier.clear()  # They refer to this function, and a cycle would keep their arrays.
                done.set_result(task(*results[:count_of_needs]))
            except BaseException as error:
                done.set_exception(error)

        count_of_needs = len(needs)
        _after(list(earlier), lambda: pool().submit(run))
        self._last[stage] = done
        self._open.append(done)
        while len(self._open) > _OPEN_TASKS * count():
            self._open.popleft().result()
        return done

    def wait(self) -> None:
        """Until every task has ended. Raises the error of the first that failed."""
        wait(self._open)
        while self._open:
            self._open.popleft().result()


def _after(futures: list[Future[Any]], then: Callable[[], Any]) -> None:
    if futures:
        futures.pop().add_done_callback(lambda _: _after(futures, then))
    else:
        then()
