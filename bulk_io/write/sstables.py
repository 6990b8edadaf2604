"""Rows in any order to SSTables on local disk, in bounded memory. Knows nothing of nodes."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path
from typing import IO

import pyarrow as pa
import xxhash

from bulk_io import _kernel
from bulk_io.read.keys import MURMUR3_RANK_OFFSET
from bulk_io.ring.model import Partitioner, Token
from bulk_io.write.batches import InputBatch
from bulk_io.write.components import FileSettings, small_components
from bulk_io.write.shape import Shape
from bulk_io.write.validate import validate

_MOST_RUNS = 256
"""A merge holds a block of each. Beyond these, rows go into a new series of SSTables."""


@dataclass(frozen=True)
class Routes:
    """`ends` cut the ring into ranges, and each range's rows go to some numbered destinations."""

    ends: Sequence[Token] = ()
    destinations: Sequence[Sequence[int]] = ((0,),)


@dataclass(frozen=True)
class LocalSSTable:
    destination: int
    digests: dict[Path, int]
    """The XXH32 of each component, taken before it reached the disk. Data.db is last."""

    @property
    def size(self) -> int:
        return sum(path.stat().st_size for path in self.digests)

    def delete(self) -> None:
        for path in self.digests:
            path.unlink()


class SSTableBuilder:
    def __init__(
        self,
        shape: Shape,
        settings: FileSettings,
        routes: Routes,
        directory: Path,
        memory_bytes: int,
        first_generation: int = 1,
    ) -> None:
        self._shape, self._settings = shape, settings
        self._directory, self._memory_bytes = directory, memory_bytes
        self._generations = count(first_generation)
        self._described = shape.for_kernel()
        ends = [_ranked(shape.partitioner, end) for end in routes.ends]
        has_rows = all(column.name in shape.inputs for column in shape.table.clustering)
        self._sorter = _kernel.Sorter(
            *self._described, shape.mode, has_rows, ends, routes.destinations
        )

    @property
    def rows_by_range(self) -> list[int]:
        return self._sorter.rows_by_range()

    def build(self, batches: Iterable[InputBatch]) -> Generator[LocalSSTable, None, None]:
        """Each SSTable as soon as it is written and validated. The caller deletes it."""
        runs = self._runs(batches)
        out_of_order: list[tuple[_kernel.Run, bool]] = []

        def while_in_order() -> Iterator[bytes]:
            for run, is_last in runs:
                if not run.is_in_order:
                    out_of_order.append((run, is_last))
                    return
                yield from _blocks(run)

        yield from self._merge([while_in_order()])
        with tempfile.TemporaryFile(dir=self._directory) as spill:
            spilled: list[Iterator[bytes]] = []
            for run, is_last in chain(out_of_order, runs):
                if is_last or len(spilled) == _MOST_RUNS:
                    yield from self._merge([*spilled, _blocks(run)])
                    spilled = []
                    spill.truncate(spill.seek(0))
                else:
                    spilled.append(_spilled(run, spill))

    def _runs(self, batches: Iterable[InputBatch]) -> Iterator[tuple[_kernel.Run, bool]]:
        """As many sorted rows as fit in memory, and whether they are the last."""
        for batch in batches:
            rows, row = _kernel.Rows(batch.columns(self._shape), batch.times(self._shape)), 0
            while True:
                try:
                    row = self._sorter.add(rows, row, self._memory_bytes)
                except _kernel.Refused as error:
                    reason, column, row = error.args
                    raise batch.refusal(self._shape, column, row, reason) from None
                if row == len(batch.rows):
                    break
                yield self._sorter.sort(), False
        yield self._sorter.sort(), True

    def _merge(self, sorted_blocks: list[Iterator[bytes]]) -> Iterator[LocalSSTable]:
        runs = _kernel.MergedRuns(sorted_blocks)
        while (destination := runs.destination()) is not None:
            yield self._write(runs, destination)

    def _write(self, runs: _kernel.MergedRuns, destination: int) -> LocalSSTable:
        name = f"nb-{next(self._generations)}-big"
        data_path, index_path = (self._directory / f"{name}-{s}.db" for s in ("Data", "Index"))
        writer = _kernel.SSTableWriter(*self._described, destination, self._settings)
        with data_path.open("xb") as data_file, index_path.open("xb") as index_file:
            while piece := writer.next_piece(runs):
                data, index = piece
                data_file.write(data)
                index_file.write(index)
        content, digests = writer.finish(), {}
        stored_length = data_path.stat().st_size
        small = small_components(self._shape, self._settings, content, stored_length)
        for suffix, component in small.items():
            path = self._directory / f"{name}-{suffix}"
            path.write_bytes(component)
            digests[path] = xxhash.xxh32_intdigest(component)
        digests |= {index_path: content["index_digest"], data_path: content["data_digest"]}
        validate(self._shape, name, digests, content)
        return LocalSSTable(destination, digests)


def _blocks(run: _kernel.Run) -> Iterator[bytes]:
    return iter(run.next_block, None)


def _spilled(run: _kernel.Run, file: IO[bytes]) -> Iterator[bytes]:
    """Writes the run now. Its blocks are read back, and checked, when they are asked for."""
    blocks, codec = [], pa.Codec("lz4_raw")
    for block in _blocks(run):
        stored = codec.compress(block)
        blocks.append((file.tell(), len(stored), len(block), xxhash.xxh3_64_intdigest(stored)))
        file.write(stored)
    file.flush()

    def read_back() -> Iterator[bytes]:
        for offset, stored_length, length, digest in blocks:
            stored = os.pread(file.fileno(), stored_length, offset)
            if xxhash.xxh3_64_intdigest(stored) != digest:
                raise OSError("Rows that were spilled to disk came back changed. Check the disk.")
            yield codec.decompress(stored, length, asbytes=True)

    return read_back()


def _ranked(partitioner: Partitioner, token: Token) -> tuple[int, bytes]:
    """A token as the kernel compares it."""
    if isinstance(token, bytes):
        return _kernel.rank(partitioner, token), token
    return token + MURMUR3_RANK_OFFSET * (partitioner == Partitioner.MURMUR3), b""
