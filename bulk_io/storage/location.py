"""Paths and files, on a local disk or in object storage."""

from __future__ import annotations

import os
import re
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

import pyarrow as pa
from pyarrow import fs

from bulk_io.errors import CorruptFileError, SourceError, SourceUnavailableError, UsageError

_LASTING = re.compile(
    r"ACCESS_DENIED|NO_SUCH_BUCKET|INVALID_ACCESS_KEY|SIGNATURE|HTTP status 40[13]"
)
WRITE_SECONDS = 10
"""How long a reader waits for a small object that someone is writing."""

Document = TypeVar("Document")


@dataclass(frozen=True)
class DirectoryItem:
    name: str
    """Relative to the directory that was listed."""
    is_directory: bool
    size: int
    modified_at: float


class Location:
    """A path or a pyarrow URI. Small and picklable; `str` and `repr` leave out credentials."""

    __slots__ = ("_uri", "path")

    def __init__(self, location: str | os.PathLike[str]) -> None:
        text = os.fspath(location)
        if not text.strip():
            raise UsageError("A location is empty. Give a directory, or a URI such as s3://bucket.")
        if text.startswith("file://"):
            text = unquote(urlsplit(text).path)
        self._uri = re.sub(r"^s3[an]://", "s3://", text) if "://" in text else ""
        if self._uri:
            self.path: str = _remote(os.getpid(), self._uri)[1].rstrip("/")
        else:
            self.path = os.path.abspath(user_path(text))  # noqa: PTH100

    @property
    def is_local(self) -> bool:
        return not self._uri

    @property
    def filesystem(self) -> Any:
        return _remote(os.getpid(), self._uri)[0] if self._uri else fs.LocalFileSystem()

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> Location:
        return self._at(self.path.rpartition("/")[0] or self.path)

    def __truediv__(self, relative: str) -> Location:
        """Names come from listings and manifests, so none may lead outside."""
        if "\0" in relative or not {"", ".", ".."}.isdisjoint(relative.split("/")):
            raise SourceError(f"The name {relative!r} leads outside {self}. It was not followed.")
        return self._at(f"{self.path.rstrip('/')}/{relative}")

    def __str__(self) -> str:
        return f"{self._uri.partition('://')[0]}://{self.path}" if self._uri else self.path

    def __repr__(self) -> str:
        return f"Location({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Location) and (self._uri, self.path) == (other._uri, other.path)

    def __hash__(self) -> int:
        return hash(self.path)

    def file(self, relative: str, size: int) -> StoredFile:
        return StoredFile(self / relative, size)

    def stat(self) -> DirectoryItem | None:
        with self.reaching():
            info = self.filesystem.get_file_info(self.path)
        return None if info.type == fs.FileType.NotFound else _entry(self.name, info)

    def entries(self, recursive: bool = False) -> dict[str, DirectoryItem]:
        """By name; none if this is no directory. One that may not be read is an error."""
        with self.reaching():
            is_scanned = self.is_local and not recursive
            entries = _local_entries(self.path) if is_scanned else self.listing(recursive)
        return {entry.name: entry for entry in sorted(entries, key=lambda entry: entry.name)}

    def entries_if_permitted(self) -> dict[str, DirectoryItem]:
        """Empty if access is denied. For directories outside the one that the user named."""
        try:
            return self.entries()
        except SourceUnavailableError:
            raise
        except SourceError:
            return {}

    def listing(self, recursive: bool = False) -> list[DirectoryItem]:
        """What pyarrow lists here, in no set order. Raises OSError."""
        selector = fs.FileSelector(self.path, allow_not_found=True, recursive=recursive)
        start = len(self.path.rstrip("/")) + 1
        return [_entry(info.path[start:], info) for info in self.filesystem.get_file_info(selector)]

    def read_bytes(self, most: int) -> bytes:
        with self.reaching():
            if self.is_local:  # It may be a pipe.
                with Path(self.path).open("rb") as file:
                    content = file.read(most + 1)
            else:
                with self.filesystem.open_input_file(self.path) as file:
                    content = file.read(min(most + 1, file.size()))
        if len(content) > most:
            raise SourceError(f"{self} is larger than the limit of {most >> 20} MiB for its kind.")
        return content

    def write_document(self, content: bytes, *, durable: bool = False) -> None:
        """Writes a small file, of which `read_document` sees all or nothing. Raises OSError."""
        if not self.is_local:
            with self.filesystem.open_output_stream(self.path, compression=None) as stream:
                stream.write(content)
            return
        draft = Path(f"{self.path}.{secrets.token_hex(8)}.tmp")
        try:
            with draft.open("wb") as file:
                file.write(content)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            draft.replace(self.path)
        except BaseException:
            draft.unlink(missing_ok=True)
            raise

    def read_document(self, parse: Callable[[bytes], Document]) -> Document | None:
        """None if it is missing or empty. Raises OSError, or the ValueError of `parse`.

        On Azure a write first empties the blob, and fills it a moment later. So an object that
        is new and cannot be read is read again. One that stays empty was left by a crash.
        """
        deadline = time.monotonic() + WRITE_SECONDS
        while True:
            try:
                with self.filesystem.open_input_stream(self.path, compression=None) as stream:
                    if content := stream.read():
                        return parse(content)
                if not self._may_be_in_writing(deadline):
                    return None
            except FileNotFoundError:
                return None
            except (OSError, ValueError):
                if not self._may_be_in_writing(deadline):
                    raise
            time.sleep(0.05)

    def _may_be_in_writing(self, deadline: float) -> bool:
        if self.is_local or time.monotonic() > deadline:
            return False
        written = self.filesystem.get_file_info(self.path).mtime_ns
        # A minute more, since the store has a clock of its own.
        return written is None or time.time() - written / 1e9 < WRITE_SECONDS + 60

    @contextmanager
    def reaching(self) -> Iterator[None]:
        """Turns the file system's errors into ours."""
        try:
            yield
        except FileNotFoundError:
            raise SourceError(
                f"{self} does not exist. If it did a moment ago, it was compacted or cleared: "
                "read a snapshot, which stays as it is."
            ) from None
        except (OSError, pa.ArrowException) as error:
            number = getattr(error, "errno", None)
            reason = os.strerror(number) if number else self.reason_of(error)
            lasting = isinstance(error, PermissionError | IsADirectoryError | NotADirectoryError)
            if lasting or _LASTING.search(reason):
                raise SourceError(
                    f"{self} cannot be read: {reason}. Check the name and your access."
                ) from None
            raise SourceUnavailableError(f"{self} cannot be read: {reason}") from None

    def reason_of(self, error: Exception) -> str:
        """The text of a file system's error, which may quote credentials, without them."""
        return _without_secrets(str(error), self._uri)

    def _at(self, path: str) -> Location:
        other = object.__new__(Location)
        other._uri, other.path = self._uri, path
        return other


