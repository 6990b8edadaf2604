"""Which replicas a run merges: all that answer, and never fewer than the level needs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from bulk_io.errors import RingsyncError
from bulk_io.read.planner import plan_scan
from bulk_io.read.task import ReadTask
from bulk_io.ring.model import Node
from bulk_io.sources.model import Replica, TableSnapshot
from pipelines.config import SourceConfig


class ReplicaLostError(RingsyncError):
    """A node failed after its snapshot. The run may go on as if it had been down all along."""

    def __init__(self, node: str, cause: RingsyncError) -> None:
        super().__init__(node, cause)
        self.node, self.cause = node, cause


@dataclass(frozen=True)
class EveryReplicaTask(ReadTask):
    """A task cannot drop a replica by itself: that node's cursor must then stay where it is."""

    def choose_replicas(self, failures: Mapping[Node, RingsyncError]) -> list[Replica]:
        for node, cause in failures.items():
            raise ReplicaLostError(node.id, cause)
        return super().choose_replicas(failures)


def without(snapshot: TableSnapshot, lost: Mapping[str, str]) -> TableSnapshot:
    """`lost` gives the reason for each node id."""
    replicas = {node: each for node, each in snapshot.replicas.items() if node not in lost}
    return replace(snapshot, replicas=replicas, unavailable={**snapshot.unavailable, **lost})


def require_level(snapshot: TableSnapshot, source: SourceConfig) -> None:
    """For the whole ring, even if no file is new: the missing nodes may hold the changes."""
    plan_scan(
        snapshot, consistency=source.consistency, datacenter=source.datacenter, as_of=0, splits=1
    )


def absences(snapshot: TableSnapshot) -> tuple[str, ...]:
    addresses = {node.id: node.address for held in snapshot.ring.ranges for node in held.replicas}
    return tuple(
        f"{addresses.get(node, node)}: {why}" for node, why in snapshot.unavailable.items()
    )
