"""One part of a sync, as a thread or a Spark executor runs it: from SSTables to Parquet."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from bulk_io.errors import SourceError, TransientError
from bulk_io.read.changes import changed_slices
from bulk_io.read.files import ReadCounters
from bulk_io.read.kept import KeptBytes
from bulk_io.read.keys import key_slices_schema, normalize_slices, token_value
from bulk_io.read.task import ReadTask
from bulk_io.ring.model import Partitioner, TokenRange
from bulk_io.sources.model import Replica, SSTable
from pipelines.sync.pause import require_unpaused_at
from pipelines.sync.replicas import ReplicaLostError
from pipelines.sync.results import Traffic
from pipelines.sync.staging import RunDirectory, Written
from pipelines.warehouse.protocol import Preparation

_SLICES_BEFORE_MERGING = 500_000


@dataclass(frozen=True)
class ChangedFile:
    sstable: SSTable
    node: str | None
    """Set if it is read from this run's snapshot on that node."""
    twin: str | None = None
    """The location of the same Data.db in this run's snapshot, if it is there."""


@dataclass(frozen=True)
class Staged:
    """What a task has written."""

    ranges: tuple[TokenRange, ...]
    scanned: bool
    rows: tuple[Written, ...]
    dirty: tuple[Written, ...] = ()
    fetched: Traffic = Traffic()  # noqa: RUF009
    estimated_bytes: int = 0
    why_scanned: str | None = None
    """Set if it was to look up keys, and could not."""


@dataclass(frozen=True)
class SyncTask:
    read: ReadTask
    preparation: Preparation
    directory: RunDirectory
    scans: bool
    changed: tuple[ChangedFile, ...] = ()
    expired: tuple[str, ...] = ()
    """Staged files of key slices."""


def run_task(task: SyncTask) -> Staged:
    require_unpaused_at(task.directory.root, "reads")
    counters, read, preparation = ReadCounters(), task.read, task.preparation
    slices, why_scanned = None, None
    if not task.scans:
        try:
            keeping = _fetching_once(task)
            slices, read = _dirty_slices(keeping, counters), keeping.read
        except SourceError as error:
            if isinstance(error, TransientError):
                raise
            why_scanned = f"the keys of a changed file cannot be read: {error}"

    rows: list[Written] = []
    dirty: list[Written] = []
    if slices is None or slices.num_rows:
        batches = replace(read, slices=slices).batches(counters)
        rows = task.directory.write_parquet("rows", map(preparation.rows, batches))
    if slices is not None:
        dirty = task.directory.write_parquet("dirty", map(preparation.seal, slices.to_batches()))
    return Staged(
        ranges=read.ranges,
        scanned=slices is None,
        rows=tuple(rows),
        dirty=tuple(dirty),
        fetched=Traffic.of(counters),
        estimated_bytes=read.estimated_bytes,
        why_scanned=why_scanned,
    )


def _fetching_once(task: SyncTask) -> SyncTask:
    """The lookup takes from memory what was fetched for the changed files' keys."""
    kept, twins = KeptBytes(), {file.twin for file in task.changed}

    def sharing(replica: Replica) -> Replica:
        sstables = (
            kept.keeping(each, each.data.location) if each.data.location in twins else each
            for each in replica.sstables
        )
        return replace(replica, sstables=tuple(sstables))

    changed = tuple(
        replace(file, sstable=kept.keeping(file.sstable, file.twin)) if file.twin else file
        for file in task.changed
    )
    quorums = tuple(replace(q, replicas=tuple(map(sharing, q.replicas))) for q in task.read.quorums)
    return replace(task, changed=changed, read=replace(task.read, quorums=quorums))


def _dirty_slices(task: SyncTask, counters: ReadCounters) -> pa.Table:
    """Every replica lists much the same keys, so repeats are merged away as they pile up."""
    schema = key_slices_schema(task.read.query.partitioner)
    held, limit = schema.empty_table(), _SLICES_BEFORE_MERGING
    for batch in _listed_slices(task, counters):
        held = pa.concat_tables([held, pa.Table.from_batches([batch], schema)])
        if held.num_rows > limit:
            held = normalize_slices(held)
            limit = max(limit, 2 * held.num_rows)
    return normalize_slices(held) if held.num_rows else held


def _listed_slices(task: SyncTask, counters: ReadCounters) -> Iterator[pa.RecordBatch]:
    query, ranges = task.read.query, task.read.ranges
    for file in task.changed:
        try:
            yield from changed_slices(
                query.schema, query.partitioner, file.sstable, ranges, counters
            )
        except SourceError as error:
            if file.node is None:
                raise
            raise ReplicaLostError(file.node, error) from error
    for name in task.expired:
        for batch in task.directory.read_parquet(name):
            yield from _within(task.preparation.unseal(batch), ranges, query.partitioner)


def _within(
    slices: pa.RecordBatch, ranges: Sequence[TokenRange], partitioner: Partitioner
) -> Iterator[pa.RecordBatch]:
    for tokens in ranges:
        kept = slices
        for bound, compare in ((tokens.start, pc.greater), (tokens.end, pc.less_equal)):
            if bound is not None:
                kept = kept.filter(compare(kept["_token"], token_value(partitioner, bound)))
        yield kept
