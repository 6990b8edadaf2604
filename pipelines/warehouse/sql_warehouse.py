"""`Destination` and its capabilities, written once over a SQL `Session`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager

import pyarrow as pa

from bulk_io.ring import TokenRange
from pipelines.rows.erasures import Erasure
from pipelines.rows.layout import lay_out
from pipelines.rows.preparation import Preparation
from pipelines.rows.target import Target, TargetName
from pipelines.warehouse.errors import OutcomeUnknownError, WarehouseError
from pipelines.warehouse.forgetting.erase import erase_partitions, read_erasures
from pipelines.warehouse.gaps import Gap
from pipelines.warehouse.migrate.fitting import with_stored_scales
from pipelines.warehouse.migrate.inspection import check_ownership, full_load_reason, outlook_of
from pipelines.warehouse.migrate.replacement import Replacement
from pipelines.warehouse.migrate.scales import as_text
from pipelines.warehouse.model import (
    Applied,
    ChangeSet,
    ErasedPartitions,
    Erasing,
    HistoryEntry,
    Ledger,
    Outlook,
    Remnant,
    Removals,
    TableStatus,
)
from pipelines.warehouse.read_back import as_prepared, as_slices, stored_range
from pipelines.warehouse.sql import drift
from pipelines.warehouse.sql.catalog import loaded_besides
from pipelines.warehouse.sql.dialect import SqlDialect
from pipelines.warehouse.sql.gap_table import GapTable
from pipelines.warehouse.sql.ledger import LedgerTable
from pipelines.warehouse.sql.modes import count_rows, live_rows, standing_rows
from pipelines.warehouse.sql.names import Relation, Relations
from pipelines.warehouse.sql.predicates import KEYS, Condition, expired_by, in_ranges
from pipelines.warehouse.sql.session import Session
from pipelines.warehouse.transaction import (
    rehearse,
    require_same_settings,
    write_changes,
    write_idle,
)

Select = Callable[[Session], Iterator[pa.RecordBatch]]


class SqlWarehouse(ABC):
    dialect: SqlDialect

    @abstractmethod
    def session(self, label: str, *, writes: bool = False) -> AbstractContextManager[Session]:
        """`label` says, in messages and query tags, what the session is for."""

    def ledger(self, name: TargetName) -> Ledger:
        with self.session(name.source) as session:
            return LedgerTable(session, name).read() or Ledger()

    def loaded_besides(
        self, tables: Collection[str], name_of: Callable[[str], TargetName | None]
    ) -> list[str]:
        with self.session("ledgers") as session:
            return loaded_besides(session, tables, name_of)

    def how_to_forget(self, name: TargetName) -> str:
        delete = f"DELETE FROM {Relations.of(name).ledger} WHERE source = '{name.source}'"
        return f"run this in the warehouse: {delete}"

    def stored_columns(self, name: TargetName) -> list[str] | None:
        with self.session(name.source) as session:
            return list(session.describe(Relations.of(name).public) or ()) or None

    def preparation(self, target: Target) -> Preparation:
        return Preparation(lay_out(target, self.dialect))

    def preparation_as_loaded(self, target: Target) -> Preparation:
        with self.session(target.name.source) as session:
            return Preparation(with_stored_scales(session, lay_out(target, self.dialect)))

    def outlook(self, target: Target, ledger: Ledger, as_of: int) -> Outlook:
        layout, before = lay_out(target, self.dialect), ledger.layout
        with self.session(target.name.source) as session:
            if before is None or before.cloned or target.name.is_shared:
                Replacement(session, target.name).finish_earlier()
            with session.describing_once():
                check_ownership(session, layout, ledger, writes=False)
                reason = full_load_reason(session, layout, ledger)
                if reason or before is None:
                    return Outlook(reason, has_expired_slices=False)
                if drifted := drift.find_drift(session, target.name, before):
                    return Outlook(None, has_expired_slices=False, drift=drifted)
                due = _expired(session, target, as_of) if before.has_expiry_by(as_of) else {}
            has_slices = any(session.has_rows(t, due[t].sql, due[t].parameters) for t in due)
            return outlook_of(layout, before, as_of, has_expired_slices=has_slices)

    def expired_slices(self, target: Target, as_of: int) -> Iterator[pa.RecordBatch]:
        def select(session: Session) -> Iterator[pa.RecordBatch]:
            selects, parameters = [], list[object]()
            for table, where in _expired(session, target, as_of).items():
                selects.append(f"SELECT {KEYS} FROM {session.name(table)} AS t WHERE {where.sql}")
                parameters += where.parameters
            if selects:
                union = f"SELECT {KEYS} FROM ({' UNION ALL '.join(selects)}) AS e"
                yield from session.stream(f"{union} ORDER BY {KEYS}", parameters)

        return as_slices(self._read(target.name.source, select), target)

    def apply(self, target: Target, changes: ChangeSet) -> Applied:
        layout = lay_out(target, self.dialect)
        require_same_settings(layout, changes)
        committing = False
        try:
            with self.session(target.name.source, writes=True) as session:
                replacement = Replacement(session, target.name)
                if not (changes.is_idle and (applied := write_idle(session, target.name, changes))):
                    replacement.finish_earlier()
                    with replacement.abandoned_on_error(), session.rolled_back_on_error():
                        applied = write_changes(session, layout, changes, replacement)
                committing = True
                with session.rolled_back_on_error():
                    session.execute("COMMIT")
                replacement.publish()
        except WarehouseError as error:
            if not committing:
                raise
            return self._outcome(target.name, changes, error)
        return applied

    def removals(self, target: Target, changes: ChangeSet) -> Removals | None:
        with self.session(target.name.source) as session:
            return rehearse(session, lay_out(target, self.dialect), changes)

    def erasures(self, name: TargetName) -> list[Erasure]:
        with self.session(name.source) as session:
            return read_erasures(session, name)

    def erase(self, target: Target, changes: ChangeSet, erased: ErasedPartitions) -> Erasing:
        with self.session(target.name.source, writes=True) as session:
            Replacement(session, target.name).finish_earlier()
            with session.rolled_back_on_error():
                done = erase_partitions(session, lay_out(target, self.dialect), changes, erased)
                session.execute("COMMIT")
        return done

    @abstractmethod
    def scrub(self, name: TargetName) -> list[Remnant]: ...

    def history(self, name: TargetName, limit: int = 20) -> list[HistoryEntry]:
        with self.session(name.source) as session:
            # A step that is retried takes its own entry for proof that readers have its rows.
            Replacement(session, name).finish_earlier()
            return LedgerTable(session, name).history(limit)

    def gaps(self, name: TargetName, *, acknowledge: bool = False) -> list[Gap]:
        with self.session(name.source, writes=acknowledge) as session:
            table = GapTable(session, name)
            return table.acknowledge() if acknowledge else table.unacknowledged()

    def status(self, name: TargetName) -> TableStatus:
        with self.session(name.source) as session:
            ledgers = LedgerTable(session, name)
            ledger = ledgers.read() or Ledger()
            if ledger.version == 0:
                return TableStatus(ledger)
            live, refused = count_rows(session, name, ledger.layout.mode if ledger.layout else None)
            return TableStatus(ledger, live, refused, next(iter(ledgers.history(1)), None))

    def rows(self, target: Target, tokens: TokenRange) -> Iterator[pa.RecordBatch]:
        layout = lay_out(target, self.dialect)
        columns = layout.columns + layout.sync_columns
        names = {self.dialect.identifier(column.name): column.type for column in columns}
        listed = ", ".join(
            f"{as_text(name, kind, self.dialect)} AS {name}" if kind.has_scales else name
            for name, kind in names.items()
        )

        def select(session: Session) -> Iterator[pa.RecordBatch]:
            table = session.name(Relations.of(target.name).public)
            where = in_ranges("t", [stored_range(target, tokens)], target.partitioner)
            where &= live_rows(session, target.name, target.mode)
            sql = f"SELECT {listed} FROM {table} AS t WHERE {where.sql}"
            return session.stream(sql, where.parameters)

        return as_prepared(self._read(target.name.source, select), layout, tokens)

    def query(self, sql: str) -> Iterator[pa.RecordBatch]:
        return self._read("query", lambda session: session.stream(sql))

    def _read(self, label: str, select: Select) -> Iterator[pa.RecordBatch]:
        with self.session(label) as session:
            yield from select(session)

    def _outcome(self, name: TargetName, changes: ChangeSet, error: WarehouseError) -> Applied:
        """COMMIT failed or went unanswered. The history committed with the data, if that did."""
        try:
            with self.session(name.source) as session:
                Replacement(session, name).finish_earlier()
                entries = LedgerTable(session, name).history(1, changes.record.run_id)
        except WarehouseError:
            entries = []
        if entries and entries[0].applied.version == changes.version + 1:
            return entries[0].applied
        raise OutcomeUnknownError.of(name.source, error) from error


def _expired(session: Session, target: Target, as_of: int) -> dict[Relation, Condition]:
    """In each table that there is, the rows that a TTL has changed and has not removed."""
    relations = Relations.of(target.name)
    due = expired_by(session, as_of) & Condition("NOT COALESCE(_expires_whole, FALSE)")
    tables = [relations.public] + [relations.quarantine] * target.sets_aside
    lives = {table: standing_rows(session, target.name, table, target.mode) for table in tables}
    return {table: due & live for table, live in lives.items() if live}
