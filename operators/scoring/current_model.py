"""The newest sound checkpoint under a path, for whatever serves it."""

import math
import threading
import time
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from fourier_beam.models.errors import UsageError, log
from fourier_beam.operators.checkpoints.folder import Folder
from fourier_beam.operators.checkpoints.store import Store
from fourier_beam.operators.scoring.fields import FieldCheck, feature_changes
from fourier_beam.operators.scoring.scorer import Scorer, for_requests, scorer_of

_LONGEST_RETRY_SECONDS = 600
_TRIAL_ROWS = 500


class LoadedModel(NamedTuple):
    """One checkpoint. A request takes this once, so that all of its answer is of one model."""

    scorer: Scorer
    field_check: FieldCheck
    version: int  # The scorer's, which takes a while to add up.
    loaded_at: float  # Seconds since 1970.


class CurrentModel:
    """Threads share it. `loaded` is replaced only by a model that has answered once.

    A checkpoint that cannot be read may be one that is still being copied. So it is tried again
    even if the folder looks the same, each time after as long as it has been failing. One that is
    damaged for good then costs little.
    """

    loaded: LoadedModel

    def __init__(
        self, path: str, seconds: float, open_folder: Callable[[str], Folder], device: str = "cpu"
    ) -> None:
        """`seconds` is the least time between two looks at the folder."""
        self.failures = 0  # The tries that met a checkpoint which could not be loaded.
        self._path = path
        self._seconds = seconds
        self._open_folder = open_folder
        self._device = device
        self._lock = threading.Lock()
        # These are times on the monotonic clock.
        self._look_at = time.monotonic() + seconds
        self._retry_at = math.inf
        self._changed_at = time.monotonic()

        store = Store.at(path, open_folder)
        self._fingerprint: Hashable = store.fingerprint()
        self.loaded = self._load(store)
        self._note_outcome(has_failed=store.has_met_damage)

    @property
    def scorer(self) -> Scorer:
        return self.loaded.scorer

    def refresh(self) -> None:
        """If it is time. One thread loads while the others go on scoring."""
        if time.monotonic() < self._look_at or not self._lock.acquire(blocking=False):
            return
        try:
            self._look_at = time.monotonic() + self._seconds
            self._look()
        except Exception as error:  # Whatever is wrong with a new model, the old one still works.
            cause = error if isinstance(error, UsageError | OSError) else repr(error)
            log.warning("still serving the earlier checkpoint of %s: %s", self._path, cause)
            self._note_outcome(has_failed=True)
        finally:
            self._lock.release()

    def _look(self) -> None:
        store = Store.at(self._path, self._open_folder)
        fingerprint = store.fingerprint()
        if fingerprint != self._fingerprint:
            self._fingerprint = fingerprint
            self._changed_at = time.monotonic()
        elif time.monotonic() < self._retry_at:
            return
        self._switch_to(self._load(store))
        self._note_outcome(has_failed=store.has_met_damage)

    def _load(self, store: Store) -> LoadedModel:
        spec = for_requests(store.spec(), device=self._device)
        scorer = scorer_of(store, spec)
        _try_out(scorer)
        return LoadedModel(
            scorer=scorer,
            field_check=FieldCheck(spec),
            version=scorer.version,
            loaded_at=time.time(),
        )

    def _switch_to(self, new: LoadedModel) -> None:
        if new.scorer.model_id == self.scorer.model_id:
            return
        if changes := feature_changes(self.scorer.spec, new.scorer.spec):
            log.warning(
                "the new checkpoint in %s has other features than the last: it %s",
                self._path,
                changes,
            )
        self.loaded = new

    def _note_outcome(self, has_failed: bool) -> None:
        if not has_failed:
            self._retry_at = math.inf
            return
        self.failures += 1
        now = time.monotonic()
        self._retry_at = now + min(now - self._changed_at, _LONGEST_RETRY_SECONDS)


def _try_out(scorer: Scorer) -> None:
    """One row and many take different code, and no request should wait while that compiles."""
    spec = scorer.spec
    row: dict[str, Any] = {spec.time: "2024-01-01"}
    if spec.key:
        row[spec.key] = "-"
    scorer.answer([row])
    if spec.categorical:
        column = spec.categorical[0]
        scorer.answer([row | {column: f"trial {number}"} for number in range(_TRIAL_ROWS)])
