"""The loaded tables as a dbt sources file."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from pipelines.config import Config
from pipelines.warehouse.dialect import DUCKDB, SNOWFLAKE
from pipelines.warehouse.factory import target_name
from pipelines.warehouse.names import Relations
from pipelines.warehouse.snowflake_sql import account_object


def dbt_sources(
    config: Config, tables: Iterable[str], asset_key: Callable[[str], list[str]]
) -> dict[str, Any]:
    """One source for each schema. Names are quoted, so that reserved words work too."""
    dialect = SNOWFLAKE if config.warehouse.snowflake else DUCKDB
    schemas: dict[str, dict[str, dict[str, Any]]] = {}
    for table in sorted(tables):
        settings = config.table(table)
        relations = Relations.of(target_name(settings, table))
        public, origin = relations.public, settings.name if settings.tenant_column else table
        entries = schemas.setdefault(public.schema, {})
        entries[public.table] = {
            "description": f"The rows of {origin} in Cassandra.",
            "config": {"meta": {"dagster": {"asset_key": asset_key(table)}}},
        }
        if settings.changelog:
            entries[relations.changelog.table] = {"description": f"The changes to {origin}."}
        if settings.quarantine:
            entries[relations.quarantine.table] = {"description": f"Refused rows of {origin}."}
    return {
        "version": 2,
        "sources": [
            {
                "name": schema,
                "database": _database(config),
                "schema": dialect.stored_name(schema),
                "quoting": {"database": True, "schema": True, "identifier": True},
                "tables": [
                    {"name": name, "identifier": dialect.stored_name(name), **entry}
                    for name, entry in entries.items()
                ],
            }
            for schema, entries in sorted(schemas.items())
        ],
    }


def _database(config: Config) -> str:
    if (snowflake := config.warehouse.snowflake) is None:
        assert config.warehouse.duckdb is not None
        return config.warehouse.duckdb.name.partition(".")[0]
    return account_object(snowflake.database)[1:-1]
