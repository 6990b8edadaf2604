"""Runs a plan's tasks in rounds, and keeps what they finish for a plan without a lost replica.

The first round compares the changed files and scans what is replaced. The second looks up the keys
that the first has left. Before either, small files may be regrouped.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, cast

from bulk_io.engines import Engine
from bulk_io.reader import Planner, Portion, ReadTask
from bulk_io.ring import Ring, TokenRange, merge_adjacent, subtract
from bulk_io.sstable import Traffic
from pipelines.rows.preparation import Preparation
from pipelines.sync.changes.audit import overlap
from pipelines.sync.changes.plan import Plan
from pipelines.sync.extract.engines import Engines
from pipelines.sync.extract.inputs import DeltaInputs
from pipelines.sync.extract.parts import Cutter, Parts
from pipelines.sync.extract.regroup import Files, Regrouped
from pipelines.sync.extract.survey import Survey
from pipelines.sync.extract.task import SyncTask, run_task
from pipelines.sync.run.replicas import EveryReplicaTask
from pipelines.sync.run.resume import StagedPart
from pipelines.sync.run.scratch import Scratch
from pipelines.warehouse.destination import Placer

MOST_CARRIED = 6000
"""Ranges in a pickled task, with a file counted as two. That is about 150 KiB."""


@dataclass(frozen=True)
class Work:
    """One attempt's view of the sync. After a replica is lost, there is another."""

    survey: Survey
    plan: Plan
    cutter: Cutter
    parts: Parts
    """What is left to do."""
    inputs: Callable[[], DeltaInputs]
    planner: Callable[..., Planner]
    """Takes each node's `files`."""


class Rounds:
    def __init__(
        self, ring: Ring, preparation: Preparation, scratch: Scratch, engines: Engines, scope: str
    ) -> None:
        self._preparation, self._scratch, self._engines = preparation, scratch, engines
        self._live, self._changed = (Regrouped(ring, scratch, scope) for _ in range(2))
        self._finished: list[tuple[StagedPart, Collection[str]]] = []
        """Each with the nodes that were merged at the time."""
        self.reasons: list[str] = []
        """Why ranges were scanned that the plan does not replace."""
        self.fetched = Traffic()
        self.placer: Placer | None = None
        """For the scans of a first load."""

    @property
    def parts(self) -> list[StagedPart]:
        return [part for part, _ in self._finished]

    @property
    def done(self) -> list[TokenRange]:
        """The ranges that have been scanned or compared."""
        return _ranges_of(part for part in self.parts if not part.is_lookup)

    def adopt(self, parts: Iterable[tuple[StagedPart, Collection[str]]]) -> None:
        self._finished += parts

    def discard_comparisons_in(self, replaced: Sequence[TokenRange]) -> None:
        """Without a replica, a plan may replace ranges in which the last one compared files."""
        first = (part for part in self.parts if not part.scanned and not part.is_lookup)
        spoilt = _ranges_of(part for part in first if replaced and overlap(part.ranges, replaced))
        if spoilt:
            self._finished = [
                each for each in self._finished if not overlap(each[0].ranges, spoilt)
            ]

    def read_from_others(self, nodes: Collection[str]) -> dict[str, list[TokenRange]]:
        """By node that is not among these, the ranges in which it had been merged."""
        read: dict[str, list[TokenRange]] = defaultdict(list)
        for part, merged in self._finished:
            for node in {*merged} - {*nodes}:
                read[node] += part.ranges
        return read

    def run(self, work: Work, on_part: Callable[[StagedPart], None]) -> None:
        instead = self._run(work, self.first_round(work), on_part)
        self._run(
            work, [*self._scans(work, work.cutter.scans(instead)), *self._lookups(work)], on_part
        )

    def first_round(self, work: Work) -> list[SyncTask]:
        return [*self._scans(work, work.parts.scans), *self._deltas(work)]

    def _engine(self, work: Work) -> Engine:
        return self._engines.choose(work.parts.size)

    def _run(
        self,
        work: Work,
        tasks: Sequence[SyncTask],
        on_part: Callable[[StagedPart], None],
    ) -> list[TokenRange]:
        """Gives the ranges that are to be scanned instead of compared."""
        instead: list[TokenRange] = []
        if not tasks:
            return instead
        nodes = frozenset(work.survey.nodes)
        if self._engines.name_for(work.parts.size) != "local":
            tasks = list(map(self._kept_small, tasks))
        results = cast(Generator[StagedPart], self._engine(work).map(run_task, tasks))
        with closing(results):
            for part in results:
                self.fetched += part.fetched
                if part.why_scanned:
                    self.reasons.append(part.why_scanned)
                    instead += part.ranges
                else:
                    self._finished.append((part, nodes))
                    on_part(part)
        return instead

    def _kept_small(self, task: SyncTask) -> SyncTask:
        assert isinstance(task.read, ReadTask)
        if len(task.read.pieces) + 2 * sum(map(len, task.read.files.values())) <= MOST_CARRIED:
            return task
        return replace(task, read=self._scratch.write([task.read])[0])

    def _scans(self, work: Work, portions: Sequence[Portion]) -> list[SyncTask]:
        if not portions:
            return []
        reads = self._reads(work, _live_files(work), portions, self._live)
        return [
            self._task(read, regrouped=self._live.segments_for(read.ranges), placer=self.placer)
            for read in reads
        ]

    def _deltas(self, work: Work) -> list[SyncTask]:
        if not work.parts.deltas:
            return []
        inputs, changed = work.inputs(), self._changed
        return [
            self._task(
                read, regrouped=changed.segments_for(read.ranges), changes=inputs.changes_for(read)
            )
            for read in self._reads(work, inputs.files, work.parts.deltas, changed)
        ]

    def _lookups(self, work: Work) -> list[SyncTask]:
        if not (waiting := [part for part in self.parts if part.keys]):
            return []
        planner = work.planner(files=_live_files(work))
        found = _ranges_of(part for part in self.parts if part.is_lookup)
        return [
            self._task(read, keys=part.keys)
            for part in waiting
            for read in planner.tasks_at(subtract(part.to_look_up, found))
        ]

    def _reads(
        self,
        work: Work,
        files: Files,
        portions: Sequence[Portion],
        regrouped: Regrouped,
    ) -> list[ReadTask]:
        if tasks := regrouped.tasks(files, portions):
            self.fetched += regrouped.run(tasks, self._engine(work))
        planner = work.planner(files=regrouped.others(files))
        return [read for portion in portions for read in planner.tasks(portion)]

    def _task(self, read: ReadTask, **fields: Any) -> SyncTask:
        return SyncTask(EveryReplicaTask(**vars(read)), self._preparation, self._scratch, **fields)


def _live_files(work: Work) -> Files:
    return {node: list(each.live.values()) for node, each in work.survey.nodes.items()}


def _ranges_of(parts: Iterable[StagedPart]) -> list[TokenRange]:
    return merge_adjacent(tokens for part in parts for tokens in part.ranges)
