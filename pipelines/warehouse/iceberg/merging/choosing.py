"""Picks the stored rows that a change set can reach, by their keys alone.

Picking too many costs only time, since the shared SQL then decides. Values are read only where
that SQL compares or copies them.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bulk_io.ring import Partitioner, TokenRange
from bulk_io.sstable import KeyIndex, within
from bulk_io.values import Mask
from pipelines.rows.layout import KEY_COLUMNS, SYNC_COLUMNS
from pipelines.rows.target import TargetName
from pipelines.rows.values import mask
from pipelines.warehouse.iceberg.files.ranges import meets
from pipelines.warehouse.iceberg.files.reading import RowGroup, TableFiles

STAMPS = ("_synced_at", "_deleted_at", "_valid_to", "_loaded_at")
"""Whenever a load changes a row, it sets one of these. Only a change of settings does more."""


class Picked(NamedTuple):
    location: str
    positions: np.ndarray
    rows: pa.Table


class Choice(NamedTuple):
    rows: Mask
    needs_values: bool = True


Chooser = Callable[[RowGroup], Choice]


def pick(
    stored: TableFiles, choose: Chooser, tokens: TokenRange, besides_values: Collection[str | None]
) -> Iterator[Picked]:
    """A row whose values are not needed is null but for ringsync's columns and `besides_values`."""
    names = stored.schema.names
    own = [name for name in names if name in (*SYNC_COLUMNS, *STAMPS, *besides_values)]
    for group in stored.groups(tokens):
        chosen, needs_values = choose(group)
        if chosen.any() and (chosen := chosen & group.present).any():
            rows = group.select(chosen, names if needs_values else own)
            columns = [
                rows[f.name] if needs_values or f.name in own else pa.nulls(len(rows), f.type)
                for f in stored.schema
            ]
            positions = np.flatnonzero(chosen) + group.first
            yield Picked(group.location, positions, pa.table(columns, names))


def everything(group: RowGroup) -> Choice:
    return Choice(np.ones(group.rows, np.bool_))


def of_source(choose: Chooser, name: TargetName) -> Chooser:
    """Leaves out the rows of a shared table's other sources."""

    def own(group: RowGroup) -> Choice:
        group.present = group.of_source(name)
        return choose(group) if group.present.any() else Choice(group.present)

    return own if name.is_shared else choose


class Deadline(NamedTuple):
    """The time at which a TTL or `keep` removes a row."""

    column: str
    seconds: int
    unless: str | None = None
    """Rows in which this column is set do not count."""

    def times(self, group: RowGroup) -> tuple[Mask, np.ndarray]:
        """The rows that have one, and how many microseconds each lies ahead."""
        counts = group.present & mask(group[self.column].is_valid())
        if self.unless and self.unless in group:
            counts &= mask(group[self.unless].is_null())
        microseconds = group[self.column].cast(pa.int64()).fill_null(0).to_numpy()
        return counts, microseconds - self.seconds * 10**6


def _with_deadlines(chosen: Mask, group: RowGroup, deadlines: Sequence[Deadline]) -> Mask:
    """Adds the rows whose time has come, and the next one, whose time the ledger is to note.

    That one is among the rows that nothing else reaches, since any other may be about to go.
    """
    found = [deadline.times(group) for deadline in deadlines if deadline.column in group]
    for counts, ahead in found:
        chosen |= counts & (ahead <= 0)
    for counts, ahead in found:
        if len(later := np.flatnonzero(counts & ~chosen)):
            chosen[later[ahead[later].argmin()]] = True
    return chosen


@dataclass(frozen=True)
class ReachedRows:
    """For the table and its quarantine."""

    partitioner: Partitioner
    ranges: Sequence[TokenRange]
    partitions: pa.Table
    """Those of which any row may be reached."""
    keys: SoughtKeys
    patched: SoughtKeys
    write_times: pa.ChunkedArray
    """Of the staged rows. Where a stored one has the same, only their values tell them apart."""
    deadlines: Sequence[Deadline]
    keeps_past: bool
    """Whether a row that is reached is written again, with the time at which it ended."""

    def __call__(self, group: RowGroup) -> Choice:
        chosen, needs_values = np.zeros(group.rows, np.bool_), self.keeps_past
        if ranges := [tokens for tokens in self.ranges if meets(tokens, group.bounds)]:
            chosen |= mask(within(group["_token"].combine_chunks(), ranges, self.partitioner))
            needs_values = True
        chosen |= _has_token_of(group, self.partitions)
        if (named := self.keys.in_group(group)).any():
            chosen |= named
            times = group["_written_at"].filter(named)
            needs_values |= (
                pc.any(pc.is_in(self.write_times, times.combine_chunks())).as_py() is True
            )
            needs_values = needs_values or bool(self.patched.in_group(group).any())
        return Choice(_with_deadlines(chosen, group, self.deadlines), needs_values)


@dataclass(frozen=True)
class ReachedEvents:
    """The stored events that may make a staged one a repeat, or that a check for gaps asks for."""

    staged: pa.Table
    write_times: pa.Array
    deadlines: Sequence[Deadline]

    def __call__(self, group: RowGroup) -> Choice:
        chosen, staged = np.zeros(group.rows, np.bool_), near(self.staged, group)
        for column in ("event_id", "_group"):
            if len(values := staged[column].drop_null()):
                chosen |= mask(pc.is_in(group[column], values.combine_chunks()))
        if len(self.write_times):
            chosen |= mask(pc.is_in(group["written_at"], self.write_times))
        for deadline in self.deadlines:  # An event with no such time goes by its write time.
            chosen |= mask(group[deadline.column].is_null())
        return Choice(_with_deadlines(chosen, group, self.deadlines))


class SoughtKeys:
    """Each of the tables has tokens, partition keys and clustering keys."""

    def __init__(self, *tables: pa.Table) -> None:
        named = (table.rename_columns(KEY_COLUMNS) for table in tables)
        self._keys = pa.concat_tables(named, promote_options="default")

    @cached_property
    def _index(self) -> KeyIndex:
        return KeyIndex(self._keys)

    def in_group(self, group: RowGroup) -> Mask:
        """The bytes of keys are read only where a token matches."""
        found = _has_token_of(group, self._keys.select(["_token"]))
        if found.any():
            found[found] = self._index.find(group.select(found, KEY_COLUMNS)) >= 0
        return found


def near(rows: pa.Table, group: RowGroup) -> pa.Table:
    """Those whose tokens the group may have."""
    lowest, highest = group.bounds
    if lowest is None or highest is None or not rows.num_rows:
        return rows
    tokens = rows["_token"]
    return rows.filter(pc.and_(pc.greater_equal(tokens, lowest), pc.less_equal(tokens, highest)))


def _has_token_of(group: RowGroup, wanted: pa.Table) -> Mask:
    found = np.zeros(group.rows, np.bool_)
    if not (some := near(wanted, group)).num_rows:
        return found
    stored = group["_token"]
    tokens = stored.to_numpy() if stored.type == pa.int64() else None
    if tokens is None or (tokens[1:] < tokens[:-1]).any():
        return mask(pc.is_in(stored, some["_token"].combine_chunks()))
    # In our own files they are sorted, and most of the time few of them are wanted.
    sought = pc.unique(some["_token"]).to_numpy()
    ends = np.searchsorted(tokens, sought, "right")
    lengths = ends - np.searchsorted(tokens, sought, "left")
    found[np.repeat(ends - np.cumsum(lengths), lengths) + np.arange(lengths.sum())] = True
    return found
