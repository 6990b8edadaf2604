"""The Rust kernel. Only bulk_io uses it."""

from collections.abc import Iterator, Sequence
from typing import Protocol, TypeAlias

import pyarrow as pa

from bulk_io.schema.table import Column
from bulk_io.schema.types import CqlType
from bulk_io.writer.components import Content, FileSettings

PAGE_SIZE: int

class Corrupt(Exception):
    """Its arguments are the reason and the number of the merge input."""

class Refused(Exception):
    """Its arguments are the reason, the column and the row's key as stored values."""

class _PagedFile(Protocol):
    @property
    def size(self) -> int: ...
    @property
    def page_size(self) -> int: ...
    def page(self, number: int) -> bytes: ...

class _Data(Protocol):
    @property
    def chunking(self) -> tuple[str, int, int, int]: ...
    @property
    def spans(self) -> Sequence[tuple[int, int, int, int | None]]: ...
    @property
    def runs(self) -> Iterator[tuple[int, bytes, list[int], list[int]]]: ...
    @property
    def wanted(self) -> tuple[Edges, bool] | None: ...

class _Output(Protocol):
    @property
    def values(self) -> Sequence[tuple[str, int]]: ...
    @property
    def write_times(self) -> Sequence[tuple[str, int]]: ...
    @property
    def ttls(self) -> Sequence[tuple[str, int]]: ...
    @property
    def sync_columns(self) -> bool: ...
    @property
    def empty_as_null(self) -> bool: ...
    @property
    def batch_rows(self) -> int: ...

_Slices: TypeAlias = tuple[pa.Array, pa.Array, pa.Array]
_Stored: TypeAlias = tuple[CqlType, int | None, int | None]

class Table:
    def __init__(
        self,
        partitioner_name: str,
        partition_key: Sequence[Column],
        clustering: Sequence[Column],
        statics: Sequence[Column],
        regulars: Sequence[Column],
        strict_liveness: bool,
        statics_only: bool,
    ) -> None: ...
    def bound(self, prefix: Sequence[bytes], after: bool) -> bytes:
        """The clustering key just before or after every row with this prefix."""

class Layout:
    """An SSTable's header. A column is its stored type, its slot and its drop time."""

    def __init__(
        self,
        minimums: tuple[int, int, int],
        short_live_deletion: bool,
        clustering: Sequence[CqlType],
        statics: Sequence[_Stored],
        regulars: Sequence[_Stored],
    ) -> None: ...

class Edges:
    """Sorted tokens that cut the ring into ranges. Each is a rank and, if byte-ordered, a key."""

    def __init__(self, ends: Sequence[tuple[int, bytes]]) -> None: ...
    def starts_in(self, table: Table, layout: Layout, data: _Data) -> list[tuple[int, int]]:
        """For each range with a partition in the data: its number, and where that starts."""

class Merge:
    def __init__(
        self,
        table: Table,
        inputs: Sequence[tuple[Layout, _Data]],
        output: _Output,
        now: int,
        slices: _Slices | None,
        resume_after: tuple[bytes, bytes] | None,
    ) -> None: ...
    def next_batch(self) -> tuple[int, list[pa.Array]] | None: ...
    def take_last_row(self) -> tuple[bytes, bytes] | None:
        """Where to resume after the last batch; None if that was the final one."""
    def take_undecided(self) -> list[bytes]:
        """Partitions read in part whose static-only row depends on the other rows."""

class Delta:
    """A role is the number of the input's replica, and whether the file appeared or vanished."""

    def __init__(
        self,
        table: Table,
        inputs: Sequence[tuple[Layout, _Data]],
        roles: Sequence[tuple[int, bool]],
        output: _Output | None = None,
        now: int = 0,
        bounds: tuple[Edges, Sequence[tuple[int | None, int | None]]] | None = None,
        excepted: _Slices | None = None,
    ) -> None: ...
    def next_batches(self) -> list[tuple[int, list[pa.Array]] | None] | None:
        """Whole rows, patches, slices in which no other rows are left, and slices to look up."""

class Events:
    def __init__(self, table: Table, layout: Layout, data: _Data) -> None: ...
    def next_batch(self) -> list[pa.Array] | None: ...

class Mutations:
    """A table is its id, its key, its (name, slot, width, multi-cell) columns, and if wanted."""

    def __init__(
        self,
        described: Sequence[tuple[bytes, Table, Sequence[tuple[object, ...]], bool]],
        id: int,
        compressor: str,
        content: bytes,
        start: tuple[int, int],
        durable: int | None,
        is_open: bool,
    ) -> None: ...
    def next_batches(self) -> list[tuple[int, list[pa.Array]]]:
        """By the table's number, and as `Events` gives them. Empty at the end."""
    def outcome(self) -> tuple[tuple[int, int], str | None, list[str | None]]:
        """Where to go on, the segment's damage, and each table's fault."""

