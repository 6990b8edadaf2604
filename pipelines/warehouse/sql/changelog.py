"""Adds events to `<table>__changes`, each once. All of it runs inside the transaction."""

from __future__ import annotations

from datetime import UTC, datetime, timedelta

import pyarrow as pa

from pipelines.rows.layout import INSTANT, Layout, StoredColumn, own_columns
from pipelines.rows.types import sql_type
from pipelines.warehouse.model import ChangeSet
from pipelines.warehouse.sql.modes import live_rows
from pipelines.warehouse.sql.names import Relation, Relations
from pipelines.warehouse.sql.predicates import Condition, Values, instant_parameter, instant_text
from pipelines.warehouse.sql.session import Session
from pipelines.warehouse.sql.staging import event_columns
from pipelines.warehouse.sql.tenants import Tenant


def changelog_columns(layout: Layout) -> tuple[StoredColumn, ...]:
    """The cursor's two are null in events that release 0.1.0 has loaded."""
    cursor = own_columns([("_ledger_version", pa.int64()), ("_loaded_at", INSTANT)], layout.dialect)
    return event_columns(layout) + layout.tenant_columns + cursor


def next_cursor(session: Session, layout: Layout, changes: ChangeSet) -> Values:
    """After the fence. The time only ever grows, even if a clock or the ledger is set back."""
    table, now = Relations.of(layout.target.name).changelog, changes.stamp or datetime.now(UTC)
    newest = f"CAST(MAX(_loaded_at) AS {sql_type(INSTANT, session.dialect)})"
    [(last,)] = session.fetch(f"SELECT {newest} FROM {session.name(table)}")
    loaded_at = max(now, last + timedelta(milliseconds=1)) if last else now
    return {
        "_ledger_version": ("?", [changes.version + 1]),
        "_loaded_at": (instant_parameter(session), [instant_text(loaded_at)]),
    }


def add_departures(session: Session, layout: Layout, events: Relation, cursor: Values) -> int:
    """Before the rows are written, the events that may take a row out of `where`.

    Those are its deletions, and the writes to the columns that are tested. Its other new values
    are not logged, since they may have been written when it no longer matched.
    """
    row_filter, column = layout.target.row_filter, f"e.{session.dialect.identifier('column')}"
    if not (row_filter and row_filter.reads_values):
        return 0
    tested = f"{session.dialect.exact(column)} IN ({', '.join('?' * len(row_filter.columns))})"
    removes = "e.operation IN ('delete_row', 'delete_range', 'delete_partition')"
    chosen = Condition(f"({removes} OR {tested})", row_filter.columns)
    return _add(session, layout, events, cursor, chosen & _of_stored_rows(session, layout, events))


def add_events(session: Session, layout: Layout, events: Relation, cursor: Values) -> int:
    """After the rows are written. Returns how many were new."""
    is_filtered = layout.target.filters_by_values
    chosen = _of_stored_rows(session, layout, events) if is_filtered else Condition()
    return _add(session, layout, events, cursor, chosen)


def _of_stored_rows(session: Session, layout: Layout, events: Relation) -> Condition:
    """An event of several rows needs only one row in its partition."""
    target = layout.target
    relations = Relations.of(target.name)
    tables = {relations.public: live_rows(session, target.name, target.mode)}
    if target.quarantine:
        live = live_rows(session, target.name, "mirror" if target.mode == "mirror" else "retain")
        tables[relations.quarantine] = live & Condition("t._refused_column IS NOT NULL")
    rows = " UNION ALL ".join(
        f"SELECT _partition_key, _clustering_key FROM {session.name(table)} AS t WHERE {where.sql}"
        for table, where in tables.items()
    )
    # Joins, because Snowflake cannot run a correlated subquery under OR.
    select = f"SELECT d.event_id FROM {session.name(events)} AS d"
    same = "r._partition_key = d._partition_key"
    partitions = f"SELECT DISTINCT _partition_key FROM ({rows}) AS p"
    return Condition(
        f"e.event_id IN ({select} JOIN ({rows}) AS r ON {same} AND r._clustering_key = d._row "
        f"UNION ALL {select} JOIN ({partitions}) AS r ON {same} WHERE d._row IS NULL)",
        [parameter for where in tables.values() for parameter in where.parameters] * 2,
    )


def _add(
    session: Session, layout: Layout, events: Relation, cursor: Values, chosen: Condition
) -> int:
    """`event_schema` gives the rule by which an event is new."""
    name, identifier = layout.target.name, session.dialect.identifier
    table, staged = session.name(Relations.of(name).changelog), session.name(events)
    own = Tenant(session, name).own()
    columns = (identifier(column.name) for column in event_columns(layout))
    values: Values = {column: (column, []) for column in columns}
    values |= Tenant(session, name).values | cursor
    first_deliveries = (
        f"SELECT * FROM {staged} AS e WHERE {chosen.sql} QUALIFY "
        "ROW_NUMBER() OVER (PARTITION BY event_id ORDER BY written_at, operation) = 1"
    )
    spans = "SELECT _group, _from, _to FROM {} AS t WHERE _group IS NOT NULL"
    # A join, because Snowflake cannot run a correlated subquery with inequalities.
    covered = (
        f"SELECT e.event_id FROM {staged} AS e "
        f"JOIN ({spans.format(table)} AND {own.sql} UNION {spans.format(staged)}) AS w "
        "ON w._group = e._group AND w._from <= e._from AND w._to >= e._to "
        "AND (w._from < e._from OR w._to > e._to)"
    )
    known = f"SELECT t.event_id FROM {table} AS t WHERE {own.sql} UNION ALL {covered}"
    return session.execute(
        f"INSERT INTO {table} ({', '.join(values)}) "
        f"SELECT {', '.join(sql for sql, _ in values.values())} FROM ({first_deliveries}) AS s "
        f"WHERE NOT EXISTS (SELECT 1 FROM ({known}) AS k WHERE k.event_id = s.event_id) "
        "ORDER BY written_at",
        [
            *(p for _, bound in values.values() for p in bound),
            *chosen.parameters,
            *own.parameters,
            *own.parameters,
        ],
    )
