"""A cluster seen through its Sidecars: who is in it, who holds what, and what the schema is."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import lru_cache, partial
from typing import TypeVar
from urllib.parse import urlsplit

from bulk_io.errors import (
    RingsyncError,
    SchemaError,
    SourceError,
    SourceUnavailableError,
    TransientError,
    UsageError,
)
from bulk_io.ring.model import Node, Partitioner, ReplicatedRange, Ring
from bulk_io.ring.placement import (
    build_ring,
    parse_partitioner,
    parse_token,
    place_replicas,
    under_strategy,
    unwrap,
)
from bulk_io.schema.catalog import Catalog, parse_schema
from bulk_io.schema.names import TableName, is_system_keyspace, parse_table_name
from bulk_io.sidecar.answers import Disk, RangeReplicas, RingEntry, Settings
from bulk_io.sidecar.client import SidecarClient
from bulk_io.sidecar.settings import DEFAULT_PORT, Connection, bracketed, sidecar_url
from bulk_io.sidecar.transport import AccessDeniedError, SidecarError

FEW_RETRIES = 3
"""For calls that another node can stand in for."""
_NODES_AT_ONCE = 32
_NOT_FOR_DATA = re.compile(r"squashfs|iso9660|erofs|\w*tmpfs|ramfs|nfs\d?|cifs|smb\w*|fuse.*")

Result = TypeVar("Result")
Item = TypeVar("Item")


@dataclass(frozen=True)
class Member:
    node: Node
    endpoint: str
    """The storage address, by which the cluster names it."""
    up: bool
    state: str
    """Normal, Joining, Leaving, Moving or Replacing."""
    tokens: frozenset[str]
    client: SidecarClient

    def identify(self) -> Settings:
        """Proves that the Sidecar is this node's. Another's files would pass for missing rows."""
        settings = self.client.with_retries(FEW_RETRIES).settings()
        if settings.tokens and not settings.tokens & self.tokens:
            raise UsageError(
                f"The Sidecar at {self.client.address} serves another node than {self.endpoint}. "
                "Each node needs its own address, with no load balancer: set `addresses`."
            )
        return settings


@dataclass(frozen=True)
class Topology:
    ring: Ring
    write_ring: Ring | None
    """With pending replicas. None without the permission TOPOLOGY:READ."""
    members: Mapping[str, Member]
    """By node id."""


class SidecarCluster:
    """Contacts nothing until it is asked. Picklable."""

    def __init__(self, contact_points: Sequence[str], connection: Connection | None = None) -> None:
        if not contact_points:
            raise UsageError("Name at least one Sidecar, as http://host:9043.")
        self.connection = connection = connection or Connection()
        secure = connection.tls is not None
        urls = dict.fromkeys(sidecar_url(point, secure=secure) for point in contact_points)
        first = urlsplit(next(iter(urls)))
        self._port, self._secure = first.port or DEFAULT_PORT, first.scheme == "https"
        self._addresses = {
            node.lower(): sidecar_url(url, self._port, self._secure)
            for node, url in connection.addresses.items()
        }
        self._direct = replace(connection, addresses={})  # Every file carries a copy.
        self.contacts = [SidecarClient(url, self._direct) for url in urls]

    def ask(self, question: Callable[[SidecarClient], Result]) -> Result:
        """The answer of the first contact point that gives one."""
        failures: dict[str, SidecarError] = {}
        for retries in (0, FEW_RETRIES - 1):
            for contact in self.contacts:
                try:
                    result = question(contact.with_retries(retries))
                except SidecarError as error:
                    failures[contact.address] = error
                else:
                    if failures:
                        self.contacts = [contact, *(c for c in self.contacts if c != contact)]
                    return result
            if not all(isinstance(error, TransientError) for error in failures.values()):
                break
        raise none_answered(failures.values(), "No Sidecar answered")

    def catalog(self, keyspace: str | None = None) -> Catalog | None:
        """Of one keyspace, or of all. None if there is no such keyspace."""
        text = self.ask(lambda client: client.schema(keyspace))
        return None if text is None else _parsed(text)

    def find_table(self, table: str) -> tuple[TableName, Catalog]:
        """The name as Cassandra stores it, and its keyspace's schema."""
        wanted = parse_table_name(table)
        if is_system_keyspace(wanted.keyspace.lower()):
            raise UsageError(f"The Sidecar does not serve {wanted}. Read it from a data directory.")
        for keyspace in dict.fromkeys(name.keyspace for name in wanted.spellings()):
            if catalog := self.catalog(keyspace):
                return wanted.find(catalog.names(), "the cluster"), catalog
        raise SchemaError(f"There is no table {wanted}: {self._no_keyspace(wanted.keyspace)}")

    def tables(self) -> list[TableName]:
        catalog = self.catalog()
        names = catalog.names() if catalog else []
        return [name for name in names if not is_system_keyspace(name.keyspace)]

    def members(self, keyspace: str | None = None) -> list[Member]:
        """Every node of the cluster. Naming a keyspace lets a grant on that one suffice."""
        entries: dict[str, list[RingEntry]] = defaultdict(list)
        for entry in self.ask(lambda client: client.ring(keyspace)):
            entries[entry.endpoint].append(entry)
        unplaced = self._contacts_by_token(entries.values())
        return [self._member(own, unplaced) for _, own in sorted(entries.items())]

    def topology(self, keyspace: str, catalog: Catalog | None = None) -> Topology:
        """Cassandra's own placement where the Sidecar gives it, else derived from the tokens."""
        if not (catalog := catalog or self.catalog(keyspace)):
            raise SchemaError(f"{keyspace} cannot be placed: {self._no_keyspace(keyspace)}")
        replication = catalog.replication(keyspace)
        partitioner = parse_partitioner(self.ask(SidecarClient.settings).partitioner)
        members = self.members(keyspace)
        by_id = {member.node.id: member for member in members}
        if partitioner is not Partitioner.BYTE_ORDERED:  # The endpoint takes tokens for numbers.
            try:
                placed = self.ask(lambda client: client.token_range_replicas(keyspace))
            except AccessDeniedError:
                pass  # The Sidecar's bundle for readers lacks this permission.
            else:
                ring, write_ring = (
                    under_strategy(_reported_ring(partitioner, ranges, members), replication)
                    for ranges in (placed.read_replicas, placed.write_replicas)
                )
                return Topology(ring, write_ring, by_id)
        tokens = {
            member.node: [parse_token(token, partitioner) for token in member.tokens]
            for member in members
            if member.state not in ("Joining", "Replacing")
        }
        return Topology(place_replicas(partitioner, tokens, replication), None, by_id)

    def disk_use(self) -> tuple[dict[str, list[Disk]], dict[str, str]]:
        """By node address: its data disks, or else why it does not tell."""
        members = self.members()
        live = [member for member in members if member.up]
        disks, errors = on_each(live, lambda member: member.client.with_retries(1).disks())
        reasons = {member.node.address: "Cassandra is down" for member in members if not member.up}
        for member, error in errors.items():
            too_old = error.status == 404
            reasons[member.node.address] = "it needs Sidecar 0.3.0" if too_old else str(error)
        return {member.node.address: data_disks(each) for member, each in disks.items()}, reasons

    def _member(self, entries: list[RingEntry], contacts: Mapping[str, SidecarClient]) -> Member:
        entry, tokens = entries[0], frozenset(entry.token for entry in entries)
        client = self._client_of(entry)
        if not self._mapped(entry):
            client = next((contacts[token] for token in tokens if token in contacts), client)
        has_id = entry.host_id and entry.host_id.lower() not in ("?", "unknown")
        node_id = str(entry.host_id) if has_id else entry.endpoint
        node = Node(node_id, client.address, entry.datacenter, entry.rack)
        return Member(node, entry.endpoint, entry.status != "Down", entry.state, tokens, client)

    def _mapped(self, entry: RingEntry) -> str | None:
        names = (entry.endpoint, entry.address, entry.fqdn or "", entry.host_id or "")
        return next(filter(None, (self._addresses.get(name.lower()) for name in names)), None)

    def _client_of(self, entry: RingEntry) -> SidecarClient:
        if url := self._mapped(entry):
            return SidecarClient(url, self._direct)
        host = bracketed(entry.fqdn or entry.address)
        return SidecarClient(sidecar_url(host, self._port, self._secure), self._direct)

    def _contacts_by_token(self, nodes: Iterable[list[RingEntry]]) -> dict[str, SidecarClient]:
        """A contact point that the ring does not name, such as a tunnel, is known by its tokens."""
        named = {self._client_of(entries[0]).url for entries in nodes}
        others = sorted((c for c in self.contacts if c.url not in named), key=lambda c: c.url)
        settings, _ = on_each(others, lambda contact: contact.with_retries(1).settings())
        return {token: c for c, each in settings.items() for token in each.tokens or ()}

    def _no_keyspace(self, keyspace: str) -> str:
        try:
            known = sorted({name.keyspace for name in self.tables()})
        except SourceError:
            known = []
        missing = f"the cluster has no keyspace {keyspace}."
        if close := get_close_matches(keyspace, known, n=1):
            return f"{missing} Did you mean {close[0]}?"
        return (
            f"{missing} Name one of: {', '.join(known[:8])}" if known else f"{missing} Create it."
        )


