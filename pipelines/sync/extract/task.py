"""One part of a sync, as a thread or a Spark executor runs it: from SSTables to Parquet."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import pyarrow as pa

from bulk_io.reader import ReadTask
from bulk_io.sstable import Traffic, ranges_with_keys, within
from pipelines.rows.preparation import Preparation
from pipelines.sync.extract.delta import ChangedRows, Changes, ScanInsteadError
from pipelines.sync.extract.regroup import fragments_in
from pipelines.sync.run.pause import require_unpaused
from pipelines.sync.run.resume import StagedPart
from pipelines.sync.run.scratch import Scratch, Segment
from pipelines.sync.run.staging import Written
from pipelines.warehouse.destination import Placer


@dataclass(frozen=True)
class SyncTask:
    """With neither `changes` nor `keys`, it reads its ranges whole."""

    read: ReadTask | Segment
    """One with very many files stands in scratch, so that the task stays small."""
    preparation: Preparation
    scratch: Scratch
    regrouped: tuple[Segment, ...] = ()
    """They hold its share of the files that `read` lacks."""
    changes: Changes | None = None
    """It compares the files of `read`."""
    keys: Segment | None = None
    """It looks up those of these slices that lie in its ranges."""
    placer: Placer | None = None
    """It writes its rows straight into the table's storage."""

    def write(self, kind: str, batches: Iterable[pa.RecordBatch]) -> tuple[Written, ...]:
        is_uploaded = not self.preparation.layout.dialect.is_embedded
        return tuple(self.scratch.directory.write_parquet(kind, batches, is_uploaded=is_uploaded))


def run_task(task: SyncTask) -> StagedPart:
    require_unpaused(task.scratch.directory.root, "reads")
    read = task.scratch.read(task.read) if isinstance(task.read, Segment) else task.read
    traffic = Traffic()
    part = StagedPart(read.ranges, False, (), fetched=traffic, estimated_bytes=read.estimated_bytes)
    if task.regrouped:
        read = replace(read, fragments=fragments_in(task.regrouped, task.scratch))
    if task.changes:
        try:
            return _compare(task, read, task.changes, part)
        except ScanInsteadError as reason:
            return replace(part, why_scanned=str(reason))
    if task.keys:
        slices = task.scratch.read(task.keys)
        is_own = within(slices["_token"], part.ranges, read.query.partitioner)
        read = replace(read, slices=slices.filter(is_own))
    prepared = map(task.preparation.rows, read.batches(traffic))
    placed, others = task.placer(prepared) if task.placer else ([], prepared)
    rows = tuple(Written(file.location, file.rows, size, file.placed) for file, size in placed)
    rows += task.write("rows", others)
    return replace(part, rows=rows, scanned=not task.keys, is_lookup=bool(task.keys))


def _compare(task: SyncTask, read: ReadTask, changes: Changes, part: StagedPart) -> StagedPart:
    preparation = task.preparation
    changed = ChangedRows(read, changes, preparation, task.scratch.directory, part.fetched)
    part = replace(
        part,
        rows=task.write("rows", map(preparation.rows, changed)),
        dirty=task.write("dirty", map(preparation.seal, changed.dirty)),
        patched=task.write("patched", map(preparation.seal, changed.patched)),
        changed_keys=changed.keys + len(changed.lookups),
        lookups=len(changed.lookups),
    )
    if not part.lookups:
        return part
    pieces = [piece.tokens for piece in read.pieces]
    ranges = ranges_with_keys(changed.lookups, pieces, read.query.partitioner)
    return replace(part, to_look_up=tuple(ranges), keys=task.scratch.write([changed.lookups])[0])
