"""Batches: nested named tuples of arrays whose first axis runs over independent problems.

Anything in a batch that is not an array, such as an operator, is shared by all of its problems.
"""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
T = TypeVar("T")


def take(batch: T, rows: Any) -> T:
    """Return the problems `rows` of a batch."""
    if isinstance(batch, np.ndarray):
        return batch[rows]
    if isinstance(batch, tuple):
        return tuple.__new__(type(batch), [take(part, rows) for part in batch])
    return batch


def put(batch: T, rows: Any, source: T) -> None:
    """Overwrite the problems `rows` of a batch with all the problems of `source`."""
    if isinstance(batch, np.ndarray):
        batch[rows] = source
    elif isinstance(batch, tuple):
        for part, new in zip(batch, source, strict=True):  # type: ignore[call-overload]
            put(part, rows, new)
