"""The Sidecar's endpoints for reading. Uploads and imports build on `Transport.request`."""

from __future__ import annotations

import math
import re
from array import array
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cache, lru_cache
from typing import Any, Self, TypeVar, cast
from urllib.parse import quote

from pydantic import TypeAdapter, ValidationError

from bulk_io.errors import SnapshotGoneError, UsageError
from bulk_io.schema.names import TableName
from bulk_io.sidecar import answers
from bulk_io.sidecar.transport import Answer, SidecarError, SidecarUnavailableError, Transport

_FLUSH_SECONDS = 300
_NOT_A_SIDECAR = "Check that this address and port are a Cassandra Sidecar's."

Model = TypeVar("Model")


class FileGoneError(SidecarUnavailableError, SnapshotGoneError):
    """A file that a snapshot's listing showed is not there any more."""


class SidecarClient(Transport):
    """One node's Sidecar. Small, picklable and thread-safe."""

    def with_retries(self, most: int) -> Self:
        retries = min(most, self.connection.retries)
        return replace(self, connection=replace(self.connection, retries=retries))

    def health(self) -> bool:
        """Whether the Sidecar reaches its Cassandra."""
        return self.request("GET", "/cassandra/jmx/__health", accept=[503]).status == 200

    def settings(self) -> answers.Settings:
        def require_cassandra(answer: Answer) -> None:
            if answer.body.strip() == b"null":  # With 200, before Sidecar 0.2.0.
                raise cassandra_down(self.address)

        answer = self.request("GET", "/cassandra/settings", check=require_cassandra)
        return self.parse(answer, answers.Settings)

    def has_keyspace(self, keyspace: str) -> bool:
        """Asks Cassandra itself, whereas `schema` gives the Sidecar's cached copy."""
        path = f"/cassandra/ring{keyspace_path(keyspace)}"
        return self.request("GET", path, needs="RING:READ", accept=[404]).status != 404

    def ring(self, keyspace: str | None = None) -> list[answers.RingEntry]:
        path = f"/cassandra/ring{keyspace_path(keyspace) if keyspace else ''}"
        return self._get(path, list[answers.RingEntry], "RING:READ")

    def token_range_replicas(self, keyspace: str) -> answers.TokenRangeReplicas:
        path = f"{keyspace_path(keyspace)}/token-range-replicas"
        return self._get(path, answers.TokenRangeReplicas, "TOPOLOGY:READ")

    def gossip(self) -> dict[str, answers.Gossip]:
        return self._get("/cassandra/gossip", dict[str, answers.Gossip], "GOSSIP:READ")

    def schema(self, keyspace: str | None = None) -> str | None:
        """CQL text with no table ids and no drop times. None if there is no such keyspace."""
        path = f"{keyspace_path(keyspace)}/schema" if keyspace else "/cassandra/schema"
        answer = self.request("GET", path, needs="SCHEMA:READ", accept=[404] if keyspace else [])
        return None if answer.status == 404 else self.parse(answer, answers.KeyspaceSchema).text

    def time_skew(self) -> answers.TimeSkew:
        return self._get("/time-skew", answers.TimeSkew)

    def disks(self) -> list[answers.Disk]:
        """Sidecar 0.3.0 and later."""
        return self._get("/system/disk-info", list[answers.Disk], "SYSTEM")

    def create_snapshot(self, table: TableName, name: str, ttl: timedelta | None) -> bool:
        """Flushes and links. False if the name was taken before this call."""
        answer = self.request(
            "PUT",
            _snapshot_path(table_path(table), name),
            needs="SNAPSHOT:CREATE",
            params={"ttl": f"{math.ceil(ttl.total_seconds())}s"} if ttl else {},
            accept=[409],
            timeout=_FLUSH_SECONDS,
        )
        return answer.status != 409 or answer.attempt > 1

    def list_snapshot(self, table: TableName, name: str) -> list[answers.SnapshotFile]:
        """The Sidecar remembers even an empty answer, so never call this before creating."""
        path = _snapshot_path(table_path(table), name)
        params = {"includeSecondaryIndexFiles": "false"}
        answer = self.request("GET", path, needs="SNAPSHOT:READ", params=params, accept=[404])
        if answer.status == 404:
            return []
        return self.parse(answer, answers.SnapshotListing).snapshot_files_info

    def clear_snapshot(self, table: TableName, name: str) -> bool:
        """Clears the name from every table of the keyspace. False if it does not find `table`."""
        path = _snapshot_path(table_path(table), name)
        return self.request("DELETE", path, needs="SNAPSHOT:DELETE", accept=[404]).status != 404

    def snapshot_file(
        self, keyspace: str, snapshot: str, file: answers.SnapshotFile
    ) -> SidecarFile:
        folder = _components_path(keyspace, file.table_name, snapshot)
        return SidecarFile(self, folder, file.file_name, file.data_dir_index, file.size)

    def cdc_segments(self) -> list[answers.CdcSegment]:
        """Those with an index file."""

        def require_directory(answer: Answer) -> None:
            if b"CDC directory is not configured" in answer.body:
                reason = "it knows no CDC directory"
                raise SidecarError(self.address, reason, "Set `cdc_dir` in its sidecar.yaml.")

        answer = self.request("GET", "/cdc/segments", needs="CDC", check=require_directory)
        return self.parse(answer, answers.CdcSegments).segments_info

    def cdc_segment(self, name: str, size: int) -> SidecarSegment:
        return SidecarSegment(self, f"/cdc/segments/{quote(name, safe='')}", size)

    def parse(self, answer: Answer, shape: type[Model]) -> Model:
        try:
            return cast(Model, _adapter(cast(Any, shape)).validate_json(answer.body))
        except ValidationError as error:
            fault = error.errors()[0]
            where = ".".join(map(str, fault["loc"])) or "the body"
            reason = f"its answer is not as expected ({where}: {fault['msg']})"
            raise SidecarError(self.address, reason, _NOT_A_SIDECAR) from None

    def _get(self, path: str, shape: type[Model], needs: str = "") -> Model:
        return self.parse(self.request("GET", path, needs=needs), shape)


