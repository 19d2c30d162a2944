"""`fourier-beam compare`: which of two runs predicts the same events better."""

import json
from argparse import Namespace
from collections.abc import Iterator

from fourier_beam.models.errors import log
from fourier_beam.operators.learning.summary import iso_seconds
from fourier_beam.pipelines.comparison.outcome import Outcome, compare


def main(arguments: Namespace, _: list[str]) -> None:
    outcome = compare(arguments.first, arguments.second)
    for warning in outcome.warnings():
        log.warning("%s", warning)
    if arguments.json:
        print(json.dumps(outcome.to_dict(), indent=2))
    else:
        print("\n".join(_lines(outcome)))


def _lines(outcome: Outcome) -> Iterator[str]:
    fates = outcome.fates
    yield (
        f"Both runs have {fates.scored:,} labelled events, from {iso_seconds(outcome.first_time)} "
        f"to {iso_seconds(outcome.last_time)}."
    )
    if fates.waiting:
        yield f"{fates.waiting:,} more still wait for their labels, and are left out."
    if fates.unlabelled:
        yield f"{fates.unlabelled:,} more have no label, and are left out."
    weighted = "weighted " if outcome.terms.is_weighted else ""
    yield f"Their {weighted}{outcome.terms.task.loss_title}:"
    width = max(len(run.path) for run in outcome.runs)
    for run, loss in zip(outcome.runs, outcome.difference.losses, strict=True):
        yield f"  {run.path:<{width}}  {loss:.5g}"
    yield from _verdict(outcome)


def _verdict(outcome: Outcome) -> Iterator[str]:
    (first, second), interval = outcome.difference
    if interval is None:
        yield "The events have too few different times to tell which run is better."
        return
    low, high = interval
    yield f"The difference is {first - second:.3g}, with a 95% interval of {low:.3g} to {high:.3g}."
    if outcome.better:
        gain = 1 - min(first, second) / max(first, second)
        yield f"{outcome.better.path} is better: its loss is {100 * gain:.3g}% lower."
    else:
        yield "The interval holds zero, so neither run is shown to be better."
