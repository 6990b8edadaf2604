"""The SQL that all warehouses share, run on the rows that one task has reached."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa

from pipelines.warehouse.forgetting.keep import drop_old_past
from pipelines.warehouse.iceberg.files.types import columns_of
from pipelines.warehouse.iceberg.files.writing import write_data
from pipelines.warehouse.iceberg.merging.choosing import Picked
from pipelines.warehouse.iceberg.merging.plan import Merged, MergeTask
from pipelines.warehouse.iceberg.merging.workspace import Workspace, open_workspace
from pipelines.warehouse.migrate.execution import Migration
from pipelines.warehouse.migrate.fitting import Fitting
from pipelines.warehouse.migrate.privacy import PrivacyChanges
from pipelines.warehouse.migrate.replacement import Replacement
from pipelines.warehouse.model import ChangeSet
from pipelines.warehouse.sql import drift, patches
from pipelines.warehouse.sql.gap_table import GapRecorder
from pipelines.warehouse.sql.load import Counts, Load
from pipelines.warehouse.sql.modes import Mirror, count_rows
from pipelines.warehouse.sql.names import Relations
from pipelines.warehouse.sql.staging import stage
from pipelines.warehouse.transaction import write_tables


def merge_in_sql(
    task: MergeTask, parts: Mapping[str, pa.Table], picked: Mapping[str, Iterator[Picked]]
) -> Merged:
    with open_workspace(task.plan.layout.target.name.source) as workspace:
        return _Merge(task, workspace).run(parts, picked)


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
