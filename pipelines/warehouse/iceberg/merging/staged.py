"""Staged files: their footers for the driver, and their rows in a range of tokens for a task."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from bulk_io.engines import REQUESTS_AT_ONCE, ThreadEngine
from bulk_io.ring import TokenRange
from bulk_io.storage import decoded_bytes
from pipelines.rows.layout import Layout, staged_schema
from pipelines.rows.target import staged_event_schema
from pipelines.warehouse.iceberg.files.ranges import Bounds, meets, tokens_in
from pipelines.warehouse.iceberg.files.reading import token_bounds
from pipelines.warehouse.iceberg.files.writing import leaves_in
from pipelines.warehouse.model import StagedFile
from pipelines.warehouse.sql.session import staged_file
from pipelines.warehouse.sql.staging import require_all_read


class Footer(NamedTuple):
    file: StagedFile
    rows: int
    size: int
    """In memory."""
    bounds: Bounds


def part_schemas(layout: Layout) -> dict[str, pa.Schema]:
    """By the names of the parts in `ChangeSet`."""
    slices = dict.fromkeys(("dirty", "patched", "backed_up"), staged_schema(layout.slice_columns))
    rows, events = staged_schema(layout.staged_columns), staged_event_schema(layout.target)
    return {"rows": rows, "events": events, **slices}


def read_footers(layout: Layout, files: Sequence[StagedFile]) -> list[Footer]:
    def footer(file: StagedFile) -> Footer:
        with _opened(file) as parquet:
            size = decoded_bytes(parquet.metadata)
            return Footer(file, parquet.metadata.num_rows, size, Bounds.around(_bounds(parquet)))

    files = [file for file in files if file.rows]
    footers = list(ThreadEngine(REQUESTS_AT_ONCE).map(footer, files))
    require_all_read(layout, files, sum(each.rows for each in footers))
    return footers


def read_staged(files: Sequence[StagedFile], schema: pa.Schema, tokens: TokenRange) -> pa.Table:
    parts = [schema.empty_table()]
    for file in files:
        with _opened(file) as parquet:
            for number, bounds in enumerate(_bounds(parquet)):
                if meets(tokens, bounds):
                    rows = parquet.read_row_group(number, use_threads=False).select(schema.names)
                    own = tokens_in(rows["_token"], tokens)
                    parts.append((rows if own.all() else rows.filter(own)).cast(schema))
    return pa.concat_tables(parts)


@contextmanager
def _opened(file: StagedFile) -> Iterator[pq.ParquetFile]:
    with staged_file(file) as (filesystem, path), filesystem.open_input_file(path) as stream:
        yield pq.ParquetFile(stream)


def _bounds(parquet: pq.ParquetFile) -> list[Bounds]:
    schema = parquet.schema_arrow
    leaf = sum(map(leaves_in, schema.types[: schema.get_field_index("_token")]))
    groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
    return [token_bounds(group.column(leaf)) for group in groups]
