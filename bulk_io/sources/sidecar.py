"""The source that snapshots a live cluster through its Sidecars."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING
from uuid import UUID

from bulk_io.errors import (
    CorruptFileError,
    NotEnoughReplicasError,
    RingsyncError,
    SchemaError,
    SourceError,
    SourceUnavailableError,
    TransientError,
    UsageError,
)
from bulk_io.ring.consistency import Consistency, local_nodes
from bulk_io.ring.model import Node
from bulk_io.ring.placement import ring_nodes
from bulk_io.schema.catalog import MAX_SCHEMA_BYTES, Catalog, parse_schema
from bulk_io.schema.names import TableName, parse_table_name
from bulk_io.schema.table import TableSchema
from bulk_io.sidecar.client import SidecarFile, check_snapshot_name
from bulk_io.sidecar.cluster import (
    FEW_RETRIES,
    Member,
    SidecarCluster,
    Topology,
    none_answered,
    on_each,
)
from bulk_io.sidecar.settings import CqlLogin
from bulk_io.sidecar.transport import AccessDeniedError, SidecarError, SidecarUnavailableError
from bulk_io.sources import SHORTEST_SNAPSHOT_TTL, SNAPSHOT_PREFIX, new_snapshot_name
from bulk_io.sources.components import (
    LARGEST_MANIFEST,
    MANIFEST,
    SCHEMA_FILE,
    group_sstables,
    manifest_sstables,
)
from bulk_io.sources.drops import StatedDrops, drops_of, stated_drops, with_drops
from bulk_io.sources.model import Replica, SSTable, TableSnapshot

if TYPE_CHECKING:
    from cassandra.cluster import Session


@dataclass(frozen=True)
class _Listing:
    """One node's part of a snapshot."""

    sstables: tuple[SSTable, ...]
    table_id: UUID | None
    schema_file: SidecarFile | None
    started: str | None = None


