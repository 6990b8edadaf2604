"""Uploads: stage, import and clean up."""

import base64
import hashlib
import shutil
import threading
import uuid
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import xxhash

from bulk_io.testing.java import SandboxError
from bulk_io.testing.node import SandboxNode
from bulk_io.testing.sidecar.names import checked, keyspace_of, table_directories, table_of
from bulk_io.testing.sidecar.server import HttpError, Reply, Request, Routes

_UPLOAD = "/uploads/{upload}/keyspaces/{keyspace}/tables/{table}"
_UPLOADABLE = r"[a-zA-Z0-9_+-]+(\.db|\.cql|\.json|\.crc32|TOC\.txt)"
_CONCURRENT_UPLOADS = 80
_BAD_DIGEST = 455
# In the order of the arguments of importNewSSTables.
_IMPORT_FLAGS = {
    "resetLevel": True,
    "clearRepaired": True,
    "verifySSTables": True,
    "verifyTokens": True,
    "invalidateCaches": True,
    "extendedVerify": True,
    "copyData": False,
    "failOnMissingIndex": False,
    "validateIndexChecksum": False,
}


class UploadRoutes:
    def __init__(self, node: SandboxNode) -> None:
        self._node = node
        self._slots = threading.Semaphore(_CONCURRENT_UPLOADS)
        self._importer = ThreadPoolExecutor(1)
        # As in the Sidecar, an outcome is remembered, and a failure is never tried again.
        self._imports: dict[tuple[object, ...], Future[None]] = {}
        self._imports_lock = threading.Lock()
        self.routes: Routes = {
            f"PUT {_UPLOAD}/components/{{component}}": self._upload,
            f"PUT {_UPLOAD}/import": self._import,
            "DELETE /uploads/{upload}": self._clean_up,
        }

    def _upload(self, request: Request) -> Reply:
        component = checked(request.path["component"], _UPLOADABLE, "component name")
        directory = self._table_directory(request)
        # Unlike the other routes, this one folds the case of a name that has no quotes.
        names = {part: text if '"' in text else text.lower() for part, text in request.path.items()}
        table_directories(self._node, replace(request, path=names), missing=400)
        if not self._slots.acquire(blocking=False):
            raise HttpError(429, f"Concurrent upload limit ({_CONCURRENT_UPLOADS}) exceeded")
        draft = directory / f"{uuid.uuid4()}.tmp"
        try:
            directory.mkdir(parents=True, exist_ok=True)
            size = _receive(request, draft)
            draft.replace(directory / component)
        finally:
            draft.unlink(missing_ok=True)
            self._slots.release()
        upload = request.path["upload"]
        return Reply(200, {"uploadId": upload, "uploadSizeBytes": size, "serviceTimeMillis": 0})

    def _import(self, request: Request) -> Reply:
        directory = self._table_directory(request)
        flags = [request.flag(name, default) for name, default in _IMPORT_FLAGS.items()]
        key = (directory, *flags)
        with self._imports_lock:
            if key not in self._imports:
                if directory.is_dir():
                    self._imports[key] = self._importer.submit(self._run_import, directory, flags)
                    return Reply(202)
                self._imports[key] = Future()
                self._imports[key].set_exception(HttpError(404, f"'{directory}' does not exist"))
        if not self._imports[key].done():
            return Reply(202)
        self._imports[key].result()
        names = {"keyspace": directory.parent.name, "tableName": directory.name}
        return Reply(200, {"success": True, "uploadId": request.path["upload"], **names})

    def _run_import(self, directory: Path, flags: list[bool]) -> None:
        table = self._node.table_bean(directory.parent.name, directory.name)
        if failed := table.call("importNewSSTables", [str(directory)], *flags):
            raise SandboxError(f"Failed to import from directories: {failed}")
        shutil.rmtree(directory.parent.parent)  # the whole upload, other tables included

    def _clean_up(self, request: Request) -> Reply:
        directory = self._upload_directory(request)
        if not directory.is_dir():
            return Reply(404, {"status": "Not Found"})
        shutil.rmtree(directory)
        return Reply(200)

    def _upload_directory(self, request: Request) -> Path:
        upload = checked(request.path["upload"], "[0-9a-fA-F:-]{36,110}", "upload id")
        return self._node.staging_directory / upload

    def _table_directory(self, request: Request) -> Path:
        return self._upload_directory(request) / keyspace_of(request) / table_of(request)[0]


def _receive(request: Request, path: Path) -> int:
    """Stores the body, checks it against the digest header if there is one, and gives its size."""
    md5 = hashlib.md5(usedforsecurity=False)
    xxhash32 = xxhash.xxh32(
        seed=int(request.headers.get("cassandra-content-xxhash32-seed", "0"), 16)
    )
    with path.open("wb") as file:
        for block in request.body:
            file.write(block)
            md5.update(block)
            xxhash32.update(block)
    if expected := request.headers.get("cassandra-content-xxhash32"):
        actual = f"{xxhash32.intdigest():x}"  # compared as text, without leading zeros
    else:
        expected, actual = (
            request.headers.get("Content-MD5"),
            base64.b64encode(md5.digest()).decode(),
        )
    if expected and expected != actual:
        raise HttpError(_BAD_DIGEST, f"Digest mismatch. expected_digest={expected}")
    return path.stat().st_size
