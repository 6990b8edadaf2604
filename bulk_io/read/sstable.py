"""An opened SSTable, and where token ranges lie in it."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from itertools import pairwise

from bulk_io import _kernel
from bulk_io.errors import SchemaError
from bulk_io.read.binary import Reader, parsing
from bulk_io.read.data import DataFile, Span
from bulk_io.read.files import Fetcher, PagedFile
from bulk_io.read.keys import MURMUR3_RANK_OFFSET, token_of
from bulk_io.read.statistics import read_statistics
from bulk_io.ring.model import Partitioner, Token, TokenRange
from bulk_io.sources.model import SSTable

_LARGEST_KEY_PAIR = 2 * (4 + 0xFFFF)


class OpenSSTable:
    def __init__(self, sstable: SSTable, partitioner: Partitioner, fetcher: Fetcher) -> None:
        self.files = sstable
        self.partitioner = partitioner
        self._fetcher = fetcher
        self.statistics = read_statistics(sstable, fetcher)
        if self.statistics.partitioner != partitioner:
            raise SchemaError(
                f"{sstable.data.location} was written under {self.statistics.partitioner}, not "
                f"{partitioner}. Read the SSTables of one cluster at a time."
            )
        self.data = DataFile(sstable, fetcher)

    def paged(self, suffix: str) -> PagedFile:
        return PagedFile(self.files.component(suffix), self._fetcher)

    @cached_property
    def index(self) -> _kernel.Index:
        if self.files.version == "da":
            files = self.paged("Partitions.db"), self.paged("Rows.db")
            return _kernel.Index.bti(self.partitioner, self.data.length, *files)
        summary = self.paged("Summary.db") if "Summary.db" in self.files.components else None
        return _kernel.Index.big(
            self.partitioner, self.data.length, self.paged("Index.db"), summary
        )

    def reading_index(self) -> AbstractContextManager[None]:
        return parsing(f"{self.files.data.location} or its index")

    def spans_of(self, ranges: Sequence[TokenRange]) -> list[Span]:
        """Exactly the partitions in these sorted ranges."""
        spans = []
        for tokens in ranges:
            start = 0 if tokens.start is None else self._position_after(tokens.start)
            end = self.data.length if tokens.end is None else self._position_after(tokens.end)
            if start < end:
                spans.append(Span(start, end))
        return spans

    def key_at(self, position: int) -> bytes:
        if position >= self.data.length:
            raise ValueError("the index points past the data")
        return _kernel.first_partition_key(self.data.peek(Span(position, self.data.length)))

    def _position_after(self, token: Token) -> int:
        """Where the first partition with a greater token starts."""
        if isinstance(token, bytes):
            rank, key = 0, token
        else:
            is_murmur3 = self.partitioner == Partitioner.MURMUR3
            rank, key = token + MURMUR3_RANK_OFFSET * is_murmur3, b""
        if rank < 0:
            return 0
        with self.reading_index():
            positions = self.index.around(rank, key)
            # Indexes have no checksums, so the keys in Data.db decide.
            is_past = [
                token_of(self.partitioner, self.key_at(position)) > token  # type: ignore[operator]
                for position in positions
            ]
            if not positions or any(a >= b for a, b in pairwise(positions)):
                raise ValueError("the index is out of order")
            if is_past != sorted(is_past) or (is_past[0] and positions[0] != 0):
                raise ValueError("the index and the data disagree")
            if is_past[-1]:
                return positions[is_past.index(True)]
            if (keys := self.key_range()) and self.key_at(positions[-1]) != keys[1]:
                raise ValueError("the index ends before the data does")
            return self.data.length

    def key_range(self) -> tuple[bytes, bytes] | None:
        """The first and the last partition key, as the index states them."""
        if self.files.version == "da":
            file = self.paged("Partitions.db")
            start = int.from_bytes(file.read(file.size - 24, 8))
            reader = Reader(file.read(start, min(file.size - start, _LARGEST_KEY_PAIR)))
            return reader.short_prefixed(), reader.short_prefixed()
        if "Summary.db" not in self.files.components:
            return None
        file = self.paged("Summary.db")
        start = 24 + int.from_bytes(file.read(8, 8))
        reader = Reader(file.read(start, min(file.size - start, _LARGEST_KEY_PAIR)))
        return reader.take(reader.integer(4)), reader.take(reader.integer(4))
