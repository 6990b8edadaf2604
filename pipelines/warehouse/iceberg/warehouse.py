"""`Destination` and its capabilities, for an Iceberg catalog."""

from __future__ import annotations

import json
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any
from uuid import uuid4

import pyarrow as pa
from pyiceberg.schema import Schema

from bulk_io.engines import Engine, ThreadEngine
from bulk_io.ring import TokenRange
from pipelines.config.iceberg import IcebergConfig
from pipelines.rows.erasures import Erasure
from pipelines.rows.layout import Layout, lay_out
from pipelines.rows.preparation import Preparation
from pipelines.rows.target import Target, TargetName
from pipelines.warehouse.destination import Placer
from pipelines.warehouse.gaps import Gap
from pipelines.warehouse.iceberg import erasing, inspection
from pipelines.warehouse.iceberg.files.types import evolved, stored_types
from pipelines.warehouse.iceberg.load import Loading
from pipelines.warehouse.iceberg.placement import FirstLoad
from pipelines.warehouse.iceberg.tables import ledgers
from pipelines.warehouse.iceberg.tables.catalog import Lake, open_lake
from pipelines.warehouse.iceberg.tables.table import FileChanges, IcebergTable
from pipelines.warehouse.iceberg.tables.target_tables import TargetTables, despite_conflicts
from pipelines.warehouse.migrate.inspection import full_load_reason, outlook_of
from pipelines.warehouse.model import (
    Applied,
    ChangeSet,
    ErasedPartitions,
    Erasing,
    HistoryEntry,
    Ledger,
    Outlook,
    Remnant,
    Removals,
    TableStatus,
)
from pipelines.warehouse.read_back import as_prepared, as_slices
from pipelines.warehouse.sql.dialect import ICEBERG
from pipelines.warehouse.sql.drift import changed_columns
from pipelines.warehouse.sql.names import Relation, Relations
from pipelines.warehouse.transaction import require_same_settings

_turns = defaultdict[tuple[str, Relation], threading.RLock](threading.RLock)
"""Tenants of one table that this process syncs at once would only spoil each other's commits."""


def _on_threads(_: int) -> Engine:
    return ThreadEngine()


