"""A private DuckDB with some of a target's rows, in which the SQL that all warehouses share runs.

Each row that is put in remembers where it lies. Afterwards, one that is missing or changed is a
position to delete, and one that is new or changed is a row to write.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyroaring import BitMap

from bulk_io.storage import row_groups
from pipelines.rows.dialect import quote
from pipelines.rows.layout import KEY_COLUMNS, StoredColumn
from pipelines.rows.nested import parts_of
from pipelines.rows.stored_layout import StoredLayout
from pipelines.rows.target import TargetName
from pipelines.rows.types import holds_floats
from pipelines.warehouse.duckdb.session import DuckDbSession
from pipelines.warehouse.iceberg.files.reading import TableFiles, bitmap
from pipelines.warehouse.iceberg.files.types import columns_of, labels
from pipelines.warehouse.iceberg.merging.choosing import STAMPS, Picked
from pipelines.warehouse.model import LEDGER_FORMAT, Ledger, StagedFile
from pipelines.warehouse.sql.dialect import ICEBERG
from pipelines.warehouse.sql.ledger import LEDGER_FIELDS
from pipelines.warehouse.sql.names import OWN_SCHEMA, Relation, Relations
from pipelines.warehouse.sql.session import Parameters

_PLACE, _STAMPED = (f"ringsync {role} {uuid4().hex}" for role in ("place", "stamps"))
_POSITION_BITS = 32


class Workspace(DuckDbSession):
    dialect = ICEBERG

    def __init__(self, connection: duckdb.DuckDBPyConnection, label: str, scratch: Path) -> None:
        self._described = {}
        super().__init__(connection, label, scratch)
        self._held: dict[str, pa.Table] = {}
        self._filled: dict[Relation, tuple[TableFiles, list[np.ndarray]]] = {}

    def fetch(self, sql: str, parameters: Parameters = ()) -> list[tuple[Any, ...]]:
        if sql.startswith(("CREATE TABLE", "ALTER", "DROP")):
            self._described = {}
        return super().fetch(sql, parameters)

    def read_catalog(self, relation: Relation) -> dict[str, str] | None:
        found = super().read_catalog(relation) or {}
        return {
            name: kind for name, kind in found.items() if name not in (_PLACE, _STAMPED)
        } or None

    def hold(self, rows: pa.Table) -> list[StagedFile]:
        """Makes rows in memory pass for a staged file."""
        self._held[key := uuid4().hex] = rows
        return [StagedFile(key, rows.num_rows)]

    def load(self, columns: Sequence[StoredColumn], files: Sequence[StagedFile]) -> Relation:
        if not files or files[0].location not in self._held:
            return super().load(columns, files)
        table = self.create_temporary("staged", columns)
        names = [column.name for column in columns]
        self.insert(table, self._held.pop(files[0].location).select(names))
        return table

    def insert(self, table: Relation, rows: pa.Table, computed: Mapping[str, str] = {}) -> None:
        names = list(map(quote, rows.column_names))
        into, values = [*names, *map(quote, computed)], [*names, *computed.values()]
        with self.showing(rows) as view:
            select = f"SELECT {', '.join(values)} FROM {view}"
            self.execute(f"INSERT INTO {self.name(table)} ({', '.join(into)}) {select}")

    @contextmanager
    def showing(self, rows: pa.Table | pa.RecordBatchReader) -> Iterator[str]:
        """Gives a name to select them from."""
        view = f"rows_{uuid4().hex}"
        file = self.scratch / f"{view}.parquet"
        # To DuckDB, 0.0 and -0.0 are one key of a map. It takes both from Parquet, not from Arrow.
        if any(map(_has_float_keys, rows.schema.types)):
            pq.write_table(pa.table(rows), file, compression="none")
            rows = self._parquet([file])
        self._connection.register(view, rows)
        try:
            yield view
        finally:
            self._connection.unregister(view)
            file.unlink(missing_ok=True)

    def add_ledgers(self, name: TargetName, own: Ledger, others: Iterable[StoredLayout]) -> None:
        """Of the other sources in a shared table, the SQL needs only the layouts."""
        table = Relations.of(name).ledger
        self.create_schema(OWN_SCHEMA)
        self.create_table(table, LEDGER_FIELDS)
        insert = (
            f"INSERT INTO {self.name(table)} (source, format, version, layout, needs_reload) "
            f"VALUES (?, {LEDGER_FORMAT}, ?, ?, FALSE)"
        )
        self.execute(insert, [name.source, own.version, own.layout and own.layout.to_json()])
        for number, layout in enumerate(others):
            self.execute(insert, [str(number), 1, layout.to_json()])

    def add_table(self, table: Relation, schema: pa.Schema) -> None:
        columns = "".join(f"{quote(name)} {kind}, " for name, kind in labels(schema).items())
        hidden = f"{quote(_PLACE)} BIGINT, {quote(_STAMPED)} VARCHAR"
        self.create_schema(table.schema)
        self.execute(f"CREATE TABLE {self.name(table)} ({columns}{hidden})")

    def fill(self, table: Relation, stored: TableFiles, picked: Iterable[Picked]) -> None:
        names, places = stored.schema.names, list[np.ndarray]()
        numbers = {file.location: number for number, file in enumerate(stored.files)}

        def batches() -> Iterator[pa.RecordBatch]:
            for location, positions, rows in picked:
                places.append(positions + (numbers[location] << _POSITION_BITS))
                yield from rows.append_column(_PLACE, [places[-1]]).to_batches()

        for rows in row_groups(batches()):
            self.insert(table, rows, {_STAMPED: _stamps(names)})
        self._filled[table] = stored, places

    def columns(self, table: Relation) -> dict[str, pa.DataType]:
        listed = ", ".join(map(quote, self.describe(table) or ()))
        return columns_of(
            next(self.stream(f"SELECT {listed} FROM {self.name(table)} LIMIT 0")).schema
        )

    def deleted(self, table: Relation, *, rewrites: bool = False) -> dict[str, BitMap]:
        """By data file. With `rewrites`, every row counts as changed."""
        stored, places = self._filled.get(table, (None, []))
        if not (stored and places):
            return {}
        gone = np.concatenate(places)
        if not rewrites:
            select = f"SELECT {quote(_PLACE)} FROM {self.name(table)} WHERE {self._is_same(table)}"
            kept = pa.Table.from_batches(self.stream(select))[0].to_numpy()
            gone = np.setdiff1d(gone, kept, assume_unique=True)
        files, positions = np.divmod(gone, 1 << _POSITION_BITS)
        return {
            stored.files[number].location: bitmap(positions[files == number])
            for number in np.flatnonzero(np.bincount(files)).tolist()
        }

    def written(
        self, table: Relation, schema: pa.Schema, *, rewrites: bool = False
    ) -> Iterator[pa.RecordBatch]:
        """In token order, and with the columns of `schema`."""
        present = self.describe(table) or {}
        listed = ", ".join(
            quote(name) if name in present else f"CAST(NULL AS {kind}) AS {quote(name)}"
            for name, kind in labels(schema).items()
        )
        order = [name for name in (*KEY_COLUMNS, "written_at") if name in present][:3]
        has_stored = not rewrites and self._filled.get(table, (None, []))[1]
        where = f"NOT ({self._is_same(table)})" if has_stored else "TRUE"
        return self.stream(
            f"SELECT {listed} FROM {self.name(table)} WHERE {where} ORDER BY {', '.join(order)}"
        )

    def _is_same(self, table: Relation) -> str:
        stamps = _stamps(self._filled[table][0].schema.names)
        return f"{quote(_PLACE)} IS NOT NULL AND {quote(_STAMPED)} = {stamps}"


@contextmanager
def open_workspace(label: str, kind: type[Workspace] = Workspace) -> Iterator[Any]:
    """It has one thread, as each core has a task of its own. Beyond 2 GiB it spills to disk."""
    with TemporaryDirectory(prefix="ringsync-") as scratch:
        settings: dict[str, Any] = {
            "threads": 1,
            "memory_limit": "2GiB",
            "temp_directory": f"{scratch}/spilt",
        }
        with duckdb.connect(config=settings) as connection:
            yield kind(connection, label, Path(scratch))


def _stamps(names: Sequence[str]) -> str:
    """The user may have a column `_valid_to` or `_loaded_at`, of any type."""
    counts = (f"HASH({name})" for name in STAMPS if name in names)
    return f"CONCAT_WS(' ', '', {', '.join(counts)})"


def _has_float_keys(kind: pa.DataType) -> bool:
    is_own = pa.types.is_map(kind) and holds_floats(kind.key_type)
    return is_own or any(map(_has_float_keys, parts_of(kind)))
