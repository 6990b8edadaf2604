"""The one owner of a run's state, from its snapshot to its cleanup."""

from __future__ import annotations

import getpass
import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any
from uuid import uuid4

from bulk_io.backups import Backups
from bulk_io.errors import RingsyncError
from bulk_io.reader import TableSnapshot
from bulk_io.ring import TokenRange
from bulk_io.sources import SidecarSource
from pipelines.allow import Allow
from pipelines.sync.changes.shape import TableShape
from pipelines.sync.changes.state import State
from pipelines.sync.results import Cleanup, RunInfo
from pipelines.sync.run import disk, holds
from pipelines.sync.run.leftovers import clear_dead, end_run, release_kept
from pipelines.sync.run.record import MANIFEST_FILE, Manifest, RunRecord, SnapshotFacts
from pipelines.sync.run.replicas import absences, replica_map, still_readable, without
from pipelines.sync.run.staging import Folder, RunDirectory, Written
from pipelines.sync.run.stored_ring import with_saved_ring
from pipelines.sync.run.table import SyncedTable
from pipelines.warehouse.errors import FenceLostError
from pipelines.warehouse.model import ChangeSet, Ledger, StagedFile, SyncRecord

_LOST_LISTS = (
    "Files are missing from {} in staging, so this sync compares the rows that they stood for. "
    "Let nothing else delete files there."
)


class SnapshotOutdatedError(RingsyncError):
    """Only a new snapshot helps, so retrying the step alone does not."""


def new_owner() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # Containers often run under a user id that has no name.
        user = "ringsync"
    return f"{user}:{uuid4().hex[:8]}"


@dataclass(frozen=True)
class SyncRequest:
    """What the caller asks of a sync."""

    owner: str = field(default_factory=new_owner)
    """The name under which it holds the table's lease."""
    full: bool = False
    reload: Sequence[TokenRange] | None = None
    """If set, the sync replaces these ranges and looks for no other change."""
    wait: float = 0
    """Seconds to wait for a table that another run holds."""
    allow: frozenset[Allow] = frozenset()


