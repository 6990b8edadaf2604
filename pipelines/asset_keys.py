"""The key of a warehouse table's asset, for tools that name it without importing Dagster."""

from __future__ import annotations

from pipelines.config import Config


def in_cluster(config: Config, *parts: str) -> list[str]:
    return [config.dagster.name, *parts] if config.dagster.name else list(parts)


def warehouse_key(config: Config, table: str) -> list[str]:
    """For one cluster, this is the key that dagster-dbt gives a source."""
    return in_cluster(config, *(config.table(table).into or table).split("."))
