"""`changelog: every_write`: stages the writes that are new in each node's commit log."""

from __future__ import annotations

import time
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from uuid import UUID

from bulk_io.commitlog import LogProgress, NodeLog, cell_forms, neighbours
from bulk_io.errors import RingsyncError, SourceError, UsageError, source_error
from bulk_io.schema import Native, TableSchema
from bulk_io.sources import with_drops
from bulk_io.sstable import Fetcher, Traffic, read_statistics
from pipelines.rows.erasures import ErasedEvents
from pipelines.rows.preparation import Preparation
from pipelines.rows.target import Target
from pipelines.sync.changes import commit_log
from pipelines.sync.changes.commit_log import NodeReading, first_cursor
from pipelines.sync.changes.listing import Listing
from pipelines.sync.changes.plan import Plan
from pipelines.sync.changes.shape import TableShape
from pipelines.sync.changes.state import CommitLogState, LogCursor, LogPosition, State
from pipelines.sync.extract.changelog import erased_events
from pipelines.sync.extract.engines import Engines
from pipelines.sync.extract.identities import description
from pipelines.sync.extract.segment_task import DELETED, Decoded, NodeWork, Receiver, SegmentTask
from pipelines.sync.extract.survey import Survey
from pipelines.sync.run.commit_logs import CommitLogs
from pipelines.sync.run.inbox import Inbox, Stretch, Subscription, decoding_turn
from pipelines.sync.run.lease import TableBusyError
from pipelines.sync.run.staging import StagingError, Written
from pipelines.sync.run.table import SyncedTable
from pipelines.sync.run.table_run import TableRun
from pipelines.warehouse.gaps import GapReport

_SECONDS_FOR_A_DISK = 2
_SECONDS_BETWEEN_LOOKS = 0.25


@dataclass(frozen=True)
class StagedLog:
    state: CommitLogState
    gaps: GapReport
    files: list[Written]
    delivered: list[Written]
    """These lie in the table's inbox."""
    fetched: Traffic


def require_commit_log(target: Target) -> None:
    table = target.name.source
    if str(target.source.options.get("cdc", "true")).lower() != "true" or target.source.is_view:
        raise UsageError(
            f"{table} has `changelog: every_write`, and Cassandra keeps no segments for it. "
            f"Nothing was loaded. Run: ALTER TABLE {table} WITH cdc = true"
        )
    if target.filters_by_values:
        raise UsageError(
            f"{table}: with `changelog: every_write`, `where` may test only the primary key. "
            "Whether a row matched between two syncs is not known."
        )


