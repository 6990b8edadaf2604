"""Where key slices lie in an SSTable, found through its bounds, Bloom filter and indexes."""

from __future__ import annotations

from bisect import bisect_right
from functools import cache
from itertools import groupby

import pyarrow as pa
import pyarrow.compute as pc

from bulk_io import _kernel
from bulk_io.read.data import Part, Span
from bulk_io.read.keys import STATIC_ROW, WHOLE_PARTITION
from bulk_io.read.sstable import OpenSSTable
from bulk_io.read.statistics import is_at_least
from bulk_io.schema.table import TableSchema

# About what it costs to find one key in an index. A filter that costs more is not fetched.
_INDEX_BYTES_FOR_A_KEY = 2 * _kernel.PAGE_SIZE


def spans_of_slices(
    sstable: OpenSSTable,
    schema: TableSchema,
    table: _kernel.Table,
    layout: _kernel.Layout,
    slices: pa.Table,
) -> list[Span]:
    """Spans that hold all that this SSTable says of these normalized slices."""
    with sstable.reading_index():
        slices = _within_clustering_bounds(sstable, schema, table, slices)
        runs = pc.run_end_encode(slices["_partition_key"].combine_chunks())
        keys, ends = runs.values, [0, *runs.run_ends.to_pylist()]
        candidates = _passing_filter(sstable, keys)
        found = sstable.index.find(keys.take(candidates)) if len(candidates) else []
        spans: list[Span] = []
        # A trie holds only prefixes, so several keys can lead to one partition.
        for (start, end, row_index), group in groupby(found, key=lambda entry: entry[1:]):
            whole = Span(start, end)
            if row_index is not None and len(entries := list(group)) == 1:
                key = candidates[entries[0][0]].as_py()
                own = slices.slice(ends[key], ends[key + 1] - ends[key])
                spans += _rows_of(sstable, table, layout, whole, row_index, own)
            elif spans and spans[-1].end == start and spans[-1].part == Part.PARTITIONS:
                spans[-1] = Span(spans[-1].start, end)
            else:
                spans.append(whole)
        return spans


def _within_clustering_bounds(
    sstable: OpenSSTable, schema: TableSchema, table: _kernel.Table, slices: pa.Table
) -> pa.Table:
    stats = sstable.statistics.stats
    # Static values and partition deletions reach rows outside the bounds.
    if schema.static or stats.may_delete_partitions or not schema.clustering:
        return slices
    if stats.first_clustering is None:
        return slices
    least, greatest = stats.first_clustering
    overlaps = pc.and_(
        pc.greater_equal(slices["_to"], table.bound([least], after=False)),
        pc.less_equal(slices["_from"], table.bound([greatest], after=True)),
    )
    return slices.filter(overlaps)


def _passing_filter(sstable: OpenSSTable, keys: pa.Array) -> pa.Array:
    """The numbers of the keys that the SSTable may hold."""
    file = sstable.files.components.get("Filter.db")
    if file is None or not 8 < file.size <= len(keys) * _INDEX_BYTES_FOR_A_KEY:
        return pa.arange(0, len(keys))
    # The file has no checksum. One that lacks its SSTable's first or last key is not believed.
    probes = pa.concat_arrays([keys, pa.array(sstable.key_range() or (), keys.type)])
    in_words = not is_at_least(sstable.files.version, "na")
    maybe = pa.array(_kernel.may_hold(sstable.paged("Filter.db"), in_words, probes), pa.bool_())
    if sstable.files.version == "na":  # The layout changed within this version.
        maybe = pc.or_(maybe, pa.array(_kernel.may_hold(sstable.paged("Filter.db"), True, probes)))
    if maybe[len(keys) :].false_count:
        return pa.arange(0, len(keys))
    return pc.indices_nonzero(maybe[: len(keys)])


def _rows_of(
    sstable: OpenSSTable,
    table: _kernel.Table,
    layout: _kernel.Layout,
    partition: Span,
    row_index: int,
    slices: pa.Table,
) -> list[Span]:
    """A wide partition's head, and the blocks of it that the slices touch."""
    bounds = list(zip(slices["_from"].to_pylist(), slices["_to"].to_pylist(), strict=True))
    # With no other slice, only the rows can tell whether the static-only row exists.
    if bounds in ([WHOLE_PARTITION], [(STATIC_ROW, STATIC_ROW)]):
        return [partition]
    blocks = sstable.index.blocks(row_index, table, layout)
    starts = [partition.start + offset for offset, _, _ in blocks] + [partition.end]
    if starts != sorted(starts):
        raise ValueError("a row index is out of order")
    probes = len(bounds) * len(blocks).bit_length() if sstable.files.version == "da" else 0
    if probes * sstable.data.chunk_length > partition.end - partition.start:
        return [partition]

    @cache
    def first_key(block: int) -> bytes:
        # BTI keeps only separators, in a form of its own. Data.db has the keys themselves.
        rows = Span(starts[block], partition.end, Part.ROWS)
        stored = blocks[block][2]
        return stored or _kernel.first_clustering_key(table, layout, sstable.data.peek(rows))

    def block_of(key: bytes) -> int:
        return max(0, bisect_right(range(len(blocks)), key, key=first_key) - 1)

    wanted: set[int] = set()
    for lower, upper in bounds:
        if upper > STATIC_ROW:
            wanted.update(range(block_of(lower), block_of(upper) + 1))
        if 2 * len(wanted) > len(blocks):
            return [partition]
    rows = [Span(starts[b], starts[b + 1], Part.ROWS, blocks[b][1]) for b in sorted(wanted)]
    return [Span(partition.start, starts[0], Part.HEAD), *rows]
