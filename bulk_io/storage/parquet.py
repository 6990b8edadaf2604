"""Parquet writers with an encoding chosen for each column."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

_ROW_GROUP_BYTES = 32 << 20
_SAMPLE_ROWS, _GLANCE_ROWS = 32_768, 1024
_DECODED_BYTES = b"ringsync.decoded_bytes"
PAGE_VERSION = "1.0"
"""Newer releases of pyarrow default to 2.0, whose booleans Spark cannot read from Iceberg."""


class ParquetFile(NamedTuple):
    name: str
    size: int
    footer: pq.FileMetaData


def row_groups(
    batches: Iterable[pa.RecordBatch], least_bytes: int = _ROW_GROUP_BYTES
) -> Iterator[pa.Table]:
    held: list[pa.RecordBatch] = []
    size = 0
    for batch in batches:
        if batch.num_rows:
            held.append(batch)
            size += batch.nbytes
        if size >= least_bytes:
            yield pa.Table.from_batches(held)
            held, size = [], 0
    if held:
        yield pa.Table.from_batches(held)


def write_parquet_files(
    groups: Iterator[pa.Table],
    new_name: Callable[[], str],
    create: Callable[[str], AbstractContextManager[Any]],
    file_bytes: int,
    **options: Any,
) -> Iterator[ParquetFile]:
    """Each file ends with the row group that takes it past `file_bytes`."""
    while (group := next(groups, None)) is not None:
        name, decoded = new_name(), 0
        with create(name) as out:
            with parquet_writer(out, group, **options) as writer:
                while group is not None:
                    writer.write_table(group)
                    decoded += group.nbytes
                    del group  # before the next one is built
                    group = next(groups, None) if out.tell() < file_bytes else None
                writer.add_key_value_metadata({_DECODED_BYTES: str(decoded).encode()})
            size = out.tell()
        # With `metadata_collector`, a full disk would come out as an error about the footer.
        yield ParquetFile(name, size, writer.writer.metadata)


def decoded_bytes(footer: pq.FileMetaData) -> int:
    """What a file takes in memory. Only our own say so, and a dictionary can hide any amount."""
    encoded = sum(footer.row_group(n).total_byte_size for n in range(footer.num_row_groups))
    return int((footer.metadata or {}).get(_DECODED_BYTES, encoded))


def parquet_writer(
    sink: Any,
    sample: pa.Table,
    *,
    codec: str = "snappy",
    only_if_smaller: bool = False,
    described: Collection[str] = (),
    **options: Any,
) -> pq.ParquetWriter:
    """For rows like `sample`. It keeps to plain, dictionary and Snappy, which all readers take.

    With `only_if_smaller`, a column that hardly shrinks is not compressed. Numbers and times get
    statistics, and so do the columns `described`. `options` are pyarrow's.
    """
    # Choosing must not cost more than writing, however few rows there are.
    head = sample.slice(0, min(max(sample.num_rows // 4, _GLANCE_ROWS), _SAMPLE_ROWS))
    columns = (c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in head.columns)
    leaves = [leaf for found in map(_leaves, head.column_names, columns) for leaf in found]
    codecs = (
        {path: codec if _shrinks(values, codec) else "none" for path, values in leaves}
        if only_if_smaller
        else codec
    )
    primitive = (f.name for f in sample.schema if pa.types.is_primitive(f.type))
    return pq.ParquetWriter(
        sink,
        sample.schema,
        compression=codecs,
        data_page_version=PAGE_VERSION,
        write_batch_size=8192,
        # Building a dictionary only to give it up is the dearest part of pyarrow's defaults.
        use_dictionary=[path for path, values in leaves if _repeats(values)],
        write_statistics=list({*primitive, *described}),
        **options,
    )


def _shrinks(values: pa.Array, codec: str) -> bool:
    """By a fifth. Random ids do not, and trying takes longer than all else that writes them."""
    if codec == "none" or not len(values := pa.concat_arrays([values[: _GLANCE_ROWS * 4]])):
        return True
    content = values.buffers()[-1]
    return not content or len(pa.compress(content, codec)) < content.size * 4 / 5


def _repeats(values: pa.Array) -> bool:
    if pa.types.is_null(values.type) or pa.types.is_dictionary(values.type):
        return True

    def distinct_share(some: pa.Array) -> float:
        return float(pc.count_distinct(some).as_py() / max(len(some) - some.null_count, 1))

    # Counting is dear where all values differ, which a first glance shows.
    return distinct_share(values[:_GLANCE_ROWS]) < 0.95 and distinct_share(values) <= 0.25


def _leaves(path: str, values: pa.Array) -> Iterator[tuple[str, pa.Array]]:
    if pa.types.is_map(values.type):
        entries = values.cast(pa.list_(values.type.field(0))).flatten()
        yield from _leaves(f"{path}.key_value", entries)
    elif pa.types.is_struct(values.type):
        for field, child in zip(values.type, values.flatten(), strict=True):
            yield from _leaves(f"{path}.{field.name}", child)
    elif pa.types.is_list(values.type):
        yield from _leaves(f"{path}.list.element", values.flatten())
    elif not pa.types.is_nested(values.type) and not isinstance(values.type, pa.BaseExtensionType):
        yield path, values