@dataclass
class SidecarSource:
    cluster: SidecarCluster
    consistency: Consistency
    datacenter: str | None
    given_schema: Callable[[], Catalog] | None
    existing_snapshot: str | None
    snapshot_ttl: timedelta | None
    dropped_columns: StatedDrops
    cql: CqlLogin | None
    _made: dict[tuple[str, str], set[Member]] = field(default_factory=dict, repr=False)
    """By keyspace and name, the nodes that may hold each snapshot made here."""

    def __post_init__(self) -> None:
        if self.snapshot_ttl is not None and self.snapshot_ttl < SHORTEST_SNAPSHOT_TTL:
            raise UsageError("Cassandra takes no `snapshot_ttl` under one minute. Raise it.")

    def tables(self) -> list[str]:
        return sorted(map(str, self.cluster.tables()))

    def schema(self, table: str) -> TableSchema:
        return self._define(table)[1]

    def snapshot(self, table: str, name: str | None = None) -> TableSnapshot:
        if self.existing_snapshot:
            return self.reopen(table, self.existing_snapshot)
        name = check_snapshot_name(name or new_snapshot_name())
        stored, schema, topology = self._locate(table)
        asked = self._made.setdefault((stored.keyspace, name), set())

        def create(member: Member) -> _Listing:
            member.identify()
            started = _generation(member)
            asked.add(member)
            if not member.client.create_snapshot(stored, name, self.snapshot_ttl):
                asked.discard(member)
                raise UsageError(
                    f"{member.node.address} already has a snapshot {name} of {stored}. Choose a "
                    "new name, or ask to read the existing snapshot."
                )
            listing = _list(member, stored, name)
            # With a restart in between, there is no telling on which side the snapshot lies.
            return replace(listing, started=started if started == _generation(member) else None)

        try:
            snapshot = self._gather(schema, topology, name, create)
            _, schema_now, topology_now = self._locate(table)
            if schema_now != schema:
                raise _changed(stored, "its schema")
            if _placement(topology_now) != _placement(topology):
                raise _changed(stored, "the ring")
        except BaseException:
            with suppress(RingsyncError):
                self._clear(stored, name, list(asked))
            raise
        return snapshot

    def reopen(self, table: str, name: str) -> TableSnapshot:
        stored, schema, topology = self._locate(table)

        def find(member: Member) -> _Listing:
            member.identify()
            return _list(member, stored, name, check_manifest=True)

        return self._gather(schema, topology, check_snapshot_name(name), find)

    def release(self, table: str, name: str) -> None:
        spellings = list(parse_table_name(table).spellings())
        for stored in spellings:
            if (asked := self._made.get((stored.keyspace, name))) is not None:
                return self._clear(stored, name, list(asked))
        if name == self.existing_snapshot or not name.startswith(SNAPSHOT_PREFIX):
            return None
        for stored in spellings:
            if self.cluster.catalog(stored.keyspace):
                members = self.cluster.members(stored.keyspace)
                if self.consistency.is_local and self.datacenter:
                    members = self._holders(self.cluster.topology(stored.keyspace), members)
                return self._clear(stored, name, members)
        return None  # With the keyspace gone, no endpoint reaches it, and it is left to its TTL.

    def cql_session(self) -> AbstractContextManager[Session]:
        """A cassandra-driver session on one node."""
        from bulk_io.sidecar.cql import DEFAULT_PORT, connect

        login = self.cql or CqlLogin()
        if login.hosts:
            endpoints = [(host, login.port or DEFAULT_PORT) for host in login.hosts]
        else:
            client, settings = self.cluster.ask(lambda client: (client, client.settings()))
            hosts = [client.host, settings.rpc_address, *(c.host for c in self.cluster.contacts)]
            port = login.port or settings.rpc_port or DEFAULT_PORT
            usable = (host for host in hosts if host and host.strip("0.:"))
            endpoints = [(host, port) for host in dict.fromkeys(usable)]
        return connect(endpoints, login, self.cluster.connection.timeout)

    def _define(self, table: str) -> tuple[TableName, TableSchema, Catalog | None]:
        if self.given_schema:
            schema = self.given_schema().table(table)
            return TableName(schema.keyspace, schema.name), schema, None
        stored, catalog = self.cluster.find_table(table)
        return stored, catalog.table(stored), catalog

    def _locate(self, table: str) -> tuple[TableName, TableSchema, Topology]:
        stored, schema, catalog = self._define(table)
        try:
            return stored, schema, self.cluster.topology(stored.keyspace, catalog)
        except NotEnoughReplicasError as error:
            raise NotEnoughReplicasError(f"{stored}: {error}") from None

    def _holders(self, topology: Topology, members: Sequence[Member]) -> list[Member]:
        """Those of `members` that the consistency level may use."""
        nodes: Sequence[Node] = ring_nodes(topology.ring)
        if self.consistency.is_local:
            nodes = local_nodes(nodes, self.datacenter)
        ids = {node.id for node in nodes}
        return [member for member in members if member.node.id in ids]

    def _gather(
        self,
        schema: TableSchema,
        topology: Topology,
        name: str,
        call: Callable[[Member], _Listing],
    ) -> TableSnapshot:
        table = TableName(schema.keyspace, schema.name)
        members = self._holders(topology, list(topology.members.values()))
        started_at = datetime.now(UTC)
        listings, errors = on_each([member for member in members if member.up], call)
        finished_at = datetime.now(UTC)
        for error in errors.values():
            if isinstance(error, AccessDeniedError):
                raise error
        errors |= {member: _down(member) for member in members if not member.up}
        if not listings:
            raise none_answered(errors.values(), f"{table}: no replica answered")
        table_ids = {listing.table_id for listing in listings.values()}
        if len(table_ids) > 1:
            raise _changed(table, "its id")
        nodes = {node.id: node for node in ring_nodes(topology.ring)}
        return TableSnapshot(
            schema=self._with_history(schema, table_ids.pop(), list(listings.values())),
            ring=topology.ring,
            replicas={
                member.node.id: Replica(nodes[member.node.id], listing.sstables, listing.started)
                for member, listing in listings.items()
            },
            started_at=started_at,
            finished_at=finished_at,
            name=name,
            unavailable={member.node.id: error.reason for member, error in errors.items()},
        )

    def _with_history(
        self, schema: TableSchema, table_id: UUID | None, listings: list[_Listing]
    ) -> TableSchema:
        """Adds the id and the drop times, which the Sidecar's schema lacks."""
        table = TableName(schema.keyspace, schema.name)
        stated = stated_drops(self.dropped_columns, schema)
        # Only texts that give the id give the drops too: schema.cql and DESCRIBE WITH INTERNALS.
        is_stated = stated is not None or bool(self.given_schema and schema.id)
        recorded = None if self.cql else _drops_in_snapshot(schema, listings)
        if recorded is None and (self.cql or not is_stated):
            recorded = self._drops_over_cql(table, table_id)
        return replace(with_drops(schema, stated, recorded), id=table_id or schema.id)

    def _drops_over_cql(self, table: TableName, table_id: UUID | None) -> dict[str, int]:
        from bulk_io.sidecar.cql import table_history

        try:
            with self.cql_session() as session:
                current_id, drops = table_history(session, table)
        except SourceError as error:
            kind = SourceUnavailableError if isinstance(error, TransientError) else SourceError
            raise kind(
                f"{table}: the times at which columns were dropped are unknown, so a column that "
                f"was added again could show its old values. {error}\nEither let ringsync log in "
                "over CQL (`cql`), or let the Sidecar serve schema.cql (add it to "
                "allowed_chars_for_restricted_component_name in sidecar.yaml). Else state the "
                f"drops yourself; if there are none, `dropped_columns: {{{table}: none}}` "
                "or `--dropped none`."
            ) from None
        if current_id is None or table_id not in (None, current_id):
            raise SourceUnavailableError(
                f"{table} has another id over CQL than in the snapshot. If it was just created "
                "again, try again; else point `cql.hosts` at the Sidecar's cluster."
            )
        return drops

    def _clear(self, table: TableName, name: str, members: Sequence[Member]) -> None:
        def clear(member: Member) -> None:
            if not member.up:
                raise _down(member)
            client = member.client.with_retries(FEW_RETRIES)
            if not client.clear_snapshot(table, name):
                # The table is gone, but any other of its keyspace leads to the same snapshot.
                catalog = self.cluster.catalog(table.keyspace)
                for other in catalog.names()[:1] if catalog else ():
                    client.clear_snapshot(other, name)

        cleared, errors = on_each(members, clear)
        self._made.get((table.keyspace, name), set()).difference_update(cleared)
        if errors:
            error = none_answered(errors.values(), "Some nodes did not answer")
            kind = SourceUnavailableError if isinstance(error, TransientError) else SourceError
            raise kind(f"{table}: snapshot {name} was not cleared everywhere. {error}")


