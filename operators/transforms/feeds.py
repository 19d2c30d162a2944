"""How a transform finds the `ReadEvents` that feeds it, across the user's own transforms."""

from dataclasses import dataclass, field
from typing import Any

import apache_beam as beam

from fourier_beam.operators.learning.timekeeper import Sources
from fourier_beam.operators.transforms.reading import ReadPlan
from fourier_beam.operators.transforms.runners import Runner

_ATTRIBUTE = "fourier_beam_feed"


@dataclass
class Feed:
    """What a `ReadEvents` has to tell its learner, beside its elements."""

    # Arrivals that go round the user's transforms: rejected rows, strays and bulletins.
    notices: beam.PCollection
    # Whether a table's columns and their types are only those that its own rows have.
    is_loose: bool
    # For a subscription.
    name: str = ""
    runner: Runner | None = None
    plan: ReadPlan | None = None  # The one in the graph, if our reader reads it.
    lateness: int | None = None  # If Beam's does.
    # For files.
    paths: list[str] = field(default_factory=list)
    fingerprint: str = ""
    spelling: dict[str, Any] = field(default_factory=dict)  # Settings that were inferred.

    def attach(self, elements: beam.PCollection) -> None:
        setattr(elements, _ATTRIBUTE, self)


@dataclass
class Upstream:
    """What feeds a PCollection by way of main inputs."""

    feeds: list[Feed] = field(default_factory=list)
    others: list[beam.PCollection] = field(default_factory=list)  # Outputs of other sources.
    has_other_stream: bool = False  # Whether any of those is unbounded.

    @classmethod
    def of(cls, collection: beam.PCollection) -> "Upstream":
        found = cls()
        seen = set()
        unvisited = [collection]
        while unvisited:
            current = unvisited.pop()
            if id(current) in seen:
                continue
            seen.add(id(current))
            if feed := getattr(current, _ATTRIBUTE, None):
                found.feeds.append(feed)
                continue
            inputs = [
                each for each in current.producer.inputs if isinstance(each, beam.PCollection)
            ]
            unvisited += inputs
            if not inputs:
                found.others.append(current)
            if not current.is_bounded and all(each.is_bounded for each in inputs):
                found.has_other_stream = True
        return found


def sources_of(upstreams: list[Upstream]) -> Sources:
    feeds = [feed for upstream in upstreams for feed in upstream.feeds]
    readers = tuple(dict.fromkeys(feed.name for feed in feeds if feed.plan))
    latenesses = [feed.lateness for feed in feeds if feed.lateness is not None]
    has_others = bool(latenesses) or any(upstream.has_other_stream for upstream in upstreams)
    return Sources(readers, has_others or not readers, max(latenesses, default=None))
