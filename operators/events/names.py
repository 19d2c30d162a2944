"""One event in 32 carries the text of its categories, so that a report can name the common ones.

The rest have only hashes. Which events do depends on each event alone.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fourier_beam.models.features.hashing import combine
from fourier_beam.models.settings import Problem
from fourier_beam.operators.events import cells
from fourier_beam.operators.events.rows import Events

MOST_COLUMNS, MOST_BYTES = 32, 39
_ONE_IN = 32
_TYPE = pa.list_(pa.string())


def named_columns(spec: Problem) -> list[str]:
    return spec.token_columns[: min(len(spec.categorical or ()), MOST_COLUMNS)]


def of(columns: list[pa.Array], time: np.ndarray, id_hash: np.ndarray) -> pa.Array:
    """For the field `names`: a list of texts for the chosen events, and null for the others."""
    chosen = combine(time, id_hash) % _ONE_IN == 0
    if not len(rows := np.flatnonzero(chosen)):
        return pa.nulls(len(time), _TYPE)
    texts = pa.concat_arrays([cells.as_text(column.take(rows)) for column in columns])
    texts = cells.canonical(pc.utf8_trim_whitespace(texts.fill_null("")))
    texts = pc.utf8_slice_codeunits(texts, 0, MOST_BYTES)
    by_row = texts.take(np.arange(len(texts)).reshape(len(columns), -1).T.ravel())
    offsets = np.append(0, np.cumsum(chosen) * len(columns)).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, by_row, _TYPE, mask=pa.array(~chosen))


def is_named(events: Events) -> np.ndarray:
    if not events.has("names"):
        return np.zeros(len(events), bool)
    return events.table["names"].is_valid().to_numpy()


def read(events: Events, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """A row of MOST_BYTES for each pair of an event and a column."""
    lists = events.table["names"].combine_chunks()
    texts = lists.values.take(lists.offsets.to_numpy()[rows] + columns).cast(pa.binary())
    return np.array(texts.to_pylist(), f"S{MOST_BYTES}").view(np.uint8).reshape(-1, MOST_BYTES)


def text(spelt: np.ndarray) -> str:
    return spelt.tobytes().rstrip(b"\0").decode(errors="ignore")
