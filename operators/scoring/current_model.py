"""The newest sound checkpoint under a path, for whatever serves it."""

import threading
import time
from collections.abc import Callable
from typing import Any

from fourier_beam.models.errors import UsageError, log
from fourier_beam.operators.checkpoints.folder import Folder
from fourier_beam.operators.checkpoints.store import Store
from fourier_beam.operators.scoring.scorer import Scorer, for_requests, scorer_of


class CurrentModel:
    """Threads share it. `scorer` is replaced only by one that is loaded and has answered once."""

    def __init__(
        self, path: str, seconds: float, open_folder: Callable[[str], Folder], device: str = "cpu"
    ) -> None:
        self._path = path
        self._seconds = seconds
        self._open = open_folder
        self._device = device
        self._lock = threading.Lock()
        self._seen: Any = None
        self.failures, self.loaded_at = 0, 0.0
        self._load()

    def _load(self) -> None:
        self._due = time.monotonic() + self._seconds
        store = Store.at(self._path, self._open)
        # A run that replaces another in its folder may reach the same numbers.
        newest = [(shard, store.numbers(shard)[:1]) for shard in store.shards()]
        seen = newest, [store.sound_header(shard, own[0]) for shard, own in newest[:1] if own]
        if seen != self._seen:
            spec = for_requests(store.spec(), device=self._device)
            scorer = scorer_of(store, spec)
            scorer.answer([{spec.time: "2024-01-01"} | ({spec.key: "-"} if spec.key else {})])
            self.scorer: Scorer = scorer
            self._seen, self.loaded_at, self.version = seen, time.time(), scorer.version

    def refresh(self) -> None:
        """If it is time. One thread loads while the others go on scoring."""
        if time.monotonic() >= self._due and self._lock.acquire(blocking=False):
            try:
                self._load()
            except (UsageError, OSError) as error:
                self.failures += 1
                log.warning("still serving the earlier checkpoint: %s", error)
            finally:
                self._lock.release()
