"""The ledger, its fence, and the history of syncs.

Each target has a ledger table of its own, because Snowflake locks whole tables. It holds one row
for each source that loads into the target.
"""

from __future__ import annotations

import json
from dataclasses import asdict, fields
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa

from bulk_io.errors import UsageError
from pipelines.rows.layout import INSTANT
from pipelines.rows.stored_layout import StoredLayout
from pipelines.rows.target import TargetName
from pipelines.warehouse.errors import FenceLostError, NewerLedgerError
from pipelines.warehouse.model import (
    LEDGER_FORMAT,
    Applied,
    ChangeSet,
    HistoryEntry,
    Ledger,
    SyncRecord,
)
from pipelines.warehouse.sql.names import HISTORY, OWN_SCHEMA, Relation, Relations
from pipelines.warehouse.sql.predicates import instant_parameter, instant_text
from pipelines.warehouse.sql.session import Parameters, Session

LEDGER_FIELDS = {
    "source": pa.string(),
    "format": pa.int64(),
    "version": pa.int64(),
    "run_id": pa.string(),
    "state": pa.string(),
    "layout": pa.string(),
    "needs_reload": pa.bool_(),
}
_HISTORY_FIELDS = {
    "source": pa.string(),
    "target": pa.string(),
    "run_id": pa.string(),
    "kind": pa.string(),
    "started_at": INSTANT,
    "as_of": INSTANT,
    "committed_at": INSTANT,
    **{count.name: pa.int64() for count in fields(Applied)},
    "details": pa.string(),
}


