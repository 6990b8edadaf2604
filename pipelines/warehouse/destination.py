"""What a sync needs of a warehouse, and what some can do besides. None of it assumes SQL."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import pyarrow as pa

from bulk_io.engines import Engine
from bulk_io.ring import TokenRange
from pipelines.rows.erasures import Erasure
from pipelines.rows.preparation import Preparation
from pipelines.rows.target import Target, TargetName
from pipelines.warehouse.gaps import Gap
from pipelines.warehouse.model import (
    Applied,
    ChangeSet,
    ErasedPartitions,
    Erasing,
    HistoryEntry,
    Ledger,
    Outlook,
    Remnant,
    Removals,
    StagedFile,
    TableStatus,
)


class Destination(Protocol):
    """No connection stays open between calls."""

    def ledger(self, name: TargetName) -> Ledger:
        """Creates nothing. Raises NewerLedgerError for a format that this release lacks."""

    def preparation(self, target: Target) -> Preparation:
        """Refuses clashing names and impossible settings, so call it before any data moves."""

    def outlook(self, target: Target, ledger: Ledger, as_of: int) -> Outlook:
        """Refuses a table that is not ours, and settings that would lose rows."""

    def expired_slices(self, target: Target, as_of: int) -> Iterator[pa.RecordBatch]:
        """In token order, the rows that a TTL has changed by `as_of` and that must be re-read."""

    def apply(self, target: Target, changes: ChangeSet) -> Applied:
        """Commits rows, events, ledger and history together, or none of them.

        Raises HeldError if it would remove more than `changes.max_deletes` of a mirror.
        Raises FenceLostError if the ledger has moved, and OutcomeUnknownError if it cannot tell
        whether the commit took effect. The staged files are left for the caller to remove.
        """

    def history(self, name: TargetName, limit: int = 20) -> list[HistoryEntry]:
        """Newest first."""

    def status(self, name: TargetName) -> TableStatus: ...

    def check(self, schemas: Sequence[str]) -> None:
        """Tries what loading into these schemas needs. Raises WarehouseError with the remedy."""


@runtime_checkable
class HasCatalog(Protocol):
    """Its ledgers lie apart from its tables, so either can outlive the other."""

    def stored_columns(self, name: TargetName) -> list[str] | None:
        """None if there is no such table."""

    def loaded_besides(
        self, tables: Collection[str], name_of: Callable[[str], TargetName | None]
    ) -> list[str]:
        """The other source tables that have been loaded where `name_of` says."""

    def how_to_forget(self, name: TargetName) -> str:
        """What a person does to remove a source's ledger, as the end of a sentence."""


@runtime_checkable
class ReadsBack(Protocol):
    def rows(self, target: Target, tokens: TokenRange) -> Iterator[pa.RecordBatch]:
        """The live rows of a range, in any order and in the form of `Preparation.schema`.

        Where the partition key is hashed, each call reads the whole table.
        """

    def preparation_as_loaded(self, target: Target) -> Preparation:
        """For a comparison. It also sets aside the rows that the table's scales have kept out."""


@runtime_checkable
class KeepsChangelog(Protocol):
    def gaps(self, name: TargetName, *, acknowledge: bool = False) -> list[Gap]:
        """The gaps that nobody had acknowledged before this call, oldest first."""


@runtime_checkable
class Erases(Protocol):
    def erasures(self, name: TargetName) -> list[Erasure]: ...

    def erase(self, target: Target, changes: ChangeSet, erased: ErasedPartitions) -> Erasing:
        """Commits as `apply` does. It covers the source's earlier targets too."""

    def scrub(self, name: TargetName) -> list[Remnant]:
        """Clears its storage of deleted rows where it can, and says where it cannot."""


@runtime_checkable
class RunsQueries(Protocol):
    def query(self, sql: str) -> Iterator[pa.RecordBatch]:
        """A user's SELECT. Yields at least one batch, so that the columns are known."""


@runtime_checkable
class Advises(Protocol):
    def advice(self, name: TargetName) -> str | None:
        """A setting that would make this table's syncs much cheaper, going by the recent ones."""


@runtime_checkable
class TakesTurns(Protocol):
    """Another program can keep it to itself."""

    def waiting(self, seconds: float) -> Destination: ...


@runtime_checkable
class Rehearses(Protocol):
    def removals(self, target: Target, changes: ChangeSet) -> Removals | None:
        """What `apply` would remove, with nothing changed. None if it cannot tell."""


class Placed(NamedTuple):
    file: StagedFile
    size: int


class Placer(Protocol):
    """Runs in the tasks that read a first load, and is picklable."""

    def __call__(self, rows: Iterable[pa.RecordBatch]) -> tuple[list[Placed], list[pa.RecordBatch]]:
        """Writes prepared rows as files of the table. Also gives those that must be staged."""


@runtime_checkable
class LoadsInTasks(Protocol):
    """It has no engine of its own, so the sync's threads or executors write its files."""

    def on(self, engine_for: Callable[[int], Engine]) -> Destination:
        """`engine_for` is given the bytes that the tasks will read."""

    def placer(self, target: Target) -> Placer | None:
        """None where rows have to be compared with stored ones first."""
