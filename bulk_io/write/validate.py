"""Reading a new SSTable back, before any node sees it."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

import pyarrow as pa

from bulk_io import _kernel
from bulk_io.errors import CorruptFileError
from bulk_io.read.files import Fetcher, PagedFile
from bulk_io.read.keys import token_of
from bulk_io.read.merge import Query, ReplicaFailedError, merge_replicas
from bulk_io.read.options import Projection
from bulk_io.ring.model import Node, TokenRange
from bulk_io.sources.files import local_file
from bulk_io.sources.model import Replica, SSTable
from bulk_io.write.components import Content
from bulk_io.write.shape import Shape

_PROBES = 4


def validate(shape: Shape, name: str, paths: Iterable[Path], content: Content) -> None:
    """Parses every cell, and probes the index and the Bloom filter with some keys."""
    files = {p.name.removeprefix(f"{name}-"): local_file(str(p), p.stat().st_size) for p in paths}
    sstable, fetcher = SSTable(name, files), Fetcher()
    keys = [key for key, _ in content["samples"]]
    probed = keys[:: len(keys) // _PROBES + 1]
    cuts = dict.fromkeys(token_of(shape.partitioner, key) for key in probed)
    ranges = [TokenRange(*pair) for pair in pairwise([None, *cuts, None])]

    def failure(reason: object) -> CorruptFileError:
        return CorruptFileError(
            f"{shape.table.qualified_name}: a new SSTable did not read back as it was written, so "
            f"nothing was imported. Check this machine's disk and memory. The fault: {reason}"
        )

    last_key = Projection(columns=(shape.table.primary_key[-1].name,))
    query = Query(shape.table, shape.partitioner, last_key, shape.now)
    replica = Replica(Node(name, name), (sstable,))
    try:
        steps = merge_replicas(query, [replica], ranges, None, fetcher)
        rows = sum(_regular_rows(shape, step.batch) for step in steps if step.batch is not None)
    except ReplicaFailedError as error:
        raise failure(error.cause) from error.cause
    if rows != content["regular_rows"]:
        raise failure(f"it has {rows} of {content['regular_rows']} rows.")
    if "Filter.db" in files:
        bloom_filter = PagedFile(files["Filter.db"], fetcher)
        if not all(_kernel.may_hold(bloom_filter, False, pa.array(keys, pa.binary()))):
            raise failure("its Bloom filter lacks a key.")


def _regular_rows(shape: Shape, batch: pa.RecordBatch) -> int:
    """A partition with only static values shows as a row with no clustering."""
    return int(len(batch) - batch[shape.table.primary_key[-1].name].null_count)
