"""Takes out the rows that are staged just as they are stored, before the SQL gets any.

In a range that was read whole those are nearly all. The SQL would leave them as they are, but
copying them into DuckDB and comparing them there costs several times a first load.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bulk_io.sstable import KeyIndex
from bulk_io.values import Mask
from pipelines.rows.equality import differing
from pipelines.rows.layout import END_COLUMNS, KEY_COLUMNS
from pipelines.rows.values import mask
from pipelines.warehouse.iceberg.files.new_rows import as_new_rows, first_expiry, stamped_columns
from pipelines.warehouse.iceberg.merging.choosing import Picked
from pipelines.warehouse.iceberg.merging.plan import Merged, MergeTask
from pipelines.warehouse.iceberg.merging.reach import reached
from pipelines.warehouse.sql.drift import earliest

_MOST_PARTS = 4
_MOST_BYTES_LEFT = 512 * 2**20
"""Beyond that, DuckDB gets all stored rows, since it can spill them."""


class Sifted(NamedTuple):
    """The staged and the stored rows that are left, and what is known of the others."""

    staged: pa.Table
    stored: list[Picked]
    unchanged: int
    next_expiry: int | None

    def counted_in(self, merged: Merged) -> Merged:
        applied, count = merged.applied, self.unchanged
        return replace(
            merged,
            applied=replace(applied, unchanged=applied.unchanged + count),
            before=(merged.before[0] + count, merged.before[1]),
            after=(merged.after[0] + count, merged.after[1]),
            next_expiry=earliest([merged.next_expiry, self.next_expiry]),
        )


def sift(task: MergeTask, staged: Mapping[str, pa.Table]) -> Sifted | None:
    """None if the SQL has to see all rows."""
    plan, rows = task.plan, staged["rows"]
    if not (task.changes.replaced and rows.num_rows and plan.is_routine and task.keeps_columns):
        return None
    index, is_barred = KeyIndex(rows.select(KEY_COLUMNS)), _has_other_work(task, staged)
    matches, is_same = np.zeros(rows.num_rows, np.int32), np.zeros(rows.num_rows, np.bool_)
    end, left, size = END_COLUMNS.get(plan.layout.target.mode), list[Picked](), 0
    for location, positions, stored in reached(task, "public", staged):
        numbers = index.find(stored.select(KEY_COLUMNS))
        if end:
            numbers = np.where(mask(stored[end].is_null()), numbers, -1)
        np.add.at(matches, numbers[numbers >= 0], np.int32(1))
        same = _are_same(task, rows, numbers, stored) & ~is_barred[numbers]
        is_same[numbers[same]] = True
        if not same.all():
            left.append(Picked(location, positions[~same], stored.filter(~same)))
            if (size := size + left[-1].rows.nbytes) > _MOST_BYTES_LEFT:
                return None
    # A key that stands twice on either side is for the SQL to mend or to refuse.
    if matches.max() > 1 or index.has_repeats():
        return None
    expiry = first_expiry(rows["_expires_at"].filter(is_same))
    return Sifted(rows.filter(~is_same), left, int(is_same.sum()), expiry)


def _has_other_work(task: MergeTask, staged: Mapping[str, pa.Table]) -> Mask:
    """Marks the staged rows in partitions with a patch, an event for `where` or a row set aside."""
    tokens = [staged["patched"]["_token"]]
    if task.plan.layout.target.filters_by_values:
        tokens.append(staged["events"]["_token"])
    if quarantine := task.tables.get("quarantine"):
        tokens += (group["_token"] for group in quarantine.groups(task.tokens))
    own = staged["rows"]["_token"]
    named = pa.chunked_array([chunk for each in tokens for chunk in each.chunks], own.type)
    return mask(pc.is_in(own, named)) if len(named) else np.zeros(len(own), np.bool_)


def _are_same(task: MergeTask, rows: pa.Table, numbers: np.ndarray, stored: pa.Table) -> Mask:
    """Marks the stored rows that their staged ones, which `numbers` name, would give again."""
    layout, stamp = task.plan.layout, task.changes.stamp
    assert stamp is not None
    skipped = {*KEY_COLUMNS, *stamped_columns(layout)}
    compared = pa.schema(field for field in stored.schema if field.name not in skipped)
    same, first = np.zeros(len(numbers), np.bool_), 0
    for batch in stored.select(compared.names).to_batches():
        named = numbers[first : first + batch.num_rows]
        own = np.flatnonzero(named >= 0)
        own = own[np.argsort(named[own], kind="stable")]
        for staged in _gathered(rows, named[own]):
            some, own = np.split(own, [staged.num_rows])
            new, differs = as_new_rows(staged, layout, compared, stamp)
            for columns in zip(new.columns, _at(batch, some).columns, strict=True):
                differs |= differing(*columns)
            same[some + first] = ~differs
        first += batch.num_rows
    return same


def _gathered(rows: pa.Table, numbers: np.ndarray) -> list[pa.RecordBatch]:
    """The rows with these ascending numbers. Arrow's `take` would first copy all of them."""
    batches = rows.to_batches()
    firsts = np.cumsum([0, *map(len, batches[:-1])])
    shares = zip(
        batches, firsts, np.split(numbers, np.searchsorted(numbers, firsts[1:])), strict=True
    )
    parts = [_at(batch, own - first) for batch, first, own in shares if len(own)]
    # Hashed keys scatter them over all batches, and each comparison has its overhead.
    is_scattered = len(parts) > _MOST_PARTS
    return pa.Table.from_batches(parts).combine_chunks().to_batches() if is_scattered else parts


def _at(batch: pa.RecordBatch, numbers: np.ndarray) -> pa.RecordBatch:
    """Neighbours need no copy."""
    is_run = (np.diff(numbers) == 1).all()
    return batch.slice(numbers[0], len(numbers)) if is_run else batch.take(numbers)
