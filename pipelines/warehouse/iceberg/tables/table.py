"""One Iceberg table as it stood when it was loaded, and the commits that build on that."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from itertools import compress
from typing import Any

import pyarrow as pa
from pydantic import BaseModel
from pyiceberg.conversions import from_bytes
from pyiceberg.exceptions import CommitFailedException
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.schema import Schema
from pyiceberg.table import Table, update
from pyiceberg.table.delete_file_index import DeleteFileIndex
from pyiceberg.table.refs import MAIN_BRANCH, SnapshotRefType
from pyiceberg.table.snapshots import Operation, ancestors_of

from bulk_io.engines import REQUESTS_AT_ONCE, ThreadEngine
from bulk_io.errors import UsageError
from pipelines.warehouse.iceberg.files.errors import ConflictError
from pipelines.warehouse.iceberg.files.ranges import Bounds
from pipelines.warehouse.iceberg.files.reading import StoredFile, TableFiles
from pipelines.warehouse.iceberg.files.storage import Storage, is_ours
from pipelines.warehouse.iceberg.files.types import (
    Columns,
    ForeignTypeError,
    arrow_schema,
    evolved,
    field_id,
    primitive,
)
from pipelines.warehouse.iceberg.files.writing import NewFile
from pipelines.warehouse.iceberg.tables.snapshots import Manifest, SnapshotWriter
from pipelines.warehouse.sql.names import Relation

_LAST_SNAPSHOT, STAMP = "ringsync.snapshot", "ringsync.stamp"
_DELETES_OLD_METADATA = "write.metadata.delete-after-commit.enabled"
TIDYING = {_DELETES_OLD_METADATA: "true", "write.metadata.previous-versions-max": "10"}


class FileChanges(BaseModel):
    """What one commit does to a table."""

    added: list[NewFile] = []
    """They hold the rows that are new or changed."""
    settled: list[NewFile] = []
    """Files of deletes, and data files with rows that `dropped` ones had."""
    dropped: list[str] = []
    touched: dict[str, tuple[str, ...]] = {}
    """The data files that lose rows or are dropped, each with the deletes that it had."""
    removes_rows: bool = False
    replaces_all: bool = False

    @classmethod
    def replacing(cls, files: Iterable[StoredFile], added: list[NewFile]) -> FileChanges:
        """`files` are all that the table has."""
        touched = {file.location: file.deletes for file in files}
        return cls(added=added, dropped=[*touched], touched=touched, replaces_all=True)

    @property
    def is_empty(self) -> bool:
        return not (self.added or self.touched)

    @property
    def written(self) -> list[str]:
        return [file.location for file in self.added + self.settled]


class IcebergTable:
    def __init__(self, table: Table, relation: Relation, source: str) -> None:
        """`source` is the table that is being synced."""
        self.raw, self.relation, self._source = table, relation, source
        self.properties: Mapping[str, str] = table.properties

    @property
    def has_snapshot(self) -> bool:
        return self.raw.current_snapshot() is not None

    @property
    def stamp(self) -> datetime | None:
        """No row has a later `_synced_at` or `_loaded_at`."""
        return datetime.fromisoformat(text) if (text := self.properties.get(STAMP)) else None

    @cached_property
    def schema(self) -> pa.Schema:
        try:
            return arrow_schema(self.raw.schema())
        except ForeignTypeError as error:
            raise self._unusable(f"has {error}", "Drop that column") from None

    def require_columns(self, names: Iterable[str], remedy: str) -> None:
        for name in names:
            if name not in self.schema.names:
                raise self._unusable(f"has no column {name}", f"{remedy}, or drop the table")

    def storage(self, version: int) -> Storage:
        return Storage.of(self.raw, self._source, version)

    def drift(self) -> str | None:
        """How others have changed its rows since our last commit. A compaction changes none."""
        ours, head = self.properties.get(_LAST_SNAPSHOT), self.raw.current_snapshot()
        if ours == (str(head.snapshot_id) if head else None):
            return None
        for snapshot in ancestors_of(head, self.raw.metadata):
            if not snapshot.summary or snapshot.summary.operation != Operation.REPLACE:
                break
            if ours == str(snapshot.parent_snapshot_id):
                return None
        return f"{self.relation} was written to or rolled back after the last sync"

    def files(self, version: int, tenant_column: str | None = None) -> TableFiles:
        """With `tenant_column`, only those that may have rows of this source."""
        files = self._stored_files
        if tenant_column and tenant_column in self.schema.names:
            holds = (self._may_hold(f, tenant_column, self._source) for f, _ in self._data_files)
            files = list(compress(files, holds))
        return TableFiles(self.storage(version), self.schema, files)

    def uncommitted(self, files: Iterable[NewFile]) -> list[StoredFile]:
        return [self._stored(self._for_manifest(file), []) for file in files]

    def bounds(self, file: DataFile | NewFile, column: str) -> tuple[Any, Any]:
        """The lowest and the highest value, each None if unknown."""
        described = file if isinstance(file, DataFile) else self._for_manifest(file)
        field = self.schema.field(column)
        sides = described.lower_bounds or {}, described.upper_bounds or {}
        found = (side.get(field_id(field) or 0) for side in sides)
        lowest, highest = (b if b is None else from_bytes(primitive(field.type), b) for b in found)
        return lowest, highest

    def can_take(self, changes: FileChanges) -> bool:
        """Whether the files that they were worked out from are still as they were."""
        if not (changes.touched or changes.replaces_all):
            return True
        now = {file.file_path: _locations(deletes) for file, deletes in self._data_files}
        return (
            now == changes.touched
            if changes.replaces_all
            else changes.touched.items() <= now.items()
        )

    def schema_with(self, columns: Columns, renamed: Mapping[str, str] = {}) -> Schema:
        """`renamed` gives the new names of columns that stay what they are."""
        metadata = self.raw.metadata
        fields = (
            f.model_copy(update={"name": renamed.get(f.name, f.name)})
            for f in metadata.schema().fields
        )
        schema = evolved(Schema(*fields), metadata.last_column_id, columns)
        known = (each for each in metadata.schemas if each.fields == schema.fields)
        number = max(each.schema_id for each in metadata.schemas) + 1
        return next(known, Schema(*schema.fields, schema_id=number))

    def commit(
        self,
        version: int,
        changes: FileChanges,
        properties: Mapping[str, str],
        *,
        schema: Schema | None = None,
        afresh: bool = False,
    ) -> IcebergTable:
        """Adds a snapshot even if no row changes: a catalog can make a commit depend on no more.

        Raises ConflictError unless the table is still as it was. `afresh` is for the manifests.
        """
        metadata, schema = self.raw.metadata, schema or self.raw.schema()
        self._require_plain()
        storage = self.storage(version)
        writer, head = SnapshotWriter(metadata, schema, storage), metadata.current_snapshot()
        if changes.is_empty and not afresh:
            listed = head.manifests(storage.io) if head else []
            manifests = [m for m in listed if m.has_added_files() or m.has_existing_files()]
        else:
            added = list(map(self._for_manifest, changes.added + changes.settled))
            removed = {*changes.dropped, *self._spent_deletes(changes)}
            manifests = writer.manifests(self._manifests, added, removed, afresh=afresh)
        snapshot = writer.snapshot(manifests, {"ringsync.source": self._source})
        main = metadata.refs.get(MAIN_BRANCH)
        retention = main.model_dump(exclude={"snapshot_id", "snapshot_ref_type"}) if main else {}
        marks = {**properties, _LAST_SNAPSHOT: str(snapshot.snapshot_id)}
        return self._send(
            *self._schema_updates(schema),
            update.AddSnapshotUpdate(snapshot=snapshot),
            update.SetSnapshotRefUpdate(
                ref_name=MAIN_BRANCH,
                type=SnapshotRefType.BRANCH,
                snapshot_id=snapshot.snapshot_id,
                **retention,
            ),
            update.SetPropertiesUpdate(updates=marks),
        )

    def reshape(self, columns: Columns) -> IcebergTable:
        """For a table with no rows, or for columns that are only added."""
        updates = self._schema_updates(self.schema_with(columns))
        return self._send(*updates) if updates else self

    def forget(self, snapshots: Sequence[int]) -> IcebergTable:
        return self._send(update.RemoveSnapshotsUpdate(snapshot_ids=list(snapshots)))

    @cached_property
    def _manifests(self) -> list[Manifest]:
        head, io = self.raw.current_snapshot(), self.raw.io
        found = ThreadEngine(REQUESTS_AT_ONCE).map(
            lambda file: Manifest(file, file.fetch_manifest_entry(io)),
            head.manifests(io) if head else [],
        )
        return sorted(found, key=lambda each: (each.file.sequence_number, each.file.manifest_path))

    @cached_property
    def _data_files(self) -> list[tuple[DataFile, list[DataFile]]]:
        """Each with the files of deletes that apply to it."""
        self._require_plain()
        entries = [entry for manifest in self._manifests for entry in manifest.entries]
        index, afresh = DeleteFileIndex(), "Drop it to load it afresh"
        for entry in entries:
            file = entry.data_file
            if file.content == DataFileContent.EQUALITY_DELETES:
                raise self._unusable("has equality deletes", "Have their engine compact it")
            if file.file_format != FileFormat.PARQUET or len(file.partition):
                raise self._unusable("has files that are partitioned or not Parquet", afresh)
            if file.content == DataFileContent.POSITION_DELETES:
                index.add_delete_file(entry, file.partition)
        data = ((e.sequence_number or 0, e.data_file) for e in entries)
        return [
            (file, list(index.for_data_file(sequence, file, file.partition)))
            for sequence, file in data
            if file.content == DataFileContent.DATA
        ]

    @cached_property
    def _stored_files(self) -> list[StoredFile]:
        return [self._stored(file, deletes) for file, deletes in self._data_files]

    def _stored(self, file: DataFile, deletes: list[DataFile]) -> StoredFile:
        lowest, highest = self.bounds(file, "_token")
        nulls = (file.null_value_counts or {}).get(self.raw.schema().find_field("_token").field_id)
        is_counted = len(deletes) < 2 and all(is_ours(each.file_path) for each in deletes)
        return StoredFile(
            file.file_path,
            file.record_count,
            file.file_size_in_bytes,
            Bounds(lowest if nulls == 0 else None, highest),
            _locations(deletes),
            sum(each.record_count for each in deletes) if is_counted else None,
        )

    def _may_hold(self, file: DataFile, column: str, value: str) -> bool:
        lowest, highest = self.bounds(file, column)
        return bool((lowest or "") <= value <= (highest or value))

    def _spent_deletes(self, changes: FileChanges) -> set[str]:
        """A touched file is dropped, or gets one file with all of its deletes."""
        needed = {
            each.file_path
            for file, deletes in self._data_files
            if file.file_path not in changes.touched
            for each in deletes
        }
        files = (entry.data_file for manifest in self._manifests for entry in manifest.entries)
        return {f.file_path for f in files if f.content != DataFileContent.DATA} - needed

    def _for_manifest(self, file: NewFile) -> DataFile:
        token = self.raw.schema().find_field("_token").field_id
        by_token = (
            order.order_id
            for order in self.raw.metadata.sort_orders
            if [(f.source_id, f.direction.value) for f in order.fields] == [(token, "asc")]
        )
        return file.for_manifest(self.raw.metadata.default_spec_id, next(by_token, None))

    def _schema_updates(self, schema: Schema) -> list[update.TableUpdate]:
        metadata = self.raw.metadata
        if schema.schema_id == metadata.current_schema_id:
            return []
        if metadata.schema_by_id(schema.schema_id):
            return [update.SetCurrentSchemaUpdate(schema_id=schema.schema_id)]
        return [update.AddSchemaUpdate(schema=schema), update.SetCurrentSchemaUpdate(schema_id=-1)]

    def _send(self, *updates: update.TableUpdate) -> IcebergTable:
        table, before = self.raw, self.raw.metadata
        head = before.current_snapshot()
        requirements = (
            update.AssertTableUUID(uuid=before.table_uuid),
            update.AssertRefSnapshotId(ref=MAIN_BRANCH, snapshot_id=head and head.snapshot_id),
            update.AssertCurrentSchemaId(current_schema_id=before.current_schema_id),
            update.AssertLastAssignedFieldId(last_assigned_field_id=before.last_column_id),
        )
        try:
            answer = table.catalog.commit_table(table, requirements, updates)
        except CommitFailedException as error:
            raise ConflictError(
                f"{self._source}: others kept committing to {self.relation} first ({error}). "
                "Run the sync again."
            ) from None
        after = answer.metadata
        if after.properties.get(_DELETES_OLD_METADATA) == "true":
            old, kept = ({e.metadata_file for e in m.metadata_log} for m in (before, after))
            with suppress(OSError):  # It has committed, and they hold no rows.
                self.storage(0).delete(old - kept)
        now = Table(
            table.name(), after, answer.metadata_location, table.io, table.catalog, table.config
        )
        return IcebergTable(now, self.relation, self._source)

    def _require_plain(self) -> None:
        metadata = self.raw.metadata
        if metadata.format_version != 2:
            what = f"has format version {metadata.format_version}, and ringsync writes 2"
            raise self._unusable(what, "Drop it to load it afresh")
        if not metadata.spec().is_unpartitioned():
            raise self._unusable("has been partitioned", "Drop its partition fields")

    def _unusable(self, what: str, remedy: str) -> UsageError:
        return UsageError(f"{self._source}: {self.relation} {what}. Nothing was loaded. {remedy}.")


def _locations(files: Iterable[DataFile]) -> tuple[str, ...]:
    return tuple(sorted(file.file_path for file in files))
