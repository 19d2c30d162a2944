"""A shard's whole state as JSON, safetensors and Arrow fragments. Nothing is pickled."""

import dataclasses
import hashlib
import json
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import safetensors.numpy
from safetensors import SafetensorError

from fourier_beam.models.errors import UsageError, log
from fourier_beam.models.state import State
from fourier_beam.operators.checkpoints import soundness
from fourier_beam.operators.checkpoints.covered import Deliveries
from fourier_beam.operators.checkpoints.migrations import FORMAT_VERSION, migrated
from fourier_beam.operators.checkpoints.progress import Progress
from fourier_beam.operators.events import tables
from fourier_beam.operators.events.invisible import plain_text
from fourier_beam.operators.events.keys import spelt_as_floats
from fourier_beam.operators.queues.fragments import Fragment, name_of
from fourier_beam.operators.spec import Spec

_SPILLED_BYTES = 4 << 20
Arrays = Mapping[str, np.ndarray]
_Built = TypeVar("_Built")


class DamagedError(UsageError):
    """A checkpoint that is cut short, altered, or missing a part."""


class Snapshot(NamedTuple):
    """What a checkpoint holds of one shard. A queue is fragments, each with the rows used up."""

    spec: Spec
    shard: int
    progress: Progress
    arrays: Arrays
    queues: dict[str, list[tuple[Fragment, int]]]

    def require_names(self, state: State) -> None:
        names = len(self.progress.keys), len(self.progress.series)
        if names != (state.sizes["slot"], state.sizes["series"]):
            raise ValueError("its keys do not fit its arrays")


@dataclass(frozen=True)
class Checkpoint:
    """`header` is the JSON file and `tensors` the safetensors file; the header names fragments."""

    shard: int
    number: int
    header: bytes
    tensors: bytes
    fragments: tuple[Fragment, ...]
    # In a pipeline: the checkpoint that the shard began from. A runner may yet go back to a state
    # that needs it, so it is not thinned away.
    spared: int = 0
    covers: Deliveries | None = None  # What our readers may acknowledge once this is written.

    @classmethod
    def of(cls, snapshot: Snapshot) -> "Checkpoint":
        spec, shard, progress, arrays, queues = snapshot
        tensors = safetensors.numpy.save(dict(arrays))
        body = {
            "format_version": FORMAT_VERSION,
            "shard": shard,
            "settings": spec.to_dict(),
            "recipes": spec.versions,
            "as_written": spec.as_written,
            "exact_spaces": spec.exact_spaces,
            "progress": dataclasses.asdict(progress),
            "segments": {name: [[s.name, used] for s, used in own] for name, own in queues.items()},
            "tensors_sha256": hashlib.sha256(tensors).hexdigest(),
            "arrays_crc32": {name: _crc(array) for name, array in arrays.items()},
        }
        header = json.dumps(body | {"checksum": checksum(body)}, indent=1).encode()
        fragments = tuple(fragment for own in queues.values() for fragment, _ in own)
        return cls(shard, progress.checkpoints, header, tensors, fragments)


def checksum(body: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()


def _crc(array: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(array).data)


class LazyArrays(Mapping[str, np.ndarray]):
    """The arrays of a safetensors file. Each is read, and checked, only when it is looked up."""

    def __init__(self, file: Any, checksums: dict[str, int]) -> None:
        self._file = file
        self._checksums = checksums

    @classmethod
    @contextmanager
    def opened(cls, body: dict[str, Any], path: Path) -> Iterator["LazyArrays"]:
        """For the checkpoint whose header has this body."""
        with _as_damage():
            file = safetensors.safe_open(path, "np")
        with file:
            yield cls(file, body["arrays_crc32"])

    def __getitem__(self, name: str) -> np.ndarray:
        expected = self._checksums[name]
        array = self._file.get_tensor(name)
        if _crc(array) != expected:
            raise DamagedError("its safetensors file fails its checksum")
        return array

    def __contains__(self, name: object) -> bool:
        return name in self._checksums

    def __iter__(self) -> Iterator[str]:
        return iter(self._checksums)

    def __len__(self) -> int:
        return len(self._checksums)


def read_header(data: bytes) -> dict[str, Any]:
    try:
        body = json.loads(data)
        version, stored_checksum = body["format_version"], body.pop("checksum")
        newer, sound = version > FORMAT_VERSION, stored_checksum == checksum(body)
    except (ValueError, KeyError, TypeError, RecursionError):
        raise DamagedError("its JSON file is cut short or is not a checkpoint") from None
    if newer:
        raise UsageError(f"the checkpoint has format version {version}; upgrade fourier-beam")
    if not sound:
        raise DamagedError("its JSON file fails its checksum")
    with _as_damage():
        soundness.check_header(body := migrated(body))
    return dict(body)


@contextmanager
def _as_damage() -> Iterator[None]:
    """For code that fails only on a checkpoint that was altered, checksums and all."""
    try:
        yield
    except UsageError:
        raise
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        pa.ArrowException,
        SafetensorError,
    ) as error:
        plain = type(error) is ValueError
        raise DamagedError(
            str(error) if plain else f"it is malformed: {str(error)[:200]}"
        ) from None


