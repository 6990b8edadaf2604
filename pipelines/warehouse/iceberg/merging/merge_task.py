"""One range of tokens in a load, as a thread or a Spark executor runs it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.rows.layout import KEY_COLUMNS
from pipelines.warehouse.forgetting.keep import drop_old_past
from pipelines.warehouse.iceberg.files.new_rows import as_new_rows
from pipelines.warehouse.iceberg.files.ranges import mask
from pipelines.warehouse.iceberg.files.types import columns_of
from pipelines.warehouse.iceberg.files.writing import write_data
from pipelines.warehouse.iceberg.merging.choosing import Picked
from pipelines.warehouse.iceberg.merging.plan import Merged, MergeTask
from pipelines.warehouse.iceberg.merging.reach import reached, staged_parts
from pipelines.warehouse.iceberg.merging.workspace import Workspace, open_workspace
from pipelines.warehouse.migrate.execution import Migration
from pipelines.warehouse.migrate.fitting import Fitting
from pipelines.warehouse.migrate.privacy import PrivacyChanges
from pipelines.warehouse.migrate.replacement import Replacement
from pipelines.warehouse.model import Applied, ChangeSet
from pipelines.warehouse.sql import drift, patches
from pipelines.warehouse.sql.gap_table import GapRecorder
from pipelines.warehouse.sql.load import Counts, Load
from pipelines.warehouse.sql.modes import Mirror, count_rows
from pipelines.warehouse.sql.names import Relations
from pipelines.warehouse.sql.staging import stage
from pipelines.warehouse.transaction import write_tables


def run_merge(task: MergeTask) -> Merged:
    with task.tables["public"].storage.reaching():
        staged = staged_parts(task)
        picked = {role: reached(task, role, staged) for role in task.tables}
        first = next(picked["public"], None)
        if first is None and (appended := _append(task, staged)):
            return appended
        picked["public"] = chain([first] if first else [], picked["public"])
        with open_workspace(task.plan.layout.target.name.source) as workspace:
            return _Merge(task, workspace).run(staged, picked)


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


class _Merge:
    def __init__(self, task: MergeTask, workspace: Workspace) -> None:
        self._task, self._plan, self._session = task, task.plan, workspace
        self._layout, self._target = task.plan.layout, task.plan.layout.target
        self._relations, self._merged = Relations.of(self._target.name), Merged()

    def run(self, parts: Mapping[str, pa.Table], picked: Mapping[str, Iterator[Picked]]) -> Merged:
        session, plan, merged, ledger = self._session, self._plan, self._merged, self._plan.ledger
        changes = self._fill(parts, picked)
        staged = stage(session, self._layout, changes, ledger.layout)
        privacy = PrivacyChanges(session, self._layout, ledger, staged)
        fitting = Fitting(
            session, self._layout, ledger, staged, privacy.unhashed, plan.scales, plan.unconverted
        )
        if plan.purpose == "count digits":
            return Merged(digits=fitting.digits)
        merged.frees_rows = fitting.frees_rows()
        completed = patches.table_for_completed(session, fitting.layout, staged)
        gaps = GapRecorder(session, self._layout, changes, staged)
        replacement = Replacement(session, self._target.name)
        migration = Migration(session, ledger, privacy, fitting, replacement)
        columns, side_tables = migration.alter_tables(), migration.add_side_tables()
        planned, needed = (
            columns_of(plan.schemas["public"]),
            session.columns(self._relations.public),
        )
        if unplanned := {name: kind for name, kind in needed.items() if planned.get(name) != kind}:
            return Merged(unplanned=unplanned)
        if planned.keys() - needed.keys() and plan.rewrites != "all rows":
            return Merged(drops_columns=True)

        fitting.write_carried()
        merged.before = count_rows(session, self._target.name, self._target.mode)
        staged = replace(fitting.staged, completed=completed)
        load = Load(session, fitting.layout, changes, staged, columns, ledger.layout)
        merged.applied = write_tables(load, privacy, side_tables, "in_place", self._note_losses)
        merged.evidence = gaps.evidence()
        merged.oldest_past = drop_old_past(session, self._target, side_tables, changes.as_of)
        merged.after = count_rows(session, self._target.name, self._target.mode)
        merged.next_expiry = drift.measure(session, fitting.layout).next_expiry
        if plan.other_layouts:
            others = "needs_reload AND source <> ?", [self._target.name.source]
            merged.others_need_full_load = session.has_rows(self._relations.ledger, *others)
        if plan.purpose == "write":
            self._write()
        return merged

    def _note_losses(self, mode: Mirror, counts: Counts) -> None:
        """Only all tasks together can tell whether they are too many."""
        self._merged.losses = mode.losses(counts)

    def _fill(
        self, parts: Mapping[str, pa.Table], picked: Mapping[str, Iterator[Picked]]
    ) -> ChangeSet:
        """Gives the change set with only this task's rows."""
        task, plan, session = self._task, self._plan, self._session
        session.add_ledgers(self._target.name, plan.ledger, plan.other_layouts)
        for role, stored in task.tables.items():
            if role == "public" and not plan.is_loaded:
                continue  # Its columns are from an attempt that never committed.
            session.add_table(relation := getattr(self._relations, role), stored.schema)
            session.fill(relation, stored, picked[role])
        held: dict[str, Any] = {part: session.hold(rows) for part, rows in parts.items()}
        return replace(task.changes, **held)

    def _write(self) -> None:
        session, rewrites = self._session, self._plan.rewrites != "changed rows"
        for role, stored in self._task.tables.items():
            relation, schema = getattr(self._relations, role), self._plan.schemas[role]
            self._merged.deleted[role] = session.deleted(relation, rewrites=rewrites)
            rows = session.written(relation, schema, rewrites=rewrites)
            self._merged.added[role] = write_data(stored.storage, schema, rows, is_sorted=True)
