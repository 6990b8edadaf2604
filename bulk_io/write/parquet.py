"""Parquet files as the input of a write."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from bulk_io.errors import UsageError
from bulk_io.sources.files import Location

_READ_BUFFER = 1 << 20
# Beside these lie files with replaced, deleted or uncommitted rows.
_NOT_PLAIN = {
    "_delta_log": "a Delta table",
    ".hoodie": "a Hudi table",
    "_spark_metadata": "the output of a Spark stream",
    "_temporary": "the output of an unfinished job",
}


def parquet_batches(locations: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """Of files, and of the files in directories. At least one batch, so the columns are known."""
    for file in [file for text in locations for file in _files(Location(text))]:
        try:
            with pq.ParquetFile(
                file.path,
                filesystem=file.filesystem,
                buffer_size=_READ_BUFFER,
                pre_buffer=False,
                page_checksum_verification=True,
                # Spark's timestamps. As nanoseconds, those beyond 2262 would wrap around.
                coerce_int96_timestamp_unit="us",
            ) as parquet:
                yield pa.RecordBatch.from_pylist([], parquet.schema_arrow)
                yield from parquet.iter_batches()
        except (pa.ArrowException, OSError) as error:
            raise UsageError(f"{file} cannot be read as Parquet: {error}") from None


def _files(location: Location) -> list[Location]:
    kind = location.filesystem.get_file_info(location.path).type
    if kind == fs.FileType.NotFound:
        raise UsageError(f"There is no file {location}.")
    if kind != fs.FileType.Directory:
        return [location]
    entries = location.filesystem.get_file_info(fs.FileSelector(location.path))
    if signs := _NOT_PLAIN.keys() & {entry.base_name for entry in entries}:
        raise UsageError(
            f"{location} has {min(signs)}, so it is {_NOT_PLAIN[min(signs)]}, whose files are not "
            "the same as its rows. Write it with Spark, or export it to plain Parquet files."
        )
    entries = [entry for entry in entries if not entry.base_name.startswith(("_", "."))]
    if not entries or not all(entry.is_file for entry in entries):
        raise UsageError(
            f"{location} must hold Parquet files and no directories, whose names may stand for "
            "columns. Name the files themselves, or write them with Spark."
        )
    return [location / name for name in sorted(entry.base_name for entry in entries)]
