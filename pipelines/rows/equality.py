"""Compares rows cell by cell. Null equals null, and floats are equal only bit for bit."""

from __future__ import annotations

from functools import reduce
from operator import or_

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bulk_io.values import Mask
from pipelines.rows.nested import unmarked
from pipelines.rows.types import holds_floats
from pipelines.rows.values import mask


def differing(one: pa.Array, other: pa.Array) -> Mask:
    """The positions at which two arrays of one type and length have different values."""
    kind = one.type
    if pa.types.is_floating(kind):
        bits = pa.int32() if kind == pa.float32() else pa.int64()
        return differing(one.view(bits), other.view(bits))
    if not holds_floats(kind) and one.equals(other):
        return unmarked(one)
    if pa.types.is_struct(kind):
        fields = map(differing, one.flatten(), other.flatten())
        return reduce(or_, fields, mask(pc.xor(one.is_null(), other.is_null())))
    if pa.types.is_map(kind):
        return differing(*(side.cast(pa.list_(kind.field(0))) for side in (one, other)))
    if pa.types.is_list(kind):
        return _differing_lists(one, other)
    return mask(pc.or_kleene(pc.not_equal(one, other), pc.xor(one.is_null(), other.is_null())))


def _differing_lists(one: pa.Array, other: pa.Array) -> Mask:
    lengths = pc.list_value_length(one)
    found = differing(lengths, pc.list_value_length(other))
    if found.any():
        one, other = one.filter(~found), other.filter(~found)
    elements = np.flatnonzero(differing(one.flatten(), other.flatten()))
    ends = np.cumsum(np.where(found, 0, lengths.fill_null(0).to_numpy()))
    found[np.searchsorted(ends, elements, side="right")] = True
    return found
