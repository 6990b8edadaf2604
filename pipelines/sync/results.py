"""What the steps hand to each other and report. Each is small and picklable."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from bulk_io.ring.model import TokenRange
from pipelines.warehouse.model import Applied

Kind = Literal["full", "incremental", "reload"]


@dataclass(frozen=True)
class Run:
    """One attempt at one table, with its snapshot taken."""

    table: str
    id: str
    """Unique to the attempt. It names the snapshot and the staging directory."""
    started_at: datetime
    ledger_version: int
    snapshot: str
    window: tuple[datetime, datetime]
    """Every node took its snapshot between these."""
    nodes: tuple[str, ...]
    unavailable: tuple[str, ...]
    """A line for each node that did not answer."""
    sstables: int
    snapshot_bytes: int
    """Of Data.db, on all replicas."""
    resumed: bool
    """It finishes an interrupted full load from that load's snapshot."""


@dataclass(frozen=True)
class Traffic:
    """What was fetched from SSTables."""

    bytes: int = 0
    data_bytes: int = 0
    """The part of `bytes` that came from Data.db."""
    requests: int = 0

    def __add__(self, other: Traffic) -> Traffic:
        return Traffic(
            self.bytes + other.bytes,
            self.data_bytes + other.data_bytes,
            self.requests + other.requests,
        )


@dataclass(frozen=True)
class Extraction:
    """What a run has staged."""

    run: Run
    kind: Kind
    reasons: tuple[str, ...]
    """Why the sync is of this kind, and why any token ranges are replaced."""
    ways: dict[str, str]
    """How changes were found on each node: `backups`, `difference` or `scan`."""
    as_of: int
    """The instant at which TTLs were judged, in epoch seconds."""
    columns: tuple[tuple[str, str], ...]
    """The name and CQL type of each column read."""
    replaced: tuple[TokenRange, ...] = field(repr=False)
    dirty_keys: int
    rows: int
    staged_bytes: int
    tasks: int
    engine: str
    fetched: Traffic
    """In every step so far: fingerprints, keys, indexes and rows."""


@dataclass(frozen=True)
class SyncResult:
    """A committed sync."""

    extraction: Extraction
    applied: Applied
    finished_at: datetime

    @property
    def table(self) -> str:
        return self.extraction.run.table


@dataclass(frozen=True)
class Cleanup:
    released: tuple[str, ...] = ()
    """Snapshots cleared, those of earlier runs included."""
    kept: str | None = None
    """The snapshot that the next sync compares with, or resumes from."""
    problems: tuple[str, ...] = ()
    """What could not be cleared now. The next run tries again."""
