"""From the `warehouse` section of ringsync.yaml to a destination."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bulk_io.extras import needing
from pipelines.config.iceberg import IcebergConfig
from pipelines.config.warehouse import WarehouseConfig
from pipelines.warehouse.destination import Destination

if TYPE_CHECKING:
    from pipelines.warehouse.iceberg.warehouse import IcebergWarehouse


def open_warehouse(config: WarehouseConfig) -> Destination:
    """Connects to nothing yet, and imports only the driver that is needed."""
    if config.snowflake is not None:
        with needing("snowflake"):
            from pipelines.warehouse.snowflake.warehouse import SnowflakeWarehouse

        return SnowflakeWarehouse(config.snowflake)
    if config.iceberg is not None:
        return open_iceberg(config.iceberg)
    from pipelines.warehouse.duckdb.warehouse import DuckDbWarehouse

    assert config.duckdb is not None
    return DuckDbWarehouse(config.duckdb)


def open_iceberg(config: IcebergConfig) -> IcebergWarehouse:
    with needing("iceberg"):
        from pipelines.warehouse.iceberg.warehouse import IcebergWarehouse

    return IcebergWarehouse(config)
