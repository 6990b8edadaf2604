"""Snowflake's spelling of names and text, and the SQL that sets an account up for ringsync."""

from __future__ import annotations

import re

from pipelines.config import Config
from pipelines.config.warehouse import SnowflakeConfig
from pipelines.warehouse.dialect import SNOWFLAKE, quote
from pipelines.warehouse.names import OWN_SCHEMA


def literal(text: str) -> str:
    """For the few places that take no bound value, such as file names."""
    return "'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


def account_object(name: str) -> str:
    """A database, role, user or stage, resolved as Snowflake resolves it at sign-in."""
    if re.fullmatch(r'"(?:[^"]|"")+"', name):
        return name
    return quote(name.upper() if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_$]*", name) else name)


def setup_sql(config: Config, snowflake: SnowflakeConfig) -> str:
    """The least that a role needs to sync these tables. For an administrator to run."""
    database, warehouse, user = map(
        account_object, (snowflake.database, snowflake.warehouse, snowflake.user)
    )
    role = account_object(snowflake.role or "RINGSYNC")
    keyspaces = sorted({(table.into or table.name).partition(".")[0] for table in config.tables})
    named = [keyspace for keyspace in keyspaces if not re.search(r"[*?\[]", keyspace)]
    lines = [
        "-- Run this as a role that may create roles, users and databases.",
        f"CREATE ROLE IF NOT EXISTS {role};",
        f"CREATE DATABASE IF NOT EXISTS {database};",
        f"GRANT USAGE ON WAREHOUSE {warehouse} TO ROLE {role};",
        f"GRANT USAGE ON DATABASE {database} TO ROLE {role};",
    ]
    if named != keyspaces:
        lines.append("-- A pattern can match keyspaces that do not exist yet.")
        lines.append(f"GRANT CREATE SCHEMA ON DATABASE {database} TO ROLE {role};")
    for name in (OWN_SCHEMA, *named):
        schema = f"{database}.{SNOWFLAKE.identifier(name)}"
        rights = "CREATE STAGE" if name == OWN_SCHEMA else "CREATE VIEW"
        lines.append(f"CREATE SCHEMA IF NOT EXISTS {schema};")
        lines.append(f"GRANT USAGE, CREATE TABLE, {rights} ON SCHEMA {schema} TO ROLE {role};")
    if snowflake.external_stage:
        parts = [account_object(part) for part in snowflake.external_stage.name.split(".")]
        lines.append(f"GRANT USAGE ON DATABASE {parts[0]} TO ROLE {role};")
        lines.append(f"GRANT USAGE ON SCHEMA {'.'.join(parts[:2])} TO ROLE {role};")
        lines.append(f"GRANT USAGE ON STAGE {'.'.join(parts)} TO ROLE {role};")
    lines += [
        f"CREATE USER IF NOT EXISTS {user} TYPE = SERVICE DEFAULT_ROLE = {role};",
        f"GRANT ROLE {role} TO USER {user};",
    ]
    if snowflake.private_key_file:
        lines.append("-- Put in the public key, without its BEGIN and END lines:")
        lines.append(f"-- ALTER USER {user} SET RSA_PUBLIC_KEY = '...';")
    return "\n".join(lines) + "\n"
