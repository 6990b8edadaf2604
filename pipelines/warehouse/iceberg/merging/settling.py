"""Decides what becomes of the files that lose rows, and of those that are too small.

A data file has one file of deletes at most, which is written anew when it gains some.
"""

from __future__ import annotations

import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
from pyroaring import BitMap

from bulk_io.engines import Engine
from pipelines.warehouse.iceberg.files.reading import StoredFile, TableFiles
from pipelines.warehouse.iceberg.files.storage import is_ours
from pipelines.warehouse.iceberg.files.writing import NewFile, write_data, write_deletes
from pipelines.warehouse.iceberg.tables.table import FileChanges

Deletes = Mapping[str, BitMap]
"""By data file, the positions that a load has deleted."""

_WORN_FROM, _WORN_BY = 0.15, 0.25
"""The share of deleted rows at which a file is written anew. It differs from file to file, or
evenly spread updates would have one sync rewrite the whole table."""
_FILES_MERGED = 8
_LARGEST_SMALL_FILE, _SMALL_ANYWAY, _SMALLEST_TIER = 8 * 2**20, 2**18, 2**14
_SMALL_SHARE = 1 / 64
"""Of the table. The files of a first load are larger, and stay as they are."""
_BYTES_MERGED = 64 * 2**20
_DELETE_FILES_IN_A_TASK = 64


@dataclass(frozen=True)
class _Task:
    table: TableFiles
    rewrites: bool

    def __call__(self) -> list[NewFile]:
        table, storage = self.table, self.table.storage
        with storage.reaching():
            if self.rewrites:
                is_sorted = len(table.files) == 1 and is_ours(table.files[0].location)
                return write_data(storage, table.schema, self._kept(), is_sorted=is_sorted)
            return [write_deletes(storage, f.location, table.deleted_from(f)) for f in table.files]

    def _kept(self) -> Iterator[pa.RecordBatch]:
        for group in self.table.groups():
            if group.present.any():
                yield from group.select(group.present, self.table.schema.names).to_batches(2**15)


def settle(
    table: TableFiles,
    deletes: Deletes,
    engine_for: Callable[[int], Engine],
    rewritten: Collection[str] = (),
) -> FileChanges:
    """`table.schema` is the one to write. The files `rewritten` are so, whatever they lose."""

    def deleted(file: StoredFile) -> int:
        return (file.deleted or 0) + len(deletes.get(file.location, ()))

    def task(files: Sequence[StoredFile], *, rewrites: bool) -> _Task:
        own = {f.location: deletes[f.location] for f in files if f.location in deletes}
        return _Task(replace(table, files=files, new_deletes=own), rewrites)

    emptied = [file for file in table.files if deleted(file) == file.rows]
    left = _besides(table.files, emptied)
    groups = list(_small_groups(left))
    left = _besides(left, [file for group in groups for file in group])
    groups += [[f] for f in left if f.location in rewritten or _is_worn(f, deleted(f))]
    dropped = emptied + [file for group in groups for file in group]
    thinned = [file for file in _besides(left, dropped) if file.location in deletes]
    tasks = [task(group, rewrites=True) for group in groups] + [
        task(thinned[first : first + _DELETE_FILES_IN_A_TASK], rewrites=False)
        for first in range(0, len(thinned), _DELETE_FILES_IN_A_TASK)
    ]
    size = sum(file.size for group in groups for file in group)
    written = engine_for(size).map(_Task.__call__, tasks) if tasks else ()
    return FileChanges(
        settled=[file for files in written for file in files],
        dropped=[file.location for file in dropped],
        touched={file.location: file.deletes for file in dropped + thinned},
        removes_rows=bool(deletes),
    )


def _is_worn(file: StoredFile, deleted: int) -> bool:
    """Another engine's deletes are not counted, so they are folded in at once."""
    draw = zlib.crc32(file.location.encode()) / 2**32
    limit = _WORN_FROM + (_WORN_BY - _WORN_FROM) * draw
    return file.deleted is None or deleted >= limit * file.rows


def _small_groups(files: Sequence[StoredFile]) -> Iterator[list[StoredFile]]:
    """Only files of about one size are merged, so a row is written again just a few times."""
    total, tiers = sum(file.size for file in files), defaultdict[int, list[StoredFile]](list)
    for file in files:
        if file.size < min(max(total * _SMALL_SHARE, _SMALL_ANYWAY), _LARGEST_SMALL_FILE):
            tiers[(file.size // _SMALLEST_TIER).bit_length() // 3].append(file)
    for tier in tiers.values():
        if len(tier) < _FILES_MERGED:
            continue
        tier.sort(key=lambda file: (file.bounds.lowest is not None, file.bounds.lowest or 0))
        groups, size = defaultdict[int, list[StoredFile]](list), 0
        for file in tier:
            groups[size // _BYTES_MERGED].append(file)
            size += file.size
        yield from (group for group in groups.values() if len(group) > 1)


def _besides(files: Sequence[StoredFile], others: Sequence[StoredFile]) -> list[StoredFile]:
    left_out = {file.location for file in others}
    return [file for file in files if file.location not in left_out]
