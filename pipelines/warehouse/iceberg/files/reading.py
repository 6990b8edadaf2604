"""Reads a table's files a row group and a column at a time, with each row's position."""

from __future__ import annotations

from array import array
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyroaring import BitMap

from bulk_io.ring import Token, TokenRange
from bulk_io.values import Mask
from pipelines.rows.nested import parts_of, with_parts
from pipelines.rows.target import TargetName
from pipelines.rows.values import mask
from pipelines.warehouse.errors import WarehouseError
from pipelines.warehouse.iceberg.files.ranges import Bounds, meets, tokens_in
from pipelines.warehouse.iceberg.files.storage import Storage
from pipelines.warehouse.iceberg.files.types import field_id
from pipelines.warehouse.iceberg.files.writing import leaves_in


@dataclass(frozen=True)
class StoredFile:
    location: str
    rows: int
    size: int
    bounds: Bounds
    deletes: tuple[str, ...] = ()
    """The files of position deletes that may name it."""
    deleted: int | None = 0
    """How many of its rows those name. None if another engine wrote them."""


@dataclass(frozen=True)
class TableFiles:
    """A table, or the part of it that one task needs."""

    storage: Storage
    schema: pa.Schema
    files: Sequence[StoredFile]
    new_deletes: Mapping[str, BitMap] = field(default_factory=dict)
    """By data file, the deleted positions that no file lists yet."""

    def within(self, tokens: TokenRange) -> TableFiles:
        return replace(self, files=[file for file in self.files if meets(tokens, file.bounds)])

    def groups(self, tokens: TokenRange = TokenRange()) -> Iterator[RowGroup]:  # noqa: B008
        for file in self.files:
            with self.storage.open(file.location) as stream:
                yield from _OpenFile(self, file, stream).groups(tokens)

    def deleted_from(self, file: StoredFile) -> BitMap:
        positions = BitMap(self.new_deletes.get(file.location))
        for location in file.deletes:
            with self.storage.open(location) as stream:
                reader = pq.ParquetFile(stream, read_dictionary=["file_path"])
                for batch in reader.iter_batches(columns=["file_path", "pos"], use_threads=False):
                    paths = batch["file_path"]
                    named = paths.dictionary.index(file.location).as_py()
                    own = batch["pos"].to_numpy()[paths.indices.to_numpy() == named]
                    positions |= bitmap(own)
        return positions


class _OpenFile:
    def __init__(self, table: TableFiles, file: StoredFile, stream: Any) -> None:
        self.table, self.file = table, file
        self.parquet = pq.ParquetFile(
            stream, pre_buffer=not file.location.startswith(("file:", "/"))
        )
        found = self.parquet.schema_arrow
        firsts = accumulate((leaves_in(kind) for kind in found.types), initial=0)
        by_id = {field_id(f): (f, leaf) for f, leaf in zip(found, firsts, strict=False)}
        self.fields = {f.name: by_id[field_id(f)] for f in table.schema if field_id(f) in by_id}
        """By its name in the table, each column that the file has, and its first leaf there."""
        if "_token" not in self.fields:
            raise WarehouseError(
                f"{table.storage.source}: {file.location} was added to its table by someone else, "
                "and has no field ids. Roll that commit back, or drop the table to load it afresh."
            )

    @cached_property
    def deleted(self) -> np.ndarray:
        return np.asarray(self.table.deleted_from(self.file).to_array())

    def groups(self, tokens: TokenRange) -> Iterator[RowGroup]:
        footer, first = self.parquet.metadata, 0
        for number in range(footer.num_row_groups):
            group = footer.row_group(number)
            bounds = token_bounds(group.column(self.fields["_token"][1]))
            if group.num_rows and meets(tokens, bounds):
                yield RowGroup(self, number, first, group.num_rows, tokens, bounds)
            first += group.num_rows


class RowGroup:
    def __init__(
        self, file: _OpenFile, number: int, first: int, rows: int, own: TokenRange, bounds: Bounds
    ) -> None:
        self._file, self._number, self._own = file, number, own
        self.location, self.first, self.rows, self.bounds = file.file.location, first, rows, bounds
        self._columns: dict[str, pa.ChunkedArray] = {}

    def __contains__(self, name: str) -> bool:
        """Whether the table has the column."""
        return name in self._file.table.schema.names

    def __getitem__(self, name: str) -> pa.ChunkedArray:
        self._read([name])
        return self._columns[name]

    @cached_property
    def present(self) -> Mask:
        """The rows that are not deleted, and that lie in the tokens that were asked for."""
        present, deleted = tokens_in(self["_token"], self._own), self._file.deleted
        start, end = np.searchsorted(deleted, [self.first, self.first + self.rows])
        present[deleted[start:end] - self.first] = False
        return present

    def of_source(self, name: TargetName) -> Mask:
        """Those of `present` that are this source's own."""
        column = name.tenant_column
        return self.present & mask(pc.equal(self[column], name.source)) if column else self.present

    def select(self, chosen: Mask, names: Sequence[str]) -> pa.Table:
        self._read(names)
        rows = pa.table([self._columns[name] for name in names], names=list(names))
        return rows if chosen.all() else rows.filter(chosen)

    def _read(self, names: Sequence[str]) -> None:
        file, missing = self._file, [name for name in names if name not in self._columns]
        found = {name: file.fields[name][0] for name in missing if name in file.fields}
        if found:
            stored = [each.name for each in found.values()]
            read = file.parquet.read_row_group(self._number, stored, use_threads=False)
        for name in missing:
            kind = file.table.schema.field(name).type
            if name not in found:  # The column is newer than the file.
                self._columns[name] = pa.chunked_array([pa.nulls(self.rows, kind)])
                continue
            column, named = read[found[name].name], _named_like(found[name].type, kind)
            if named != column.type:
                column = pa.chunked_array(chunk.view(named) for chunk in column.chunks)
            self._columns[name] = column.cast(kind)


def token_bounds(chunk: Any) -> Bounds:
    """Of a row group, from its column `_token`. Nulls count as the lowest."""
    figures = chunk.statistics
    if figures is None or not figures.has_min_max:
        return Bounds(None, None)
    lowest: Token = figures.min_raw
    return Bounds(None if figures.null_count else lowest, figures.max_raw)


def bitmap(positions: np.ndarray) -> BitMap:
    return BitMap(array("I", positions.astype(np.uint32).tobytes()))


def _named_like(found: pa.DataType, wanted: pa.DataType) -> pa.DataType:
    """Other engines respell the names of a struct's fields in their files. The ids still tell."""
    if pa.types.is_struct(found):
        by_id = {field_id(f): f for f in wanted}
        pairs = ((f, by_id.get(field_id(f), f)) for f in found)
        return pa.struct(
            f.with_name(w.name).with_type(_named_like(f.type, w.type)) for f, w in pairs
        )
    if pa.types.is_map(found) or pa.types.is_list(found):
        return with_parts(found, list(map(_named_like, parts_of(found), parts_of(wanted))))
    return found