def _list(member: Member, table: TableName, name: str, check_manifest: bool = False) -> _Listing:
    client = member.client
    listed = client.with_retries(FEW_RETRIES).list_snapshot(table, name)
    if not listed:
        reason = f"it has no snapshot {name} of {table}"
        raise SidecarError(client.address, reason, "`nodetool listsnapshots` shows the names.")
    directories: dict[int, dict[str, SidecarFile]] = defaultdict(dict)
    for file in listed:
        served = client.snapshot_file(table.keyspace, name, file)
        directories[file.data_dir_index][file.file_name] = served
    # With several data directories, each of these two lands in just one.
    anywhere = {name: file for files in directories.values() for name, file in files.items()}
    if MANIFEST not in anywhere:
        reason = f"snapshot {name} is half made: it has no {MANIFEST}"
        raise SidecarUnavailableError(client.address, reason, "Take a new snapshot.")
    try:
        sstables = [each for files in directories.values() for each in group_sstables(files)]
        if check_manifest:
            _check_manifest(anywhere[MANIFEST], sstables)
    except CorruptFileError as error:
        raise SidecarError(client.address, str(error).rstrip(".")) from None
    table_id = listed[0].table_name.partition("-")[2]
    return _Listing(
        tuple(sstables), UUID(table_id) if table_id else None, anywhere.get(SCHEMA_FILE)
    )


def _check_manifest(manifest: SidecarFile, sstables: Sequence[SSTable]) -> None:
    if content := _if_served(manifest, LARGEST_MANIFEST):
        expected = set(manifest_sstables(content, manifest.location))
        if missing := expected - {sstable.name for sstable in sstables}:
            raise CorruptFileError(f"{min(missing)} is in {MANIFEST}, but not in the snapshot.")


def _drops_in_snapshot(schema: TableSchema, listings: list[_Listing]) -> Mapping[str, int] | None:
    file = next((each.schema_file for each in listings if each.schema_file), None)
    if file and (content := _if_served(file, MAX_SCHEMA_BYTES)):
        with suppress(SchemaError):  # A view's file lacks its base table.
            return drops_of(parse_schema(content).table(TableName(schema.keyspace, schema.name)))
    return None


def _if_served(file: SidecarFile, most: int) -> bytes | None:
    """By default the Sidecar lists manifest.json and schema.cql, but refuses to serve them."""
    try:
        return replace(file, client=file.client.with_retries(1)).read(0, min(file.size, most))
    except SidecarError:
        return None


def _generation(member: Member) -> str | None:
    """Gossip's number for this run of the node's Cassandra, from the node itself."""
    try:
        states = member.client.with_retries(1).gossip().values()
    except SidecarError:
        return None
    own = sorted({each.generation or "" for each in states if each.host_id == member.node.id})
    return ",".join(own) or None


def _placement(topology: Topology) -> object:
    return [(each.tokens, [node.id for node in each.replicas]) for each in topology.ring.ranges]


def _down(member: Member) -> SidecarError:
    return SidecarUnavailableError(member.node.address, "Cassandra is down", "Start that node.")


def _changed(table: TableName, what: str) -> RingsyncError:
    return SourceUnavailableError(f"{table}: {what} changed during the snapshot. Try again.")