class LogReader:
    """Made right after the snapshot, so that the wait for the nodes' disks overlaps other work."""

    def __init__(
        self,
        run: TableRun,
        preparation: Preparation,
        erased: ErasedEvents,
        old: State | None,
        engines: Engines,
    ) -> None:
        self._table, self._old, self._engines = run.table, old, engines
        self._target, self._began = preparation.layout.target, time.monotonic()
        schema, log = self._target.source, old.commit_log if old else None
        is_same_table = old is not None and old.shape.table_id == TableShape.of(schema).table_id
        forms = cell_forms(run.snapshot, log.forms if log and is_same_table else {})
        self._own = Receiver(preparation, forms, erased, run.directory)
        self._inbox = Inbox(self._table.staging.inbox_folder)
        self._logs = CommitLogs(self._table.source, schema.keyspace)
        self._files, self._delivered, self._fetched = list[Written](), list[Written](), Traffic()

    def stage(self, plan: Plan, found: Survey) -> StagedLog:
        listing = found.listing
        cursors = {node: first_cursor(self._old, node, listing.as_of) for node in listing.nodes}
        flushed = {node: plan.state.cursors[node].flushed_to for node in cursors}
        awaited = {node: at for node, at in flushed.items() if at != cursors[node].flushed_to}
        late = self._wait_until_durable(awaited, listing.as_of)
        self._subscribe()
        with ExitStack() as stack:
            with suppress(TableBusyError):
                if self._other_tables:
                    stack.enter_context(decoding_turn(self._table.staging))
            readings = {n: NodeReading(cursor, delay=late.get(n)) for n, cursor in cursors.items()}
            readings = self._decode(self._take_deliveries(readings))
        for node, reading in readings.items():
            if not reading.delay:
                cursor = replace(reading.cursor, as_of=listing.as_of, flushed_to=flushed[node])
                readings[node] = replace(reading, cursor=cursor)
        checks_from = self._checks_from(plan, listing)
        state, gaps = commit_log.review(self._old, listing, readings, self._own.forms, checks_from)
        if check := gaps.write_check:
            unanchored = [n for n, cursor in cursors.items() if not cursor.progress.is_anchored]
            times = {t for t in self._first_writes(found, unanchored) if t > check.written_after}
            gaps = replace(gaps, write_check=replace(check, first_writes=tuple(sorted(times))))
        return StagedLog(state, gaps, self._files, self._delivered, self._fetched)

    @cached_property
    def _other_tables(self) -> list[SyncedTable]:
        return self._table.other_readers()

    def _first_writes(self, found: Survey, nodes: list[str]) -> Iterator[int]:
        """A flushed file's header has its memtable's least write time, even if overwritten.

        Where no earlier segment was listed, only that shows whether the first ones are gone.
        """
        before = self._old.cursors if self._old and not self._target.row_filter else {}
        fetcher = Fetcher()
        for node in filter(before.__contains__, nodes):
            for file in found.listing.nodes[node].appeared(before[node]):
                with suppress(SourceError):
                    sstable = found.nodes[node].live[file.id]
                    if description(node, file.id, sstable, fetcher).log:  # Not an imported one.
                        yield read_statistics(sstable, fetcher).header.minimums[0]

    def _wait_until_durable(self, awaited: Mapping[str, LogPosition], now: int) -> dict[str, str]:
        """So that the changelog has all that the table has. Returns why it has not, by node.

        A flush may end in a segment that is never listed. After a sync period, all is durable.
        """
        source, waiting = self._table.source, dict(awaited)
        period = source.commit_log.sync_period.total_seconds() + _SECONDS_FOR_A_DISK
        while waiting:
            waited = time.monotonic() - self._began
            for node, log in self._logs.listings(waiting).items():
                if isinstance(log, SourceError):
                    del waiting[node]  # `_decode` reports it.
                    continue
                seen = waited if log.checked_at is None else log.checked_at - (now + 1)
                if seen >= period or log.reaches(*waiting[node]):
                    del waiting[node]
            if waited > period + source.backups_wait.total_seconds():
                break
            time.sleep(_SECONDS_BETWEEN_LOOKS * bool(waiting))
        return dict.fromkeys(waiting, "has no running shipper for its commit log")

    def _subscribe(self) -> None:
        schema = self._target.source
        self._inbox.subscribe(
            Subscription(
                settings=self._own.settings,
                table_id=str(schema.id),
                held_columns=self._target.columns.held,
                drop_times=schema.drop_times,
                forms=self._own.forms,
            )
        )

    def _take_deliveries(self, readings: dict[str, NodeReading]) -> dict[str, NodeReading]:
        stretches = self._inbox.stretches(self._own.settings)
        for stretch in sorted(stretches, key=lambda each: _order(each.end)):
            reading = readings.get(stretch.node)
            if reading and stretch.continues(reading.cursor.progress):
                readings[stretch.node] = _after(reading, stretch)
                self._delivered += stretch.files
        return readings

    def _decode(self, readings: dict[str, NodeReading]) -> dict[str, NodeReading]:
        listed, work = self._logs.listings(readings), []
        errors = [log for log in listed.values() if isinstance(log, SourceError)]
        if len(errors) == len(listed):
            message = f"{self._table.name}: no node's commit log can be listed. {errors[0]}"
            raise source_error(message, like=errors[0])
        for node, log in listed.items():
            reading = readings[node]
            if isinstance(log, SourceError):
                readings[node] = replace(reading, delay=f"gives no commit log: {log}")
                continue
            loss = DELETED if reading.cursor.losses not in (None, log.losses) else reading.loss
            cursor = replace(reading.cursor, losses=log.losses)
            readings[node] = replace(reading, cursor=cursor, loss=loss)
            if _has_news(log, cursor):
                is_second_try = cursor.stalled_under == self._own.settings
                work.append(NodeWork(node, log, cursor.progress, is_second_try))
        if not work:
            return readings
        others = list(self._other_receivers())
        task = SegmentTask([self._own, *others], self._neighbours([self._own, *others]))
        unread = (s for _, log, at, _ in work for s in log.segments if not at.has_finished(s.id))
        size = sum(segment.file.size for segment in unread)
        results = list(self._engines.choose(size).map(task, work))
        for result in results:
            readings[result.node] = self._taken(readings[result.node], result)
        for number, other in enumerate(others, 1):
            theirs = [each for r in results if r.stretches and (each := r.stretches[number])]
            with suppress(StagingError):
                Inbox(other.folder).deliver(other.settings, theirs)
        return readings

    def _taken(self, reading: NodeReading, result: Decoded) -> NodeReading:
        self._fetched += result.fetched
        if not (result.stretches and (own := result.stretches[0])):
            return replace(reading, delay=f"gives no commit log: {result.error}")
        self._files += own.files
        if not result.is_stalled:
            return _after(reading, own)
        # The table may have been altered since the snapshot. The next sync reads these again.
        cursor = replace(reading.cursor, stalled_under=self._own.settings)
        return replace(reading, cursor=cursor, delay="has writes that do not fit the schema")

    def _neighbours(self, receivers: list[Receiver]) -> dict[bytes, TableSchema]:
        cluster, schemas = self._table.source.cluster(), (r.table().schema for r in receivers)
        one_of_each_keyspace = {schema.keyspace: schema for schema in schemas}.values()
        return dict(ChainMap(*(neighbours(cluster, schema) for schema in one_of_each_keyspace)))

    def _other_receivers(self) -> Iterator[Receiver]:
        """Those whose schema and settings are still as their own last sync had them."""
        source, ids = self._table.source.open(), {str(self._target.source.id)}
        for table in self._other_tables:
            with suppress(RingsyncError):
                folder = table.staging.inbox_folder
                if not (wanted := Inbox(folder).subscription()) or wanted.table_id in ids:
                    continue
                schema = replace(source.schema(table.name), id=UUID(wanted.table_id), dropped=())
                schema = with_drops(schema, wanted.drop_times)
                target = table.target(schema, self._target.partitioner, wanted.held_columns)
                preparation = table.destination.preparation(target)
                receiver = Receiver(preparation, wanted.forms, erased_events(table), folder)
                if receiver.settings == wanted.settings:
                    ids.add(wanted.table_id)
                    yield receiver

    def _checks_from(self, plan: Plan, listing: Listing) -> int | None:
        """None where a row's write time may rightly be that of no event."""
        target, columns = self._target, self._target.source.columns
        is_hidden = any(target.columns.withholds(column.name) for column in columns)
        is_counter = any(column.type == Native("counter") for column in columns)
        awaits_backups = any(node.backups and node.backups.doubt for node in listing.nodes.values())
        if plan.kind != "incremental" or is_hidden or is_counter or awaits_backups:
            return None
        return listing.as_of - int(target.keep.total_seconds()) + 1 if target.keep else 0


def _has_news(log: NodeLog, cursor: LogCursor) -> bool:
    progress = cursor.progress
    return progress.may_have_lost(log.segments) or any(
        not progress.has_finished(each.id)
        and (each.is_finished or (each.durable or 0) > progress.position(each.id)[1])
        for each in log.segments
    )


def _after(reading: NodeReading, stretch: Stretch) -> NodeReading:
    cursor = replace(reading.cursor, progress=stretch.end, stalled_under=None)
    return replace(reading, cursor=cursor, loss=reading.loss or stretch.loss)


def _order(progress: LogProgress) -> tuple[int, ...]:
    oldest = min(progress.unfinished, default=progress.newest + 1)
    return progress.newest, oldest, *progress.position(oldest), *progress.position(progress.newest)
