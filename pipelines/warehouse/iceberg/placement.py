"""A first load: the tasks that read Cassandra write the table's files, and nothing is staged."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

import pyarrow as pa
from pydantic import BaseModel

from pipelines.rows.layout import Layout
from pipelines.rows.sealing import KeySeal
from pipelines.warehouse.destination import Placed
from pipelines.warehouse.errors import SettingsChangedError, WarehouseError
from pipelines.warehouse.iceberg.files.new_rows import as_new_rows
from pipelines.warehouse.iceberg.files.storage import Storage
from pipelines.warehouse.iceberg.files.writing import NewFile, write_data
from pipelines.warehouse.iceberg.tables.table import IcebergTable
from pipelines.warehouse.model import ChangeSet, StagedFile


class _PlacedFile(BaseModel):
    table: str
    file: NewFile


@dataclass(frozen=True)
class FirstLoad:
    """Rows that are set aside, or whose numbers need other scales, are left for the load."""

    layout: Layout
    storage: Storage
    schema: pa.Schema
    table: str
    stamp: datetime

    @classmethod
    def into(cls, table: IcebergTable, layout: Layout, stamp: datetime) -> FirstLoad:
        return cls(layout, table.storage(0), table.schema, _identity(table), stamp)

    def __call__(self, rows: Iterable[pa.RecordBatch]) -> tuple[list[Placed], list[pa.RecordBatch]]:
        others = list[pa.RecordBatch]()
        with self.storage.reaching():
            is_sorted = not KeySeal(self.layout.target).partition
            files = write_data(
                self.storage, self.schema, self._stored(rows, others), is_sorted=is_sorted
            )
        notes = (_PlacedFile(table=self.table, file=file).model_dump_json() for file in files)
        return [
            Placed(StagedFile(file.location, file.rows, note), file.size)
            for file, note in zip(files, notes, strict=True)
        ], others

    def _stored(
        self, rows: Iterable[pa.RecordBatch], others: list[pa.RecordBatch]
    ) -> Iterator[pa.RecordBatch]:
        for batch in rows:
            stored, is_left = as_new_rows(batch, self.layout, self.schema, self.stamp)
            if is_left.any():
                others.append(batch.filter(is_left))
                stored = stored.filter(~is_left)
            yield stored


def placed_files(table: IcebergTable, changes: ChangeSet, source: str) -> Sequence[NewFile]:
    """Those of the change set, once it is certain that they are there and fit the table."""
    notes = [_PlacedFile.model_validate_json(file.placed) for file in changes.rows if file.placed]
    if not notes:
        return []
    if table.has_snapshot or any(note.table != _identity(table) for note in notes):
        raise SettingsChangedError(
            f"{source}: {table.relation} was created again or altered after its rows were read. "
            "Nothing was loaded. Run the sync again."
        )
    storage = table.storage(0)
    sizes = storage.sizes(storage.data_folder)
    for file in (note.file for note in notes):
        if sizes.get(file.location) != file.size:
            raise WarehouseError(
                f"{source}: {file.location} was written for this load, and is gone. Nothing was "
                "loaded. Check that nothing removes new files there, and run the sync again."
            )
    return [note.file for note in notes]


def _identity(table: IcebergTable) -> str:
    return f"{table.raw.metadata.table_uuid}/{table.raw.metadata.current_schema_id}"
