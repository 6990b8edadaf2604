"""One range of tokens in a load, as a thread or a Spark executor runs it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc
from pyroaring import BitMap

from bulk_io.ring import TokenRange
from pipelines.rows.layout import END_COLUMNS, Layout, staged_schema
from pipelines.rows.numbers import Scale
from pipelines.rows.sealing import KeySeal
from pipelines.rows.stored_layout import StoredLayout
from pipelines.rows.target import staged_event_schema
from pipelines.warehouse.forgetting.keep import drop_old_past, keep_limit
from pipelines.warehouse.gaps import GapEvidence
from pipelines.warehouse.iceberg.files.ranges import stored_ranges
from pipelines.warehouse.iceberg.files.reading import TableFiles
from pipelines.warehouse.iceberg.files.types import columns_of
from pipelines.warehouse.iceberg.files.writing import NewFile, write_data
from pipelines.warehouse.iceberg.merging import choosing
from pipelines.warehouse.iceberg.merging.staged import read_staged
from pipelines.warehouse.iceberg.merging.workspace import Workspace, open_workspace
from pipelines.warehouse.migrate.execution import Migration
from pipelines.warehouse.migrate.fitting import Fitting, crowded_columns
from pipelines.warehouse.migrate.privacy import PrivacyChanges
from pipelines.warehouse.migrate.replacement import Replacement
from pipelines.warehouse.migrate.scales import ColumnDigits
from pipelines.warehouse.model import Applied, ChangeSet, Ledger
from pipelines.warehouse.sql import drift, patches
from pipelines.warehouse.sql.gap_table import GapRecorder
from pipelines.warehouse.sql.load import Counts, Load
from pipelines.warehouse.sql.modes import Mirror, count_rows
from pipelines.warehouse.sql.names import Relations
from pipelines.warehouse.sql.staging import stage
from pipelines.warehouse.transaction import write_tables


@dataclass(frozen=True)
class Plan:
    """What all tasks of a load go by, so that their files make one table."""

    layout: Layout
    ledger: Ledger
    other_layouts: Sequence[StoredLayout]
    schemas: Mapping[str, pa.Schema]
    """By role, what the files are to have."""
    scales: Mapping[str, tuple[Scale, ...]] | None = None
    """Set once the stored or the usual ones have turned out not to do."""
    rewrites: Literal["changed rows", "own rows", "all rows"] = "changed rows"
    purpose: Literal["write", "count digits", "rehearse"] = "write"
    is_expiry_due: bool = False
    is_past_due: bool = False
    """Whether `keep` has something to remove."""

    def rewrites_all_of(self, role: str) -> bool:
        """A side table's commit may have to be repeated on files that it has not seen."""
        return self.rewrites == "all rows" or (self.rewrites == "own rows" and role != "public")

    def reads_all_of(self, role: str) -> bool:
        return self.rewrites_all_of(role) or (self.purpose, role) == ("count digits", "public")


@dataclass(frozen=True)
class MergeTask:
    plan: Plan
    tokens: TokenRange
    changes: ChangeSet
    """Its files may hold other tokens too."""
    tables: Mapping[str, TableFiles]
    """By role. A table that has never been loaded is left out."""


@dataclass
class Merged:
    """The counts are of the rows that the task has read."""

    applied: Applied = field(default_factory=lambda: Applied(0))
    unplanned: dict[str, pa.DataType] = field(default_factory=dict)
    """The columns that it needs, and that the plan lacks or types otherwise. It wrote nothing."""
    digits: dict[str, ColumnDigits] = field(default_factory=dict)
    added: dict[str, list[NewFile]] = field(default_factory=dict)
    deleted: dict[str, dict[str, BitMap]] = field(default_factory=dict)
    before: tuple[int, int] = (0, 0)
    after: tuple[int, int] = (0, 0)
    """Live rows, and refused ones."""
    losses: int = 0
    next_expiry: int | None = None
    oldest_past: int | None = None
    evidence: GapEvidence = field(default_factory=GapEvidence)
    frees_rows: bool = False
    """Rows that an earlier scale kept out may fit the new one."""
    others_need_full_load: bool = False


def run_merge(task: MergeTask) -> Merged:
    storage, name = next(iter(task.tables.values())).storage, task.plan.layout.target.name
    with storage.reaching(), open_workspace(name.source) as workspace:
        return _Merge(task, workspace).run()


