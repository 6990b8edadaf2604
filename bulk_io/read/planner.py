"""Cutting a read into tasks of similar size."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from math import ceil
from uuid import uuid4

import pyarrow as pa

from bulk_io.errors import UsageError
from bulk_io.read.keys import normalize_slices, token_value
from bulk_io.read.merge import Query
from bulk_io.read.options import Projection
from bulk_io.read.task import Quorum, ReadTask
from bulk_io.ring.consistency import Consistency, requirements
from bulk_io.ring.model import Node, Partitioner, TokenRange
from bulk_io.ring.ranges import INTEGER_BOUNDS, intersect, lower, merge_adjacent, split
from bulk_io.sources.model import TableSnapshot

TASK_BYTES = 256 << 20
"""How much of Data.db, over all its replicas, a task of a large table reads."""
_LEAST_TASK_BYTES = 8 << 20
_TASKS_OF_A_SMALL_TABLE = 16
_SLICES_IN_A_TASK = 100_000
_ALL_COLUMNS = Projection()


@dataclass(frozen=True)
class _Group:
    """All the wanted tokens that have one set of replicas."""

    task: ReadTask
    bytes_in_whole_ring: float
    """What its replicas would hold if they owned every token."""


def plan_scan(
    snapshot: TableSnapshot,
    *,
    consistency: Consistency,
    datacenter: str | None,
    as_of: int,
    projection: Projection = _ALL_COLUMNS,
    ranges: Sequence[TokenRange] | None = None,
    splits: int | None = None,
    all_replicas: bool = False,
) -> list[ReadTask]:
    """Tasks that together return each row of `ranges` once.

    There are at least `splits` tasks, and at least one for each set of replicas. With
    `all_replicas` a task merges every replica that answered, and so has no spares.
    """
    _check_splits(splits)
    query = Query(snapshot.schema, snapshot.ring.partitioner, projection, as_of)
    groups = _groups(snapshot, query, consistency, datacenter, ranges, all_replicas)
    shares = [_share(group.task.ranges, query.partitioner) for group in groups]
    sizes = [g.bytes_in_whole_ring * share for g, share in zip(groups, shares, strict=True)]
    total = sum(sizes)
    if splits is None:
        few = min(int(total // _LEAST_TASK_BYTES), _TASKS_OF_A_SMALL_TABLE)
        splits = max(1, few, ceil(total / TASK_BYTES))
    tasks = []
    for group, size in zip(groups, sizes, strict=True):
        parts = max(1, ceil(splits * (size / total if total else 1 / len(groups))))
        for piece in _cut(group.task.ranges, parts, query.partitioner):
            estimate = round(group.bytes_in_whole_ring * _share(piece, query.partitioner))
            tasks.append(replace(group.task, ranges=tuple(piece), estimated_bytes=estimate))
    return sorted(tasks, key=lambda task: lower(task.ranges[0]))


def plan_lookup(
    snapshot: TableSnapshot,
    slices: pa.Table,
    *,
    consistency: Consistency,
    datacenter: str | None,
    as_of: int,
    projection: Projection = _ALL_COLUMNS,
    splits: int | None = None,
    all_replicas: bool = False,
) -> list[ReadTask]:
    """Tasks that return each row of the key slices once. Only their replicas need be up."""
    _check_splits(splits)
    partitioner = snapshot.ring.partitioner
    query = Query(snapshot.schema, partitioner, projection, as_of)
    slices = normalize_slices(slices)
    tokens = slices["_token"].combine_chunks()

    def first_after(token: int | bytes) -> int:
        return bisect_right(tokens, token_value(partitioner, token), key=lambda t: t.as_py())

    def within(tokens_of: TokenRange) -> pa.Table:
        start = 0 if tokens_of.start is None else first_after(tokens_of.start)
        end = len(slices) if tokens_of.end is None else first_after(tokens_of.end)
        return slices.slice(start, end - start)

    touched = [part.tokens for part in snapshot.ring.ranges if len(within(part.tokens))]
    step = max(1, ceil(len(slices) / splits)) if splits else _SLICES_IN_A_TASK
    tasks = []
    for group in _groups(snapshot, query, consistency, datacenter, touched, all_replicas):
        own = pa.concat_tables(map(within, group.task.ranges))
        # `take` copies; a slice would drag the whole table along when pickled.
        rows = (pa.arange(at, min(at + step, len(own))) for at in range(0, len(own), step))
        tasks += [replace(group.task, slices=own.take(piece)) for piece in rows]
    return tasks


def _check_splits(splits: int | None) -> None:
    if splits is not None and splits < 1:
        raise UsageError(f"The number of splits must be 1 or more, not {splits}.")


def _groups(
    snapshot: TableSnapshot,
    query: Query,
    level: Consistency,
    datacenter: str | None,
    ranges: Sequence[TokenRange] | None,
    all_replicas: bool,
) -> list[_Group]:
    query.projection.arrow_schema(query.schema, query.partitioner)  # refuses unknown columns
    wanted = [TokenRange()] if ranges is None else merge_adjacent(ranges)
    starts = [lower(tokens) for tokens in wanted]
    owned: defaultdict[str, float] = defaultdict(float)
    by_replicas: defaultdict[frozenset[Node], list[TokenRange]] = defaultdict(list)
    for part in snapshot.ring.ranges:
        for node in part.replicas:
            owned[node.id] += _share([part.tokens], query.partitioner)
        for tokens in wanted[max(0, bisect_right(starts, lower(part.tokens)) - 1) :]:
            if common := intersect(part.tokens, tokens):
                by_replicas[frozenset(part.replicas)].append(common)
            elif lower(tokens) > lower(part.tokens):
                break
    stored = {
        node_id: sum(sstable.data.size for sstable in replica.sstables)
        for node_id, replica in snapshot.replicas.items()
    }
    scope, groups = uuid4().hex, []
    for nodes, parts in by_replicas.items():
        quorums = _quorums(snapshot, nodes, level, datacenter, all_replicas)
        task = ReadTask(query, tuple(merge_adjacent(parts)), quorums, level, scope)
        chosen = [replica.node.id for replica in task.choose_replicas({})]
        groups.append(_Group(task, sum(stored[node] / owned[node] for node in chosen)))
    return groups


def _quorums(
    snapshot: TableSnapshot,
    nodes: frozenset[Node],
    level: Consistency,
    datacenter: str | None,
    all_replicas: bool,
) -> tuple[Quorum, ...]:
    # The order spreads the load over the cluster, yet does not depend on how the read is split.
    salt = repr((snapshot.schema.qualified_name, sorted(node.id for node in nodes)))
    ordered = sorted(nodes, key=lambda node: sha256((salt + node.id).encode()).digest())
    quorums = []
    for requirement in requirements(level, ordered, datacenter):
        candidates = requirement.candidates
        up = tuple(snapshot.replicas[n.id] for n in candidates if n.id in snapshot.replicas)
        absent = {
            node: snapshot.unavailable.get(node.id, "it has no files in this source")
            for node in candidates
            if node.id not in snapshot.replicas
        }
        needed = max(requirement.needed, len(up)) if all_replicas else requirement.needed
        quorums.append(Quorum(up, needed, absent, merges_spares=snapshot.ring_is_later))
    return tuple(quorums)


def _share(ranges: Sequence[TokenRange], partitioner: Partitioner) -> float:
    """The part of the ring that these ranges cover; never quite zero."""
    least, greatest = INTEGER_BOUNDS.get(partitioner, (0, 1 << 64))

    def number(token: int | bytes | None, edge: int) -> int:
        if isinstance(token, bytes):
            return int.from_bytes(token[:8].ljust(8, b"\0"))
        return edge if token is None else token

    widths = (number(tokens.end, greatest) - number(tokens.start, least) for tokens in ranges)
    return max(sum(widths), 1) / (greatest - least)


def _cut(
    ranges: Sequence[TokenRange], parts: int, partitioner: Partitioner
) -> list[list[TokenRange]]:
    """At least `parts` runs of consecutive ranges, none much above an equal share."""
    goal = _share(ranges, partitioner) / parts * (1 + 1e-9)
    runs: list[list[TokenRange]] = [[]]
    filled = 0.0
    for tokens in ranges:
        for piece in split(tokens, ceil(_share([tokens], partitioner) / goal), partitioner):
            share = _share([piece], partitioner)
            if runs[-1] and filled + share > goal:
                runs.append([])
                filled = 0.0
            runs[-1].append(piece)
            filled += share
    return runs
