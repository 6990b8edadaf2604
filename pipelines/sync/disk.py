"""The disk guard. A snapshot takes no room at first, but pins every file that compaction ends."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from bulk_io.errors import RingsyncError
from bulk_io.sources.sidecar import SidecarSource
from pipelines.config import Config
from pipelines.sync.leftovers import release_kept
from pipelines.sync.results import Cleanup
from pipelines.sync.state import State
from pipelines.sync.tables import read_ledger, stored_name

_NEGLIGIBLE = 0.01
"""A snapshot below this share of the free space cannot be what fills a disk."""


class DiskPressureError(RingsyncError):
    """A node has too little room for a snapshot."""


@dataclass(frozen=True)
class DiskUse:
    """A node's fullest disk."""

    address: str
    used: float
    free: int

    def __str__(self) -> str:
        return f"{self.address} has used {self.used:.0%} of its disk"


def usage(config: Config) -> list[DiskUse]:
    """Of the nodes that can tell, which takes Sidecar 0.3."""
    source = config.source.open()
    if not isinstance(source, SidecarSource):
        return []
    disks, _ = source.cluster.disk_use()
    fullest = {node: max(each, key=lambda d: d.used_share) for node, each in disks.items() if each}
    return [DiskUse(node, disk.used_share, disk.usable) for node, disk in fullest.items()]


def warnings(config: Config, disks: Iterable[DiskUse]) -> tuple[str, ...]:
    full = [disk for disk in disks if disk.used >= config.source.disk.warn]
    if not full:
        return ()
    others = f" ({len(full)} nodes are over source.disk.warn)" if len(full) > 1 else ""
    fullest = max(full, key=lambda disk: disk.used)
    return (f"{fullest}{others}. Compaction needs room, and snapshots pin the files it replaces.",)


def require_room(config: Config, table: str, disks: Iterable[DiskUse], pinned: int) -> None:
    """`pinned` is the table's size on the node that holds most of it."""
    if pressed := _under_pressure(config, disks, pinned):
        raise DiskPressureError(
            f"{table}: {', and '.join(map(str, pressed))}, and source.disk.limit is "
            f"{config.source.disk.limit:.0%}. Nothing was loaded, and ringsync's snapshots of the "
            "table are released. Free some space, or raise the limit."
        )


def relieve(config: Config, table: str) -> Cleanup:
    """Releases the table's kept snapshot if a node is over the limit."""
    disks = [disk for disk in usage(config) if disk.used >= config.source.disk.limit]
    if not disks:
        return Cleanup()
    table = stored_name(config, table)
    state = read_ledger(config, table).state
    # With no state, all there can be is an interrupted first load, which is not a small one.
    if state is None or _under_pressure(config, disks, largest_share(state)):
        return release_kept(config, table)
    return Cleanup()


def largest_share(state: Mapping[str, object] | None) -> int:
    cursors = State.from_json(state).cursors.values() if state else ()
    return max((sum(file.size for file in cursor.files) for cursor in cursors), default=0)


def _under_pressure(config: Config, disks: Iterable[DiskUse], pinned: int) -> list[DiskUse]:
    limit = config.source.disk.limit
    return [disk for disk in disks if disk.used >= limit and pinned > disk.free * _NEGLIGIBLE]
