"""What a sync hands to a warehouse, and what it gets back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import pyarrow as pa

from bulk_io.ring import TokenRange, merge_adjacent
from pipelines.rows.stored_layout import StoredLayout
from pipelines.warehouse.gaps import GapReport

LEDGER_FORMAT = 2
"""2 lets the state refer to files in staging. A ledger of format 1 is read as it is."""
WHOLE_TABLE = (TokenRange(),)


@dataclass(frozen=True)
class Ledger:
    """What the last committed sync left. Version 0 means that none has committed."""

    version: int = 0
    state: Mapping[str, Any] | None = None
    """The planner's own JSON. The warehouse never looks inside."""
    run_id: str | None = None
    layout: StoredLayout | None = None
    needs_full_load: bool = False
    """Set around a change of the table's shape, in case the run is killed there."""


@dataclass(frozen=True)
class Outlook:
    """What the warehouse needs of the next sync, whatever has changed at the source."""

    full_load_reason: str | None
    """Why the change set must replace the whole table, such as changed settings."""
    has_expired_slices: bool
    drift: str | None = None
    """How someone else has changed the table. A sync must replace all of it then, too."""
    takes_patches: bool = False
    is_current: bool = False
    """The tables fit the settings, and no row is due to expire. With no change at the source,
    only the ledger has to move."""


@dataclass(frozen=True)
class StagedFile:
    """A Parquet file, by local path or by a URI that pyarrow.fs opens."""

    location: str
    rows: int
    placed: str | None = None
    """Set if a `Placer` has written it into the table's own storage: what that said of it."""


@dataclass(frozen=True)
class SyncRecord:
    """What the history keeps of a sync, besides its counts."""

    run_id: str
    """Unique to this attempt."""
    kind: str
    """Such as `full`, `incremental` or `repair`."""
    started_at: datetime
    details: Mapping[str, Any] = field(default_factory=dict)
    """Any JSON: reasons, the snapshot window, bytes fetched."""


@dataclass(frozen=True)
class ChangeSet:
    """Within `dirty` and `replaced`, the table now holds exactly `rows`.

    Each key is in `rows` at most once. Slices and ranges may overlap or repeat.
    """

    version: int
    """The ledger version read before the snapshot."""
    state: Mapping[str, Any]
    record: SyncRecord
    as_of: int
    """The instant, in epoch seconds, at which `rows` were read. Rows that had by then expired
    whole are deleted, wherever they are."""
    rows: Sequence[StagedFile] = ()
    """Batches that went through `Preparation.rows`."""
    dirty: Sequence[StagedFile] = ()
    """Key slices that went through `Preparation.seal`."""
    replaced: Sequence[TokenRange] = ()
    """WHOLE_TABLE for a full load."""
    patched: Sequence[StagedFile] = field(default=(), kw_only=True)
    """Sealed slices, one for each of `rows` that is a patch: where a patch is null, the stored
    live row keeps its value. Only for a destination whose outlook `takes_patches`."""
    is_disjoint: bool = field(default=False, kw_only=True)
    """`rows` are known to come from merges of disjoint token ranges, so no key can repeat."""
    was_current: bool = field(default=False, kw_only=True)
    """`Outlook.is_current`, as of this version."""
    gaps: GapReport = field(default_factory=GapReport, kw_only=True)
    backed_up: Sequence[StagedFile] = field(default=(), kw_only=True)
    """Sealed key slices of the backups read, if `gaps` asks that changed rows be checked."""
    events: Sequence[StagedFile] = ()
    """Batches of `staged_event_schema` that went through `Preparation.seal`. They may repeat."""
    prepared_by: str | None = None
    """`Preparation.fingerprint` when the rows were staged."""
    max_deletes: float = 1.0
    """The share of a mirror's rows that may be removed, besides those that have expired."""
    stamp: datetime | None = field(default=None, kw_only=True)
    """For a load in several parts, the one `_synced_at` that they all write."""

    @property
    def is_full(self) -> bool:
        return merge_adjacent(self.replaced) == list(WHOLE_TABLE)

    @property
    def is_idle(self) -> bool:
        has_work = self.rows or self.dirty or self.replaced or self.events
        return self.was_current and not (has_work or self.gaps.found or self.gaps.caught_up)


@dataclass(frozen=True)
class Applied:
    """What a change set did. Each key is counted once."""

    version: int
    inserted: int = 0
    updated: int = 0
    deleted: int = 0
    unchanged: int = 0
    quarantined: int = 0
    events: int = 0


@dataclass(frozen=True)
class HistoryEntry:
    record: SyncRecord
    applied: Applied
    as_of: datetime
    committed_at: datetime


@dataclass(frozen=True)
class TableStatus:
    ledger: Ledger
    rows: int = 0
    """Live rows: not those that `retain` keeps."""
    quarantined: int = 0
    last_sync: HistoryEntry | None = None


@dataclass(frozen=True)
class Removals:
    """The live rows that a change set would delete or, under `retain`, mark as deleted."""

    rows: int
    of: int
    is_held: bool = False
    """They are more than `max_deletes` allows."""


@dataclass(frozen=True, repr=False)
class ErasedPartitions:
    """The mappings are by partition key, as Cassandra stores it."""

    stored: pa.Table
    """`_token` and `_partition_key`, after `Preparation.seal`."""
    shown: Mapping[bytes, str]
    """The JSON of the partition key, as events show it."""
    written_until: Mapping[bytes, int]
    """No write that is to be forgotten has a later time, but for those that the warehouse has."""
    hash_key: bytes
    """For the record. Empty if there is none."""


@dataclass(frozen=True)
class Remnant:
    """A place that may still hold erased values."""

    place: str
    until: str


@dataclass(frozen=True)
class Erasing:
    removed: dict[str, int]
    """The number of rows, by table."""
    unreached: list[Remnant]
