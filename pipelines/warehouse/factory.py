"""From ringsync.yaml to a warehouse and its targets."""

from __future__ import annotations

import os

from bulk_io.ring.model import Partitioner
from bulk_io.schema.table import TableSchema
from pipelines.config import TableConfig
from pipelines.config.warehouse import WarehouseConfig
from pipelines.warehouse.model import ColumnRules, Target, TargetName
from pipelines.warehouse.protocol import Warehouse


def open_warehouse(config: WarehouseConfig) -> Warehouse:
    """Connects to nothing yet, and imports only the driver that is needed."""
    if config.snowflake is not None:
        from pipelines.warehouse.snowflake import SnowflakeWarehouse

        return SnowflakeWarehouse(config.snowflake)
    from pipelines.warehouse.duckdb import DuckDbWarehouse

    assert config.duckdb is not None
    return DuckDbWarehouse(config.duckdb)


def place_of(config: WarehouseConfig) -> str:
    """Equal for two configurations that load into one database."""
    if snowflake := config.snowflake:
        return f"{snowflake.account}/{snowflake.database}".lower()
    return os.path.realpath(config.duckdb or "")


def target_name(table: TableConfig, source: str) -> TargetName:
    """`source` is the `keyspace.table` that the entry names or matches."""
    return TargetName(source, table.into, table.tenant_column)


def target_for(table: TableConfig, schema: TableSchema, partitioner: Partitioner) -> Target:
    columns = table.columns
    return Target(
        name=target_name(table, schema.qualified_name),
        source=schema,
        partitioner=partitioner,
        mode=table.mode,
        apply=table.apply,
        changelog=table.changelog,
        columns=ColumnRules(
            include=columns.include,
            exclude=columns.exclude,
            hash=columns.hash,
            hash_key=columns.secret_key(),
            types=columns.types,
            rename=columns.rename,
        ),
        quarantine=table.quarantine,
        transform=table.transform,
    )
