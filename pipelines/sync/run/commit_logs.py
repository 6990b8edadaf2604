"""Where each node's commit log segments are, and freeing those that every table has read."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from bulk_io.backups import ShippedLog
from bulk_io.commitlog import LogProgress, NodeLog, free, mounted_segments, served_segments
from bulk_io.engines import REQUESTS_AT_ONCE
from bulk_io.errors import SourceError, UsageError
from bulk_io.sidecar import Member
from pipelines.config.source import SourceConfig
from pipelines.sync.changes.state import State
from pipelines.sync.run.inbox import Inbox, decoding_turn
from pipelines.sync.run.lease import TableBusyError
from pipelines.sync.run.table import SyncedTable


class CommitLogs:
    """Nodes go by their host ids."""

    def __init__(self, source: SourceConfig, keyspace: str | None = None) -> None:
        self._source, self._settings, self._keyspace = source, source.commit_log, keyspace

    @cached_property
    def members(self) -> dict[str, Member]:
        members = {m.node.id: m for m in self._source.cluster().members(self._keyspace)}
        names = {name for member in members.values() for name in _names_of(member)}
        if (mounts := self._settings.mounts) and names.isdisjoint(mounts):
            raise UsageError(
                f"source.commit_log.mounts names no node of the cluster, such as {min(names)}."
            )
        return members

    def mount(self, node: str) -> Path | None:
        mounts = self._settings.mounts
        names = _names_of(self.members[node]) if mounts and node in self.members else ()
        return next((mounts[name] for name in names if name in mounts), None)

    def is_freed(self, node: str) -> bool:
        """Whether ringsync deletes the node's segments. A Sidecar has no route for that."""
        return bool(self.mount(node) or self._settings.shipped)

    def listing(self, node: str) -> NodeLog:
        if mount := self.mount(node):
            return mounted_segments(mount)
        if self._settings.shipped:
            return ShippedLog(self._settings.shipped, node).listing()
        if node not in self.members:
            raise SourceError("It has left the ring.")
        return served_segments(self.members[node].client)

    def listings(self, nodes: Iterable[str]) -> dict[str, NodeLog | SourceError]:
        def listed(node: str) -> NodeLog | SourceError:
            try:
                return self.listing(node)
            except SourceError as error:
                return error

        nodes, _ = list(nodes), self.members
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            return dict(zip(nodes, pool.map(listed, nodes), strict=True))

    def free(self, node: str, is_read: Callable[[int], bool]) -> None:
        """On a node's own disk at once. Shipped ones stay for `backups_retention`."""
        read = [segment for segment in self.listing(node).segments if is_read(segment.id)]
        if mount := self.mount(node):
            try:
                for segment in read:
                    free(mount, segment)
            except OSError as error:
                raise SourceError(
                    f"Segments in {mount} cannot be deleted ({error.strerror}), and Cassandra may "
                    "refuse writes once it is full. Mount it with write access."
                ) from None
        elif self._settings.shipped:
            before = time.time() - self._source.backups_retention.total_seconds()
            old = (segment for segment in read if segment.modified_at < before)
            ShippedLog(self._settings.shipped, node).purge(old)


def free_segments(table: SyncedTable, state: State) -> None:
    """After a sync has committed `state`."""
    if state.commit_log is None:
        return
    inbox = Inbox(table.staging.inbox_folder)
    if not table.settings.logs_every_write:
        inbox.folder.remove()
        return
    own = {node: cursor.progress for node, cursor in state.commit_log.cursors.items()}
    with suppress(TableBusyError), decoding_turn(table.staging, wait=5):
        inbox.commit(own)
    if not (table.source.commit_log.mounts or table.source.commit_log.shipped):
        return
    # One that has never committed, or whose inbox is lost, holds all of them until its next sync.
    readers = [Inbox(other.staging.inbox_folder).committed() for other in table.other_readers()]
    logs = CommitLogs(table.source, table.name.partition(".")[0])

    def free_on(node: str) -> None:
        # A table that has committed without this node has no replica on it.
        others = [each.get(node, LogProgress()) for each in readers if node in each or not each]
        logs.free(node, lambda segment: all(p.may_free(segment) for p in (own[node], *others)))

    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        list(pool.map(free_on, [n for n in own if own[n].newest >= 0 and logs.is_freed(n)]))


def _names_of(member: Member) -> tuple[str, ...]:
    address = member.endpoint.rpartition(":")[0].strip("[]")
    return member.node.id, member.node.address, address, member.client.host
