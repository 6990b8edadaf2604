"""From stored rows and keys to the forms that a sync and `verify` work with."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import pyarrow as pa

from bulk_io.ring import TokenRange
from bulk_io.sstable import key_slices_schema, within
from pipelines.rows.layout import Layout, staged_schema
from pipelines.rows.sealing import KeySeal
from pipelines.rows.target import Target
from pipelines.warehouse.sql.staging import read_back


def stored_range(target: Target, tokens: TokenRange) -> TokenRange:
    """Where the rows of these tokens are stored. Sealed keys can be anywhere."""
    return TokenRange() if KeySeal(target).partition else tokens


def as_prepared(
    stored: Iterable[pa.RecordBatch], layout: Layout, tokens: TokenRange
) -> Iterator[pa.RecordBatch]:
    """`stored` has the user's and the sync columns of `stored_range`, with numbers as text."""
    columns, schema = layout.columns + layout.sync_columns, staged_schema(layout.staged_columns)
    seal = KeySeal(layout.target)
    for found in stored:
        blanks = [pa.nulls(found.num_rows)] * (len(schema) - len(columns))
        values = read_back(found, columns, layout.dialect).columns
        batch = pa.record_batch(values + blanks, schema.names).cast(schema)
        if seal.partition:
            real = seal.unseal(batch.select(["_token", "_partition_key"]))
            batch = batch.filter(within(real["_token"], [tokens], layout.target.partitioner))
        if batch.num_rows:
            yield batch


def as_slices(keys: Iterable[pa.RecordBatch], target: Target) -> Iterator[pa.RecordBatch]:
    """From the key columns of rows in their stored order, a slice for each, in token order."""
    seal, schema = KeySeal(target), key_slices_schema(target.partitioner)
    batches: Iterable[pa.RecordBatch] = (
        seal.unseal(pa.record_batch([*rows.columns, rows[2]], schema.names).cast(schema))
        for rows in keys
        if rows.num_rows
    )
    if seal.partition and (due := list(batches)):
        batches = pa.Table.from_batches(due).sort_by("_token").to_batches()
    yield from batches
