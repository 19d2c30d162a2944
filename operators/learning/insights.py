"""A look inside a run: which features matter."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fourier_beam.models.cycles.durations import DAY, WEEK
from fourier_beam.models.features.batch import Features
from fourier_beam.operators.events.rows import Events
from fourier_beam.operators.learning.shard import Shard
from fourier_beam.operators.spec import Spec

# The sample is shuffled as often as makes about so many predictions over all features, from once
# to so many times.
_SHUFFLED_EVENTS = 4096
_MOST_SHUFFLES = 8


def feature_importance(spec: Spec, shards: Sequence[Shard]) -> dict[str, float]:
    """How much each feature matters, largest first.

    That is how far the prediction moves, on average, when each event of the sample takes another
    event's value of the feature.
    """
    numeric = list(spec.numeric_places.values())
    names = [*spec.numeric_places, *spec.token_columns]
    if not names:
        return {}
    moves = np.zeros(len(names))
    event_count = 0
    for shard in shards:
        for sample in shard.evaluator.sample.parts():
            receivers, donors = _shuffles(len(sample), len(names))
            events = _as_of_now(spec, shard, sample[receivers])
            event_count += len(receivers)
            unchanged = shard.bank.predict(events)
            for feature in range(len(names)):
                if feature < len(numeric):
                    changed = _with_numbers_of(events, donors, places=numeric[feature])
                else:
                    changed = _with_tokens_of(events, donors, column=feature - len(numeric))
                moves[feature] += _total_move(spec, unchanged, shard.bank.predict(changed))
    if not event_count:
        return {}
    largest_first = np.argsort(-moves, kind="stable")
    return {names[feature]: float(moves[feature] / event_count) for feature in largest_first}


def _shuffles(sample_size: int, features: int) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of places in the sample: an event, and the one whose values it is to take."""
    count = min(max(_SHUFFLED_EVENTS // (sample_size * features), 1), _MOST_SHUFFLES)
    receivers = np.tile(np.arange(sample_size), count)
    # The sample is in a random order, so a neighbour is as good as a draw.
    distances = np.repeat(np.arange(1, count + 1), sample_size)
    return receivers, (receivers + distances) % sample_size


def _as_of_now(spec: Spec, shard: Shard, sample: Events) -> Features:
    """Old events, as if they came in their key's newest micro-batch."""
    events = sample.features(spec)
    events = events._replace(batch_start=shard.state["clock"][events.slot])
    if spec.job_kind.has_series:
        # A forecaster cannot forecast old times, so each moves to its time of a coming week.
        week_start = shard.state["newest"].max() + DAY
        events = events._replace(wall=week_start + (events.wall - week_start) % WEEK)
    return events


def _total_move(spec: Spec, before: np.ndarray, after: np.ndarray) -> float:
    moves = np.abs(after - before)
    if spec.classes:
        return moves.sum() / 2  # What one class loses, the others gain.
    return moves[:, 0].sum()


def _with_numbers_of(events: Features, donors: np.ndarray, places: slice) -> Features:
    """In one numeric column, event i gets the value of event `donors[i]`."""
    numeric = events.numeric.copy()
    numeric[:, places] = events.numeric[donors, places]
    return events._replace(numeric=numeric)


def _with_tokens_of(events: Features, donors: np.ndarray, column: int) -> Features:
    """In one token column, event i gets the tokens of event `donors[i]`, however many they are."""
    size = len(donors)
    event_of_token = np.repeat(np.arange(size), np.diff(events.offsets))
    kept = np.flatnonzero(events.columns != column)
    in_column = np.flatnonzero(events.columns == column)

    # Each event's tokens are a run of `in_column`. Each receiver copies its donor's run.
    run_lengths = np.bincount(event_of_token[in_column], minlength=size)
    run_starts = run_lengths.cumsum() - run_lengths
    copy_lengths = run_lengths[donors]
    copy_starts = copy_lengths.cumsum() - copy_lengths
    receiver_of_copy = np.repeat(np.arange(size), copy_lengths)
    place_in_run = np.arange(len(receiver_of_copy)) - copy_starts[receiver_of_copy]
    copied = in_column[run_starts[donors[receiver_of_copy]] + place_in_run]

    tokens = np.append(kept, copied)
    owners = np.append(event_of_token[kept], receiver_of_copy)
    tokens = tokens[np.lexsort((events.columns[tokens], owners))]
    return events._replace(
        offsets=np.append(0, np.bincount(owners, minlength=size).cumsum()),
        hashes=events.hashes[tokens],
        shares=events.shares[tokens],
        columns=events.columns[tokens],
    )


def json_number(value: Any) -> Any:
    """A NumPy number as a Python one, or None where JSON has no spelling for it."""
    return value.item() if np.isfinite(value) else None
