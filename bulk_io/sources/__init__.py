"""Where SSTables come from: the Sidecar, directories, or a cassandra-medusa bucket."""

from __future__ import annotations

import os
import re
import secrets
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

from bulk_io.errors import UsageError
from bulk_io.lazy import public_names
from bulk_io.ring.consistency import Consistency

if TYPE_CHECKING:
    from bulk_io.sidecar.settings import Connection, CqlLogin
    from bulk_io.sources.base import Source, release_after_read
    from bulk_io.sources.drop_times import parse_drop_time
    from bulk_io.sources.drops import StatedDrops, is_stated_for, with_drops
    from bulk_io.sources.sidecar import SidecarSource
else:
    __getattr__ = public_names(__name__)

SNAPSHOT_PREFIX = "ringsync-"
SNAPSHOT_NAME_START = f"{SNAPSHOT_PREFIX}%Y%m%dT%H%M%S"
DEFAULT_SNAPSHOT_TTL = timedelta(days=2)
SHORTEST_SNAPSHOT_TTL = timedelta(minutes=1)


def open_source(
    locations: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    *,
    consistency: str = Consistency.LOCAL_QUORUM,
    datacenter: str | None = None,
    schema: str | os.PathLike[str] | None = None,
    snapshot: str | None = None,
    same_ring: bool = False,
    snapshot_ttl: timedelta | None = DEFAULT_SNAPSHOT_TTL,
    dropped_columns: StatedDrops | None = None,
    connection: Connection | None = None,
    cql: CqlLogin | None = None,
) -> Source:
    """A picklable source. Nothing is contacted or read until it is asked for a table.

    Args:
        locations: Sidecar URLs; or else directories or a Medusa bucket, as paths or URIs.
        consistency: A local level has only the local datacenter's nodes take a snapshot.
        datacenter: The local one, where there are several.
        schema: A CQL file, in place of the schema that the source has.
        snapshot: The name of an existing snapshot or Medusa backup to read.
        same_ring: States that the ring has not changed since that snapshot of a Sidecar's.
        snapshot_ttl: When Cassandra clears a new snapshot by itself.
        dropped_columns: Drop times by table and column, where the source cannot give them.
        connection: TLS, credentials, addresses and limits for the Sidecars.
        cql: The login for the queries of the schema and of drop times.
    """
    # The kinds of source are imported late: each is heavy, and a read needs only one.
    from bulk_io.sources.schema_files import GivenSchema

    listed = [locations] if isinstance(locations, str | os.PathLike) else locations
    texts = [os.fspath(location) for location in listed]
    level = Consistency.parse(consistency)
    given_schema = None if schema is None else GivenSchema(os.fspath(schema))
    kinds = {bool(re.match(r"\s*https?://", text, re.IGNORECASE)) for text in texts}
    if len(kinds) != 1:
        raise UsageError("Give either Sidecar URLs or directories as the source, and at least one.")
    if kinds == {False}:
        from bulk_io.sources.directories import DirectorySource

        return DirectorySource(
            tuple(texts), level, datacenter, given_schema, snapshot, dropped_columns or {}
        )

    from bulk_io.sidecar.cluster import SidecarCluster
    from bulk_io.sources.sidecar import SidecarSource

    return SidecarSource(
        cluster=SidecarCluster(texts, connection, cql),
        consistency=level,
        datacenter=datacenter,
        given_schema=given_schema,
        existing_snapshot=snapshot,
        snapshot_ttl=snapshot_ttl,
        dropped_columns=dropped_columns or {},
        cql=cql,
        same_ring=same_ring,
    )


def new_snapshot_name(now: datetime | None = None) -> str:
    """Never the same twice, since the Sidecar goes on listing a name after it is cleared."""
    return f"{now or datetime.now(UTC):{SNAPSHOT_NAME_START}}-{secrets.token_hex(6)}"
