"""The codes by which a user's own network knows its categories."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from fourier_beam.models.features.hashing import CODES
from fourier_beam.operators.events import cells, tokens


def category_codes(data: Any, columns: Sequence[str], missing: Sequence[str] = ()) -> np.ndarray:
    """What a --base-network is given as `categories` for these columns of a pandas or Arrow table.

    The result has a row for each row and a column for each name. Train the network on these codes,
    and a job will give it the same ones. `missing` is as for --missing.

    >>> codes = category_codes(pa.table({"ad": ["shoes", "hats", "shoes"]}), ["ad"])
    >>> codes.shape, bool(codes[0] == codes[2]), bool(codes[0] == codes[1])
    ((3, 1), True, False)
    """
    table = pa.table({name: data[name] for name in columns})
    codes = np.empty((len(data), len(columns)), np.int64)
    for place, name in enumerate(columns):
        texts = cells.as_text(table[name].combine_chunks())
        codes[:, place] = tokens.categories(name, texts, tuple(missing)).hashes % CODES
    return codes
