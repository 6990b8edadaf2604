"""Expires old snapshots, and deletes the files that nothing refers to any more."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping
from itertools import pairwise

from pyiceberg.io import FileIO
from pyiceberg.manifest import read_manifest_list
from pyiceberg.table.snapshots import Snapshot

from bulk_io.engines import REQUESTS_AT_ONCE, ThreadEngine
from pipelines.warehouse.iceberg.files.storage import file_name, number_in
from pipelines.warehouse.iceberg.tables.table import IcebergTable

_MOST_AGE, _FEWEST_KEPT = (
    "history.expire.max-snapshot-age-ms",
    "history.expire.min-snapshots-to-keep",
)
RETENTION = {_MOST_AGE: str(86_400_000)}
"""Iceberg's five days would be 1,440 snapshots in the metadata, at a sync every five minutes."""
_GRACE = 1.25
"""Finding unused files reads every manifest, so snapshots go a batch at a time."""


def tidy(
    table: IcebergTable, versions: Mapping[str, int], *, sweeps: bool, keeps_past: bool
) -> None:
    """`versions` are those of the ledgers, as of a commit that is published in `table`.

    It looks for orphans if it expires a snapshot, or if `sweeps`.
    """
    if not deletes_files(table):
        return
    settings, storage = {_FEWEST_KEPT: "1", **RETENTION, **table.properties}, table.storage(0)
    age, fewest = (number_in(settings, key, table.raw) for key in (_MOST_AGE, _FEWEST_KEPT))
    age, fewest = (age, fewest) if keeps_past else (-1, 1)
    expired = _superseded(table, age, fewest) if _superseded(table, age * _GRACE, fewest) else []
    if not (expired or sweeps):
        return
    unused = _reachable(expired, storage.io)
    if expired:
        table = table.forget([snapshot.snapshot_id for snapshot in expired])
    unused.update(storage.outdated(versions))
    # By name alone, since engines spell the same folder in different ways.
    used = set(map(file_name, _reachable(table.raw.metadata.snapshots, storage.io)))
    storage.delete(location for location in unused if file_name(location) not in used)


def deletes_files(table: IcebergTable) -> bool:
    """Iceberg's switch for a table whose files other tables share."""
    return table.properties.get("gc.enabled", "true").lower() == "true"


def _superseded(table: IcebergTable, age: float, fewest: int) -> list[Snapshot]:
    """Age counts from when the next snapshot came, as a query may have begun just before."""
    metadata, limit = table.raw.metadata, time.time() * 1000 - age
    named = {ref.snapshot_id for ref in metadata.refs.values()}
    snapshots = sorted(metadata.snapshots, key=lambda each: each.sequence_number or 0)
    return [
        snapshot
        for snapshot, later in pairwise(snapshots[: max(len(snapshots) - max(fewest, 1) + 1, 0)])
        if (age < 0 or later.timestamp_ms <= limit) and snapshot.snapshot_id not in named
    ]


def _reachable(snapshots: Iterable[Snapshot], io: FileIO) -> set[str]:
    engine, lists = ThreadEngine(REQUESTS_AT_ONCE), [each.manifest_list for each in snapshots]
    listed = engine.map(lambda location: list(read_manifest_list(io.new_input(location))), lists)
    manifests = {file.manifest_path: file for files in listed for file in files}
    entries = engine.map(lambda file: file.fetch_manifest_entry(io), list(manifests.values()))
    return {*lists, *manifests, *(entry.data_file.file_path for some in entries for entry in some)}