class LedgerTable:
    def __init__(self, session: Session, name: TargetName) -> None:
        self._session = session
        self._name = name
        self._relations = Relations.of(name)
        self._table = session.name(self._relations.ledger)
        self._source = session.dialect.exact("source")

    def read(self) -> Ledger | None:
        """None if this source has no row yet."""
        session, name = self._session, self._name
        # Other tenants' states can be large. A newer table is sure to have only these two columns.
        where = f"{self._source} = ? OR format > {LEDGER_FORMAT}" if name.is_shared else "TRUE"
        rows = session.records(self._relations.ledger, where, [name.source] * name.is_shared)
        for source, ledger_format in ((row["source"], row["format"]) for row in rows):
            require_readable(name, source, ledger_format, self._relations.ledger)
        if not rows:
            return None
        row = rows[0]
        state = row["state"] and json.loads(row["state"])
        layout = StoredLayout.model_validate_json(row["layout"]) if row["layout"] else None
        return Ledger(int(row["version"]), state, row["run_id"], layout, row["needs_reload"])

    def create(self) -> None:
        """The row must exist before the transaction, since only an UPDATE can fence."""
        session = self._session
        session.create_schema(OWN_SCHEMA)
        session.create_table(self._relations.ledger, LEDGER_FIELDS)
        # Unlike INSERT, MERGE locks the table, so two first runs cannot both add the row.
        session.execute(
            f"MERGE INTO {self._table} AS l USING (SELECT ? AS source) AS s "
            f"ON {session.dialect.exact('l.source')} = s.source WHEN NOT MATCHED THEN "
            "INSERT (source, format, version, needs_reload) "
            f"VALUES (s.source, {LEDGER_FORMAT}, 0, FALSE)",
            [self._name.source],
        )

    def create_history(self) -> None:
        """At every sync, since it is the user's to drop."""
        if self._session.describe(HISTORY) is None:
            self._session.create_table(HISTORY, _HISTORY_FIELDS)

    def version(self) -> int:
        select = f"SELECT version FROM {self._table} WHERE {self._source} = ?"
        return int(self._session.fetch(select, [self._name.source])[0][0])

    def demand_full_load(self, *, of_every_source: bool = False) -> None:
        update = f"UPDATE {self._table} SET needs_reload = TRUE"
        if of_every_source:
            self._session.execute(update)
        else:
            self._session.execute(f"{update} WHERE {self._source} = ?", [self._name.source])

    def advance(
        self,
        changes: ChangeSet,
        state: tuple[str, Parameters],
        layout: StoredLayout | None,
        *,
        is_full: bool,
    ) -> None:
        """The fence. It must be the first statement of the transaction that changes data.

        Without `layout`, the stored one stays.
        """
        state_sql, state_parameters = state
        changed = self._session.execute(
            f"UPDATE {self._table} SET state = {state_sql}, layout = COALESCE(?, layout), "
            f"run_id = ?, version = version + 1, format = {LEDGER_FORMAT}, needs_reload = FALSE "
            f"WHERE {self._source} = ? AND version = ?"
            + ("" if is_full else " AND NOT needs_reload"),
            [
                *state_parameters,
                layout and layout.to_json(),
                changes.record.run_id,
                self._name.source,
                changes.version,
            ],
        )
        if changed != 1:
            raise fence_lost(self._name, changes)

    def amend_layout(self, layout: StoredLayout) -> None:
        """After `advance`, in the same transaction."""
        update = f"UPDATE {self._table} SET layout = ? WHERE {self._source} = ?"
        self._session.execute(update, [layout.to_json(), self._name.source])

    def add_history(self, changes: ChangeSet, applied: Applied) -> None:
        record = changes.record
        row = {
            "source": self._name.source,
            "target": str(self._relations.public),
            "run_id": record.run_id,
            "kind": record.kind,
            "started_at": instant_text(record.started_at),
            "as_of": instant_text(changes.as_of),
            "committed_at": instant_text(datetime.now(UTC)),
            **asdict(applied),
            "details": json.dumps(record.details),
        }
        instant = instant_parameter(self._session)
        values = ", ".join(instant if _HISTORY_FIELDS[name] == INSTANT else "?" for name in row)
        self._session.execute(
            f"INSERT INTO {self._session.name(HISTORY)} ({', '.join(row)}) SELECT {values}",
            list(row.values()),
        )

    def history(self, limit: int, run_id: str | None = None) -> list[HistoryEntry]:
        if self._session.describe(HISTORY) is None:
            return []
        rows = self._session.fetch(
            f"SELECT {', '.join(_HISTORY_FIELDS)} FROM {self._session.name(HISTORY)} "
            f"WHERE {self._source} = ? AND target = ? {'AND run_id = ?' if run_id else ''} "
            f"ORDER BY committed_at DESC, version DESC LIMIT {limit:d}",
            [self._name.source, str(self._relations.public), *([run_id] if run_id else [])],
        )
        return [_entry(dict(zip(_HISTORY_FIELDS, row, strict=True))) for row in rows]


def require_readable(name: TargetName, source: str, ledger_format: int, *apart: Relation) -> None:
    """For each ledger that the target has. `apart` is where they lie, if not in the table."""
    if ledger_format > LEDGER_FORMAT:
        raise NewerLedgerError(
            f"{name.source}: its ledger has format {ledger_format}, and this release of "
            f"ringsync knows {LEDGER_FORMAT}. Nothing was changed. Upgrade ringsync."
        )
    if source != name.source and not name.is_shared:
        public = Relations.of(name).public
        raise UsageError(
            f"{name.source}: the warehouse table {public} is loaded from {source}. Choose another "
            f"table with `into: schema.table`, or drop {' and '.join(map(str, (public, *apart)))} "
            "to start again."
        )


def fence_lost(name: TargetName, changes: ChangeSet) -> FenceLostError:
    return FenceLostError(
        f"{name.source}: another sync changed the table after this one read version "
        f"{changes.version} of its ledger. This one loaded nothing. The next sync picks up "
        "whatever is still missing."
    )


def _entry(row: dict[str, Any]) -> HistoryEntry:
    started_at, as_of, committed_at = (
        row[name].astimezone(UTC) for name in ("started_at", "as_of", "committed_at")
    )
    return HistoryEntry(
        SyncRecord(row["run_id"], row["kind"], started_at, json.loads(row["details"])),
        Applied(**{count.name: int(row[count.name]) for count in fields(Applied)}),
        as_of,
        committed_at,
    )
