"""One range of tokens in a load, as a thread or a Spark executor runs it."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.rows.layout import KEY_COLUMNS
from pipelines.rows.values import mask
from pipelines.warehouse.iceberg.files.new_rows import as_new_rows
from pipelines.warehouse.iceberg.files.writing import write_data
from pipelines.warehouse.iceberg.merging.plan import Merged, MergeTask
from pipelines.warehouse.iceberg.merging.reach import reached, staged_parts
from pipelines.warehouse.model import Applied


def run_merge(task: MergeTask) -> Merged:
    with task.tables["public"].storage.reaching():
        staged = staged_parts(task)
        picked = {role: reached(task, role, staged) for role in task.tables}
        first = next(picked["public"], None)
        if first is None and (appended := _append(task, staged)):
            return appended
        picked["public"] = chain([first] if first else [], picked["public"])
        from pipelines.warehouse.iceberg.merging.sql_merge import merge_in_sql  # It needs DuckDB.

        return merge_in_sql(task, staged, picked)


def _append(task: MergeTask, staged: Mapping[str, pa.Table]) -> Merged | None:
    """For tokens in which no stored row is reached. None if the SQL still has work to do."""
    plan, changes, layout = task.plan, task.changes, task.plan.layout
    has_checks = changes.gaps.row_check or changes.gaps.write_check
    is_usual = plan.is_settled and plan.purpose == "write" and plan.rewrites == "changed rows"
    has_side_work = layout.target.sets_aside or staged["events"].num_rows or plan.is_past_due
    if changes.is_full or has_checks or has_side_work or not is_usual:
        return None
    assert changes.stamp is not None
    rows, schema = staged["rows"], plan.schemas["public"]
    rows = rows.take(pc.sort_indices(rows, [(name, "ascending") for name in KEY_COLUMNS]))
    new = [as_new_rows(batch, layout, schema, changes.stamp) for batch in rows.to_batches()]
    repeats = [mask(pc.equal(rows[name][1:], rows[name][:-1])) for name in KEY_COLUMNS]
    if np.logical_and.reduce(repeats).any() or any(is_left.any() for _, is_left in new):
        return None
    files = write_data(task.tables["public"].storage, schema, (b for b, _ in new), is_sorted=True)
    expiry = pc.min(rows["_expires_at"].cast(pa.int64())).as_py()
    return Merged(
        Applied(0, inserted=rows.num_rows),
        added={"public": files},
        after=(rows.num_rows, 0),
        next_expiry=expiry and expiry // 1000,
    )