@dataclass(frozen=True, slots=True)
class SidecarFile:
    """A component in a snapshot. Its size is the listing's, as Content-Range gives a wrong one."""

    client: SidecarClient
    folder: str
    name: str
    data_directory: int
    size: int

    @property
    def path(self) -> str:
        return f"{self.folder}/{quote(self.name, safe='')}"

    @property
    def location(self) -> str:
        url = self.client.url
        joint = f"?{url.partition('?')[2]}&" if "?" in url else "?"
        return f"{self.client.url_of(self.path)}{joint}dataDirectoryIndex={self.data_directory}"

    def read(self, offset: int, length: int) -> bytes:
        if length == 0:
            return b""
        needs, directory = "SNAPSHOT:STREAM and SELECT", self.data_directory
        answer = _get_range(self, offset, length, needs, dataDirectoryIndex=directory)
        snapshot, _, name = self.path.rpartition("/snapshots/")[2].split("/")
        if answer.status == 404:
            reason = f"{name} is no longer in snapshot {snapshot}, which expired or was cleared"
            remedy = "Run again; if a read takes that long, raise `snapshot_ttl`."
            raise FileGoneError(self.client.address, reason, remedy, 404)
        if not _has_range(answer, offset, length):
            reason = f"it did not give bytes {offset} to {offset + length} of {name}"
            remedy = f"The file in snapshot {snapshot} is cut short, or a proxy ignores Range."
            raise SidecarError(self.client.address, reason, remedy, answer.status)
        return answer.body


@dataclass(frozen=True, slots=True)
class SidecarSegment:
    """The settled part of a commit log segment."""

    client: SidecarClient
    path: str
    size: int

    @property
    def location(self) -> str:
        return self.client.url_of(self.path)

    def read(self, offset: int, length: int) -> bytes:
        if length == 0:
            return b""
        answer = _get_range(self, offset, length, "CDC")
        if not _has_range(answer, offset, length):
            reason = f"it did not give bytes {offset} to {offset + length} of {self.path}"
            remedy = "The segment has been deleted, or a proxy ignores Range."
            raise SidecarError(self.client.address, reason, remedy, answer.status)
        return answer.body


def _get_range(
    file: SidecarFile | SidecarSegment, offset: int, length: int, needs: str, **params: int
) -> Answer:
    return file.client.request(
        "GET",
        file.path,
        needs=needs,
        params=params or None,
        headers={"Range": f"bytes={offset}-{offset + length - 1}"},
        accept=[404, 416],
        expected_bytes=length,
    )


def _has_range(answer: Answer, offset: int, length: int) -> bool:
    start = answer.headers.get("content-range", "bytes 0-").partition("-")[0]
    return answer.status < 400 and len(answer.body) == length and start == f"bytes {offset}"


class SidecarComponents(Mapping[str, SidecarFile]):
    """One SSTable's files by suffix. A large ring lists millions, so only their sizes are kept."""

    __slots__ = ("_directory", "_name", "_sizes", "_suffixes")

    def __init__(self, name: str, files: Mapping[str, SidecarFile]) -> None:
        first = next(iter(files.values()))
        self._directory = _shared((first.client, first.folder, first.data_directory))
        self._name = name
        self._suffixes: tuple[str, ...] = _shared(tuple(files))
        self._sizes = array("q", (file.size for file in files.values()))

    def __getitem__(self, suffix: str) -> SidecarFile:
        if suffix not in self._suffixes:
            raise KeyError(suffix)
        client, folder, number = self._directory
        size = self._sizes[self._suffixes.index(suffix)]
        return SidecarFile(client, folder, f"{self._name}-{suffix}", number, size)

    def __iter__(self) -> Iterator[str]:
        return iter(self._suffixes)

    def __len__(self) -> int:
        return len(self._suffixes)


def cassandra_down(address: str) -> SidecarError:
    return SidecarUnavailableError(address, "Cassandra is down", "Start that node.")


def keyspace_path(keyspace: str) -> str:
    return f"/keyspaces/{_identifier(keyspace)}"


def table_path(table: TableName) -> str:
    """For the name exactly as Cassandra stores it."""
    return f"{keyspace_path(table.keyspace)}/tables/{_identifier(table.table)}"


def check_snapshot_name(name: str) -> str:
    if not re.fullmatch(r"(?!\.\.?$)[A-Za-z0-9_.+-]{1,255}", name):
        raise UsageError(f"{name!r} is not a snapshot's name. Use letters, digits and _ . + -")
    return name


@lru_cache(maxsize=256)
def _components_path(keyspace: str, directory: str, snapshot: str) -> str:
    name, dash, table_id = directory.partition("-")
    table = f"{keyspace_path(keyspace)}/tables/{_identifier(name)}{dash}{table_id}"
    return f"{_snapshot_path(table, snapshot)}/components"


@lru_cache(maxsize=256)
def _shared(value: Model) -> Model:
    """One object for equal values, in memory and in a pickle."""
    return value


def _snapshot_path(table: str, name: str) -> str:
    return f"{table}/snapshots/{quote(check_snapshot_name(name))}"


def _identifier(name: str) -> str:
    """The Sidecar folds the case of a name with no quotes."""
    return name if re.fullmatch(r"[a-z][a-z0-9_]*", name) else quote(f'"{name}"', safe="")


@cache
def _adapter(shape: Any) -> TypeAdapter[Any]:
    return TypeAdapter(shape)
