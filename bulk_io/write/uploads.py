"""The Sidecar's endpoints for writing: upload, import and clean up."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import quote

from bulk_io.schema.names import TableName
from bulk_io.sidecar.client import SidecarClient, table_path
from bulk_io.sidecar.cluster import Member, SidecarCluster, on_each
from bulk_io.sidecar.transport import SidecarError, SidecarUnavailableError
from bulk_io.write.sstables import LocalSSTable

_BLOCK = 1 << 20
_UPLOAD_SECONDS = 300
IMPORT_SECONDS = 4 * 3600
_FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.05, 5


class ImportRefusedError(SidecarError):
    """The import has ended, and failed. After any other error it may still be running."""


@dataclass(frozen=True)
class Upload:
    """A staging directory on one node. The Sidecar remembers an id's import, so none is reused."""

    client: SidecarClient
    id: str
    table: TableName

    def send(self, sstable: LocalSSTable) -> None:
        """A component that arrives with another digest is sent again."""
        for path, digest in sstable.digests.items():
            self.client.request(
                "PUT",
                f"{self._path}/components/{path.name}",
                needs="STAGED_SSTABLE:UPLOAD",
                headers={
                    "cassandra-content-xxhash32": f"{digest:x}",
                    "Content-Length": str(path.stat().st_size),
                },
                content=partial(_blocks, path),
                timeout=_UPLOAD_SECONDS,
            )

    def run_import(self, extended_verify: bool) -> None:
        """Returns once the rows can be read, and the table's indexes hold them."""
        deadline, pause = time.monotonic() + IMPORT_SECONDS, _FIRST_POLL_SECONDS
        while time.monotonic() < deadline:
            answer = self.client.request(
                "PUT",
                f"{self._path}/import",
                needs="STAGED_SSTABLE:IMPORT and MODIFY",
                params={"extendedVerify": str(extended_verify).lower()},
                accept=[400, 401, 403, 404, 500],  # asking again would give the same answer
            )
            if answer.status == 200:
                return
            if answer.status != 202:
                error = self.client.refusal(answer, "STAGED_SSTABLE:IMPORT and MODIFY")
                raise ImportRefusedError(error.address, error.reason, error.remedy, error.status)
            time.sleep(pause)
            pause = min(pause * 1.5, _LONGEST_POLL_SECONDS)
        reason = f"its import has not ended after {IMPORT_SECONDS // 3600} hours"
        raise SidecarUnavailableError(self.client.address, reason, "Read Cassandra's log.")

    def delete(self) -> None:
        _delete(self.client, self.id)

    @property
    def _path(self) -> str:
        return f"/uploads/{self.id}{table_path(self.table)}"


def delete_everywhere(cluster: SidecarCluster, keyspace: str, upload_ids: Collection[str]) -> bool:
    """For the uploads of a write that has ended. Whether every node answered."""

    def delete_on(member: Member) -> None:
        for upload_id in upload_ids:
            _delete(member.client, upload_id)

    return not on_each(cluster.members(keyspace), delete_on)[1]


def _delete(client: SidecarClient, upload_id: str) -> None:
    path = f"/uploads/{quote(upload_id, safe='')}"
    client.with_retries(2).request("DELETE", path, needs="STAGED_SSTABLE:DELETE", accept=[404])


def _blocks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(partial(file.read, _BLOCK), b"")
