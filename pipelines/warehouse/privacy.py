"""Mends what a reload cannot when a column becomes private: retained rows and past events."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from bulk_io.schema.arrow import arrow_type
from pipelines.warehouse.layout import Layout, StoredColumn
from pipelines.warehouse.names import Relation, Relations
from pipelines.warehouse.predicates import Condition, keys_of, own_rows, same_key
from pipelines.warehouse.session import Session
from pipelines.warehouse.staging import Staged
from pipelines.warehouse.values import keyed_hashes


@dataclass(frozen=True)
class Rehash:
    """The hashes of one column's values in the rows that only the warehouse still has."""

    column: StoredColumn
    hashes: Relation | None
    """None if the stored values would not give the hashes that the source's do."""


def newly_hashed(layout: Layout, before: Mapping[str, Any] | None) -> list[str]:
    return [n for n in layout.target.columns.hash if before is None or n not in before["hashed"]]


def retained_values(session: Session, layout: Layout, staged: Staged, column: str) -> Condition:
    """After FROM: the rows with a value in this column that will outlast a reload as retained."""
    table = session.name(Relations.of(layout.target.name).public)
    reloaded = f"SELECT 1 FROM {staged.kept} AS s WHERE {same_key('t', 's')}"
    rows = f"{table} AS t WHERE t.{column} IS NOT NULL AND NOT EXISTS ({reloaded})"
    return Condition(rows) & own_rows("t", layout.target.name, layout.dialect)


def stage_rehashes(
    session: Session, layout: Layout, before: Mapping[str, Any] | None, staged: Staged
) -> list[Rehash]:
    """Before the table is altered. The key never goes to the warehouse, so values come here."""
    target, dialect = layout.target, layout.dialect
    if target.mode != "retain" or not (hashed := newly_hashed(layout, before)):
        return []
    present = session.describe(Relations.of(target.name).public) or {}
    source_types = {column.name: arrow_type(column.type) for column in target.source.columns}

    def hashes(old: str, kind: pa.DataType) -> Iterator[pa.RecordBatch]:
        rows = retained_values(session, layout, staged, old)
        for batch in session.stream(
            f"SELECT {keys_of('t')}, t.{old} FROM {rows.sql}", rows.parameters
        ):
            if batch.num_rows:
                digests = keyed_hashes(batch[3].cast(kind), target.columns.hash_key)
                yield batch.set_column(3, "hash", digests)

    def rehash(column: StoredColumn) -> Relation | None:
        if before is None or before["transform"] or column.origin not in before["columns"]:
            return None
        old_name, _, form = before["columns"][column.origin]
        kind = source_types[column.origin]
        as_given = form == "native" and before["source"][column.origin] == str(kind)
        if not as_given or dialect.stored_name(old_name) not in present:
            return None
        columns = (*layout.sync_columns[:3], column)
        return session.load_batches(columns, hashes(dialect.identifier(old_name), kind))

    return [Rehash(column, rehash(column)) for column in layout.columns if column.origin in hashed]


def apply_rehash(session: Session, layout: Layout, rehash: Rehash) -> None:
    """After a reload, which leaves nothing pending. A value that has no hash becomes null."""
    name = layout.target.name
    relations, own = Relations.of(name), own_rows("t", name, layout.dialect)
    table = session.name(relations.base if layout.target.apply == "deferred" else relations.public)
    column = layout.dialect.identifier(rehash.column.name)
    session.execute(
        f"UPDATE {table} AS t SET {column} = NULL WHERE _deleted_at IS NOT NULL AND {own.sql}",
        own.parameters,
    )
    if rehash.hashes:
        session.execute(
            f"UPDATE {table} AS t SET {column} = h.{column} "
            f"FROM {session.name(rehash.hashes)} AS h WHERE {same_key('t', 'h')} AND {own.sql}",
            own.parameters,
        )


def mend_changelog(session: Session, layout: Layout, before: Mapping[str, Any] | None) -> None:
    """Removes the events of withheld columns, and the values from those of newly hashed ones."""
    target, dialect = layout.target, layout.dialect
    rules, own = target.columns, own_rows("t", target.name, dialect)
    table = session.name(Relations.of(target.name).changelog)
    column, value = dialect.identifier("column"), dialect.identifier("value")

    def about(names: list[str], operator: str = "IN") -> Condition:
        return Condition(f"t.{column} {operator} ({', '.join('?' * len(names))})", names) & own

    removals = [about(list(rules.exclude))] if rules.exclude else []
    if rules.include:
        removals.append(about(list(rules.include), "NOT IN"))
    for where in removals:
        session.execute(f"DELETE FROM {table} AS t WHERE {where.sql}", where.parameters)
    if hashed := newly_hashed(layout, before):
        where = about(hashed)
        # The id goes too: it is a digest of the value, which could be found by guessing.
        session.execute(
            f"UPDATE {table} AS t SET {value} = NULL, element = NULL, _group = NULL, "
            f"event_id = {dialect.random_text} WHERE {where.sql}",
            where.parameters,
        )
