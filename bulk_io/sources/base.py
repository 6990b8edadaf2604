"""The interface of every source."""

from __future__ import annotations

import logging
from typing import Protocol

from bulk_io.errors import TransientError
from bulk_io.ring.consistency import Consistency
from bulk_io.schema.table import TableSchema
from bulk_io.sources.model import TableSnapshot

_log = logging.getLogger(__name__)


class Source(Protocol):
    """Tables are named as `bulk_io.schema.names.parse_table_name` reads them."""

    consistency: Consistency
    datacenter: str | None

    def tables(self) -> list[str]:
        """Every user table and view, as `keyspace.table` with no quotes, sorted."""

    def schema(self, table: str) -> TableSchema:
        """The table's columns now. Only a snapshot's schema is sure to hold drop times."""

    def snapshot(self, table: str, name: str | None = None) -> TableSnapshot:
        """Freezes the table's files, unless the source was told to use an existing snapshot."""

    def reopen(self, table: str, name: str) -> TableSnapshot:
        """Lists an earlier snapshot again."""

    def release(self, table: str, name: str) -> None:
        """Clears a snapshot if ringsync made it. Safe to repeat; files are never touched."""


def release_after_read(source: Source, table: str, name: str) -> None:
    """A node that has gone away must not fail a read that its spare completed."""
    try:
        source.release(table, name)
    except TransientError as error:
        _log.warning(
            "%s\nIt stays there until its TTL, or until `nodetool clearsnapshot -t %s`.",
            error,
            name,
        )
