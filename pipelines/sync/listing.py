"""What the planner is told about a snapshot: plain facts, with no handle on any file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from bulk_io.ring.model import Partitioner, TokenRange
from pipelines.sync.shape import Shape
from pipelines.sync.state import DataFile, LogPosition

LogInterval = tuple[LogPosition, LogPosition]


@dataclass(frozen=True)
class Delta:
    """A backup file that the cursor has not consumed."""

    identity: str
    file: DataFile
    listed_before: bool
    log: tuple[LogInterval, ...] = ()
    """The stretches of this node's commit log that it holds."""


@dataclass(frozen=True)
class BackupListing:
    deltas: tuple[Delta, ...] = ()
    consumed: frozenset[str] = frozenset()
    """Those still listed of the files consumed earlier, and remnants that nothing can read."""
    doubt: str | None = None
    """Why files from before the snapshot may be missing."""


@dataclass(frozen=True)
class NodeListing:
    address: str
    files: tuple[DataFile, ...]
    started: str | None = None
    log: tuple[LogInterval, ...] = ()
    """The stretches of this node's commit log in the files that are new since the cursor."""
    recoverable: frozenset[str] = frozenset()
    """The vanished files that the cursor's snapshot still holds."""
    backups: BackupListing | None = None


@dataclass(frozen=True)
class Listing:
    snapshot: str
    as_of: int
    shape: Shape
    partitioner: Partitioner
    gc_grace: int
    consistency: str
    owned: Mapping[str, tuple[TokenRange, ...]]
    """The tokens of every node that the consistency level may use, up or down."""
    nodes: Mapping[str, NodeListing]
    """The nodes that answered. Every read of this sync merges all of them."""
