"""A `Session` on one DuckDB connection."""

from __future__ import annotations

import glob
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from uuid import uuid4

import duckdb
import pyarrow as pa

from pipelines.rows.dialect import quote
from pipelines.rows.layout import StoredColumn
from pipelines.warehouse.duckdb.times import (
    count_times,
    in_place_of_times,
    with_parsed_times,
    with_times_as_text,
)
from pipelines.warehouse.errors import WarehouseError
from pipelines.warehouse.model import StagedFile
from pipelines.warehouse.sql.dialect import DUCKDB
from pipelines.warehouse.sql.names import OWN_SCHEMA, Relation
from pipelines.warehouse.sql.session import Parameters, Session, local_path

_TEMPORARY = ""
_BATCH_ROWS = 65_536
_RELEASE = tuple(map(int, duckdb.__version__.split(".")[:2]))
# DuckDB 1 has nanoseconds only without a zone. The values are in UTC.
DIALECT = DUCKDB if _RELEASE >= (2, 0) else replace(DUCKDB, time_type="TIMESTAMP_NS")


class DuckDbSession(Session):
    dialect = DIALECT

    def __init__(self, connection: duckdb.DuckDBPyConnection, label: str, scratch: Path) -> None:
        self._connection, self._label, self.scratch = connection, label, scratch
        self.execute("SET TimeZone = 'UTC'")
        self.execute("SET enable_progress_bar = false")
        self._catalog: str = self.fetch("SELECT current_database()")[0][0]

    def execute(self, sql: str, parameters: Parameters = ()) -> int:
        rows = self.fetch(sql, parameters)
        return int(rows[0][0]) if rows else 0

    def fetch(self, sql: str, parameters: Parameters = ()) -> list[tuple[Any, ...]]:
        with self._translated():
            return self._connection.execute(sql, parameters).fetchall()

    def stream(self, sql: str, parameters: Parameters = ()) -> Iterator[pa.RecordBatch]:
        with self._translated():
            result = self._connection.sql(sql, params=parameters or None)
            if result is None:
                raise WarehouseError(f"{self._label}: the statement returns no rows. Use SELECT.")
            if _RELEASE >= (1, 5) or not any(count_times(str(kind)) for kind in result.types):
                yield from _batches(result)
                return
            like = next(_batches(_with_times_as("TIME", result.limit(0)))).schema.types
            for batch in _batches(_with_times_as("VARCHAR", result)):
                columns = list(map(with_parsed_times, batch.columns, like))
                yield pa.record_batch(columns, result.columns)

    def stream_losslessly(self, sql: str) -> Iterator[pa.RecordBatch]:
        """For a user's query. Otherwise a UHUGEINT wraps around, and a TIMETZ loses its zone."""
        self.execute("SET SESSION arrow_lossless_conversion = true")
        return self.stream(sql)

    def name(self, relation: Relation) -> str:
        # With the catalog, since a keyspace may be named like the file. Without it for our own
        # schema, so that views still work after the file is renamed.
        catalog = self._catalog if relation.schema not in (OWN_SCHEMA, _TEMPORARY) else ""
        return ".".join(quote(part) for part in (catalog, relation.schema, relation.table) if part)

    def records(
        self, relation: Relation, where: str, parameters: Parameters = ()
    ) -> list[dict[str, Any]]:
        if not (names := self.describe(relation)):
            return []
        rows = self.fetch(f"SELECT * FROM {self.name(relation)} WHERE {where}", parameters)
        return [dict(zip(map(str.lower, names), row, strict=True)) for row in rows]

    def read_catalog(self, relation: Relation) -> dict[str, str] | None:
        return self._of_columns(relation, "data_type") or None

    def comments(self, relation: Relation) -> dict[str, str]:
        return {name: text for name, text in self._of_columns(relation, "comment").items() if text}

    def comment(self, table: Relation, column: str, text: str) -> None:
        literal = duckdb.ConstantExpression(text)  # The statement takes no bound value.
        self.execute(f"COMMENT ON COLUMN {self.name(table)}.{quote(column)} IS {literal}")

    def _of_columns(self, relation: Relation, fact: str) -> dict[str, str]:
        # From the catalog, because a DESCRIBE that fails aborts the transaction.
        temporary = relation.schema == _TEMPORARY
        place = ["temp", "main"] if temporary else [self._catalog, relation.schema]
        columns = self.fetch(
            f"SELECT column_name, {fact} FROM duckdb_columns() WHERE database_name = ? "
            "AND lower(schema_name) = lower(?) AND lower(table_name) = lower(?) "
            "ORDER BY column_index",
            [*place, relation.table],
        )
        return dict(columns)

    def temporary(self, label: str) -> Relation:
        return Relation(_TEMPORARY, f"{label}_{uuid4().hex}")

    def load(self, columns: Sequence[StoredColumn], files: Sequence[StagedFile]) -> Relation:
        if not files:
            return self.create_temporary("staged", columns)
        view = self.temporary("staged")
        paths = [local_path(file, self.scratch) for file in files]
        typed = ", ".join(
            f"CAST({quote(c.name)} AS {c.type.sql}) AS {quote(c.name)}" for c in columns
        )
        with self._translated():
            times = sum(count_times(column.type.sql) for column in columns)
            # File by file, since each executor may have another release of pyarrow.
            kinds = (self._parquet([path]).types for path in paths)
            if times and any(sum(count_times(str(k)) for k in own) < times for own in kinds):
                paths = [with_times_as_text(path, self.scratch) for path in paths]
            parquet = self._parquet(paths)
            self._connection.register(view.table, parquet.project(typed))
        return view

    def _parquet(self, paths: Sequence[Path]) -> duckdb.DuckDBPyRelation:
        patterns = [glob.escape(str(path)) for path in paths]
        return self._connection.read_parquet(patterns, hive_partitioning=False)

    def move(self, table: Relation, to: Relation) -> None:
        self.execute(f"CREATE TABLE {self.name(to)} AS SELECT * FROM {self.name(table)}")
        self.execute(f"DROP TABLE {self.name(table)}")

    def replace_view(self, view: Relation, columns: Sequence[str], select: str) -> None:
        self.execute(f"CREATE OR REPLACE VIEW {self.name(view)} AS {select}")

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (duckdb.Error, OSError) as error:
            raise WarehouseError(
                f"{self._label}: DuckDB refused a statement.\n  {error}"
            ) from error


def _batches(result: duckdb.DuckDBPyRelation) -> Iterator[pa.RecordBatch]:
    read = result.to_arrow_reader if _RELEASE >= (1, 5) else result.fetch_arrow_reader
    reader = read(_BATCH_ROWS)
    yield next(reader, None) or pa.RecordBatch.from_pylist([], reader.schema)
    yield from reader


def _with_times_as(sql_type: str, result: duckdb.DuckDBPyRelation) -> duckdb.DuckDBPyRelation:
    kinds = enumerate((in_place_of_times(str(kind), sql_type) for kind in result.types), 1)
    return result.project(", ".join(f"CAST(#{n} AS {kind}) AS c{n}" for n, kind in kinds))
