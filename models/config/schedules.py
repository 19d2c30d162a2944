"""How the learning rate falls with a model's age, as --schedule spells it."""

import re
from typing import TYPE_CHECKING, NamedTuple

from fourier_beam.models.errors import UsageError

if TYPE_CHECKING:
    from numpy import ndarray

SPELLINGS = "constant, horizon:CYCLES, sqrt, inverse, kernel, power:Z or power:Z:UPDATES"
_COUNT = r"[1-9][0-9]{0,11}"
_POWER = r"(0|1|1\.0{1,17}|0?\.[0-9]{1,17})"
_SPELLING = rf"constant|sqrt|inverse|kernel|horizon:{_COUNT}|power:{_POWER}(:{_COUNT})?"


class Schedule(NamedTuple):
    """A spelling, taken apart: `power:0.5:100` has the name `power` and two numbers."""

    name: str
    numbers: tuple[float, ...] = ()

    @classmethod
    def parse(cls, text: str) -> "Schedule":
        written = text.strip().lower()
        if not re.fullmatch(_SPELLING, written):
            raise UsageError(
                f"--schedule: {text[:40]!r} is unknown; give {SPELLINGS}, with Z from 0 to 1"
            )
        name, *numbers = written.split(":")
        return cls(name, tuple(map(float, numbers)))

    def factors(self, cycles: "ndarray", updates: "ndarray") -> "ndarray":
        """The factor on the rate, after so many earlier cycles and earlier updates."""
        import numpy as np  # Not above, since --help reads this file.

        cycles = cycles.astype(float)
        ones = np.ones(len(cycles))
        match self.name, self.numbers:
            case "horizon", (last_cycle,):  # This and the next two are Theorem 8's.
                return ones / np.sqrt(last_cycle + 1)
            case "sqrt", _:
                return 1 / np.sqrt(cycles + 1)
            case "inverse", _:
                return 1 / (cycles + 1)
            case "kernel", _:  # Theorem 9's, where the rate is σ/λ.
                return (cycles + 0.5) / (cycles + 1) ** 2
            case "power", (power,):  # Dieuleveut's, for a stream with no known end.
                return (updates + 1.0) ** -power
            case "power", (power, total_updates):  # Dieuleveut's, for a known number of updates.
                return ones * total_updates**-power
        return ones  # The schedule `constant`.
