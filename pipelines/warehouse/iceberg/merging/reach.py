"""A task's share of the staged rows, and the stored rows that those can reach."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from pipelines.rows.layout import END_COLUMNS, KEY_COLUMNS
from pipelines.warehouse.forgetting.keep import keep_limit
from pipelines.warehouse.iceberg.files.ranges import stored_ranges
from pipelines.warehouse.iceberg.merging import choosing
from pipelines.warehouse.iceberg.merging.plan import MergeTask
from pipelines.warehouse.iceberg.merging.staged import part_schemas, read_staged


def staged_parts(task: MergeTask) -> dict[str, pa.Table]:
    return {
        part: read_staged(getattr(task.changes, part), schema, task.tokens)
        for part, schema in part_schemas(task.plan.layout).items()
    }


def reached(
    task: MergeTask, role: str, staged: Mapping[str, pa.Table]
) -> Iterator[choosing.Picked]:
    name, choose = task.plan.layout.target.name, _chooser(task, role, staged)
    if not task.plan.reads_all_of(role):
        choose = choosing.of_source(choose, name)
    return choosing.pick(task.tables[role], choose, task.tokens, [name.tenant_column])


def _chooser(task: MergeTask, role: str, staged: Mapping[str, pa.Table]) -> choosing.Chooser:
    plan, target, changes = task.plan, task.plan.layout.target, task.changes
    if plan.reads_all_own(changes, role):
        return choosing.everything
    rows, dirty, events = staged["rows"], staged["dirty"], staged["events"]
    ended = {"public": END_COLUMNS.get(target.mode), "quarantine": "_deleted_at"}
    deadlines = []
    if plan.is_past_due and (end := ended.get(role, "_loaded_at")):
        deadlines.append(choosing.Deadline(end, keep_limit(target, changes.as_of)))
    if role == "changelog":
        check = changes.gaps.write_check
        times = (
            [*rows["_written_at"].chunks, pa.array(check.checked_times, pa.int64())]
            if check
            else []
        )
        written = pa.chunked_array(times, pa.int64()).combine_chunks()
        return choosing.ReachedEvents(events, written, deadlines)
    if plan.is_expiry_due:
        unless = ended[role] if role == "public" else None
        deadlines.append(choosing.Deadline("_expires_at", changes.as_of, unless))
    is_single = pc.equal(dirty["_from"], dirty["_to"])
    partitions = [dirty.filter(pc.invert(is_single)), *[events] * target.filters_by_values]
    slice_key = [*KEY_COLUMNS[:2], "_from"]
    return choosing.ReachedRows(
        target.partitioner,
        stored_ranges(changes.replaced, target.partitioner),
        pa.concat_tables(each.select(["_token"]) for each in partitions),
        choosing.SoughtKeys(rows.select(KEY_COLUMNS), dirty.filter(is_single).select(slice_key)),
        choosing.SoughtKeys(staged["patched"].select(slice_key)),
        rows["_written_at"],
        deadlines,
        keeps_past=target.mode != "mirror" or role == "quarantine",
    )