@dataclass(frozen=True, slots=True)
class StoredFile:
    place: Location
    size: int

    @property
    def location(self) -> str:
        return str(self.place)

    def read(self, offset: int, length: int) -> bytes:
        with self.place.reaching():
            if self.place.is_local:
                with Path(self.place.path).open("rb") as file:
                    size = os.fstat(file.fileno()).st_size
                    file.seek(offset)
                    content = file.read(length)
            else:
                opened = _opened(os.getpid(), self)
                size, content = opened.size(), opened.read_at(length, offset)
        if size != self.size or len(content) != length:
            raise CorruptFileError(
                f"{self.location} was listed with {self.size} bytes and has {size}, of which "
                f"{offset + length} are needed. Read it once it is whole and no longer changes."
            )
        return content


def _local_entries(path: str) -> list[DirectoryItem]:
    """pyarrow leaves out a link that leads nowhere, which would hide a lost SSTable."""
    entries = []
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(path) as items:
        for item in items:
            try:
                status = item.stat()
                entries.append(
                    DirectoryItem(item.name, item.is_dir(), status.st_size, status.st_mtime)
                )
            except FileNotFoundError:
                entries.append(DirectoryItem(item.name, False, 0, 0))
    return entries


def _entry(name: str, info: Any) -> DirectoryItem:
    is_directory = info.type == fs.FileType.Directory
    return DirectoryItem(name, is_directory, info.size or 0, (info.mtime_ns or 0) / 1e9)


@lru_cache(maxsize=64)
def _remote(_process: int, uri: str) -> tuple[Any, str]:
    try:
        filesystem, path = fs.FileSystem.from_uri(uri)
    except (OSError, ValueError, pa.ArrowException) as error:
        shown = _without_credentials(uri)
        if isinstance(error, OSError):
            reason = _without_secrets(str(error), uri)
            raise SourceUnavailableError(f"{shown} cannot be opened: {reason}") from None
        raise UsageError(
            f"{shown} is not a URI that pyarrow.fs opens. Check its scheme (s3, gs, abfs, hdfs) "
            "and parameters, and percent-encode spaces and other signs."
        ) from None
    return filesystem, path


@lru_cache(maxsize=1024)
def _opened(_process: int, file: StoredFile) -> Any:
    """Opening an object costs a request, and holds no connection."""
    return file.place.filesystem.open_input_file(file.place.path)


def _without_credentials(uri: str) -> str:
    """For messages. A `/` in a password would mislead a parser of URIs."""
    scheme, mark, rest = uri.partition("://")
    credentials, _, place = rest.rpartition("@")
    # Then the `@` may stand in the query, and what follows it may be a secret too.
    return scheme + mark + ("..." if "?" in credentials else place.partition("?")[0])


def _without_secrets(message: str, uri: str) -> str:
    rest = uri.partition("://")[2]
    credentials, query = rest.rpartition("@")[0], rest.partition("?")[2]
    for secret in filter(None, (credentials, credentials.partition(":")[2], query)):
        message = message.replace(secret, "...").replace(unquote(secret), "...")
    # Azure's client quotes a URL of its own making, with the signature in its query.
    return re.sub(r"(https?://[^\s?]+)\?\S+", r"\1", message)


def user_path(path: str | os.PathLike[str]) -> Path:
    """As in a shell, `~name` stays as it is if there is no such user. pathlib would raise."""
    return Path(os.path.expanduser(path))  # noqa: PTH111
