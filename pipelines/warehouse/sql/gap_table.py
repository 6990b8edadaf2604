"""`_ringsync.changelog_gaps`, which all tables share. It is made when first needed."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import UTC, datetime

import pyarrow as pa

from pipelines.rows.layout import INSTANT, Layout
from pipelines.rows.target import TargetName
from pipelines.warehouse.gaps import Gap, GapEvidence, GapReport, RowCheck, WriteCheck
from pipelines.warehouse.model import ChangeSet
from pipelines.warehouse.sql.modes import live_rows
from pipelines.warehouse.sql.names import OWN_SCHEMA, Relation, Relations
from pipelines.warehouse.sql.predicates import expired_by, instant_parameter, instant_text, same_key
from pipelines.warehouse.sql.session import Session
from pipelines.warehouse.sql.staging import StagedChanges
from pipelines.warehouse.sql.tenants import Tenant

_GAPS = Relation(OWN_SCHEMA, "changelog_gaps")
_FIELDS = {
    "source": pa.string(),
    "target": pa.string(),
    "run_id": pa.string(),
    "starts_at": INSTANT,
    "ends_at": INSTANT,
    "cause": pa.string(),
    "late": pa.bool_(),
    "acknowledged_at": INSTANT,
}


class GapTable:
    def __init__(self, session: Session, name: TargetName) -> None:
        self._session = session
        self._table = session.name(_GAPS)
        self._is_own = f"{session.dialect.exact('source')} = ? AND target = ?"
        self._is_open = f"{self._is_own} AND acknowledged_at IS NULL"
        self._own = [name.source, str(Relations.of(name).public)]

    def create_for(self, report: GapReport) -> None:
        """Before the transaction, where DDL would commit it."""
        if report != GapReport() and self._session.describe(_GAPS) is None:
            self._session.create_table(_GAPS, _FIELDS)

    def record(self, report: GapReport, run_id: str) -> None:
        """Inside the sync's transaction."""
        session, instant = self._session, instant_parameter(self._session)
        if report.caught_up:
            session.execute(f"DELETE FROM {self._table} WHERE {self._is_own} AND late", self._own)
        for gap in report.found:
            period = gap.starts_at, gap.ends_at
            session.execute(
                f"INSERT INTO {self._table} ({', '.join(_FIELDS)}) "
                f"SELECT ?, ?, ?, {instant}, {instant}, ?, ?, NULL",
                [*self._own, run_id, *map(instant_text, period), gap.cause, gap.late],
            )

    def unacknowledged(self) -> list[Gap]:
        if self._session.describe(_GAPS) is None:
            return []
        rows = self._session.fetch(
            f"SELECT starts_at, ends_at, cause, late FROM {self._table} WHERE {self._is_open} "
            "ORDER BY starts_at, ends_at, cause",
            self._own,
        )
        return [
            Gap(int(start.timestamp()), int(end.timestamp()), cause, late)
            for start, end, cause, late in rows
        ]

    def acknowledge(self) -> list[Gap]:
        """Returns them. One that a sync records meanwhile ends later, and so stays open."""
        if gaps := self.unacknowledged():
            last = max(gap.ends_at for gap in gaps)
            instant = instant_parameter(self._session)
            self._session.execute(
                f"UPDATE {self._table} SET acknowledged_at = {instant} "
                f"WHERE {self._is_open} AND ends_at <= {instant}",
                [instant_text(datetime.now(UTC)), *self._own, instant_text(last)],
            )
        return gaps


class GapRecorder:
    """Made before the rows change and, where DDL would commit it, before the transaction."""

    def __init__(
        self, session: Session, layout: Layout, changes: ChangeSet, staged: StagedChanges
    ) -> None:
        self._session, self._changes, self._outcomes = session, changes, staged.outcomes
        self._target, self._table = layout.target, GapTable(session, layout.target.name)
        self._table.create_for(changes.gaps)
        self._explained = (
            _explained(session, layout, changes, staged) if changes.gaps.row_check else []
        )

    def record(self) -> None:
        """Inside the transaction, once the rows and the events are written."""
        changes = self._changes
        self._table.record(
            changes.gaps.given(self.evidence(), changes.as_of), changes.record.run_id
        )

    def evidence(self) -> GapEvidence:
        """Once the rows and the events are written."""
        rows, writes = self._changes.gaps.row_check, self._changes.gaps.write_check
        return GapEvidence(
            unexplained=self._unexplained(rows) if rows else 0,
            has_unlogged=bool(writes and self._has_unlogged(writes)),
            logged=self._logged(writes.checked_times) if writes else frozenset(),
        )

    def _logged(self, times: Sequence[int]) -> frozenset[int]:
        if not times:
            return frozenset()
        session, name = self._session, self._target.name
        own, listed = Tenant(session, name).own(), ", ".join(f"{time:d}" for time in times)
        found = session.fetch(
            f"SELECT DISTINCT t.written_at FROM {session.name(Relations.of(name).changelog)} AS t "
            f"WHERE t.written_at IN ({listed}) AND {own.sql}",
            own.parameters,
        )
        return frozenset(int(time) for (time,) in found)

    def _has_unlogged(self, check: WriteCheck) -> bool:
        session, name = self._session, self._target.name
        relations, own = Relations.of(name), Tenant(session, name).own("e")
        live = live_rows(session, name, self._target.mode)
        changed = (
            f"SELECT t._written_at FROM {session.name(relations.public)} AS t "
            f"JOIN {session.name(self._outcomes)} AS o ON {same_key('t', 'o')} "
            f"WHERE t._written_at > ? AND {live.sql}"
        )
        logged = f"{session.name(relations.changelog)} AS e WHERE e.written_at = c._written_at"
        return session.exists(
            f"({changed}) AS c WHERE NOT EXISTS (SELECT 1 FROM {logged} AND {own.sql})",
            [check.written_after, *live.parameters, *own.parameters],
        )

    def _unexplained(self, check: RowCheck) -> int:
        session = self._session
        conditions = [] if check.deletions else ["o._outcome <> 'deleted'"]
        conditions += [
            f"NOT EXISTS (SELECT 1 FROM {session.name(keys)} AS k "
            "WHERE k._token = o._token AND k._partition_key = o._partition_key)"
            for keys in self._explained
        ]
        return session.count(
            f"(SELECT DISTINCT o._partition_key FROM {session.name(self._outcomes)} AS o "
            f"WHERE {' AND '.join(conditions)}) AS u"
        )


def _explained(
    session: Session, layout: Layout, changes: ChangeSet, staged: StagedChanges
) -> list[Relation]:
    """The partitions in which a TTL has passed, and those in the sync's backups."""
    target, columns = layout.target, layout.slice_columns
    relations, expired = Relations.of(target.name), session.create_temporary("expired", columns[:2])
    tables = [relations.public] + [relations.quarantine] * target.sets_aside
    for table in tables if staged.has_expiry else ():
        mode = target.mode if table == relations.public else "mirror"
        where = expired_by(session, changes.as_of) & live_rows(session, target.name, mode)
        session.execute(
            f"INSERT INTO {session.name(expired)} SELECT DISTINCT t._token, t._partition_key "
            f"FROM {session.name(table)} AS t WHERE {where.sql}",
            where.parameters,
        )
    files = [file for file in changes.backed_up if file.rows]
    return [expired, session.load(columns, files)] if files else [expired]
