"""Consistency levels, and how many replicas each needs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from bulk_io.errors import UsageError
from bulk_io.ring.model import Node

_PAXOS = "it completes lightweight transactions through Paxos, which files cannot take part in"
_REFUSED = {
    "ANY": "it is met by a hint alone, which no replica's files hold. Use ONE or higher",
    "SERIAL": f"{_PAXOS}. Use QUORUM, which sees every committed transaction",
    "LOCAL_SERIAL": f"{_PAXOS}. Use LOCAL_QUORUM, which sees every committed transaction",
}


class Consistency(StrEnum):
    ONE = "ONE"
    TWO = "TWO"
    THREE = "THREE"
    QUORUM = "QUORUM"
    ALL = "ALL"
    LOCAL_ONE = "LOCAL_ONE"
    LOCAL_QUORUM = "LOCAL_QUORUM"
    EACH_QUORUM = "EACH_QUORUM"

    @classmethod
    def parse(cls, text: str) -> Consistency:
        name = "_".join(text.upper().replace("-", " ").split())
        if name in _REFUSED:
            raise UsageError(f"Consistency level {name} cannot be used: {_REFUSED[name]}.")
        if name not in cls.__members__:
            raise UsageError(f"Unknown consistency level {text!r}. Use one of {', '.join(cls)}.")
        return cls[name]

    @property
    def is_local(self) -> bool:
        return self in (Consistency.LOCAL_ONE, Consistency.LOCAL_QUORUM)


@dataclass(frozen=True)
class Requirement:
    """`needed` of the `candidates` must answer. There may be fewer candidates than that."""

    candidates: tuple[Node, ...]
    needed: int


def requirements(
    level: Consistency, replicas: Sequence[Node], datacenter: str | None
) -> list[Requirement]:
    """What `level` asks of one token range's replicas. Candidates in `datacenter` come first."""
    nodes = tuple(sorted(replicas, key=lambda node: node.datacenter != datacenter))
    if len(nodes) == 1 and not nodes[0].datacenter:
        return [Requirement(nodes, 1)]  # Plain directories: the one copy meets any level.
    if level.is_local:
        nodes = local_nodes(nodes, datacenter)
    match level:
        case Consistency.ONE | Consistency.LOCAL_ONE:
            return [Requirement(nodes, 1)]
        case Consistency.TWO:
            return [Requirement(nodes, 2)]
        case Consistency.THREE:
            return [Requirement(nodes, 3)]
        case Consistency.ALL:
            return [Requirement(nodes, max(len(nodes), 1))]
        case Consistency.QUORUM | Consistency.LOCAL_QUORUM:
            return [_quorum(nodes)]
        case Consistency.EACH_QUORUM:
            names = dict.fromkeys(node.datacenter for node in nodes)
            return [_quorum(local_nodes(nodes, name)) for name in names] or [_quorum(nodes)]


def local_nodes(nodes: Sequence[Node], datacenter: str | None) -> tuple[Node, ...]:
    """Those in `datacenter`, which may be left out where there is one.

    Nodes that were placed without regard to datacenters name none, and are local everywhere.
    """
    names = sorted({node.datacenter for node in nodes} - {""})
    if not names or (not datacenter and len(names) == 1):
        return tuple(nodes)
    if not datacenter:
        raise UsageError(
            f"The keyspace has replicas in several datacenters ({', '.join(names)}). "
            "Set `datacenter` to the one that is local."
        )
    if datacenter not in names:
        raise UsageError(
            f"The keyspace has no replicas in datacenter {datacenter!r}. "
            f"Set `datacenter` to one of: {', '.join(names)}."
        )
    return tuple(node for node in nodes if node.datacenter == datacenter)


def _quorum(nodes: tuple[Node, ...]) -> Requirement:
    return Requirement(nodes, len(nodes) // 2 + 1)
