"""Rows that replace none need no SQL: they are stored as they were prepared."""

from __future__ import annotations

from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bulk_io.values import Mask, with_numbers
from pipelines.rows.layout import Layout


def as_new_rows(
    prepared: pa.RecordBatch, layout: Layout, schema: pa.Schema, stamp: datetime
) -> tuple[pa.RecordBatch, Mask]:
    """Also marks the rows that do need it: those set aside, or with numbers of other scales."""
    target, count, columns = layout.target, prepared.num_rows, []
    staged = {column.name for column in layout.columns + layout.sync_columns}
    same: dict[str | None, object] = {target.name.tenant_column: target.name.source}
    same |= dict.fromkeys(stamped_columns(layout), stamp)
    is_left = np.zeros(count, np.bool_)
    if target.sets_aside:
        is_left |= np.array(prepared["_reason"].is_valid(), np.bool_)
    for field in schema:
        if field.name in staged:
            values, misfits = with_numbers(prepared[field.name], field.type)
            is_left |= misfits
        elif field.name in same:
            values = pa.repeat(pa.scalar(same[field.name], field.type), count)
        else:
            values = pa.nulls(count, field.type)
        columns.append(values)
    return pa.record_batch(columns, schema=schema), is_left


def stamped_columns(layout: Layout) -> tuple[str, ...]:
    """Those in which a new row has the time of its load."""
    return ("_synced_at", "_valid_from") if layout.target.mode == "history" else ("_synced_at",)


def first_expiry(staged: pa.ChunkedArray) -> int | None:
    """In seconds, from a staged `_expires_at`."""
    first: int | None = pc.min(staged.cast(pa.int64())).as_py()
    return first and first // 1000