class TableRun:
    """One attempt to sync one table. Whoever calls its methods holds the table's lease.

    `begin` sets its attributes. Another process gets them back through `rejoin`.
    """

    directory: RunDirectory
    record: RunRecord
    info: RunInfo
    committed: Ledger | None = None
    """The ledger that the load wrote, which cleanup then need not read."""

    def __init__(self, table: SyncedTable, request: SyncRequest) -> None:
        self.table, self.request = table, request

    @classmethod
    def rejoin(cls, table: SyncedTable, info: RunInfo) -> TableRun:
        run = cls(table, SyncRequest(info.owner))
        run.info, run.directory = info, table.staging.directory(info.ledger_version, info.id)
        return run

    @cached_property
    def ledger(self) -> Ledger:
        """As it was before the snapshot."""
        ledger = self.table.ledger()
        if ledger.version != self.directory.ledger_version:
            raise FenceLostError(
                f"{self.table.name}: another run has loaded the table since this one began. "
                "This one loaded nothing. Run the sync again."
            )
        return ledger

    @cached_property
    def state(self) -> State | None:
        return self.table.state(self.ledger)

    @cached_property
    def snapshot(self) -> TableSnapshot:
        return self.require_replicas(self._find_again(self.directory, self.record))

    def begin(self) -> RunInfo:
        """Freezes the table's files on every replica, or takes over an interrupted full load."""
        table = self.table
        if interrupted := table.staging.directories():
            clear_dead(table)
            interrupted = table.staging.directories()
        self.ledger = table.ledger()  # Before the snapshot, or a stalled run could commit.
        disks = disk.usage(table.source)
        try:
            disk.require_room(table, disks, disk.largest_share(self.state))
            resumed = self.request.reload is None and any(map(self._take_over, interrupted))
            if not resumed:
                self._take_snapshot()
            replicas = self.snapshot.replicas.values()
            sizes = [sum(sstable.size for sstable in each.sstables) for each in replicas]
            disk.require_room(table, disks, max(sizes, default=0))
        except disk.DiskPressureError:
            clear_dead(table)
            release_kept(table)
            raise
        if abandoned := [other for other in interrupted if other != self.directory]:
            for other in abandoned:
                if (its := RunRecord.read(other)) and its.status == "paused":
                    its.save(other, status="running", resumable=False)
            clear_dead(table, spare=self.directory)
        self.info = self._describe(sum(sizes), disk.warnings(table.source.disk, disks), resumed)
        return self.info

    def confirm(self) -> None:
        """Before each later step. The lease may have lapsed, and another run have stepped in."""
        record = RunRecord.read(self.directory)
        if record is None or record.owner != self.request.owner or record.status != "running":
            raise self.cleared_error()
        self.record = record

    def save(self, **changes: Any) -> None:
        self.record = self.record.save(self.directory, **changes)

    def save_if_possible(self, **changes: Any) -> None:
        """On the way out with an error, which a second one must not hide."""
        with suppress(RingsyncError):
            self.confirm()
            self.save(**changes)

    def staged_changes(self, replaced: Sequence[TokenRange], record: SyncRecord) -> ChangeSet:
        """What the extract step has left for the warehouse."""
        if (manifest := self.directory.read_json(MANIFEST_FILE, Manifest)) is None:
            raise self.cleared_error()

        def located(files: Sequence[Written], folder: Folder = self.directory) -> list[StagedFile]:
            return [
                StagedFile(f.name if f.placed else folder.location(f.name), f.rows, f.placed)
                for f in files
            ]

        may_empty = Allow.DELETES in self.record.allowed
        return ChangeSet(
            version=self.info.ledger_version,
            state=manifest.state,
            record=record,
            as_of=manifest.expired_by,
            rows=located(manifest.rows),
            dirty=located(manifest.dirty),
            patched=located(manifest.patched),
            is_disjoint=manifest.is_disjoint,
            was_current=manifest.is_current,
            gaps=manifest.gaps,
            backed_up=located(manifest.backed_up),
            replaced=replaced,
            events=located(manifest.events)
            + located(manifest.delivered, self.table.staging.inbox_folder),
            prepared_by=manifest.prepared_by,
            max_deletes=1 if may_empty else self.table.settings.max_deletes,
        )

    def end(self) -> Cleanup:
        """Clears the owner's staging and the snapshots that are not needed. Raises nothing."""
        try:
            return end_run(self.table, self.request.owner, self.committed)
        except RingsyncError as error:
            return Cleanup(problems=(str(error),))

    def require_replicas(self, snapshot: TableSnapshot) -> TableSnapshot:
        """For the whole ring, even if no file is new: the missing nodes may hold the changes."""
        self.table.planner(snapshot).require_replicas()
        return snapshot

    def cleared_error(self) -> SnapshotOutdatedError:
        return SnapshotOutdatedError(
            f"{self.table.name}: the files of run {self.info.id} have been cleared from staging, "
            "or another run has taken them over. Nothing was loaded. Run the sync again. If steps "
            "run on several machines, all must see the same `staging`."
        )

    def _take_snapshot(self) -> None:
        table, request, state = self.table, self.request, self.state
        now, source = datetime.now(UTC), table.source.open()
        # A later read of the snapshot takes its age from its name.
        named_at = source.now() if isinstance(source, SidecarSource) else now
        run_id = f"{named_at:%Y%m%dT%H%M%S}-{uuid4().hex[:12]}"
        self.directory = table.staging.directory(self.ledger.version, run_id)
        self.record = RunRecord(
            owner=request.owner,
            started_at=now,
            snapshot=f"ringsync-{run_id}" if table.source.sidecar else "",
            superseded=state.snapshots if state else frozenset(),
            full="a full load was asked for" if request.full else None,
            reload=None if request.reload is None else tuple(request.reload),
            allowed=request.allow,
        )
        backups = table.source.backups
        try:
            self.directory.create()
            self.save()
            backed_up = Backups(backups).identities(table.name) if backups else frozenset()
            snapshot = source.snapshot(table.name, self.record.snapshot or None)
        except RingsyncError:  # A source that fails has cleared what it made.
            with suppress(RingsyncError):
                self.directory.remove()
            raise
        if state and holds.is_other_cluster(state, snapshot):
            if Allow.OTHER_CLUSTER not in request.allow:
                raise holds.other_cluster_error(table.name)
            self.save(full=holds.OTHER_CLUSTER)
        held: tuple[str, ...] = ()
        if Allow.NEW_COLUMNS not in request.allow:
            holds.require_same_fields(table, snapshot.schema, self.ledger)
            held = holds.held_columns(table, snapshot.schema, self.ledger)
        taken = SnapshotFacts(
            window=(snapshot.started_at, snapshot.finished_at),
            started={node: replica.started for node, replica in snapshot.replicas.items()},
            numbering={node: replica.numbering for node, replica in snapshot.replicas.items()},
            all_answered=not snapshot.unavailable,
            basis=self._basis(snapshot, held),
            backups_before=backed_up,
            held_columns=held,
        )
        self.save(snapshot=snapshot.name, taken=taken)
        self.snapshot = self.require_replicas(snapshot)

    def _take_over(self, directory: RunDirectory) -> bool:
        record = RunRecord.read(directory)
        if record is None or record.status != "paused":
            return False
        try:
            self.snapshot = self.require_replicas(
                still_readable(self._find_again(directory, record))
            )
        except RingsyncError:
            return False  # It is given up only once a new snapshot has been taken.
        self.directory, self.record = directory, record
        allowed = record.allowed | self.request.allow
        self.save(owner=self.request.owner, status="running", allowed=allowed)
        return True

    def _find_again(self, directory: RunDirectory, record: RunRecord) -> TableSnapshot:
        """The snapshot as it was taken, less the nodes that have gone since."""
        taken = record.taken
        assert taken is not None
        snapshot = self.table.source.open().reopen(self.table.name, record.snapshot)
        snapshot = with_saved_ring(directory, snapshot)
        if self._basis(snapshot, taken.held_columns) != taken.basis:
            raise SnapshotOutdatedError(
                f"{self.table.name}: the ring, the schema or the settings changed after the "
                "snapshot was taken. Nothing was loaded. Run the sync again."
            )
        late = "it did not answer when the snapshot was taken"
        snapshot = without(snapshot, dict.fromkeys(snapshot.replicas.keys() - taken.started, late))
        replicas = {
            n: replace(r, started=taken.started[n], numbering=taken.numbering.get(n))
            for n, r in snapshot.replicas.items()
        }
        first, last = taken.window
        return replace(snapshot, replicas=replicas, started_at=first, finished_at=last)

    def _basis(self, snapshot: TableSnapshot, held: tuple[str, ...]) -> str:
        """Making the preparation also refuses impossible settings before any data moves."""
        target = self.table.target(snapshot.schema, snapshot.ring.partitioner, held)
        facts = (
            TableShape.of(snapshot.schema),
            replica_map(snapshot),
            str(self.table.source.consistency),
            self.table.destination.preparation(target).fingerprint,
        )
        return hashlib.sha256(repr(facts).encode()).hexdigest()

    def _describe(self, size: int, warnings: tuple[str, ...], resumed: bool) -> RunInfo:
        snapshot, state, name = self.snapshot, self.state, self.table.name
        replaces_cluster = state is not None and holds.is_other_cluster(state, snapshot)
        changes = TableShape.of(snapshot.schema).all_changes_since(state.shape) if state else []
        held = self.record.taken.held_columns if self.record.taken else ()
        if state and not state.is_whole:
            warnings += (_LOST_LISTS.format(self.table.staging.state_folder.name),)
        return RunInfo(
            table=name,
            id=self.directory.run_id,
            owner=self.request.owner,
            started_at=self.record.started_at,
            ledger_version=self.directory.ledger_version,
            snapshot=snapshot.name,
            window=(snapshot.started_at, snapshot.finished_at),
            nodes=tuple(replica.node.address for replica in snapshot.replicas.values()),
            unavailable=absences(snapshot),
            sstables=len(snapshot.sstables),
            snapshot_bytes=size,
            resumed=resumed,
            warnings=(*warnings, holds.held_warning(name, held)) if held else warnings,
            schema_changes=() if replaces_cluster else tuple(changes),
            held_columns=held,
            replaces_cluster=replaces_cluster,
        )
