"""Writes the manifests of a new snapshot. PyIceberg's own way cannot add files of deletes."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Final, NamedTuple

from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    ManifestContent,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestFile,
    ManifestWriterV2,
    write_manifest_list,
)
from pyiceberg.schema import Schema
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import (
    Operation,
    Snapshot,
    SnapshotSummaryCollector,
    Summary,
    update_snapshot_summaries,
)

from pipelines.warehouse.iceberg.files.storage import Storage

_CODEC: Final = "deflate"
_ENTRIES_IN_A_MANIFEST = 1000
_MOST_SMALL_MANIFESTS = 4


class Manifest(NamedTuple):
    file: ManifestFile
    entries: list[ManifestEntry]
    """The live ones."""


class _DeleteManifestWriter(ManifestWriterV2):
    def content(self) -> ManifestContent:
        return ManifestContent.DELETES

    @property
    def _meta(self) -> dict[str, str]:
        return super()._meta | {"content": "deletes"}


class SnapshotWriter:
    """For the snapshot that follows the current one."""

    def __init__(self, metadata: TableMetadata, schema: Schema, storage: Storage) -> None:
        self._metadata, self._schema, self._storage = metadata, schema, storage
        self._id, self._changed = metadata.new_snapshot_id(), SnapshotSummaryCollector()
        self._removes = False

    def manifests(
        self,
        current: Sequence[Manifest],
        added: Sequence[DataFile],
        removed: Collection[str],
        *,
        afresh: bool = False,
    ) -> list[ManifestFile]:
        """With `afresh`, none stays: they may still describe files that were removed earlier."""
        kept = []
        for content in ManifestContent:
            own = [each for each in current if each.file.content == content and each.entries]
            small = sum(len(each.entries) < _ENTRIES_IN_A_MANIFEST // 2 for each in own)
            merged = _ENTRIES_IN_A_MANIFEST // 2 if small >= _MOST_SMALL_MANIFESTS else 0
            entries = [
                ManifestEntry.from_args(status=ManifestEntryStatus.ADDED, data_file=file)
                for file in added
                if (file.content == DataFileContent.DATA) == (content == ManifestContent.DATA)
            ]
            new = {entry.data_file.file_path for entry in entries}
            for manifest in own:
                is_touched = any(e.data_file.file_path in removed for e in manifest.entries)
                if afresh or is_touched or len(manifest.entries) < merged:
                    entries += manifest.entries
                else:
                    kept.append(manifest.file)
            kept += self._write(content, entries, new, removed)
        return kept

    def snapshot(self, manifests: list[ManifestFile], notes: Mapping[str, str]) -> Snapshot:
        metadata, storage = self._metadata, self._storage
        parent, sequence = metadata.current_snapshot(), metadata.next_sequence_number()
        location, parent_id = storage.new_location("-list.avro"), metadata.current_snapshot_id
        output = storage.io.new_output(location)
        with write_manifest_list(2, output, self._id, parent_id, sequence, _CODEC) as writer:
            writer.add_manifests(manifests)
        # Another engine's compaction looks for deletes that it has missed only in an `overwrite`.
        operation = Operation.OVERWRITE if self._removes else Operation.APPEND
        summary = Summary(operation, **self._changed.build(), **notes)
        return Snapshot(
            snapshot_id=self._id,
            parent_snapshot_id=parent_id,
            sequence_number=sequence,
            manifest_list=location,
            summary=update_snapshot_summaries(summary, parent.summary if parent else None),
            schema_id=self._schema.schema_id,
        )

    def _write(
        self,
        content: ManifestContent,
        entries: list[ManifestEntry],
        new: Collection[str],
        removed: Collection[str],
    ) -> Iterator[ManifestFile]:
        kind = ManifestWriterV2 if content == ManifestContent.DATA else _DeleteManifestWriter
        spec, schema, storage = self._metadata.spec(), self._schema, self._storage
        for first in range(0, len(entries), _ENTRIES_IN_A_MANIFEST):
            output = storage.io.new_output(storage.new_location(".avro"))
            with kind(spec, schema, output, self._id, _CODEC) as writer:
                for entry in entries[first : first + _ENTRIES_IN_A_MANIFEST]:
                    file = entry.data_file
                    if file.file_path in new:
                        writer.add(entry)
                        self._changed.add_file(file, schema, spec)
                        self._removes |= content == ManifestContent.DELETES
                    elif file.file_path in removed:
                        writer.delete(_without_values(entry))
                        self._changed.remove_file(file, schema, spec)
                        self._removes = True
                    else:
                        writer.existing(entry)
            yield writer.to_manifest_file()


def _without_values(entry: ManifestEntry) -> ManifestEntry:
    """A removed file stays listed for as long as its manifest does. Its bounds may be private."""
    if (file := entry.data_file).content != DataFileContent.DATA:
        return entry
    facts = (
        "content",
        "file_path",
        "file_format",
        "partition",
        "record_count",
        "file_size_in_bytes",
    )
    return ManifestEntry.from_args(
        status=entry.status,
        sequence_number=entry.sequence_number,
        file_sequence_number=entry.file_sequence_number,
        data_file=DataFile.from_args(**{fact: getattr(file, fact) for fact in facts}),
    )
