"""For checks, most of which go by the columns alone: a table is filled once a query names it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from bulk_io.ring import TokenRange
from pipelines.rows.layout import Layout
from pipelines.warehouse.iceberg.files.reading import RowGroup
from pipelines.warehouse.iceberg.merging.choosing import Choice, pick
from pipelines.warehouse.iceberg.merging.workspace import Workspace, open_workspace
from pipelines.warehouse.iceberg.tables.ledgers import other_ledgers
from pipelines.warehouse.iceberg.tables.target_tables import TargetTables
from pipelines.warehouse.sql.session import Parameters


@contextmanager
def open_lazy_workspace(tables: TargetTables, layout: Layout) -> Iterator[Workspace]:
    with open_workspace(tables.name.source, _LazyWorkspace) as session:
        session.add_lazily(tables, layout)
        yield session


def _all_keys(group: RowGroup) -> Choice:
    return Choice(group.present, needs_values=False)


class _LazyWorkspace(Workspace):
    def add_lazily(self, tables: TargetTables, layout: Layout) -> None:
        self._unfilled, self._layout = {}, layout
        for table in tables.tables.values():
            if table.has_snapshot:
                self.add_table(table.relation, table.schema)
                self._unfilled[self.name(table.relation)] = table
        if tables.name.is_shared:
            others = other_ledgers(tables.properties, tables.name.source).values()
            layouts = (each.layout for each in others if each.layout)
            self.add_ledgers(tables.name, tables.stored.ledger, layouts)

    def fetch(self, sql: str, parameters: Parameters = ()) -> list[tuple[Any, ...]]:
        for name in list(getattr(self, "_unfilled", ())):
            if sql.startswith("SELECT") and name in sql:
                table, loaded = self._unfilled.pop(name), {c.name for c in self._layout.columns}
                others = [column for column in table.schema.names if column not in loaded]
                stored = table.files(0)
                self.fill(table.relation, stored, pick(stored, _all_keys, TokenRange(), others))
        return super().fetch(sql, parameters)