def restore(
    header: bytes,
    tensors: bytes | Arrays,
    read_fragment: Callable[[str], bytes] | None,
    build: Callable[[Snapshot], _Built],
    spec: Spec | None = None,
) -> _Built:
    """Without `read_fragment`, the waiting events are left out: enough to predict, not to resume.

    `spec` replaces the stored settings, and may differ from them only where a model can follow.
    """
    body = read_header(header)
    if isinstance(tensors, bytes) and hashlib.sha256(tensors).hexdigest() != body["tensors_sha256"]:
        raise DamagedError("its safetensors file fails its checksum")
    stored = stored_spec(body)
    if spec:
        require_fit(stored, spec, () if read_fragment else ["keep"])
    spec, progress = (spec or stored).replace(recipes=stored.recipes), Progress(**body["progress"])
    if stored.as_written and not spec.as_written:
        _warn_of_unreachable_keys(spelt_as_floats(progress.keys))
    if stored.exact_spaces and not spec.exact_spaces:
        names = (*progress.keys, *progress.series)
        _warn_of_unreachable_keys([name for name in names if name != plain_text(name)])
    with _as_damage():
        queues = {
            queue: [
                (checked_fragment(name, read_fragment(name), used), used) for name, used in entries
            ]
            for queue, entries in body["segments"].items()
            if read_fragment
        }
        arrays = safetensors.numpy.load(tensors) if isinstance(tensors, bytes) else tensors
        return build(Snapshot(spec, body["shard"], progress, arrays, queues))


def _warn_of_unreachable_keys(keys: Sequence[str]) -> None:
    """State that a runner hands over is first seen here, after the launch has set the parser."""
    if keys:
        log.warning(
            "keys such as %s start new models; to keep the old, resume from a checkpoint", keys[0]
        )


def stored_spec(body: dict[str, Any]) -> Spec:
    """A checkpoint moves between devices, so where it was computed stays behind.

    So does --restate, which is about one input.
    """
    with _as_damage():
        left_behind = {"device": "auto", "backend": "auto", "max_memory": None, "restate": False}
        recipes = tuple(body["recipes"].items())
        spelling = {name: body[name] for name in ("as_written", "exact_spaces")}
        spec = Spec(**body["settings"] | left_behind | spelling, recipes=recipes)
    if not spec.is_settled or not 0 <= body["shard"] < spec.shard_count:
        raise DamagedError("its settings are not those of a trained model")
    return spec


def require_fit(stored: Spec, wanted: Spec, besides: Iterable[str] = ()) -> None:
    if differences := stored.differences(wanted, besides):
        raise UsageError(
            f"the settings do not fit the checkpoint: {'; '.join(differences)}. "
            "Give the earlier settings, or start a new run in another folder; "
            "with --init-from, one can change features and keep what was learned"
        )


def checked_fragment(name: str, data: bytes, cursor: int) -> Fragment:
    if name_of(data) != name:
        raise DamagedError("a fragment of its waiting events fails its checksum")
    try:
        (table := tables.from_bytes(data)).validate(full=True)
    except OSError:  # Arrow's word for broken metadata. No disk is read here.
        raise DamagedError("a fragment of its waiting events is not Arrow IPC") from None
    if cursor >= table.num_rows:
        raise DamagedError("a fragment of its waiting events is too short")
    # All of a checkpoint's fragments are read before any queue can spill them.
    fragment = Fragment(table, name)
    return fragment.spilled() if len(data) > _SPILLED_BYTES else fragment
