"""Bytes in Beam's state, cut into parcels far below the 80 MB that Dataflow allows a value.

A parcel is an entry of a bag. It has the name of the whole value, a stretch of that value's bytes,
and its own number, since a bag keeps no order.
"""

import functools
import struct
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

PARCEL_BYTES = 8 << 20
_LENGTH = struct.Struct("<Q")


def pack(parts: Sequence[bytes]) -> bytes:
    """The parts in a row, each after its length."""
    fields = []
    for part in parts:
        fields += [_LENGTH.pack(len(part)), part]
    return b"".join(fields)


def unpack(data: bytes, most: int | None = None) -> list[bytes]:
    """The parts that were given to `pack`, or only the first `most` of them."""
    parts: list[bytes] = []
    position = 0
    while position < len(data) and len(parts) != most:
        (length,) = _LENGTH.unpack_from(data, position)
        start = position + _LENGTH.size
        position = start + length
        parts.append(data[start:position])
    return parts


class Deferred:
    """Bytes made when the runner commits the bundle: once, however often state is written."""

    def __init__(self, make: Callable[[], bytes]) -> None:
        self._make = make

    @functools.cached_property
    def data(self) -> bytes:
        return self._make()


def split(name: Callable[[], str], make: Callable[[], bytes], size: int) -> list[Deferred]:
    """The parcels of a value whose bytes are not made yet. `size` is an estimate of them."""
    whole = Deferred(make)
    count = size // PARCEL_BYTES + 1

    def parcel(number: int) -> bytes:
        start = len(whole.data) * number // count
        end = len(whole.data) * (number + 1) // count
        return pack([name().encode(), whole.data[start:end], b"%d" % number])

    return [Deferred(functools.partial(parcel, number)) for number in range(count)]


def of(name: str, data: bytes) -> list[Deferred]:
    """The parcels of a value whose bytes are at hand."""
    return split(lambda: name, lambda: data, len(data))


def joined(parcels: Iterable[Deferred]) -> dict[str, bytes]:
    """The whole values by name, from their parcels in any order."""
    stretches: dict[str, dict[int, bytes]] = defaultdict(dict)
    for parcel in parcels:
        name, data, *rest = unpack(parcel.data)
        number = int(rest[0]) if rest else 0  # Format 1 has whole values, with no number.
        stretches[name.decode()][number] = data
    return {
        name: b"".join(by_number[number] for number in sorted(by_number))
        for name, by_number in stretches.items()
    }
