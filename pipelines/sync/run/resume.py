"""The finished parts of a full load, noted in staging so that a later run need not read them."""

from __future__ import annotations

import hashlib
from bisect import bisect_left, insort
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from uuid import uuid4

from pydantic import BaseModel

from bulk_io.engines import REQUESTS_AT_ONCE, ThreadEngine
from bulk_io.ring import Ring, TokenRange, intersect, lower, pieces_of
from bulk_io.sstable import Traffic
from pipelines.sync.changes.listing import Listing
from pipelines.sync.changes.state import Span
from pipelines.sync.run.scratch import Segment
from pipelines.sync.run.staging import RunDirectory, Written

_MARK = "part-"


@dataclass(frozen=True)
class StagedPart:
    """What a task has written."""

    ranges: tuple[Span, ...]
    scanned: bool
    rows: tuple[Written, ...]
    dirty: tuple[Written, ...] = ()
    patched: tuple[Written, ...] = ()
    changed_keys: int = 0
    lookups: int = 0
    fetched: Traffic = field(default_factory=Traffic)
    estimated_bytes: int = 0
    why_scanned: str | None = None
    """Set if it was to compare files, and its ranges must be scanned instead."""
    to_look_up: tuple[Span, ...] = ()
    """Where it has left keys for later tasks to look up."""
    keys: Segment | None = None
    """Those keys, as a table of slices."""
    is_lookup: bool = False
    """It is one of those later tasks."""


class _Finished(BaseModel):
    part: StagedPart
    read: dict[str, str]
    """For each node that the part merged, a digest of its files."""


def has_finished_parts(directory: RunDirectory) -> bool:
    return bool(_notes(directory.names()))


class PartNotes:
    def __init__(self, directory: RunDirectory, ring: Ring, listing: Listing) -> None:
        self._directory, self._ring = directory, ring
        self._digests = {
            node_id: hashlib.sha256(" ".join(f.id for f in node.files).encode()).hexdigest()[:16]
            for node_id, node in listing.nodes.items()
        }

    def add(self, part: StagedPart) -> None:
        note = _Finished(part=part, read=self._digests_for(part))
        self._directory.write(f"{_MARK}{uuid4().hex}.json", note.model_dump_json().encode())

    def standing(self) -> list[tuple[StagedPart, set[str]]]:
        """The parts that still stand, which are disjoint, each with the nodes that it merged.

        A part stands if it merged all its replicas that answer now, with the same files.
        """
        sizes, found, covered = self._directory.sizes(), [], list[TokenRange]()
        read = partial(self._directory.read_json, model=_Finished)
        for note in filter(None, ThreadEngine(REQUESTS_AT_ONCE).map(read, _notes(sizes))):
            part = note.part
            is_intact = all(f.placed or sizes.get(f.name) == f.size for f in part.rows)
            is_current = self._digests_for(part).items() <= note.read.items()
            if is_intact and is_current and not any(_meets(covered, r) for r in part.ranges):
                found.append((part, set(note.read)))
                for tokens in part.ranges:
                    insort(covered, tokens, key=lower)
        return found

    def _digests_for(self, part: StagedPart) -> dict[str, str]:
        pieces = pieces_of(self._ring.ranges, part.ranges)
        nodes = {node.id for piece in pieces for node in piece.replicas}
        return {node: self._digests[node] for node in nodes & self._digests.keys()}


def _meets(ranges: list[TokenRange], tokens: TokenRange) -> bool:
    after = bisect_left(ranges, lower(tokens), key=lower)
    return any(intersect(each, tokens) for each in ranges[max(after - 1, 0) : after + 1])


def _notes(names: Iterable[str]) -> list[str]:
    return sorted(name for name in names if name.startswith(_MARK) and name.endswith(".json"))
