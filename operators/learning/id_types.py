"""One type for the ids of an output folder, where the settings name none.

The command looks at its input first. A pipeline cannot, so its parser follows each table: numbers
stay numbers, and anything else is text. But the Parquet parts of one folder need one type.

Events with whole numbers for ids have them in `id_hash`. Only text ids have a column `id`.
"""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fourier_beam.operators.events import cells
from fourier_beam.operators.events.messages import rejected_events
from fourier_beam.operators.events.parser import WHOLE_NUMBER
from fourier_beam.operators.events.rows import Events
from fourier_beam.operators.learning.chunks import Arrivals

_NOT_WHOLE = "its id is not a whole number, as the earlier ones are; see --id-type"


def id_type_of(events: Events) -> str:
    return "text" if events.has("id") else "integer"


def are_whole_numbers(events: Events) -> bool:
    """Whether every id is a whole number, even if it is written as text."""
    return not events.has("id") or bool(_is_whole(events).all())


def with_id_type(chunk: Arrivals, id_type: str) -> Arrivals:
    """The chunk with ids of that type. An event whose id cannot be an integer is rejected."""
    events = chunk.events
    if not events or id_type_of(events) == id_type:
        return chunk
    if id_type == "text":
        texts = pa.array(events.id_hash).cast(pa.string())
        return replace(chunk, events=events.replace(id=texts))
    is_whole = _is_whole(events)
    chunk = replace(chunk, events=Events(events[is_whole].table.drop_columns("id")))
    if is_whole.all():
        return chunk
    return chunk.with_rejected(rejected_events(events[~is_whole], chunk.origins, _NOT_WHOLE))


def _is_whole(events: Events) -> np.ndarray:
    # The text is null for a row that was merged in from a table whose ids were numbers.
    texts = pc.coalesce(events.table["id"], "0").combine_chunks()
    return cells.matches(texts, WHOLE_NUMBER)
