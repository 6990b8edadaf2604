"""Each run's own directory of staged files, on a local disk or in object storage."""

from __future__ import annotations

import hashlib
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from functools import reduce
from operator import truediv
from pathlib import Path
from typing import TypeVar
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel, ValidationError

from bulk_io.errors import TransientError, UsageError
from bulk_io.storage import Location, row_groups, write_parquet_files
from pipelines.config import Config

STATE_FOLDER, INBOX_FOLDER = "state", "inbox"
_FILE_BYTES = 200 * 2**20
"""Snowflake loads files of 100 to 250 MB best."""

Document = TypeVar("Document", bound=BaseModel)


class StagingError(TransientError):
    """The staging location could not be read or written."""


@dataclass(frozen=True)
class Written:
    name: str
    rows: int
    size: int
    placed: str | None = None
    """As `StagedFile` has it. `name` is then the file's whole location."""


@dataclass(frozen=True)
class Folder:
    """The staging location, or a directory right under it. Picklable."""

    root: str = field(repr=False)  # A URI may hold credentials.
    name: str = ""

    def location(self, name: str = "") -> str:
        """A path, or a URI that keeps the root's options."""
        uri = "://" in self.root
        base, mark, options = self.root.partition("?") if uri else (self.root, "", "")
        return "/".join(filter(None, [base.rstrip("/"), self.name, name])) + mark + options

    def create(self) -> None:
        """Nothing else makes the directory, so a run whose directory was cleared stops writing."""
        with self._at() as folder:
            if folder.is_local:
                if self.name:
                    Folder(self.root).create()
                Path(folder.path).mkdir(mode=0o700, parents=True, exist_ok=True)

    def names(self) -> list[str]:
        return sorted(self.sizes())

    def sizes(self) -> dict[str, int]:
        with self._at() as folder:
            return {entry.name: entry.size for entry in folder.listing()}

    def has(self, name: str) -> bool:
        with self._at(name) as file:
            return bool(file.filesystem.get_file_info(file.path).is_file)

    def read(self, name: str) -> bytes | None:
        with self._at(name) as file:
            return file.read_document(bytes)

    def read_part(self, name: str, offset: int, length: int) -> bytes:
        with self._at(name) as file, file.filesystem.open_input_file(file.path) as stream:
            return bytes(stream.read_at(length, offset))

    def read_json(self, name: str, model: type[Document]) -> Document | None:
        """None if there is none, or if a crash has left it unreadable."""
        with self._at(name) as file, suppress(ValidationError):
            return file.read_document(model.model_validate_json)
        return None

    def age(self, name: str) -> timedelta:
        with self._at(name) as file:
            written = file.filesystem.get_file_info(file.path).mtime
        return timedelta(seconds=time.time() - written.timestamp()) if written else timedelta()

    def write(self, name: str, content: bytes) -> None:
        """All of it or none."""
        with self._at(name) as file:
            file.write_document(content)

    def write_parquet(
        self, kind: str, batches: Iterable[pa.RecordBatch], *, is_uploaded: bool = True
    ) -> list[Written]:
        """Under names of their own, so that a task which runs twice harms nothing.

        Files that are read where they lie, on this machine, are not worth compressing.
        """

        @contextmanager
        def create(name: str) -> Iterator[pa.NativeFile]:
            with self._at(name) as file, file.filesystem.open_output_stream(file.path) as out:
                yield out

        with self._at() as folder:
            codec = "snappy" if is_uploaded or not folder.is_local else "none"
        files = write_parquet_files(
            row_groups(batches),
            lambda: f"{kind}-{uuid4().hex}.parquet",
            create,
            _FILE_BYTES,
            codec=codec,
            described=["_token"],
        )
        return [Written(name, footer.num_rows, size) for name, size, footer in files]

    def read_parquet(self, name: str) -> Iterator[pa.RecordBatch]:
        with self._at(name) as file, file.filesystem.open_input_file(file.path) as stream:
            yield from pq.ParquetFile(stream).iter_batches()

    def delete(self, name: str) -> None:
        with self._at(name) as file, suppress(FileNotFoundError):
            file.filesystem.delete_file(file.path)

    def remove(self) -> None:
        with self._at() as folder, suppress(FileNotFoundError):
            folder.filesystem.delete_dir(folder.path)

    @contextmanager
    def _at(self, name: str = "") -> Iterator[Location]:
        try:
            root = Location(self.root)
        except UsageError as error:
            raise UsageError(f"`staging`: {error}") from None
        try:
            yield reduce(truediv, filter(None, (self.name, name)), root)
        except OSError as error:
            raise StagingError(
                f"Cannot use the staging location {root}: {root.reason_of(error)}\n"
                "Check that it has room, and that this process and every Spark executor may write "
                "there, or set `staging` to a place where they may."
            ) from None


@dataclass(frozen=True)
class RunDirectory(Folder):
    """Its name tells what it is for, even if its run died before writing anything."""

    ledger_version: int = 0
    run_id: str = ""


@dataclass(frozen=True)
class TableStaging:
    """One table's files in staging, whose names all start with `prefix`."""

    root: Folder
    table: str
    prefix: str

    @classmethod
    def of(cls, config: Config, table: str) -> TableStaging:
        """Several configurations can share a location: each ledger has its own prefix."""
        is_only_written = not config.syncs(table) and any(
            entry.name.lower() == table.lower() for entry in config.write_back
        )
        into = None if is_only_written else config.table(table).into
        digest = hashlib.sha256(repr((config.warehouse.place, into, table)).encode()).hexdigest()
        return cls(Folder(config.staging), table, f"{table}-{digest[:8]}")

    @property
    def state_folder(self) -> Folder:
        """Unlike a run's directory, it stays between syncs."""
        return Folder(self.root.root, f"{self.prefix}.{STATE_FOLDER}")

    @property
    def inbox_folder(self) -> Folder:
        """For events that the syncs of other tables have decoded. It stays too."""
        return Folder(self.root.root, f"{self.prefix}.{INBOX_FOLDER}")

    def directory(self, ledger_version: int, run_id: str) -> RunDirectory:
        name = f"{self.prefix}.v{ledger_version}.{run_id}"
        return RunDirectory(self.root.root, name, ledger_version, run_id)

    def directories(self) -> list[RunDirectory]:
        pattern = re.compile(rf"{re.escape(self.prefix)}\.v(\d+)\.([\w-]+)")
        matches = map(pattern.fullmatch, self.root.names())
        return [self.directory(int(match[1]), match[2]) for match in matches if match]
