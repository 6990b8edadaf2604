"""Removes the past of partitions that Cassandra no longer has, from all that ringsync stores."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, cast
from uuid import uuid4

import pyarrow as pa

from bulk_io.engines import ThreadEngine
from bulk_io.errors import RingsyncError, UsageError
from bulk_io.reader import Projection, TableSnapshot, key_table, keys_from_text
from bulk_io.ring import merge_adjacent, range_holding
from bulk_io.schema import TableSchema
from bulk_io.sstable import SSTable, partition_slices, read_events, token_of
from bulk_io.values import to_json
from pipelines.config import Config
from pipelines.rows.preparation import Preparation
from pipelines.sync.extract.engines import Engines, engines_for
from pipelines.sync.results import SyncResult
from pipelines.sync.run.health import amended_health
from pipelines.sync.run.inbox import Inbox, decoding_turn
from pipelines.sync.run.lease import Lease
from pipelines.sync.run.record import RECORD_FILE
from pipelines.sync.run.table import SyncedTable
from pipelines.sync.run.table_run import SyncRequest, new_owner
from pipelines.sync.runner import Steps, result_of, run_steps_under_lease
from pipelines.sync.tables import table_to_sync
from pipelines.warehouse.destination import Erases
from pipelines.warehouse.model import ChangeSet, ErasedPartitions, Remnant, SyncRecord

_POSITIONS_SHOWN = 10


class StillLiveError(RingsyncError):
    """Cassandra has rows under a key that was to be erased."""


@dataclass(frozen=True)
class Erased:
    table: str
    keys: int
    removed: dict[str, int]
    """The number of rows, by warehouse table."""
    remnants: list[Remnant]
    """What erasing cannot reach."""

    def lines(self) -> list[str]:
        return [
            f"{self.table}: erased {self.keys:,} partition{'s' * (self.keys != 1)}",
            *(f"  {rows:,} removed from {table}" for table, rows in self.removed.items()),
            *(f"  not reached: {each.place}, until {each.until}" for each in self.remnants),
        ]


def keys_in_file(file: str | Path) -> list[str]:
    """One on each line, as `--key` takes them."""
    try:
        lines = Path(file).read_text("utf-8-sig").split("\n")
    except UnicodeDecodeError:
        raise UsageError(f"{file} is not UTF-8. Save it as that.") from None
    return [line.strip() for line in lines if line.strip()]


def erase_keys(
    config: Config,
    table: str,
    keys: Sequence[Any],
    *,
    owner: str | None = None,
    wait: float = 0,
    engines: Engines | None = None,
) -> Erased:
    """Syncs the table, and then erases. `keys` are as for `bulk_io.read`, or as `--key` takes them.

    Raises StillLiveError, and erases none, if Cassandra has a row under any. It is safe to repeat.
    """
    synced, request = table_to_sync(config, table).waiting(wait), SyncRequest(owner or new_owner())
    if not isinstance(synced.destination, Erases):
        raise UsageError("This kind of warehouse cannot erase.")
    _typed(synced.source.open().schema(synced.name), keys)  # Before any node is made to flush.
    with Lease(synced.staging, request.owner).held(wait), engines_for(config, engines) as chosen:
        warehouse = cast(Erases, synced.on(chosen.choose).destination)
        # The deletion is then in the table, and all events before it in the changelog.
        result = result_of(run_steps_under_lease(synced, request, Steps.on(chosen), lambda _: None))
        extraction, ledger = result.extraction, synced.ledger()
        snapshot = synced.source.open().reopen(synced.name, extraction.run.snapshot)
        target = synced.target(
            extraction.schema, extraction.partitioner, extraction.run.held_columns
        )
        erased = _partitions(
            synced, synced.destination.preparation(target), snapshot, keys, extraction.as_of
        )
        record = SyncRecord(uuid4().hex, "erase", datetime.now(UTC), {"keys": len(erased.shown)})
        changes = ChangeSet(ledger.version, ledger.state or {}, record, extraction.as_of)
        with decoding_turn(synced.staging):
            done = warehouse.erase(target, changes, erased)
            Inbox(synced.staging.inbox_folder).empty()
        _clear_staging(synced)
        remnants = (
            done.unreached + warehouse.scrub(target.name) + _remnants_at_source(synced, result)
        )
    return Erased(synced.name, len(erased.shown), done.removed, remnants)


def _typed(schema: TableSchema, keys: Sequence[Any]) -> pa.Table:
    if isinstance(keys, list) and all(isinstance(key, str) for key in keys):
        keys = keys_from_text(schema, keys)
    typed = key_table(schema, keys)
    if not typed.num_rows or typed.drop_null().num_rows < typed.num_rows:
        raise UsageError(f"{schema.qualified_name}: name at least one key to erase, with no null.")
    return typed


def _partitions(
    table: SyncedTable,
    preparation: Preparation,
    snapshot: TableSnapshot,
    keys: Sequence[Any],
    as_of: int,
) -> ErasedPartitions:
    schema, partitioner = snapshot.schema, snapshot.ring.partitioner
    given = _typed(schema, keys)
    slices = partition_slices(schema, partitioner, given)
    stored = slices["_partition_key"].to_pylist()
    planner = table.planner(
        snapshot, as_of=as_of, projection=Projection((), sync_columns=True), all_replicas=True
    )
    live = {
        key
        for task in planner.lookup(slices)
        for batch in task.batches()
        for key in batch["_partition_key"].to_pylist()
    }
    if numbers := [str(number) for number, key in enumerate(stored, 1) if key in live]:
        raise StillLiveError(
            f"{table.name}: Cassandra still has rows under {len(numbers):,} of the keys (number "
            f"{', '.join(numbers[:_POSITIONS_SHOWN])}), and a sync would bring them back. Nothing "
            "was erased. Delete those partitions there first."
        )
    parts = [preparation.conceal(n, given[n].combine_chunks()) for n in given.column_names]
    shown = to_json(pa.StructArray.from_arrays(parts, given.column_names)).to_pylist()
    return ErasedPartitions(
        stored=preparation.seal(slices.select(["_token", "_partition_key"])),
        shown=dict(zip(stored, shown, strict=True)),
        written_until=_newest_writes(snapshot, stored, as_of),
        hash_key=table.settings.columns.key_if_set(),
    )


def _newest_writes(snapshot: TableSnapshot, keys: Iterable[bytes], as_of: int) -> dict[bytes, int]:
    """The time of the snapshot, or that of a deletion from a client whose clock is ahead."""
    schema, partitioner = snapshot.schema, snapshot.ring.partitioner
    newest = dict.fromkeys(keys, as_of * 1_000_000)
    tokens = [token_of(partitioner, key) for key in newest]
    ranges = merge_adjacent(range_holding(token, token) for token in tokens)

    def times_in(sstable: SSTable) -> list[dict[str, Any]]:
        batches = read_events(schema, partitioner, sstable, ranges=ranges, values=False)
        grouped = (pa.table(batch).group_by("_partition_key") for batch in batches)
        return [row for g in grouped for row in g.aggregate([("timestamp", "max")]).to_pylist()]

    for rows in ThreadEngine().map(times_in, snapshot.sstables):
        for row in rows:
            if (key := row["_partition_key"]) in newest and row["timestamp_max"] is not None:
                newest[key] = max(newest[key], row["timestamp_max"])
    return newest


def _clear_staging(table: SyncedTable) -> None:
    for directory in table.staging.directories():
        for name in set(directory.names()) - {RECORD_FILE}:  # That names a snapshot to clear.
            directory.delete(name)
    with amended_health(table.staging) as health:  # A refusal names the key of its row.
        if health.last_failure:
            health.last_failure.message = "Its message went with an erasure."


def _remnants_at_source(table: SyncedTable, result: SyncResult) -> list[Remnant]:
    source, now = table.source, result.finished_at

    def after(period: timedelta) -> str:
        return f"{now + period:%Y-%m-%d %H:%M} UTC"

    grace = int(str(result.extraction.schema.options.get("gc_grace_seconds", 864_000)))
    compacted = (
        f"compaction drops them; the key itself not before {after(timedelta(seconds=grace))}"
    )
    remnants = [Remnant("Cassandra's own SSTables and commit log", compacted)]
    if source.sidecar:
        kept = f"a sync after that compaction, or {after(source.snapshot_ttl)} if none runs"
        remnants.append(Remnant("the snapshot that ringsync keeps on the nodes", kept))
    purged = f"the first sync after {after(source.backups_retention)}"
    if source.backups:
        remnants.append(Remnant("incremental backups, shipped or not", purged))
    if source.commit_log.shipped:
        full = f"the first sync that is {source.backups_retention} later than each one's last part"
        remnants.append(Remnant("shipped commit log segments", full))
    if not table.settings.columns.key_if_set():
        guess = "you delete it. With no RINGSYNC_HASH_KEY, a guessed key can be checked against it"
        remnants.append(Remnant("a digest of each key in _ringsync.erased", guess))
    others = "other snapshots and backups, logs, and what was built from these tables"
    return [*remnants, Remnant(others, "you remove them")]
