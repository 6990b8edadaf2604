"""Where a table's files lie, and how ours are named. Picklable, for tasks."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

import pyarrow.fs
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.table import Table

from bulk_io.engines import REQUESTS_AT_ONCE, ThreadEngine
from pipelines.warehouse.errors import WarehouseError, WarehouseUnavailableError
from pipelines.warehouse.iceberg.files.errors import translated

CODEC, FILE_BYTES = "write.parquet.compression-codec", "write.target-file-size-bytes"
WRITING = {CODEC: "snappy", FILE_BYTES: str(128 * 2**20)}
"""The table's properties that say how its files are written, as a new one gets them."""
_CODECS = ("snappy", "zstd", "gzip", "brotli", "uncompressed")
_OUR_NAME = re.compile(r"ringsync-(?P<table>\w{8})-(?P<source>\w{8})-v(?P<version>\d+)-.+")


@dataclass(frozen=True)
class Storage:
    """A file's name says for which ledger version it was written.

    Once the ledger has passed that, the fence keeps it out for good. So no clock is needed to tell
    an orphan from a file that a slow run is about to commit.
    """

    io: PyArrowFileIO = field(repr=False)
    source: str
    version: int
    table_id: str
    data_folder: str
    metadata_folder: str
    codec: str
    file_bytes: int

    @classmethod
    def of(cls, table: Table, source: str, version: int) -> Storage:
        places, settings = table.location_provider(), WRITING | table.properties
        if (codec := settings[CODEC].lower()) not in _CODECS:
            raise _unusable(table, CODEC, f"one of {', '.join(_CODECS)}")
        return cls(
            PyArrowFileIO(dict(table.io.properties)),
            source,
            version,
            table.metadata.table_uuid.hex[:8],
            places.data_path,
            places.metadata_path,
            codec.replace("uncompressed", "none"),
            number_in(settings, FILE_BYTES, table),
        )

    def reaching(self) -> AbstractContextManager[None]:
        return translated(self.source, self.io.properties)

    def new_location(self, ending: str) -> str:
        folder = self.metadata_folder if ending.endswith(".avro") else self.data_folder
        origin = f"{self.table_id}-{_digest(self.source)}-v{self.version}"
        return f"{folder}/ringsync-{origin}-{uuid4().hex}{ending}"

    def open(self, location: str) -> Any:
        try:
            return self.io.new_input(location).open()
        except FileNotFoundError:
            raise WarehouseUnavailableError(
                f"{self.source}: {location} is gone. If another engine has just compacted the "
                "table and expired its snapshots, try again. If this comes again, the file is "
                "lost: restore it, or drop the table to load it afresh."
            ) from None

    def create(self, location: str) -> Any:
        return self.io.new_output(location).create(overwrite=True)

    def sizes(self, folder: str) -> dict[str, int]:
        """By location."""
        filesystem, path = self._resolved(folder)
        found = filesystem.get_file_info(pyarrow.fs.FileSelector(path, allow_not_found=True))
        return {f"{folder}/{file.base_name}": file.size for file in found if file.is_file}

    def outdated(self, versions: Mapping[str, int]) -> Iterator[str]:
        """Our files that were written for earlier `versions` of their sources' ledgers."""
        now = {_digest(source): version for source, version in versions.items()}
        for folder in {self.data_folder, self.metadata_folder}:
            for location in self.sizes(folder):
                name = _OUR_NAME.fullmatch(file_name(location))
                is_own = name and name["table"] == self.table_id
                if name and is_own and int(name["version"]) < now.get(name["source"], 0):
                    yield location

    def delete(self, locations: Iterable[str]) -> None:
        def delete_one(location: str) -> None:
            with suppress(FileNotFoundError):
                self.io.delete(location)

        list(ThreadEngine(REQUESTS_AT_ONCE).map(delete_one, list(locations)))

    def remove_folder(self, folder: str) -> None:
        filesystem, path = self._resolved(folder)
        with suppress(FileNotFoundError):
            filesystem.delete_dir(path)

    def _resolved(self, location: str) -> tuple[Any, str]:
        scheme, host, path = self.io.parse_location(location, self.io.properties)
        return self.io.fs_by_scheme(scheme, host), path


def number_in(settings: Mapping[str, str], key: str, table: Table) -> int:
    if not re.fullmatch("[0-9]+", text := settings[key].strip()):
        raise _unusable(table, key, "a whole number, with no unit")
    return int(text)


def file_name(location: str) -> str:
    return location.rpartition("/")[2]


def is_ours(location: str) -> bool:
    return _OUR_NAME.fullmatch(file_name(location)) is not None


def _digest(source: str) -> str:
    return hashlib.sha256(source.encode()).hexdigest()[:8]


def _unusable(table: Table, key: str, wanted: str) -> WarehouseError:
    return WarehouseError(f"The property {key} of {'.'.join(table.name())} must be {wanted}.")
