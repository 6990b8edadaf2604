"""One range of tokens in a load, as a thread or a Spark executor runs it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import chain

import pyarrow as pa

from bulk_io.sstable import KeyIndex
from pipelines.rows.layout import KEY_COLUMNS
from pipelines.warehouse.iceberg.files.new_rows import as_new_rows, first_expiry
from pipelines.warehouse.iceberg.files.writing import write_data
from pipelines.warehouse.iceberg.merging.choosing import Picked
from pipelines.warehouse.iceberg.merging.plan import Merged, MergeTask
from pipelines.warehouse.iceberg.merging.reach import reached, staged_parts
from pipelines.warehouse.iceberg.merging.unchanged import sift
from pipelines.warehouse.model import Applied

_MOST_BYTES_SORTED = 2**30
"""Arrow cannot put 2 GiB of text in order."""


def run_merge(task: MergeTask) -> Merged:
    with task.tables["public"].storage.reaching():
        staged = staged_parts(task)
        if sifted := sift(task, staged):
            staged["rows"] = sifted.staged
            return sifted.counted_in(_merge(task, staged, iter(sifted.stored)))
        return _merge(task, staged, reached(task, "public", staged))


def _merge(task: MergeTask, staged: Mapping[str, pa.Table], stored: Iterator[Picked]) -> Merged:
    first = next(stored, None)
    if first is None and (appended := _append(task, staged)):
        return appended
    from pipelines.warehouse.iceberg.merging.sql_merge import merge_in_sql  # It needs DuckDB.

    picked = {role: reached(task, role, staged) for role in task.tables if role != "public"}
    picked["public"] = chain([first] if first else [], stored)
    return merge_in_sql(task, staged, picked)


def _has_more_than_rows(task: MergeTask, staged: Mapping[str, pa.Table]) -> bool:
    """Whether the SQL has other work than to insert the staged rows."""
    plan, changes, target = task.plan, task.changes, task.plan.layout.target
    # A full load may also alter columns, the side tables and the ledgers of other tenants.
    may_migrate = not task.keeps_columns or len(task.tables) > 1 or target.name.is_shared
    has_side_work = target.sets_aside or staged["events"].num_rows or plan.is_past_due
    is_special = plan.purpose != "write" or not plan.is_routine or changes.gaps.has_checks
    return bool(is_special or has_side_work or (changes.is_full and may_migrate))


def _append(task: MergeTask, staged: Mapping[str, pa.Table]) -> Merged | None:
    """For tokens in which no stored row is reached. None if the SQL still has work to do."""
    plan, changes, layout = task.plan, task.changes, task.plan.layout
    if _has_more_than_rows(task, staged) or staged["rows"].nbytes > _MOST_BYTES_SORTED:
        return None
    assert changes.stamp is not None
    rows, schema = staged["rows"], plan.schemas["public"]
    index = KeyIndex(rows.select(KEY_COLUMNS))
    batches = rows.take(index.order()).to_batches()
    new = [as_new_rows(batch, layout, schema, changes.stamp) for batch in batches]
    if index.has_repeats() or any(is_left.any() for _, is_left in new):
        return None
    files = write_data(task.tables["public"].storage, schema, (b for b, _ in new), is_sorted=True)
    return Merged(
        Applied(0, inserted=rows.num_rows),
        added={"public": files},
        after=(rows.num_rows, 0),
        next_expiry=first_expiry(rows["_expires_at"]),
    )