@dataclass(frozen=True)
class IcebergWarehouse:
    config: IcebergConfig
    engine_for: Callable[[int], Engine] = field(default=_on_threads, compare=False, repr=False)

    dialect = ICEBERG

    def on(self, engine_for: Callable[[int], Engine]) -> IcebergWarehouse:
        return replace(self, engine_for=engine_for)

    def lake(self, label: str, *, writes: bool = False) -> AbstractContextManager[Lake]:
        return open_lake(self.config, label, writes=writes)

    def ledger(self, name: TargetName) -> Ledger:
        return self._stored(name).ledger

    def preparation(self, target: Target) -> Preparation:
        return Preparation(self._layout(target))

    def preparation_as_loaded(self, target: Target) -> Preparation:
        with self.lake(target.name.source) as lake:
            tables = TargetTables.whole(lake, target.name)
            return Preparation(inspection.as_loaded(tables, self._layout(target)))

    def outlook(self, target: Target, ledger: Ledger, as_of: int) -> Outlook:
        layout, before = self._layout(target), ledger.layout
        with self.lake(target.name.source) as lake:
            tables = TargetTables.whole(lake, target.name)
            inspection.check_target(tables, layout)
            # Publishing what a dead run had left may just have shown the need for a full load.
            needs = ledger.needs_full_load or tables.stored.needs_full_load
            reason = full_load_reason(tables, layout, replace(ledger, needs_full_load=needs))
            if reason or before is None:
                return Outlook(reason, has_expired_slices=False)
            if drifted := changed_columns(tables, target.name, before) or tables.drift():
                return Outlook(None, has_expired_slices=False, drift=drifted)
        # Whether a TTL has only changed a row, and not removed it, is for tasks to find out.
        return outlook_of(layout, before, as_of, has_expired_slices=before.has_expiry_by(as_of))

    def expired_slices(self, target: Target, as_of: int) -> Iterator[pa.RecordBatch]:
        with self.lake(target.name.source) as lake:
            tables = TargetTables.whole(lake, target.name)
            keys = inspection.expired_keys(tables, target, as_of, self.engine_for)
        return as_slices(keys, target)

    def placer(self, target: Target) -> Placer | None:
        layout = self._layout(target)

        def prepare(lake: Lake) -> Placer | None:
            tables = TargetTables.whole(lake, target.name)
            if tables.has_rows or target.name.is_shared:
                return None
            tables.require_own(layout)
            tables.create(layout)
            table = tables.public.reshape(stored_types(layout.table_columns))
            return FirstLoad.into(table, layout, tables.next_stamp())

        with self.lake(target.name.source, writes=True) as lake:
            return despite_conflicts()(prepare, lake)

    def apply(self, target: Target, changes: ChangeSet) -> Applied:
        layout, name = self._layout(target), target.name
        require_same_settings(layout, changes)
        turn = _turns[self.config.place, Relations.of(name).public]
        with turn, self.lake(name.source, writes=True) as lake:
            return Loading(lake, layout, changes, self.engine_for).apply()

    def removals(self, target: Target, changes: ChangeSet) -> Removals | None:
        with self.lake(target.name.source) as lake:
            return Loading(lake, self._layout(target), changes, self.engine_for).rehearse()

    def history(self, name: TargetName, limit: int = 20) -> list[HistoryEntry]:
        # A step that is retried takes its own entry for proof that readers have its events.
        with self.lake(name.source) as lake:
            return TargetTables.whole(lake, name).stored.history[:limit]

    def status(self, name: TargetName) -> TableStatus:
        stored = self._stored(name)
        last = next(iter(stored.history), None)
        return TableStatus(stored.ledger, stored.live_rows, stored.refused, last)

    def gaps(self, name: TargetName, *, acknowledge: bool = False) -> list[Gap]:
        def close(lake: Lake) -> list[Gap]:
            tables = TargetTables.whole(lake, name)
            if (stored := tables.stored).gaps:
                tables.amend(stored.amended(gaps=[]))
            return stored.gaps

        if not acknowledge:
            return self._stored(name).gaps
        with self.lake(name.source) as lake:
            return despite_conflicts()(close, lake)

    def rows(self, target: Target, tokens: TokenRange) -> Iterator[pa.RecordBatch]:
        layout = self._layout(target)
        with self.lake(target.name.source) as lake:
            stored = inspection.live_batches(TargetTables(lake, target.name), layout, tokens)
            yield from as_prepared(stored, layout, tokens)

    def erasures(self, name: TargetName) -> list[Erasure]:
        with self.lake(name.source) as lake:
            return erasing.read_erasures(lake, name)

    def erase(self, target: Target, changes: ChangeSet, erased: ErasedPartitions) -> Erasing:
        with self.lake(target.name.source, writes=True) as lake:
            layout = self._layout(target)
            return erasing.Eraser(lake, layout, changes, erased, self.engine_for).erase()

    def scrub(self, name: TargetName) -> list[Remnant]:
        with self.lake(name.source, writes=True) as lake:
            return erasing.scrub(lake, name)

    def stored_columns(self, name: TargetName) -> list[str] | None:
        with self.lake(name.source) as lake:
            table = TargetTables(lake, name).tables.get("public")
            return list(table.schema.names) if table and table.has_snapshot else None

    def loaded_besides(
        self, tables: Collection[str], name_of: Callable[[str], TargetName | None]
    ) -> list[str]:
        """Only the tables that such a source could have been loaded into are looked at."""

        def relation_of(source: str) -> Relation | None:
            return Relations.of(name).public if (name := name_of(source)) else None

        with self.lake("ledgers") as lake:
            namesakes = {str(relation) for relation in lake.relations()}.difference(tables)
            tenants = (source for source in tables if (name := name_of(source)) and name.is_shared)
            found = set[str]()
            for relation in set(map(relation_of, (*namesakes, *tenants))):
                if relation and (table := lake.find(relation)):
                    sources = ledgers.versions(table.properties)
                    found.update(source for source in sources if relation_of(source) == relation)
        return sorted(found.difference(tables))

    def metadata_file(self, relation: Relation) -> str | None:
        with self.lake(str(relation)) as lake:
            return table.metadata_location if (table := lake.find(relation)) else None

    def how_to_forget(self, name: TargetName) -> str:
        table = Relations.of(name).public
        return f"remove the property {ledgers.property_of(name.source)} of the table {table}"

    def query(self, sql: str) -> Iterator[pa.RecordBatch]:
        """It runs in DuckDB, on a private copy of the tables that it names."""
        from pipelines.warehouse.iceberg.merging.workspace import open_workspace

        with self.lake("query") as lake, open_workspace("query") as session:
            [(tree,)] = session.fetch(
                "SELECT CAST(JSON_SERIALIZE_SQL(?::VARCHAR) AS VARCHAR)", [sql]
            )
            for relation in set(_named_tables(json.loads(tree))):
                if table := lake.find(relation):
                    session.create_schema(relation.schema)
                    with session.showing(table.scan().to_arrow_batch_reader()) as rows:
                        session.execute(f"CREATE TABLE {session.name(relation)} AS FROM {rows}")
            yield from session.stream_losslessly(sql)

    def check(self, schemas: Sequence[str]) -> None:
        """In each namespace, it creates a table, commits to it and drops it."""
        with self.lake("warehouse", writes=True) as lake:
            next(lake.relations(), None)  # The namespaces of a pattern are not known yet.
            for schema in schemas:
                relation = Relation(schema, f"ringsync_check_{uuid4().hex}")
                columns = evolved(Schema(), 0, {"_token": pa.int64()})
                table = IcebergTable(lake.create(relation, columns, {}), relation, "warehouse")
                try:
                    table.commit(0, FileChanges(), {})
                finally:
                    table.raw.catalog.drop_table(table.raw.name())
                    if relation.table in (location := table.raw.location()):
                        table.storage(0).remove_folder(location)

    def _layout(self, target: Target) -> Layout:
        return lay_out(target, self.dialect)

    def _stored(self, name: TargetName) -> ledgers.StoredLedger:
        with self.lake(name.source) as lake:
            return TargetTables(lake, name).stored


def _named_tables(node: Any) -> Iterator[Relation]:
    """In DuckDB's tree of a query."""
    if isinstance(node, dict):
        if node.get("type") == "BASE_TABLE" and node.get("schema_name"):
            yield Relation(node["schema_name"], node["table_name"])
        node = list(node.values())
    for child in node if isinstance(node, list) else ():
        yield from _named_tables(child)
