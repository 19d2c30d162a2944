"""Geometry for the report's SVG charts. The template writes the markup, and escapes all text."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

WIDTH, HEIGHT = 520, 260
LEFT, RIGHT, TOP, BOTTOM = 56, 500, 12, 218
_CHARACTER_WIDTH = 6.5
# Okabe and Ito's palette, which stays distinct under colour blindness.
COLOURS = (
    "#0072b2",
    "#d55e00",
    "#009e73",
    "#cc79a7",
    "#e69f00",
    "#56b4e9",
    "#000000",
    "#999933",
    "#882255",
)
GREY = "#7a7f87"

Ticks = Sequence[tuple[float, str]]


@dataclass
class Series:
    name: str
    x: np.ndarray
    y: np.ndarray
    colour: str
    kind: str = "line"  # Or thin, dashed, dots, bars or band.
    top: np.ndarray | None = None  # Of a band.


@dataclass
class Chart:
    title: str
    note: str
    x_label: str
    series: list[Series]
    x_ticks: Ticks = ()
    marks: Ticks = ()  # Alarms, each with its sentence.
    y_ticks: Ticks = field(init=False)

    def __post_init__(self) -> None:
        xs = np.concatenate([*(one.x for one in self.series), [x for x, _ in self.x_ticks]])
        ys = np.concatenate([y for one in self.series for y in (one.y, one.top) if y is not None])
        bars = any(one.kind == "bars" for one in self.series)
        self.y_ticks = round_ticks(np.append(ys, 0) if bars else ys)
        self._y = self.y_ticks[0][0], self.y_ticks[-1][0]
        if not self.x_ticks:
            self.x_ticks = round_ticks(xs)
            xs = np.array([x for x, _ in self.x_ticks])
        margin = 0.7 if bars or xs.min() == xs.max() else 0.0
        self._x = xs.min() - margin, xs.max() + margin
        self.marks = [mark for mark in self.marks if self._x[0] <= mark[0] <= self._x[1] + 1]

    def across(self, x: float) -> float:
        return round(float(np.interp(x, self._x, (LEFT, RIGHT))), 1)

    def anchor(self, x: float, label: str) -> str:
        """Where a tick's label is held, so that a long one at the right stays in the picture."""
        right_end = self.across(x) + _CHARACTER_WIDTH * len(label) / 2
        return "end" if right_end > WIDTH else "middle"

    def down(self, y: float) -> float:
        return round(float(np.interp(y, self._y, (BOTTOM, TOP))), 1)

    def points(self, series: Series) -> list[tuple[float, float]]:
        pairs = zip(series.x, series.y, strict=True)
        return [(self.across(x), self.down(y)) for x, y in pairs if np.isfinite(y)]

    def path(self, series: Series) -> str:
        """A missing value breaks the line. A stretch starts with a dot, so a lone point shows."""
        words, joined = [], False
        for x, y in zip(series.x, series.y, strict=True):
            if np.isfinite(y):
                place = f"{self.across(x)} {self.down(y)}"
                words.append(f"L{place}" if joined else f"M{place}h0")
            joined = bool(np.isfinite(y))
        return "".join(words)

    def area(self, series: Series) -> str:
        """Of a band: a closed shape for each stretch that has values."""
        assert series.top is not None
        known, words = np.flatnonzero(np.isfinite(series.y)), []
        for own in np.split(known, np.flatnonzero(np.diff(known) > 1) + 1) if len(known) else ():
            xs = np.append(series.x[own], series.x[own[::-1]])
            ys = np.append(series.y[own], series.top[own[::-1]])
            corners = (f"{self.across(x)} {self.down(y)}" for x, y in zip(xs, ys, strict=True))
            words.append(f"M{'L'.join(corners)}Z")
        return "".join(words)

    @property
    def bar_width(self) -> float:
        return round(max(0.75 * (RIGHT - LEFT) / (self._x[1] - self._x[0]), 1), 1)


def round_ticks(values: np.ndarray) -> list[tuple[float, str]]:
    """About five multiples of 1, 2 or 5 × 10^n that enclose the values."""
    values = values[np.isfinite(values)]
    low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 1.0)
    rough = max((high - low) / 5, 1e-9 * abs(high)) or 1.0
    power = 10 ** np.floor(np.log10(rough))
    spacing = next(size * power for size in (1, 2, 5, 10) if size * power >= rough * 0.999)
    first = int(np.floor(low / spacing))
    counts = range(first, max(int(np.ceil(high / spacing)), first + 1) + 1)
    return [(count * spacing, f"{count * spacing:,.10g}") for count in counts]
