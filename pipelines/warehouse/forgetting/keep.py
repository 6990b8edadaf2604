"""`keep`: removes retained rows, past versions and events once they are old enough."""

from __future__ import annotations

from collections.abc import Collection

from pipelines.rows.layout import END_COLUMNS, INSTANT
from pipelines.rows.stored_layout import StoredLayout
from pipelines.rows.target import Target
from pipelines.rows.types import sql_type
from pipelines.warehouse.sql.names import Relations
from pipelines.warehouse.sql.predicates import instant_parameter, instant_text
from pipelines.warehouse.sql.session import Session
from pipelines.warehouse.sql.tenants import Tenant


def has_old_past(target: Target, before: StoredLayout, as_of: int) -> bool:
    oldest = before.left.oldest_past if before.left else 0
    return target.keep is not None and oldest is not None and oldest < keep_limit(target, as_of)


def drop_old_past(
    session: Session, target: Target, side_tables: Collection[str], as_of: int
) -> int | None:
    """Inside the transaction. Returns `TableFigures.oldest_past`."""
    if target.keep is None:
        return 0
    relations, tenant = Relations.of(target.name), Tenant(session, target.name)
    limit, own = keep_limit(target, as_of), tenant.own()
    old, parameters = f"< {instant_parameter(session)}", [instant_text(limit), *own.parameters]
    ends, oldest = {}, []
    if ended := END_COLUMNS.get(target.mode):
        ends = dict.fromkeys(relations.holding_rows(target.apply), ended)
        if "quarantine" in side_tables and session.has_column(relations.quarantine, "_deleted_at"):
            ends[relations.quarantine] = "_deleted_at"
    if relations.pending in ends:  # The base may have the row from before it was deleted.
        session.execute(
            f"DELETE FROM {session.name(relations.base)} AS t "
            f"USING {session.name(relations.pending)} AS p "
            f"WHERE {tenant.same_row('t', 'p')} AND p.{ended} {old} AND {own.sql}",
            parameters,
        )
    if "changelog" in side_tables:
        ends[relations.changelog] = "_loaded_at"
        # Release 0.1.0 did not note when it loaded an event, so those go by their write time.
        undated = f"{session.name(relations.changelog)} AS t WHERE t._loaded_at IS NULL"
        delete = f"DELETE FROM {undated} AND t.written_at < ? AND {own.sql}"
        session.execute(delete, [limit * 1_000_000, *own.parameters])
        select = f"SELECT MIN(t.written_at) FROM {undated} AND {own.sql}"
        [(written,)] = session.fetch(select, own.parameters)
        oldest += [] if written is None else [int(written) // 1_000_000]
    for table, end in ends.items():
        rows = f"{session.name(table)} AS t WHERE"
        session.execute(f"DELETE FROM {rows} t.{end} {old} AND {own.sql}", parameters)
        first = f"CAST(MIN(t.{end}) AS {sql_type(INSTANT, session.dialect)})"
        [(instant,)] = session.fetch(f"SELECT {first} FROM {rows} {own.sql}", own.parameters)
        oldest += [int(instant.timestamp())] if instant else []
    return min(oldest, default=None)


def keep_limit(target: Target, as_of: int) -> int:
    """By the cluster's clock, so that a host whose clock runs ahead removes nothing early."""
    assert target.keep is not None
    return max(as_of - int(target.keep.total_seconds()), 0)
