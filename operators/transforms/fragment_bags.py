"""The fragments of waiting rows in Beam's state, each written once."""

from dataclasses import dataclass, field
from typing import Any

from fourier_beam.operators import parcels
from fourier_beam.operators.queues.fragments import Fragment


@dataclass
class FragmentBags:
    """A bag cannot drop an entry, so two take turns.

    Once most of one is used up, new fragments go to the other. The rest follow a few at a time,
    since a runner limits what one bundle may commit, and then the first is cleared.
    """

    current: int = 0  # The bag that new fragments go to.
    # For each bag: its fragments that are in use, and its bytes with those that are used up.
    in_use: list[set[Fragment]] = field(default_factory=lambda: [set(), set()])
    sizes: list[int] = field(default_factory=lambda: [0, 0])

    @classmethod
    def holding(
        cls, fragments: set[Fragment], bags: list[dict[str, bytes]], current: int
    ) -> "FragmentBags":
        """From the bytes in each bag by name, of which these fragments are in use."""
        moved = {fragment for fragment in fragments if fragment.name in bags[current]}
        in_use = [fragments - moved, moved] if current else [moved, fragments - moved]
        sizes = [sum(map(len, bag.values())) for bag in bags]
        return cls(current, in_use, sizes)

    def has(self, fragments: set[Fragment]) -> bool:
        return not fragments - self.in_use[0] - self.in_use[1]

    def store(self, live: set[Fragment], bags: tuple[Any, Any], allowance: float) -> int:
        """Write what is missing, or about so many bytes of it. Returns the bytes written."""
        self.in_use = [fragments & live for fragments in self.in_use]
        bytes_in_use = sum(fragment.size for fragment in self.in_use[self.current])
        if self.sizes[self.current] > 2 * bytes_in_use and not self.sizes[1 - self.current]:
            self.current = 1 - self.current

        other = 1 - self.current
        in_current = self.in_use[self.current]
        in_other = self.in_use[other]
        missing = live - in_current - in_other
        written = 0
        for fragment in (*missing, *in_other):
            if written >= allowance:
                break
            for parcel in _parcels_of(fragment):
                bags[self.current].add(parcel)
            in_current.add(fragment)
            in_other.discard(fragment)
            written += fragment.size
        self.sizes[self.current] += written

        if self.sizes[other] and not in_other:
            bags[other].clear()
            self.sizes[other] = 0
        return written


def _parcels_of(fragment: Fragment) -> list[parcels.Deferred]:
    return parcels.split(lambda: fragment.name, fragment.to_bytes, fragment.size)
