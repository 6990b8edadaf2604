"""Times for which a changelog may lack events."""

from __future__ import annotations

from dataclasses import dataclass, replace
from datetime import UTC, datetime

_MOST_TIMES = 100


@dataclass(frozen=True)
class Gap:
    """The events reached Cassandra between two syncs. Their write times can be anything."""

    starts_at: int
    ends_at: int
    """Both in epoch seconds."""
    cause: str
    late: bool = False
    """The backups are overdue and may yet come. The sync that gets them removes the gap."""

    def __str__(self) -> str:
        start, end = (
            f"{datetime.fromtimestamp(instant, UTC):%Y-%m-%d %H:%M:%S} UTC"
            for instant in (self.starts_at, self.ends_at)
        )
        period = f"since {start}" if self.late else f"from {start} to {end}"
        return f"the changelog may lack events {period}: {self.cause}"


@dataclass(frozen=True)
class RowCheck:
    """Any row that this sync changes must have expired, or lie in a partition of its backups.

    Other rows were changed by writes that missed the backups, and that compaction has hidden.
    """

    starts_at: int
    """Of the gap, if there is one."""
    deletions: bool
    """False where TRUNCATE or a restore may have removed rows."""


@dataclass(frozen=True)
class WriteCheck:
    """Each row that this sync adds or updates must have an event with its write time."""

    starts_at: int
    """Of the gap, if there is one."""
    written_after: int
    """In microseconds. Earlier writes may be from before the changelog, or from a known gap."""
    first_writes: tuple[int, ...] = ()
    """More write times that must have an event, though no row has them any more."""

    @property
    def checked_times(self) -> tuple[int, ...]:
        """The oldest are lost first, and so tell the most."""
        return self.first_writes[:_MOST_TIMES]


@dataclass(frozen=True)
class GapEvidence:
    """What the checks have found, in a table or in some of its tokens."""

    unexplained: int = 0
    """The partitions that fail the `RowCheck`."""
    has_unlogged: bool = False
    """Whether a row fails the `WriteCheck`."""
    logged: frozenset[int] = frozenset()
    """Those of its `checked_times` that have an event."""

    def __add__(self, other: GapEvidence) -> GapEvidence:
        return GapEvidence(
            self.unexplained + other.unexplained,
            self.has_unlogged or other.has_unlogged,
            self.logged | other.logged,
        )


@dataclass(frozen=True)
class GapReport:
    """What one sync has learnt."""

    found: tuple[Gap, ...] = ()
    caught_up: bool = False
    """The backups that earlier syncs reported as late are no longer waited for."""
    row_check: RowCheck | None = None
    write_check: WriteCheck | None = None

    @property
    def has_checks(self) -> bool:
        """Whether the load is to hold the rows that it changes against the events."""
        return bool(self.row_check or self.write_check)

    def __or__(self, other: GapReport) -> GapReport:
        return GapReport(
            tuple(dict.fromkeys(self.found + other.found)),
            self.caught_up or other.caught_up,
            self.row_check or other.row_check,
            self.write_check or other.write_check,
        )

    def given(self, evidence: GapEvidence, as_of: int) -> GapReport:
        """With the gaps that its checks have shown."""
        found, writes = list(self.found), self.write_check
        if self.row_check and (count := evidence.unexplained):
            cause = (
                f"rows changed in {count:,} partition{'s' * (count != 1)} that no backup file "
                "names, as when backups are off for a while"
            )
            found.append(Gap(self.row_check.starts_at, as_of, cause))
        if writes and (evidence.has_unlogged or not evidence.logged >= {*writes.checked_times}):
            cause = (
                "the table took writes that are in no commit log segment, as when segments are "
                "deleted, `cdc` is off for a while, or files are imported"
            )
            found.append(Gap(writes.starts_at, as_of, cause))
        return replace(self, found=tuple(found))


def gap_warning(table: str, gap: Gap) -> str:
    return f"{table}: {gap}. `ringsync gaps {table} --acknowledge` accepts that."
