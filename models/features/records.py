"""Named fields for arrays that a checkpoint stores as rows of plain numbers."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

# One field of some records: a NumPy array as it is looked up, and a torch tensor in definition.py.
Array = Any


def blank_record(record: np.dtype, stored_as: DTypeLike) -> np.ndarray:
    """One record of zeros, as the row of numbers that is stored."""
    return np.zeros(1, record).view(stored_as)


def as_records(stored: np.ndarray, record: np.dtype) -> np.ndarray:
    """A view in which each stored row is one record, so it has one axis less."""
    return stored.view(record)[..., 0]
