"""Finds rows by their keys."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from bulk_io import _kernel


class KeyIndex:
    """Each table of keys has three columns: tokens, partition keys and clustering keys."""

    def __init__(self, keys: pa.Table) -> None:
        self._index = _kernel.KeyIndex(list(_batches(keys)))

    def has_repeats(self) -> bool:
        return self._index.has_repeats()

    def order(self) -> pa.Array:
        """The rows' numbers, in the order of their keys."""
        return self._index.order()

    def find(self, keys: pa.Table) -> NDArray[np.int64]:
        """For each, the number of a row that has it, or -1."""
        found = pa.chunked_array(map(self._index.find, _batches(keys)), pa.int64())
        return np.asarray(found)


def _batches(keys: pa.Table) -> Iterator[tuple[pa.Array, ...]]:
    return (tuple(batch.columns) for batch in keys.to_batches())