class Index:
    @staticmethod
    def big(
        partitioner_name: str, data_length: int, index: _PagedFile, summary: _PagedFile | None
    ) -> Index: ...
    @staticmethod
    def bti(
        partitioner_name: str, data_length: int, partitions: _PagedFile, rows: _PagedFile
    ) -> Index: ...
    def around(self, rank: int, key: bytes) -> list[int]:
        """Positions of consecutive partitions on both sides of a token."""
    def find(self, keys: pa.Array) -> list[tuple[int, int, int, int | None]]:
        """For each key found: its number, its start and end, and where its row index is."""
    def blocks(
        self, row_index: int, layout: Layout, table: Table | None = None
    ) -> list[tuple[int, int | None, bytes | None]]:
        """Each block's offset and open range deletion. Given a table, big also has first keys."""
    @staticmethod
    def keys_at(data: _Data) -> list[bytes]:
        """The partition key at the start of each span."""
    @staticmethod
    def skip(table: Table, layout: Layout, data: _Data) -> tuple[int, bool, int | None]:
        """Steps over one span of partitions or of rows, until it or its first partition ends.

        Gives the position reached, whether a partition ends there, and the open range deletion.
        """

class KeyIndex:
    def __init__(self, batches: Sequence[tuple[pa.Array, ...]]) -> None: ...
    def has_repeats(self) -> bool: ...
    def order(self) -> pa.Array: ...
    def find(self, sought: tuple[pa.Array, ...]) -> pa.Array: ...

class Rows:
    """Each column comes with its longest allowed value; `times` are write times and TTLs."""

    def __init__(
        self, columns: Sequence[tuple[pa.Array, int | None]], times: tuple[pa.Array, pa.Array]
    ) -> None: ...

class Sorter:
    """Encodes rows and holds them. `ends` cut the ring, and each range has its destinations."""

    def __init__(
        self,
        table: Table,
        layout: Layout,
        mode: str,
        has_rows: bool,
        ends: Sequence[tuple[int, bytes]],
        destinations: Sequence[Sequence[int]],
    ) -> None: ...
    def add(self, rows: Rows, first: int, limit: int) -> int:
        """Takes rows until it holds at most `limit` bytes, and gives the first row left.

        The last argument of a Refused is the row's number.
        """
    def sort(self) -> Run: ...
    def rows_by_range(self) -> list[int]: ...

class Run:
    @property
    def is_in_order(self) -> bool:
        """Whether its rows, and those of all runs before it, came in order."""
    def next_block(self) -> bytes | None: ...

class MergedRuns:
    def __init__(self, runs: Sequence[Iterator[bytes]]) -> None: ...
    def destination(self) -> int | None:
        """Of the next row."""

class SSTableWriter:
    def __init__(
        self, table: Table, layout: Layout, destination: int, settings: FileSettings
    ) -> None: ...
    def next_piece(self, runs: MergedRuns) -> tuple[bytes, bytes] | None:
        """The next bytes of Data.db and of Index.db."""
    def finish(self) -> Content: ...

def decompressed(data: _Data) -> bytes:
    """All of Data.db, checked."""

def first_clustering_key(table: Table, layout: Layout, data: _Data) -> bytes: ...
def may_hold(
    filter: _PagedFile, words: bool, keys: pa.Array, partitions: int | None = None
) -> list[bool]:
    """Given the SSTable's number of partitions, it also allows for damage to the filter."""

def arrow_type(described: CqlType) -> pa.DataType: ...
def stored_width(described: CqlType) -> int | None: ...
def decode(described: CqlType, values: pa.Array, empty_as_null: bool) -> pa.Array: ...
def to_json(values: pa.Array) -> pa.Array: ...
def hmac_sha256(key: bytes, values: pa.Array) -> pa.Array: ...
def blake2b_128(salt: bytes, values: pa.Array) -> pa.Array: ...
def are_plain_numbers(texts: pa.Array) -> pa.Array: ...
def unscaled_numbers(texts: pa.Array, whole_digits: int, scale: int) -> pa.Array:
    """To be viewed as a decimal128 of that scale. Null where a text does not plainly fit."""

def partition_keys(table: Table, parts: Sequence[pa.Array]) -> list[pa.Array]:
    """Each row's token and stored partition key."""

def rank(partitioner_name: str, key: bytes) -> int:
    """A key's token, shifted so that it is never negative."""

def union(slices: _Slices) -> tuple[pa.Array, pa.Array]:
    """For sorted slices, the entries that hold the start and the end of each joined slice."""
