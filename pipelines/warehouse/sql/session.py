"""One open connection: all that the shared SQL needs from a warehouse's driver."""

from __future__ import annotations

import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from types import MappingProxyType
from typing import Any, Protocol
from uuid import uuid4

import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq

from bulk_io.storage import PAGE_VERSION, Location
from pipelines.rows.layout import StoredColumn, own_columns, staged_schema
from pipelines.warehouse.errors import WarehouseError
from pipelines.warehouse.model import StagedFile
from pipelines.warehouse.sql.dialect import SqlDialect
from pipelines.warehouse.sql.names import Relation

Parameters = Sequence[object]


class Describes(Protocol):
    """As much of a `Session` as a catalog can answer with no SQL."""

    dialect: SqlDialect

    def describe(self, relation: Relation) -> dict[str, str] | None: ...


class Session(ABC):
    """Values are bound to `?`. Every method raises WarehouseError, never the driver's errors."""

    dialect: SqlDialect
    scratch: Path
    """A private directory that ends with the session."""
    stand_ins: Mapping[Relation, Relation] = MappingProxyType({})
    """Where DDL commits by itself, the copies that `name` gives in place of these tables."""
    _described: dict[Relation, dict[str, str] | None] | None = None

    @abstractmethod
    def execute(self, sql: str, parameters: Parameters = ()) -> int:
        """The number of rows that the statement changed."""

    @abstractmethod
    def fetch(self, sql: str, parameters: Parameters = ()) -> list[tuple[Any, ...]]: ...

    @abstractmethod
    def stream(self, sql: str, parameters: Parameters = ()) -> Iterator[pa.RecordBatch]:
        """At least one batch."""

    @abstractmethod
    def name(self, relation: Relation) -> str:
        """The relation as SQL."""

    @abstractmethod
    def read_catalog(self, relation: Relation) -> dict[str, str] | None:
        """What `describe` gives, asked afresh."""

    @abstractmethod
    def records(
        self, relation: Relation, where: str, parameters: Parameters = ()
    ) -> list[dict[str, Any]]:
        """Rows by lower-case column name, or none if the table is missing. Not in a transaction."""

    @abstractmethod
    def temporary(self, label: str) -> Relation:
        """A new name for a temporary table, which no other session can see."""

    @abstractmethod
    def load(self, columns: Sequence[StoredColumn], files: Sequence[StagedFile]) -> Relation:
        """A temporary relation with the rows of these files. Not inside a transaction."""

    @abstractmethod
    def move(self, table: Relation, to: Relation) -> None: ...

    @abstractmethod
    def replace_view(self, view: Relation, columns: Sequence[str], select: str) -> None: ...

    @abstractmethod
    def comments(self, relation: Relation) -> dict[str, str]:
        """The comment of each column that has one, by its stored name."""

    @abstractmethod
    def comment(self, table: Relation, column: str, text: str) -> None:
        """This is DDL. The column goes by its stored name."""

    def describe(self, relation: Relation) -> dict[str, str] | None:
        """Each column's stored name and a label of its type; None if there is no such relation."""
        if self._described is None:
            return self.read_catalog(relation)
        if relation not in self._described:
            self._described[relation] = self.read_catalog(relation)
        return self._described[relation]

    @contextmanager
    def describing_once(self) -> Iterator[None]:
        """For checks that alter nothing."""
        self._described = {}
        try:
            yield
        finally:
            self._described = None

    def masked_columns(self, relation: Relation) -> dict[str, str]:
        """The masking policy of each column that has one."""
        return {}

    def has_other_policies(self, relation: Relation) -> bool:
        """Whether it is protected in a way that `replace_view` would not carry over."""
        return False

    def load_batches(
        self, columns: Sequence[StoredColumn], batches: Iterable[pa.RecordBatch]
    ) -> Relation:
        path, schema, rows = self.scratch / f"{uuid4().hex}.parquet", staged_schema(columns), 0
        with pq.ParquetWriter(path, schema, data_page_version=PAGE_VERSION) as writer:
            for batch in batches:
                writer.write_batch(batch.rename_columns(schema.names).cast(schema))
                rows += batch.num_rows
        return self.load(columns, [StagedFile(str(path), rows)] if rows else [])

    def create_schema(self, schema: str) -> None:
        self.execute(f"CREATE SCHEMA IF NOT EXISTS {self.name(Relation(schema, ''))}")

    def long_text(self, text: str) -> tuple[str, Parameters]:
        """An expression for a text of any length. Not inside a transaction."""
        return "?", [text]

    def create_table(self, table: Relation, fields: Mapping[str, pa.DataType]) -> None:
        """One of ringsync's own, unless it is there."""
        columns = self.definitions(own_columns(fields.items(), self.dialect))
        self.execute(f"CREATE TABLE IF NOT EXISTS {self.name(table)} ({columns})")

    def has_column(self, relation: Relation, name: str) -> bool:
        return self.dialect.stored_name(name) in (self.describe(relation) or {})

    def exists(self, rows: str, parameters: Parameters = ()) -> bool:
        """`rows` is what follows FROM."""
        return bool(self.fetch(f"SELECT 1 FROM {rows} LIMIT 1", parameters))

    def create_temporary(self, label: str, columns: Sequence[StoredColumn]) -> Relation:
        table = self.temporary(label)
        self.execute(f"CREATE TEMPORARY TABLE {self.name(table)} ({self.definitions(columns)})")
        return table

    def definitions(self, columns: Sequence[StoredColumn], required: Sequence[str] = ()) -> str:
        return ", ".join(
            f"{self.dialect.identifier(c.name)} {c.type.sql}" + " NOT NULL" * (c.name in required)
            for c in columns
        )

    def count(self, rows: str, parameters: Parameters = ()) -> int:
        """`rows` is what follows FROM."""
        return int(self.fetch(f"SELECT COUNT(*) FROM {rows}", parameters)[0][0])

    def has_rows(self, table: Relation, where: str, parameters: Parameters = ()) -> bool:
        """In `where`, the table is `t`."""
        return self.exists(f"{self.name(table)} AS t WHERE {where}", parameters)

    @contextmanager
    def redirected(self, stand_ins: Mapping[Relation, Relation]) -> Iterator[None]:
        before, self.stand_ins = self.stand_ins, stand_ins
        try:
            yield
        finally:
            self.stand_ins = before

    @contextmanager
    def rolled_back_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            # If this fails too, the warehouse rolls back when the session ends.
            with suppress(WarehouseError):
                self.execute("ROLLBACK")
            raise


@contextmanager
def staged_file(file: StagedFile) -> Iterator[tuple[pyarrow.fs.FileSystem, str]]:
    location = Location(file.location)
    try:
        yield location.filesystem, location.path
    except OSError as error:
        raise WarehouseError(
            f"A staged file cannot be fetched: {location.reason_of(error)}. Nothing was loaded. "
            "Run the sync again."
        ) from None


def local_path(file: StagedFile, scratch: Path) -> Path:
    """The file itself, or a copy in `scratch` if it is in object storage."""
    with staged_file(file) as (filesystem, path):
        if isinstance(filesystem, pyarrow.fs.LocalFileSystem):
            return Path(path)
        copy = scratch / f"{uuid4().hex}.parquet"
        with filesystem.open_input_stream(path) as source, copy.open("wb") as destination:
            shutil.copyfileobj(source, destination, 2**23)
        return copy
