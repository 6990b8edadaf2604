"""Which settings of a table go together, and which go with its primary key."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from typing import TYPE_CHECKING

from bulk_io.errors import UsageError
from bulk_io.ring import Partitioner
from bulk_io.schema import TableSchema
from pipelines.config.source import SourceConfig
from pipelines.config.warehouse import WarehouseConfig

if TYPE_CHECKING:
    from pipelines.config import TableConfig


def check_table(table: TableConfig) -> None:
    if table.into and table.is_pattern and not table.tenant_column:
        raise ValueError("a pattern with `into` needs a `tenant_column`, such as `tenant`.")
    if table.tenant_column and not table.into:
        raise ValueError("`tenant_column` needs `into`, the table that the tenants share.")
    if table.mode == "history" and table.apply == "deferred":
        raise ValueError("`mode: history` needs `apply: in_place`.")
    if table.keep is not None and table.mode == "mirror" and not table.changelog:
        raise ValueError(
            "`keep` bounds retained rows, past versions and events, and a mirror with no "
            "`changelog` has none."
        )
    if table.changelog and table.transform:
        raise ValueError(
            "`changelog` cannot go with `transform`: it would show the values that the "
            "transform masks or drops. Use `columns` to keep values out, and transform the "
            "table in the warehouse."
        )


def check_sharing(tables: Iterable[TableConfig]) -> None:
    """Entries may load one warehouse table only as its tenants, and must keep it the same way."""
    shared: dict[str, tuple[TableConfig, object]] = {}
    for table in tables:
        form = (table.tenant_column, table.mode, table.apply)
        first, first_form = shared.setdefault(table.warehouse_name.lower(), (table, form))
        if first is not table and not (table.tenant_column and form == first_form):
            raise ValueError(
                f"{first.name} and {table.name} would load into one warehouse table. Give one "
                "another `into`, or give both the same `tenant_column`, `mode` and `apply`."
            )


def check_source(table: TableConfig, source: SourceConfig) -> None:
    if not source.backups and (table.changelog is True or table.schedule == "on_backup"):
        setting = "changelog: true" if table.changelog is True else "schedule: on_backup"
        raise ValueError(f"{table.name} has `{setting}`, which needs `source.backups`.")
    if table.logs_every_write and not source.sidecar:
        raise ValueError(
            f"{table.name} has `changelog: every_write`, which needs `source.sidecar`."
        )


def check_warehouse(table: TableConfig, warehouse: WarehouseConfig) -> None:
    if warehouse.iceberg and table.apply == "deferred":
        raise ValueError(
            f"{table.name} has `apply: deferred`, which Iceberg has no use for: its position "
            "deletes already put off the rewriting of files. Remove that setting."
        )


def check_key(
    table: str,
    schema: TableSchema,
    partitioner: Partitioner,
    withholds: Callable[[str], bool],
    hashed: Collection[str],
    *,
    changelog: bool,
) -> None:
    """Needs the table's schema, so it runs with the sync and not when the file is loaded."""
    for column in schema.primary_key:
        if withholds(column.name):
            raise UsageError(
                f"{table}: {column.name} is part of the primary key, so it cannot be left out. "
                "Load it, and to hide its values list it under columns.hash."
            )
    for column in schema.partition_key:
        if partitioner is Partitioner.BYTE_ORDERED and column.name in hashed:
            raise UsageError(
                f"{table}: the partition key column {column.name} cannot be hashed under "
                "ByteOrderedPartitioner, whose tokens are the keys themselves and stand in the "
                "ledger. Load it in clear and restrict it in the warehouse."
            )
    for column in schema.clustering:
        if changelog and column.name in hashed:
            raise UsageError(
                f"{table}: the clustering column {column.name} cannot be hashed along with "
                "`changelog`, since a range deletion means nothing without its order. "
                "Give up one of the two."
            )
