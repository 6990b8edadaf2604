"""Notices that a warehouse table is not as the last sync left it.

The ledger keeps the table's column types, its number of live rows and its newest `_synced_at`.
Snowflake answers those from metadata. Each sync stamps its rows later than all before, so any older
copy of the table differs in one of the two figures. Values edited in place are for `verify`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from pipelines.rows.layout import END_COLUMNS, INSTANT, Layout
from pipelines.rows.stored_layout import StoredLayout, TableFigures
from pipelines.rows.target import TargetName
from pipelines.rows.types import sql_type
from pipelines.warehouse.errors import FenceLostError
from pipelines.warehouse.sql.names import Relations
from pipelines.warehouse.sql.predicates import instant_text
from pipelines.warehouse.sql.session import Describes, Session
from pipelines.warehouse.sql.tenants import Tenant


def measure(session: Session, layout: Layout) -> TableFigures:
    """Taken in the transaction, after the rows are written."""
    name = layout.target.name
    loaded = {session.dialect.stored_name(column.name) for column in layout.table_columns}
    columns = session.describe(Relations.of(name).holding_rows(layout.target.apply)[0]) or {}
    figures = _row_figures(session, name, layout.stored)
    return TableFigures(
        columns=[(column, kind) for column, kind in columns.items() if column in loaded],
        rows={role: (each.rows, each.newest) for role, each in figures.items()},
        next_expiry=earliest(each.next_expiry for each in figures.values()),
        live_rows=figures["public"].rows if "public" in figures else None,
        types={c.origin: (session.dialect.stored_name(c.name), c.type.sql) for c in layout.columns},
    )


def earliest(times: Iterable[int | None]) -> int | None:
    return min((time for time in times if time is not None), default=None)


@contextmanager
def noting_removals(session: Session, name: TargetName, record: StoredLayout) -> Iterator[None]:
    """Brings `record` up to date with rows that the block deletes. Earlier drift stays in sight."""
    was_intact = _changed_rows(session, name, record) is None
    yield
    if was_intact and record.left:
        figures = _row_figures(session, name, record)
        record.left.rows = {role: (each.rows, each.newest) for role, each in figures.items()}
        record.left.live_rows = figures["public"].rows if "public" in figures else None


def find_drift(session: Session, name: TargetName, before: StoredLayout) -> str | None:
    """Why the table needs a full load. All of the tables that `before` describes must exist."""
    return changed_columns(session, name, before) or _changed_rows(session, name, before)


def require_same_rows(session: Session, layout: Layout, before: StoredLayout) -> None:
    """Just before rows are written, or `measure` would vouch for a change made during the sync."""
    name = layout.target.name
    # After a switch of `apply` the rows are in other tables, and they were compared before it.
    if before.apply == layout.target.apply and (reason := _changed_rows(session, name, before)):
        raise drifted_meanwhile(name, reason)


def drifted_meanwhile(name: TargetName, reason: str) -> FenceLostError:
    return FenceLostError(
        f"{name.source}: {reason}. Nothing was loaded. The next sync is a full load."
    )


def next_stamp(before: StoredLayout | None) -> datetime:
    figures = before.left.rows if before and before.left else {}
    return stamp_after(datetime.fromisoformat(newest) for _, newest in figures.values() if newest)


def stamp_after(stamps: Iterable[datetime]) -> datetime:
    """Now, for `_synced_at`, but later than any stored one even if a clock was set back."""
    return max([datetime.now(UTC), *(stamp + timedelta(milliseconds=1) for stamp in stamps)])


def changed_columns(catalog: Describes, name: TargetName, before: StoredLayout) -> str | None:
    if before.left is None:
        return None
    public, left = Relations.of(name).public, dict(before.left.columns)
    columns = catalog.describe(Relations.of(name).holding_rows(before.apply)[0]) or {}
    for column, kind in left.items():
        if column not in columns:
            return f"{public} has no column {column}"
        if columns[column] != kind:
            return f"the column {column} of {public} has another type than the last sync left"
    if [column for column in columns if column in left] != list(left):
        return f"a column of {public} was dropped and added again"
    return None


def _changed_rows(session: Session, name: TargetName, before: StoredLayout) -> str | None:
    if before.left is None:
        return None
    for role, (count, newest, _) in _row_figures(session, name, before).items():
        table = getattr(Relations.of(name), role)
        left_count, left_newest = before.left.rows[role]
        if count != left_count:
            return f"{table} has {count:,} rows, and the last sync left {left_count:,}"
        if newest != left_newest:
            return f"{table} holds other rows than the last sync left, as after a restore"
    return None


class _Figures(NamedTuple):
    rows: int
    newest: str | None
    next_expiry: int | None


def _row_figures(session: Session, name: TargetName, record: StoredLayout) -> dict[str, _Figures]:
    """By table, in one statement: its live rows, its newest stamp and its next expiry."""
    # Counting through the view would join its two tables. Tenants must, as any of them may fold.
    apart = record.apply == "deferred" and not name.is_shared
    roles = ["base", "pending"] if apart else ["public"]
    roles += ["quarantine"] * record.sets_aside
    own, instant = Tenant(session, name).own(), sql_type(INSTANT, session.dialect)
    selects = []
    for role in roles:
        live, expiry = "COUNT(*)", "_expires_at"
        # The table's retained rows are the user's to purge.
        if (ended := END_COLUMNS.get(record.mode)) and role != "quarantine":
            live += f" - COUNT({ended})"
            expiry = f"CASE WHEN {ended} IS NULL THEN _expires_at END"
        selects.append(
            f"SELECT '{role}', {live}, CAST(MAX(_synced_at) AS {instant}), "
            f"CAST(MIN({expiry}) AS {instant}) "
            f"FROM {session.name(getattr(Relations.of(name), role))} AS t WHERE {own.sql}"
        )
    found = session.fetch(" UNION ALL ".join(selects), [*own.parameters] * len(roles))
    return {
        role: _Figures(int(count), newest and instant_text(newest), due and int(due.timestamp()))
        for role, count, newest, due in sorted(found, key=lambda row: roles.index(row[0]))
    }
