"""The fragments of waiting rows in Beam's state, each written once."""

from dataclasses import dataclass, field
from typing import Any

from fourier_beam.operators import pieces
from fourier_beam.operators.queues.fragments import Fragment


@dataclass
class FragmentBags:
    """A bag cannot drop an entry, so two take turns.

    Once most of one is used up, new fragments go to the other. The rest follow a few at a time,
    since a runner limits what one bundle may commit, and then the first is cleared.
    """

    current: int = 0
    held: list[set[Fragment]] = field(default_factory=lambda: [set(), set()])  # Those in use.
    sizes: list[int] = field(default_factory=lambda: [0, 0])  # With those that are used up.

    @classmethod
    def holding(
        cls, fragments: set[Fragment], bags: list[dict[str, bytes]], current: int
    ) -> "FragmentBags":
        """From the bytes in each bag by name, of which these fragments are in use."""
        moved = {fragment for fragment in fragments if fragment.name in bags[current]}
        held = [fragments - moved, moved] if current else [moved, fragments - moved]
        return cls(current, held, [sum(map(len, bag.values())) for bag in bags])

    def has(self, fragments: set[Fragment]) -> bool:
        return not fragments - self.held[0] - self.held[1]

    def store(self, live: set[Fragment], bags: tuple[Any, Any], allowance: float) -> int:
        """Write what is missing, or about so many bytes of it. Returns the bytes written."""
        self.held = [held & live for held in self.held]
        used = sum(fragment.size for fragment in self.held[self.current])
        if self.sizes[self.current] > 2 * used and not self.sizes[1 - self.current]:
            self.current = 1 - self.current
        own, old, written = self.held[self.current], self.held[1 - self.current], 0
        for fragment in (*(live - own - old), *old):
            if written >= allowance:
                break
            for entry in _entries(fragment):
                bags[self.current].add(entry)
            own.add(fragment)
            old.discard(fragment)
            written += fragment.size
        self.sizes[self.current] += written
        if self.sizes[1 - self.current] and not old:
            bags[1 - self.current].clear()
            self.sizes[1 - self.current] = 0
        return written


def _entries(fragment: Fragment) -> list[pieces.Deferred]:
    return pieces.split(lambda: fragment.name, fragment.to_bytes, fragment.size)
