"""The order of a load: check, run the tasks, settle the files, and commit past the fence."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from datetime import datetime

from pyiceberg.schema import Schema
from pyroaring import BitMap

from bulk_io.engines import Engine
from pipelines.rows.layout import Layout
from pipelines.rows.stored_layout import TableFigures
from pipelines.warehouse.errors import (
    HeldError,
    OutcomeUnknownError,
    WarehouseError,
    WarehouseUnavailableError,
)
from pipelines.warehouse.gaps import GapEvidence
from pipelines.warehouse.iceberg.files.errors import ConflictError
from pipelines.warehouse.iceberg.files.types import labels
from pipelines.warehouse.iceberg.files.writing import NewFile
from pipelines.warehouse.iceberg.inspection import check_target
from pipelines.warehouse.iceberg.merging.merge import Merge
from pipelines.warehouse.iceberg.merging.plan import Merged
from pipelines.warehouse.iceberg.merging.settling import settle
from pipelines.warehouse.iceberg.placement import placed_files
from pipelines.warehouse.iceberg.tables.catalog import Lake
from pipelines.warehouse.iceberg.tables.ledgers import StoredLedger
from pipelines.warehouse.iceberg.tables.table import FileChanges
from pipelines.warehouse.iceberg.tables.target_tables import TargetTables, despite_conflicts
from pipelines.warehouse.migrate.lineage import past_columns
from pipelines.warehouse.model import Applied, ChangeSet, Removals
from pipelines.warehouse.sql.drift import drifted_meanwhile, earliest
from pipelines.warehouse.sql.ledger import fence_lost
from pipelines.warehouse.sql.modes import require_few_losses
from pipelines.warehouse.transaction import require_loadable

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Draft:
    """A load whose files are written. Another commit in between need not spoil it."""

    base: TargetTables
    applied: Applied
    changes: Mapping[str, FileChanges]
    stored: StoredLedger
    """With the new layout and figures, but not yet advanced."""
    stamp: datetime | None = None
    schema: Schema | None = None
    evidence: GapEvidence = field(default_factory=GapEvidence)
    frees_rows: bool = False
    others_need_full_load: bool = False

    def fits(self, now: TargetTables) -> bool:
        if now.tables.keys() != self.base.tables.keys():
            return False
        for role, table in now.tables.items():
            was, changes = self.base.tables[role], self.changes.get(role, FileChanges())
            old, new = was.raw.metadata, table.raw.metadata
            if (old.table_uuid, old.schemas) != (new.table_uuid, new.schemas):
                return False
            # Events are stamped in the order of their commits.
            is_overtaken = role == "changelog" and changes.added and table.stamp != was.stamp
            if is_overtaken or was.schema != table.schema or not table.can_take(changes):
                return False
        return True


class Loading:
    def __init__(
        self, lake: Lake, layout: Layout, changes: ChangeSet, engine_for: Callable[[int], Engine]
    ) -> None:
        self._lake, self._layout, self._changes = lake, layout, changes
        self._name, self._engine_for = layout.target.name, engine_for
        self._draft: _Draft | None = None

    def apply(self) -> Applied:
        tables, applied = despite_conflicts()(self._try)
        try:
            with self._lake.reaching():
                tables.publish()
        except WarehouseError as error:
            tables = self._after_doubt(error)
        for problem in tables.tidy(sweeps=self._changes.is_full):
            _log.warning("Old files are left for a later sync to remove. %s", problem)
        return applied

    def rehearse(self) -> Removals | None:
        tables, changes = TargetTables.whole(self._lake, self._name), self._changes
        before = tables.stored.layout
        if not (before and before.has_settings_of(self._layout.stored)):
            return None
        changes = replace(changes, stamp=tables.next_stamp())
        results = Merge(tables, self._layout, changes, (), self._engine_for).run("rehearse")
        removals = Removals(_total(results).deleted, self._rows_before(tables, results))
        try:
            require_few_losses(self._name, changes, sum(r.losses for r in results), removals.of)
        except HeldError:
            return replace(removals, is_held=True)
        return removals

    def _try(self) -> tuple[TargetTables, Applied]:
        tables, changes = TargetTables.whole(self._lake, self._name), self._changes
        stored = tables.stored
        # A client that got no answer sends its commit again, and is told of a conflict.
        if applied := self._own_commit(stored):
            return tables, applied
        try:
            if stored.version != changes.version:
                raise fence_lost(self._name, changes)
            check_target(tables, self._layout)
            if not changes.is_full:
                require_loadable(tables, self._layout, stored.ledger)
            # A reload still mends its tokens. The ledger then demands a full load for the rest.
            if (drift := tables.drift()) and not changes.replaced:
                raise drifted_meanwhile(self._name, drift)
            if not (self._draft and self._draft.fits(tables)):
                self._discard()
                self._draft = self._prepare(tables)
        except WarehouseUnavailableError:
            raise
        except Exception:
            self._discard()
            raise
        draft, has_drifted = self._draft, drift is not None
        # A full load has compared every row, but only with the table as it was when it began.
        is_mended = changes.is_full and _heads(tables) == _heads(draft.base)
        is_newly_demanded = stored.needs_full_load and not draft.stored.needs_full_load
        is_in_doubt = is_newly_demanded or (has_drifted and not is_mended)
        report = changes.gaps.given(draft.evidence, changes.as_of)
        ledger = draft.stored.amended(
            gaps=stored.gaps, needs_full_load=draft.frees_rows or is_in_doubt
        )
        try:
            with self._lake.reaching():
                tables.commit(
                    ledger.advanced(changes, draft.applied, report),
                    draft.changes,
                    stamp=draft.stamp,
                    schema=draft.schema,
                    others_need_full_load=has_drifted or draft.others_need_full_load,
                )
        except ConflictError:
            raise
        except WarehouseError as error:
            tables = self._after_doubt(error)
        return tables, draft.applied

    def _after_doubt(self, error: WarehouseError) -> TargetTables:
        """The history committed with the rows, if those did. A refusal that it bears out stands."""
        try:
            with self._lake.reaching():
                tables = TargetTables.whole(self._lake, self._name)
        except WarehouseError:
            raise OutcomeUnknownError.of(self._name.source, error) from error
        if self._own_commit(tables.stored):
            return tables
        if isinstance(error, WarehouseUnavailableError):
            raise OutcomeUnknownError.of(self._name.source, error) from error
        raise error

    def _own_commit(self, stored: StoredLedger) -> Applied | None:
        changes = self._changes
        own = (e.applied for e in stored.history if e.record.run_id == changes.record.run_id)
        is_sent = self._draft is not None
        return next((a for a in own if is_sent and a.version == changes.version + 1), None)

    def _discard(self) -> None:
        """The placed files are the change set's, which may be loaded again."""
        if draft := self._draft:
            self._draft, placed = None, {file.location for file in self._changes.rows}
            for role, changes in draft.changes.items():
                draft.base.discard(role, set(changes.written) - placed)

    def _prepare(self, tables: TargetTables) -> _Draft:
        layout, changes, version = self._layout, self._changes, self._changes.version + 1
        if changes.is_idle:
            return _Draft(tables, Applied(version), {}, tables.stored)
        tables.create(layout)
        stamp, placed = tables.next_stamp(), placed_files(tables.public, changes, self._name.source)
        merge = Merge(tables, layout, replace(changes, stamp=stamp), placed, self._engine_for)
        results = merge.run()
        try:
            lost = sum(each.losses for each in results)
            require_few_losses(self._name, changes, lost, self._rows_before(tables, results))
        except HeldError:
            merge.discard(results)
            raise
        total = _total(results)
        inserted = total.inserted + sum(file.rows for file in placed)
        return _Draft(
            tables,
            replace(total, version=version, inserted=inserted),
            {role: self._settled(merge, role, results, placed) for role in tables.tables},
            self._measured(tables, merge, results, placed),
            stamp,
            merge.schema,
            sum((each.evidence for each in results), GapEvidence()),
            any(each.frees_rows for each in results),
            any(each.others_need_full_load for each in results),
        )

    def _rows_before(self, tables: TargetTables, results: Sequence[Merged]) -> int:
        is_counted = self._changes.is_full
        return sum(each.before[0] for each in results) if is_counted else tables.stored.live_rows

    def _settled(
        self, merge: Merge, role: str, results: Sequence[Merged], placed: Sequence[NewFile]
    ) -> FileChanges:
        deletes = defaultdict[str, BitMap](BitMap)
        for each in results:
            for location, positions in each.deleted.get(role, {}).items():
                deletes[location] |= positions
        added = [file for each in results for file in each.added.get(role, ())]
        stored, fresh = merge.files(role), {file.location for file in placed}
        # A placed file loses rows only to another scale, and then all of them.
        added += [file for file in placed if role == "public" and file.location not in deletes]
        files = [file for file in stored.files if file.location not in fresh]
        if merge.plan.rewrites_all_of(role):
            return FileChanges.replacing(files, added)
        if not (added or deletes) and merge.plan.rewrites == "changed rows":
            return FileChanges()
        stored = replace(stored, files=files, schema=merge.plan.schemas[role])
        rewritten = set[str]()
        if merge.plan.rewrites == "own rows":  # Deleted rows may hold what is now private, too.
            own = merge.files(role, of_all_sources=False).files
            rewritten = {file.location for file in own if file.deletes} | deletes.keys()
        settled = settle(stored, deletes, self._engine_for, rewritten)
        return settled.model_copy(update={"added": added})

    def _measured(
        self,
        tables: TargetTables,
        merge: Merge,
        results: Sequence[Merged],
        placed: Sequence[NewFile],
    ) -> StoredLedger:
        """The tasks have seen only the rows that they reached. The rest comes from the ledger."""
        layout, plan, stored = self._layout, merge.plan, tables.stored
        live, refused = (sum(each.after[n] for each in results) for n in (0, 1))
        expiries = [each.next_expiry for each in results]
        pasts = [each.oldest_past for each in results] if layout.target.keep is not None else [0]
        if placed or not self._changes.is_full:
            live += stored.live_rows - sum(each.before[0] for each in results)
            refused += stored.refused - sum(each.before[1] for each in results)
            live += sum(file.rows for file in placed)
            firsts = (tables.public.bounds(file, "_expires_at")[0] for file in placed)
            expiries += [first // 10**6 for first in firsts if first is not None]
            if left := stored.layout and stored.layout.left:
                expiries += [] if plan.is_expiry_due else [left.next_expiry]
                pasts += [] if plan.is_past_due else [left.oldest_past]
        types, record = labels(plan.schemas["public"]), layout.stored
        loaded = {column.name for column in layout.table_columns}
        record.tables = list(tables.tables)
        record.past = past_columns(record, stored.layout, types)
        record.left = TableFigures(
            columns=[(name, kind) for name, kind in types.items() if name in loaded],
            rows={},
            next_expiry=earliest(expiries),
            live_rows=live,
            oldest_past=earliest(pasts),
            types={column.origin: (column.name, types[column.name]) for column in layout.columns},
        )
        return stored.amended(layout=record, refused=refused)


def _heads(tables: TargetTables) -> list[int | None]:
    return [table.raw.metadata.current_snapshot_id for table in tables.tables.values()]


def _total(results: Sequence[Merged]) -> Applied:
    names = [count.name for count in fields(Applied)]
    return Applied(**{name: sum(getattr(each.applied, name) for each in results) for name in names})