class _Merge:
    def __init__(self, task: MergeTask, workspace: Workspace) -> None:
        self._task, self._plan, self._session = task, task.plan, workspace
        self._layout, self._target = task.plan.layout, task.plan.layout.target
        self._relations, self._merged = Relations.of(self._target.name), Merged()

    def run(self) -> Merged:
        session, plan, merged, ledger = self._session, self._plan, self._merged, self._plan.ledger
        changes = self._fill()
        staged = stage(session, self._layout, changes, ledger.layout)
        privacy = PrivacyChanges(session, self._layout, ledger, staged)
        fitting = Fitting(session, self._layout, ledger, staged, privacy.unhashed, plan.scales)
        if plan.purpose == "count digits":
            return Merged(digits=fitting.digits)
        is_rescaled = fitting.rescaled and not changes.is_full
        merged.frees_rows = bool(is_rescaled and crowded_columns(session, self._layout))
        completed = patches.table_for_completed(session, fitting.layout, staged)
        gaps = GapRecorder(session, self._layout, changes, staged)
        replacement = Replacement(session, self._target.name)
        migration = Migration(session, ledger, privacy, fitting, replacement)
        columns, side_tables = migration.alter_tables(), migration.add_side_tables()
        planned = columns_of(plan.schemas["public"]).items()
        if unplanned := dict(session.columns(self._relations.public).items() - planned):
            return Merged(unplanned=unplanned)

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

    def _fill(self) -> ChangeSet:
        """Gives the change set with only this task's rows."""
        task, plan, session, layout = self._task, self._plan, self._session, self._layout
        slices = staged_schema(layout.slice_columns)
        schemas = dict.fromkeys(("dirty", "patched", "backed_up"), slices)
        schemas["rows"] = staged_schema(layout.staged_columns)
        schemas["events"] = staged_event_schema(self._target)
        staged = {
            part: read_staged(getattr(task.changes, part), schema, task.tokens)
            for part, schema in schemas.items()
        }
        session.add_ledgers(self._target.name, plan.ledger, plan.other_layouts)
        tenant = self._target.name.tenant_column
        for role, stored in task.tables.items():
            if role == "public" and not (stored.files or plan.ledger.layout or plan.other_layouts):
                continue  # Its columns are from an attempt that never committed.
            choose = self._chooser(role, staged)
            if not plan.reads_all_of(role):
                choose = choosing.of_source(choose, self._target.name)
            session.add_table(relation := getattr(self._relations, role), stored.schema)
            session.fill(relation, stored, choose, task.tokens, [tenant] if tenant else [])
        return replace(task.changes, **{part: session.hold(rows) for part, rows in staged.items()})  # type: ignore[arg-type]

    def _chooser(self, role: str, staged: Mapping[str, pa.Table]) -> choosing.Chooser:
        plan, target, changes = self._plan, self._target, self._task.changes
        if changes.is_full or plan.rewrites != "changed rows" or plan.purpose == "count digits":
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
        if changes.replaced and KeySeal(target).partition:
            return choosing.everything
        if plan.is_expiry_due:
            unless = ended[role] if role == "public" else None
            deadlines.append(choosing.Deadline("_expires_at", changes.as_of, unless))
        is_single = pc.equal(dirty["_from"], dirty["_to"])
        partitions = [dirty.filter(pc.invert(is_single)), *[events] * target.filters_by_values]
        keys = (
            choosing.keys_in(rows, "_clustering_key"),
            choosing.keys_in(dirty.filter(is_single), "_from"),
        )
        return choosing.ReachedRows(
            target.partitioner,
            stored_ranges(changes.replaced, target.partitioner),
            pa.concat_tables(each.select(["_token"]) for each in partitions),
            pa.concat_tables(keys),
            choosing.keys_in(staged["patched"], "_from"),
            rows["_written_at"],
            deadlines,
            keeps_past=target.mode != "mirror" or role == "quarantine",
        )

    def _write(self) -> None:
        session, rewrites = self._session, self._plan.rewrites != "changed rows"
        for role, stored in self._task.tables.items():
            relation, schema = getattr(self._relations, role), self._plan.schemas[role]
            self._merged.deleted[role] = session.deleted(relation, rewrites=rewrites)
            rows = session.written(relation, schema, rewrites=rewrites)
            self._merged.added[role] = write_data(stored.storage, schema, rows, is_sorted=True)
