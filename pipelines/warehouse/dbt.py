"""The loaded tables as a dbt sources file."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from pipelines.config import Config
from pipelines.rows.target import TargetName
from pipelines.warehouse.snowflake.account import account_object
from pipelines.warehouse.sql.dialect import DUCKDB, SNOWFLAKE
from pipelines.warehouse.sql.names import Relations


def dbt_sources(
    config: Config, tables: Iterable[str], asset_key: Callable[[str], list[str]]
) -> dict[str, Any]:
    """One source for each schema. Names are quoted, so that reserved words work too.

    Many engines read Iceberg, so there the adapter's own quoting holds.
    """
    snowflake = config.warehouse.snowflake
    dialect = SNOWFLAKE if snowflake else DUCKDB
    # Otherwise the database is the file or the catalog that dbt's profile opens.
    database = {"database": account_object(snowflake.database)[1:-1]} if snowflake else {}
    quoted = dict.fromkeys(("database", "schema", "identifier"), True)
    quoting = {} if config.warehouse.iceberg else {"quoting": quoted}
    schemas: dict[str, dict[str, dict[str, Any]]] = {}
    for table in sorted(tables):
        settings = config.table(table)
        relations = Relations.of(TargetName.of(settings, table))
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
                **database,
                "schema": dialect.relation_name(schema),
                **quoting,
                "tables": [
                    {"name": name, "identifier": dialect.relation_name(name), **entry}
                    for name, entry in entries.items()
                ],
            }
            for schema, entries in sorted(schemas.items())
        ],
    }
