"""From a snapshot to staged files: survey, plan, cut into parts, and run a task for each."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import TypeVar

from bulk_io.backups import Backups, NodeBackups
from bulk_io.errors import NotEnoughReplicasError, SnapshotGoneError, SourceError, TransientError
from bulk_io.ring import TokenRange, lower, merge_adjacent, subtract, upper
from bulk_io.sstable import SSTable
from pipelines.rows.erasures import ErasedEvents
from pipelines.sync.changes.commit_log import switched_off
from pipelines.sync.changes.fates import fates
from pipelines.sync.changes.plan import PlanRequest, plan_sync, with_partly_read
from pipelines.sync.changes.state import DataFile
from pipelines.sync.extract.changelog import FileStager, Staging, erased_events, stage_files
from pipelines.sync.extract.commit_log import LogReader, require_commit_log
from pipelines.sync.extract.delta import MOSTLY_CHANGED
from pipelines.sync.extract.engines import Engines
from pipelines.sync.extract.expiry import stage_expired
from pipelines.sync.extract.inputs import DeltaInputs
from pipelines.sync.extract.parts import SMALL_BYTES, Cutter
from pipelines.sync.extract.rounds import Rounds, Work
from pipelines.sync.extract.survey import survey
from pipelines.sync.results import Extraction, Planned, Preview, Progress, Report
from pipelines.sync.run.record import MANIFEST_FILE, Manifest
from pipelines.sync.run.replicas import ReplicaLostError, absences, without
from pipelines.sync.run.resume import PartNotes, StagedPart
from pipelines.sync.run.scratch import Scratch
from pipelines.sync.run.staging import Written
from pipelines.sync.run.stored_ring import save_ring
from pipelines.sync.run.stored_state import to_ledger
from pipelines.sync.run.table_run import TableRun
from pipelines.warehouse.destination import Advises, LoadsInTasks, Rehearses
from pipelines.warehouse.model import SyncRecord

Outcome = TypeVar("Outcome")


def extract(run: TableRun, report: Report, engines: Engines) -> Extraction:
    """Finds what changed, reads it from all replicas, and stages it as Parquet."""
    run.confirm()
    run.table = run.table.on(engines.choose)  # For the load, too.
    try:
        extractor = _Extractor(run, engines)
        return extractor.despite_lost_replicas(lambda work: extractor.stage(work, report))
    except Exception as error:
        if not isinstance(error, TransientError):  # The same snapshot would fail again.
            run.save_if_possible(resumable=False)
        raise


def preview(run: TableRun, engines: Engines, most_read: int | None) -> Preview:
    """What `extract` would do. If that reads at most so many bytes, also what would be deleted."""
    run.table = run.table.on(engines.choose)
    extractor, destination = _Extractor(run, engines, is_preview=True), run.table.destination
    found = extractor.despite_lost_replicas(extractor.preview)
    is_cheap = most_read is None or found.estimated_bytes <= most_read
    if run.info.resumed or not (is_cheap and run.state and isinstance(destination, Rehearses)):
        return found
    staged = extractor.despite_lost_replicas(lambda work: extractor.stage(work, lambda _: None))
    record = SyncRecord(run.info.id, staged.kind, run.info.started_at)
    changes = run.staged_changes(staged.replaced, record)
    target = run.table.target(staged.schema, staged.partitioner, run.info.held_columns)
    return replace(found, removals=destination.removals(target, changes))


class _Extractor:
    def __init__(self, run: TableRun, engines: Engines, *, is_preview: bool = False) -> None:
        self._is_preview = is_preview
        self._run, self._engines, self._directory = run, engines, run.directory
        table, info, record = run.table, run.info, run.record
        # Of another cluster, nothing that the ledger says of files and nodes applies.
        self._old = None if run.state is None or info.replaces_cluster else run.state
        snapshot = run.snapshot
        self._target = table.target(snapshot.schema, snapshot.ring.partitioner, info.held_columns)
        self._preparation = table.destination.preparation(self._target)
        self._outlook = table.destination.outlook(self._target, run.ledger, snapshot.instant)
        self._wanted = self._target.token_ranges
        self._request = PlanRequest(
            full=record.full or self._outlook.full_load_reason or self._outlook.drift,
            reload=record.reload,
            first=record.full if info.replaces_cluster else None,
            changelog=self._target.changelog and bool(table.source.backups),
        )
        self._erased = erased_events(table) if self._target.changelog else ErasedEvents()
        self._log = None
        if table.settings.logs_every_write:
            require_commit_log(self._target)
            self._log = LogReader(run, self._preparation, self._erased, self._old, engines)
        self._backups = self._list_backups()
        source = table.source.open()
        self._survey = survey(source, snapshot, self._backups, self._old, engines)
        self._fetched = self._survey.fetched
        scratch, scope = Scratch(run.directory), self._survey.cache_scope
        self._rounds = Rounds(snapshot.ring, self._preparation, scratch, engines, scope)
        self._resumed_parts: int | None = None
        self._expired: list[DataFile] | None = None

    def despite_lost_replicas(self, act: Callable[[Work], Outcome]) -> Outcome:
        """Plans what is left without each node that fails, while enough nodes are left."""
        for node, error in self._survey.failed.items():
            self._go_on_without(ReplicaLostError(node, error))
        while True:
            try:
                return act(self._plan())
            except ReplicaLostError as lost:
                self._go_on_without(lost)

    def preview(self, work: Work) -> Preview:
        changed = [file for change in work.plan.changed.values() for file in change.files]
        destination, name = self._run.table.destination, self._target.name
        return Preview(
            **vars(self._planned(work, work.parts.scanned)),
            changed_files=len(changed),
            changed_bytes=sum(file.size for file in changed),
            has_expired_rows=bool(self._expired),
            estimated_bytes=work.parts.size,
            fates=fates(self._old, work.survey.listing),
            advice=destination.advice(name) if isinstance(destination, Advises) else None,
        )

    def _go_on_without(self, lost: ReplicaLostError) -> None:
        self._run.snapshot = without(self._run.snapshot, {lost.node: str(lost.cause)})
        self._survey = self._survey.without(lost.node)
        try:
            self._run.require_replicas(self._run.snapshot)
        except NotEnoughReplicasError:
            is_gone = isinstance(lost.cause, SnapshotGoneError)
            if (
                isinstance(lost.cause, TransientError)
                and not is_gone
                and len(self._run.info.nodes) > 1
            ):
                raise
            raise lost.cause from None

    def _list_backups(self) -> Mapping[str, NodeBackups]:
        source, taken = self._run.table.source, self._run.record.taken
        if not source.backups or taken is None:
            return {}
        consumed = self._old.consumed_backups if self._old else frozenset()
        wait = source.backups_wait.total_seconds()
        return Backups(source.backups).up_to(
            self._run.snapshot, taken.backups_before, consumed, wait
        )

    def _plan(self) -> Work:
        found, snapshot, rounds = self._survey, self._run.snapshot, self._rounds
        listing, plan = found.listing, plan_sync(self._old, found.listing, self._request)
        if plan.kind == "full" and self._resumed_parts is None:
            rounds.adopt(standing := PartNotes(self._directory, snapshot.ring, listing).standing())
            self._resumed_parts = len(standing)
        looks_up_keys = plan.kind == "incremental" and plan.replaced != (TokenRange(),)
        if looks_up_keys and self._outlook.has_expired_slices and self._expired is None:
            self._expired = stage_expired(
                self._run.table.destination, self._target, listing.as_of, self._directory
            )
        rounds.discard_comparisons_in(plan.replaced)
        changed = {node: change.files for node, change in plan.changed.items()}
        cutter, expired = Cutter(snapshot.ring, listing, self._wanted), self._expired or ()
        parts = cutter.cut(plan.replaced, changed, expired, rounds.done)
        planner = partial(
            self._run.table.planner,
            snapshot,
            as_of=listing.as_of,
            projection=self._preparation.projection,
            all_replicas=True,
            cache_scope=found.cache_scope,
        )
        inputs = partial(
            DeltaInputs, plan, found, expired, takes_patches=self._outlook.takes_patches
        )
        return Work(found, plan, cutter, parts, inputs, planner)

    def _run_tasks(self, work: Work, report: Report) -> None:
        earlier, ring = self._rounds.parts, self._run.snapshot.ring
        done = sum(part.estimated_bytes for part in earlier)
        rows = sum(file.rows for part in earlier for file in part.rows)
        total, notes = done + work.parts.size, None
        if work.plan.kind == "full" and total >= SMALL_BYTES and not self._is_preview:
            save_ring(self._directory, self._run.snapshot)
            self._run.save(full=work.plan.reasons[0], resumable=True)
            notes = PartNotes(self._directory, ring, work.survey.listing)

        destination = self._run.table.destination
        if work.plan.kind == "full" and isinstance(destination, LoadsInTasks):
            self._rounds.placer = None if self._is_preview else destination.placer(self._target)

        def on_part(part: StagedPart) -> None:
            nonlocal done, rows
            if notes:
                notes.add(part)
            done, rows = done + part.estimated_bytes, rows + sum(file.rows for file in part.rows)
            report(Progress(self._run.table.name, "extract", min(done, total), total, rows))

        report(Progress(self._run.table.name, "extract", done, total, rows))
        self._rounds.run(work, on_part)

    def stage(self, work: Work, report: Report) -> Extraction:
        self._run_tasks(work, report)
        plan, listing, staged = work.plan, work.survey.listing, self._rounds.parts
        state = with_partly_read(plan.state, self._rounds.read_from_others(listing.nodes))
        events, backed_up = self._stage_changelog(work)
        gaps, delivered = plan.gaps, list[Written]()
        if self._is_preview or plan.kind == "reload":
            state = replace(state, commit_log=self._old.commit_log if self._old else None)
        elif self._log:
            log = self._log.stage(plan, work.survey)
            state, gaps = replace(state, commit_log=log.state), gaps | log.gaps
            events, delivered = events + log.files, log.delivered
            self._fetched += log.fetched
        else:
            state = replace(state, commit_log=switched_off(self._old))

        rows = [file for part in staged for file in part.rows]
        dirty = [file for part in staged for file in part.dirty]
        planned = self._planned(work, [r for part in staged if part.scanned for r in part.ranges])
        manifest = Manifest(
            prepared_by=self._preparation.fingerprint,
            state=to_ledger(state, self._run.table.staging.state_folder),
            expired_by=plan.expired_by,
            rows=rows,
            dirty=dirty,
            patched=[file for part in staged for file in part.patched],
            events=events,
            is_disjoint=_are_disjoint_scans(staged),
            is_current=self._outlook.is_current,
            gaps=gaps,
            backed_up=backed_up,
            delivered=delivered,
        )
        self._directory.write(MANIFEST_FILE, manifest.model_dump_json().encode())
        schema = self._target.source
        types = {column.name: str(column.type) for column in schema.columns}
        return Extraction(
            **vars(planned),
            as_of=listing.as_of,
            columns=tuple((name, types[name]) for name in self._preparation.source_columns),
            schema=schema,
            dirty_keys=sum(part.changed_keys for part in staged),
            lookups=sum(part.lookups for part in staged),
            rows=sum(file.rows for file in rows),
            staged_bytes=sum(file.size for file in rows + dirty),
            fetched=self._fetched + self._rounds.fetched,
            spark_ui=self._engines.spark_ui if planned.engine == "spark" else None,
            gaps=gaps.found,
        )

    def _stage_changelog(self, work: Work) -> tuple[list[Written], list[Written]]:
        """The events, and the keys that changed rows are checked against."""
        if self._is_preview or not self._target.changelog:
            return [], []
        stager = FileStager(
            self._target, self._preparation, self._directory, self._wanted, self._erased
        )

        def stage(
            task: Callable[[list[SSTable]], Staging], sstables: Sequence[SSTable]
        ) -> list[Written]:
            files, fetched = stage_files(task, sstables, self._engines)
            self._fetched += fetched
            return files

        events = stage(stager.events, work.survey.new_backups)
        for node, files in work.plan.salvaged.items():
            try:
                events += stage(
                    stager.events, [work.survey.nodes[node].live[file.id] for file in files]
                )
            except SourceError as error:
                raise ReplicaLostError(node, error) from error
        checked = work.survey.new_backups if work.plan.gaps.row_check else ()
        return events, stage(stager.keys, checked)

    def _planned(self, work: Work, scanned: Sequence[TokenRange]) -> Planned:
        plan, parts, nodes = work.plan, work.parts, work.survey.listing.nodes
        reasons = [*plan.reasons, *self._rounds.reasons]
        if subtract(parts.scanned, plan.replaced):
            reasons.append(MOSTLY_CHANGED)
        if self._resumed_parts:
            reasons.append(f"{self._resumed_parts} finished parts of an earlier attempt were kept")
        return Planned(
            run=replace(self._run.info, unavailable=absences(self._run.snapshot)),
            kind=plan.kind,
            reasons=tuple(dict.fromkeys(reasons)),
            ways={nodes[node].address: way for node, way in plan.ways.items()},
            partitioner=self._target.partitioner,
            replaced=tuple(merge_adjacent([*plan.replaced, *scanned])),
            tasks=parts.tasks,
            engine=self._engines.name_for(parts.size) if parts.tasks else "local",
        )


def _are_disjoint_scans(staged: Sequence[StagedPart]) -> bool:
    ranges = sorted((tokens for part in staged for tokens in part.ranges), key=lower)
    apart = all(upper(earlier) <= lower(later) for earlier, later in pairwise(ranges))
    return apart and all(part.scanned for part in staged)