def data_disks(disks: Iterable[Disk]) -> list[Disk]:
    """The Sidecar lists every mount and does not say which hold data: the largest local ones."""
    local = [disk for disk in disks if disk.total and not _NOT_FOR_DATA.fullmatch(disk.type)]
    largest = max((disk.total for disk in local), default=0)
    return [disk for disk in local if disk.total * 2 >= largest]


def on_each(
    items: Sequence[Item], call: Callable[[Item], Result]
) -> tuple[dict[Item, Result], dict[Item, SidecarError]]:
    """Calls at once for all items. Gives the results, and the errors of the rest."""
    results: dict[Item, Result] = {}
    errors: dict[Item, SidecarError] = {}
    with ThreadPoolExecutor(_NODES_AT_ONCE, thread_name_prefix="ringsync-sidecar") as pool:

        def start(item: Item) -> Callable[[], Result]:
            try:
                return pool.submit(call, item).result
            except RuntimeError:  # Python starts no thread at exit, when snapshots are cleared.
                return partial(call, item)

        for item, result in [(item, start(item)) for item in items]:
            try:
                results[item] = result()
            except SidecarError as error:
                errors[item] = error
    return results, errors


def none_answered(errors: Iterable[SidecarError], headline: str) -> RingsyncError:
    """One error for several nodes. A refusal says more than silence, and will not pass."""
    errors = sorted(errors, key=lambda error: isinstance(error, TransientError))
    if len(errors) == 1 or not isinstance(errors[0], TransientError):
        return errors[0]
    lines = "".join(f"\n  {error.address}  {error.reason}" for error in errors)
    return SourceUnavailableError(f"{headline}.{lines}\n{errors[0].remedy}")


def _reported_ring(
    partitioner: Partitioner, ranges: list[RangeReplicas], members: list[Member]
) -> Ring:
    nodes = {member.endpoint: member.node for member in members}
    replicated = []
    for each in ranges:
        names = {name for names in each.replicas_by_datacenter.values() for name in names}
        if strangers := names - nodes.keys():
            raise SourceUnavailableError(
                f"{min(strangers)} is a replica but not in the ring. "
                "Try again once no node is joining or leaving."
            )
        start, end = (parse_token(token, partitioner) for token in (each.start, each.end))
        replicas = tuple(nodes[name] for name in names)
        pieces = unwrap(start, end, partitioner) if start != end else []
        replicated += [ReplicatedRange(piece, replicas) for piece in pieces]
    return build_ring(partitioner, replicated)


@lru_cache(maxsize=8)
def _parsed(text: str) -> Catalog:
    """A keyspace of many tables is fetched for each of them, and seldom changes."""
    return parse_schema(text, "the cluster's schema")
