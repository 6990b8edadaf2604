"""Writes data files and files of position deletes, and describes each for a manifest."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel, ConfigDict
from pyiceberg.io.pyarrow import StatsAggregator
from pyiceberg.manifest import POSITIONAL_DELETE_SCHEMA, DataFile, DataFileContent, FileFormat
from pyiceberg.typedef import Record
from pyiceberg.utils.decimal import bytes_to_decimal, unscaled_to_decimal
from pyroaring import BitMap

from bulk_io.storage import PAGE_VERSION, ParquetFile, row_groups, write_parquet_files
from pipelines.rows.layout import KEY_COLUMNS
from pipelines.warehouse.iceberg.files.storage import Storage
from pipelines.warehouse.iceberg.files.types import field_id, primitive

PATH_FIELD = POSITIONAL_DELETE_SCHEMA.find_field("file_path").field_id
_POSITION_FIELD = 2147483545
_DELETES = pa.schema(
    pa.field(name, kind, False, {"PARQUET:field_id": str(number)})
    for name, kind, number in [
        ("file_path", pa.string(), PATH_FIELD),
        ("pos", pa.int64(), _POSITION_FIELD),
    ]
)
_LONGEST_BOUND = 16
_BYTES_SORTED_AT_ONCE = 256 * 2**20


class NewFile(BaseModel):
    """The mappings are by field id. Its JSON stands in staging and in a table's properties."""

    model_config = ConfigDict(ser_json_bytes="hex", val_json_bytes="hex")

    location: str
    rows: int
    size: int
    sizes: dict[int, int] = {}
    nulls: dict[int, int] = {}
    lower: dict[int, bytes] = {}
    upper: dict[int, bytes] = {}
    offsets: list[int] = []
    deletes_from: str | None = None
    """Set if it lists the deleted positions of that data file."""

    def without_bounds(self, fields: Container[int | None]) -> NewFile:
        lower, upper = (
            {n: b for n, b in side.items() if n not in fields} for side in (self.lower, self.upper)
        )
        return self.model_copy(update={"lower": lower, "upper": upper})

    def for_manifest(self, spec_id: int, sort_order_id: int | None) -> DataFile:
        is_data = self.deletes_from is None
        file = DataFile.from_args(
            content=DataFileContent.DATA if is_data else DataFileContent.POSITION_DELETES,
            file_path=self.location,
            file_format=FileFormat.PARQUET,
            partition=Record(),
            record_count=self.rows,
            file_size_in_bytes=self.size,
            column_sizes=self.sizes,
            value_counts=dict.fromkeys(self.sizes, self.rows),
            null_value_counts=self.nulls,
            lower_bounds=self.lower,
            upper_bounds=self.upper,
            split_offsets=self.offsets or None,
            sort_order_id=sort_order_id if is_data else None,
        )
        file.spec_id = spec_id
        return file


def write_data(
    storage: Storage, schema: pa.Schema, rows: Iterable[pa.RecordBatch], *, is_sorted: bool
) -> list[NewFile]:
    """`rows` have the types of `schema`. Unless they come in token order, each file is sorted."""
    runs = [rows] if is_sorted else _sorted_runs(rows)
    return [file for run in runs for file in _write_run(storage, schema, run)]


def write_deletes(storage: Storage, data_file: str, positions: BitMap) -> NewFile:
    location, path = storage.new_location("-deletes.parquet"), data_file.encode()
    with storage.create(location) as out:
        # Plain numbers, since not every reader has Parquet's delta encoding.
        options = {"compression": "zstd", "use_dictionary": ["file_path"], "store_schema": False}
        with pq.ParquetWriter(out, _DELETES, data_page_version=PAGE_VERSION, **options) as writer:
            numbers = pa.array(np.asarray(positions.to_array(), np.int64))
            for start in range(0, len(numbers), 2**17):
                some = numbers[start : start + 2**17]
                writer.write_table(pa.table([pa.repeat(data_file, len(some)), some], _DELETES))
        size = out.tell()
    # Equal bounds tell readers that it concerns no other data file.
    bounds = {PATH_FIELD: path}
    return NewFile(
        location=location,
        rows=len(positions),
        size=size,
        lower=bounds,
        upper=bounds,
        deletes_from=data_file,
    )


def _sorted_runs(rows: Iterable[pa.RecordBatch]) -> Iterator[list[pa.RecordBatch]]:
    for run in row_groups(rows, _BYTES_SORTED_AT_ONCE):
        yield run.sort_by("_token").to_batches(2**15)


def _write_run(
    storage: Storage, schema: pa.Schema, rows: Iterable[pa.RecordBatch]
) -> Iterator[NewFile]:
    files = write_parquet_files(
        (group.cast(schema) for group in row_groups(rows)),
        lambda: storage.new_location(".parquet"),
        storage.create,
        storage.file_bytes,
        codec=storage.codec,
        only_if_smaller=True,
        # Nobody filters by the bytes of a key.
        described=[f.name for f in schema if not (f.type.num_fields or f.name in KEY_COLUMNS[1:])],
        store_decimal_as_integer=True,
    )
    return (_described(file, schema) for file in files)


def _described(written: ParquetFile, schema: pa.Schema) -> NewFile:
    """PyIceberg's own way fails on dates past the year 9999, and misses very long values."""
    location, size, footer = written
    groups = [footer.row_group(number) for number in range(footer.num_row_groups)]
    firsts = (group.column(0) for group in groups)
    offsets = [chunk.dictionary_page_offset or chunk.data_page_offset for chunk in firsts]
    file, leaf = NewFile(location=location, rows=footer.num_rows, size=size, offsets=offsets), 0
    for field in schema:
        if not pa.types.is_nested(field.type):
            _describe_column(file, field, [group.column(leaf) for group in groups])
        leaf += leaves_in(field.type)
    return file


def leaves_in(kind: pa.DataType) -> int:
    """How many of Parquet's columns a column of this type takes."""
    return sum(leaves_in(kind.field(n).type) for n in range(kind.num_fields)) or 1


def _describe_column(file: NewFile, field: pa.Field, chunks: list[Any]) -> None:
    number, figures = field_id(field), [chunk.statistics for chunk in chunks]
    assert number is not None
    file.sizes[number] = sum(chunk.total_compressed_size for chunk in chunks)
    if not all(each is not None and each.has_null_count for each in figures):
        return
    file.nulls[number] = sum(each.null_count for each in figures)
    with_values = [each for each in figures if each.num_values]
    if not (with_values and all(each.has_min_max for each in with_values)):
        return
    is_cut = field.type in (pa.string(), pa.binary()) and field.name != "_token"
    bounds = StatsAggregator(
        primitive(field.type), chunks[0].physical_type, _LONGEST_BOUND if is_cut else None
    )
    for each in with_values:
        bounds.update_min(_value(each.min_raw, field.type))
        bounds.update_max(_value(each.max_raw, field.type))
    if field.name == "_token":
        lowest, highest = map(bounds.serialize, (bounds.current_min, bounds.current_max))
    else:
        lowest, highest = bounds.min_as_bytes(), bounds.max_as_bytes()  # type: ignore[assignment]
    if lowest is not None and highest is not None:
        file.lower[number], file.upper[number] = lowest, highest


def _value(raw: Any, kind: pa.DataType) -> Any:
    if pa.types.is_decimal(kind):
        read = bytes_to_decimal if isinstance(raw, bytes) else unscaled_to_decimal
        return read(raw, kind.scale)
    return raw.decode() if kind == pa.string() else raw
