"""Cuts a plan into parts of the ring, one for each task. Pure, and sized by estimates alone."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np

from bulk_io.ring.model import Node, Partitioner, Ring, Token, TokenRange
from bulk_io.ring.ranges import (
    INTEGER_BOUNDS,
    intersect,
    merge_adjacent,
    split,
    subtract,
    upper,
)
from pipelines.sync.listing import Listing
from pipelines.sync.state import DataFile

# All in bytes of Data.db, summed over replicas.
_SCAN_BYTES = 512 * 2**20
_KEY_BYTES = 48 * 2**20
"""A task holds the keys of this many changed bytes in memory."""
_LEAST_BYTES = 4 * 2**20
"""Below this, neither another task nor a scan in place of lookups saves anything."""
WORTH_RESUMING = _LEAST_BYTES
_WANTED_TASKS = 32
"""Enough to keep cores busy, and for an interrupted load to lose little."""
_MOSTLY_DIRTY = 0.5
_NARROWEST = 1e-9


@dataclass(frozen=True)
class Part:
    ranges: tuple[TokenRange, ...]
    replicas: tuple[Node, ...]
    """The same for all its ranges, up or down."""
    scans: bool
    """It replaces its ranges. Otherwise it finds the dirty keys in them, and looks those up."""
    estimated_bytes: int


@dataclass(frozen=True)
class _Piece:
    tokens: TokenRange
    replicas: tuple[Node, ...]
    size: float


def cut(
    ring: Ring,
    listing: Listing,
    replaced: Sequence[TokenRange],
    changed: Mapping[str, Sequence[DataFile]],
    expired: Sequence[DataFile] = (),
) -> list[Part]:
    """The parts are disjoint. They cover `replaced`, and every span of `changed` and `expired`."""
    held = _Volume(ring, listing, {node_id: node.files for node_id, node in listing.nodes.items()})
    dirty = _Volume(ring, listing, {n: [*changed.get(n, ()), *expired] for n in listing.nodes})
    spans = [file.span for files in [*changed.values(), expired] for file in files]

    keys = list(_pieces(ring, subtract(spans, replaced), dirty))
    total = sum(piece.size for piece in keys)
    key_bytes = _task_bytes(total, _KEY_BYTES)
    looked_up, scanned = [], list(replaced)
    for piece in _no_larger(keys, key_bytes, dirty):
        stored = held.within(piece.tokens, piece.replicas)
        if total >= _LEAST_BYTES and piece.size > stored * _MOSTLY_DIRTY:
            scanned.append(piece.tokens)
        else:
            looked_up.append(piece)

    scans = list(_pieces(ring, merge_adjacent(scanned), held))
    scan_bytes = _task_bytes(sum(piece.size for piece in scans), _SCAN_BYTES)
    return [
        *_grouped(_no_larger(scans, scan_bytes, held), scan_bytes, scans=True),
        *_grouped(looked_up, key_bytes, scans=False),
    ]


def share_of_ring(ranges: Iterable[TokenRange], partitioner: Partitioner) -> float:
    return sum(end - start for start, end in (_bounds(tokens, partitioner) for tokens in ranges))


def _task_bytes(total: float, most: int) -> float:
    return min(max(total / _WANTED_TASKS, _LEAST_BYTES), most)


def _pieces(ring: Ring, ordered: Sequence[TokenRange], volume: _Volume) -> Iterator[_Piece]:
    position = 0
    for held in ring.ranges:
        replicas = tuple(sorted(held.replicas, key=lambda node: node.id))
        while position < len(ordered):
            if tokens := intersect(ordered[position], held.tokens):
                yield _Piece(tokens, replicas, volume.within(tokens, replicas))
            if upper(ordered[position]) > upper(held.tokens):
                break
            position += 1


def _no_larger(pieces: Iterable[_Piece], limit: float, volume: _Volume) -> Iterator[_Piece]:
    for piece in pieces:
        wide = share_of_ring([piece.tokens], volume.partitioner) > _NARROWEST
        count = ceil(piece.size / limit - 0.01) if wide else 1
        smaller = split(piece.tokens, count, volume.partitioner) if count > 1 else []
        if len(smaller) < 2:
            yield piece
            continue
        sized = (_Piece(t, piece.replicas, volume.within(t, piece.replicas)) for t in smaller)
        yield from _no_larger(sized, limit, volume)


def _grouped(pieces: Iterable[_Piece], limit: float, *, scans: bool) -> Iterator[Part]:
    by_replicas: dict[tuple[Node, ...], list[_Piece]] = defaultdict(list)
    for piece in pieces:
        by_replicas[piece.replicas].append(piece)
    for replicas, alike in by_replicas.items():
        ranges: list[TokenRange] = []
        size = 0.0
        for piece in alike:
            if ranges and size + piece.size > limit:
                yield Part(tuple(merge_adjacent(ranges)), replicas, scans, round(size))
                ranges, size = [], 0.0
            ranges.append(piece.tokens)
            size += piece.size
        yield Part(tuple(merge_adjacent(ranges)), replicas, scans, round(size))


class _Volume:
    """Bytes by token range, if each file is spread evenly over the node's tokens in its span."""

    def __init__(
        self, ring: Ring, listing: Listing, files: Mapping[str, Sequence[DataFile]]
    ) -> None:
        self.partitioner = ring.partitioner
        self._curves = {
            node: self._curve(its_files, listing.owned[node])
            for node, its_files in files.items()
            if its_files and listing.owned[node]
        }

    def within(self, tokens: TokenRange, replicas: Iterable[Node]) -> float:
        bounds = _bounds(tokens, self.partitioner)
        curves = (self._curves[node.id] for node in replicas if node.id in self._curves)
        return sum(max(float(np.diff(np.interp(bounds, *curve))[0]), 0.0) for curve in curves)

    def _curve(
        self, files: Sequence[DataFile], owned: Sequence[TokenRange]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Positions on the ring, and the bytes up to each."""
        edges = np.array([_bounds(tokens, self.partitioner) for tokens in owned])
        widths = edges[:, 1] - edges[:, 0]
        owned_up_to = np.column_stack([widths.cumsum() - widths, widths.cumsum()]).ravel()
        spans = np.array([_bounds(file.span, self.partitioner) for file in files])
        spans += [-_NARROWEST, _NARROWEST]
        positions = np.unique(np.concatenate([edges.ravel(), spans.ravel()]))
        along = np.interp(positions, edges.ravel(), owned_up_to)
        total = np.zeros(len(positions))
        for file, (start, end) in zip(
            files, np.interp(spans, edges.ravel(), owned_up_to), strict=True
        ):
            if end > start:
                total += file.size * np.clip((along - start) / (end - start), 0, 1)
        return positions, total


def _bounds(tokens: TokenRange, partitioner: Partitioner) -> tuple[float, float]:
    return _position(tokens.start, partitioner, 0.0), _position(tokens.end, partitioner, 1.0)


def _position(token: Token | None, partitioner: Partitioner, edge: float) -> float:
    if token is None:
        return edge
    if isinstance(token, bytes):
        return int.from_bytes(token[:8].ljust(8, b"\0")) / 2**64
    least, greatest = INTEGER_BOUNDS[partitioner]
    return (token - least) / (greatest - least)
