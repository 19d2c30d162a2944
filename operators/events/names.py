"""The texts of categories, by which a report names the common ones.

One event in 32 carries the texts of its categories in the field `names`. The others have only
hashes. Whether an event is chosen depends on its time and id alone.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fourier_beam.models.features.hashing import combine
from fourier_beam.models.settings import Problem
from fourier_beam.operators.events import cells
from fourier_beam.operators.events.rows import Events

MOST_COLUMNS = 32
MOST_BYTES = 39  # Of one text.
_ONE_EVENT_IN = 32
_FIELD_TYPE = pa.list_(pa.string())


def named_columns(spec: Problem) -> list[str]:
    """The categorical columns whose texts are carried, in the order of their tokens."""
    categorical_count = len(spec.categorical or ())
    return spec.token_columns[: min(categorical_count, MOST_COLUMNS)]


def of(columns: list[pa.Array], time: np.ndarray, id_hash: np.ndarray) -> pa.Array:
    """The field `names`: a text for each column if an event is chosen, and otherwise null."""
    is_chosen = combine(time, id_hash) % _ONE_EVENT_IN == 0
    rows = np.flatnonzero(is_chosen)
    if not len(rows):
        return pa.nulls(len(time), _FIELD_TYPE)
    texts = pa.concat_arrays([cells.as_text(column.take(rows)) for column in columns])
    texts = cells.whole_numbers(pc.utf8_trim_whitespace(texts.fill_null("")))
    texts = pc.utf8_slice_codeunits(texts, 0, MOST_BYTES)
    # The texts lie column after column, and the lists need them row after row.
    row_order = np.arange(len(texts)).reshape(len(columns), len(rows)).T.ravel()
    offsets = np.append(0, np.cumsum(is_chosen) * len(columns)).astype(np.int32)
    return pa.ListArray.from_arrays(
        offsets, texts.take(row_order), _FIELD_TYPE, mask=pa.array(~is_chosen)
    )


def is_named(events: Events) -> np.ndarray:
    """Which events carry their texts."""
    if not events.has("names"):
        return np.zeros(len(events), bool)
    return events.table["names"].is_valid().to_numpy()


def read(events: Events, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """For each i, the text of event rows[i] in column columns[i], as MOST_BYTES padded bytes."""
    lists = events.table["names"].combine_chunks()
    places = lists.offsets.to_numpy()[rows] + columns
    texts = lists.values.take(places).cast(pa.binary()).to_pylist()
    return np.array(texts, f"S{MOST_BYTES}").view(np.uint8).reshape(-1, MOST_BYTES)


def text(spelt: np.ndarray) -> str:
    """One row of `read` as text. A character that was cut in two is dropped."""
    return spelt.tobytes().rstrip(b"\0").decode(errors="ignore")
