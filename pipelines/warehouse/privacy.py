"""Mends what a reload cannot when a column becomes private: retained rows and past events."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from bulk_io.schema.arrow import arrow_type
from pipelines.warehouse.layout import Layout, StoredColumn, staged_schema
from pipelines.warehouse.model import StagedFile
from pipelines.warehouse.names import Relation, Relations
from pipelines.warehouse.predicates import Condition, keys_of, own_rows, same_key
from pipelines.warehouse.session import Session
from pipelines.warehouse.staging import Staged
from pipelines.warehouse.values import keyed_hashes


@dataclass(frozen=True)
class Rehash:
    """The hashes of one column's values in the rows that only the warehouse still has."""

    column: StoredColumn
    hashes: Relation


def newly_hashed(layout: Layout, before: Mapping[str, Any] | None) -> list[str]:
    return [n for n in layout.target.columns.hash if before is None or n not in before["hashed"]]


def retained_values(session: Session, layout: Layout, staged: Staged, column: str) -> Condition:
    """After FROM: the rows with a value in this column that will outlast a reload as retained."""
    table = session.name(Relations.of(layout.target.name).public)
    reloaded = f"SELECT 1 FROM {staged.kept} AS s WHERE {same_key('t', 's')}"
    rows = f"{table} AS t WHERE t.{column} IS NOT NULL AND NOT EXISTS ({reloaded})"
    return Condition(rows) & own_rows("t", layout.target.name, layout.dialect)


def stage_rehashes(
    session: Session,
    layout: Layout,
    before: Mapping[str, Any] | None,
    staged: Staged,
    scratch: Path,
) -> list[Rehash]:
    """Before the table's shape changes. The key never goes to the warehouse, so values come here.

    A value that was not stored as the source gave it would get another hash, and gets null.
    """
    target, dialect = layout.target, layout.dialect
    if target.mode != "retain" or not (hashed := newly_hashed(layout, before)):
        return []
    present = session.describe(Relations.of(target.name).public) or {}
    source_types = {column.name: arrow_type(column.type) for column in target.source.columns}
    rehashes = []
    for column in layout.columns:
        was = before["columns"].get(column.origin) if before else None
        old_name, _, form = was or (column.name, None, None)
        if column.origin not in hashed or dialect.stored_name(old_name) not in present:
            continue
        kind = source_types[column.origin]
        faithful = before and form == "native" and before["source"][column.origin] == str(kind)
        columns = (*layout.sync_columns[:3], column)
        schema = staged_schema(columns)
        old = dialect.identifier(old_name)
        rows = retained_values(session, layout, staged, old)
        path, count = scratch / f"hashes-{len(rehashes)}.parquet", 0
        with pq.ParquetWriter(path, schema) as writer:
            select = f"SELECT {keys_of('t')}, t.{old} FROM {rows.sql}"
            for batch in session.stream(select, rows.parameters):
                *keys, values = batch.columns
                hashes = (
                    keyed_hashes(values.cast(kind), target.columns.hash_key)
                    if faithful and not before["transform"] and len(values)  # type: ignore[index]
                    else pa.nulls(len(values))
                )
                writer.write_batch(pa.record_batch([*keys, hashes], schema.names).cast(schema))
                count += batch.num_rows
        if count:
            rehashes.append(Rehash(column, session.load(columns, [StagedFile(str(path), count)])))
    return rehashes


def apply_rehash(session: Session, layout: Layout, rehash: Rehash) -> None:
    name = layout.target.name
    relations = Relations.of(name)
    deferred = layout.target.apply == "deferred"
    column = layout.dialect.identifier(rehash.column.name)
    own = own_rows("t", name, layout.dialect)
    for table in (relations.base, relations.pending) if deferred else (relations.public,):
        session.execute(
            f"UPDATE {session.name(table)} AS t SET {column} = h.{column} "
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
            f"UPDATE {table} AS t SET {value} = NULL, element = NULL, "
            f"event_id = {dialect.random_text} WHERE {where.sql}",
            where.parameters,
        )
