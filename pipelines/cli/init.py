"""`ringsync init`: a configuration from a live cluster."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bulk_io.errors import UsageError
from pipelines.cli.table_options import DEFAULT_CONFIG, ConfigFile

if TYPE_CHECKING:
    from pipelines.config import Config


def _name_option(help_text: str, *names: str) -> Any:
    return typer.Option(*names, metavar="NAME", help=help_text)


def _file_option(help_text: str) -> Any:
    return typer.Option(metavar="FILE", help=help_text, resolve_path=True)


def init(
    sidecars: Annotated[
        list[str] | None, typer.Argument(metavar="SIDECAR_URL", help="One node's is enough.")
    ] = None,
    config_file: ConfigFile = DEFAULT_CONFIG,
    tables: Annotated[
        list[str] | None,
        _name_option("keyspace.table, or a pattern. Repeatable. By default, all.", "--table"),
    ] = None,
    tenants: Annotated[
        list[str] | None,
        _name_option("A pattern to keep as it is, so that it finds later tables.", "--tenants"),
    ] = None,
    datacenter: Annotated[str | None, _name_option("By default, that of the Sidecar.")] = None,
    role: Annotated[str | None, _name_option("The Cassandra role to act as.")] = None,
    token_file: Annotated[Path | None, _file_option("A bearer token for the Sidecar.")] = None,
    ca: Annotated[Path | None, _file_option("The authority of the Sidecars' certificates.")] = None,
    cert: Annotated[Path | None, _file_option("Our certificate, for mutual TLS.")] = None,
    key: Annotated[Path | None, _file_option("Its key.")] = None,
    snowflake: Annotated[
        str | None, _name_option("Load this Snowflake account, not DuckDB.")
    ] = None,
    iceberg: Annotated[
        str | None,
        typer.Option(metavar="PLACE", help="Load Iceberg tables in this directory or bucket."),
    ] = None,
    database: Annotated[str, _name_option("Snowflake's database.")] = "CASSANDRA",
    warehouse: Annotated[str, _name_option("Snowflake's virtual warehouse.")] = "COMPUTE_WH",
    sql: Annotated[
        bool, typer.Option("--sql", help="Only print Snowflake's SQL for the existing file.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing file.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Write ringsync.yaml for a live cluster, and print the SQL that Snowflake needs."""
    from pipelines.config import load_config

    result: dict[str, Any] = {"config": str(config_file)}
    if not sql:
        from bulk_io.reader import whole_file
        from pipelines.config.draft import draft_config

        if not sidecars:
            raise UsageError("Name a Sidecar, as in `ringsync init http://cassandra-1:9043`.")
        if config_file.exists() and not force:
            raise UsageError(f"{config_file} exists. Name another with -c, or pass --force.")
        tls = _given(ca=ca, cert=cert, key=key)
        source = _given(
            sidecar=sidecars, datacenter=datacenter, role=role, token_file=token_file, tls=tls
        )
        destination = _warehouse(snowflake, iceberg, database, warehouse)
        draft = draft_config(source, destination, tables or [], tenants or [])
        with whole_file(config_file) as file:
            file.write(draft.text.encode())
        result |= {
            "datacenter": draft.datacenter,
            "tables": draft.tables,
            "left_out": draft.left_out,
        }

    config = load_config(config_file)
    account = config.warehouse.snowflake
    result["sql"] = _snowflake_sql(config, database)
    if sql and result["sql"] is None:
        raise UsageError(f"{config_file} loads DuckDB, which needs no set-up. Leave out --sql.")
    if as_json:
        typer.echo(json.dumps(result))
        return
    # The SQL alone goes to standard output, so that it can be piped.
    typer.echo(result["sql"] or "", nl=False)
    if not sql:
        count = len(draft.tables)
        notes = [f"Wrote {config_file} with {count} table{'s' * (count != 1)}."]
        notes += [f"Left out {table}: {why}" for table, why in draft.left_out.items()]
        if account:
            notes.append(
                f"Run the SQL in Snowflake, and save the key as {account.private_key_file}."
            )
        option = "" if config_file == DEFAULT_CONFIG else f" -c {config_file}"
        notes.append(f"Next: ringsync doctor{option}, then ringsync sync{option}")
        typer.echo("\n".join(notes), err=bool(result["sql"]))


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value}


def _snowflake_sql(config: Config, database: str) -> str | None:
    from pipelines.warehouse.factory import open_iceberg
    from pipelines.warehouse.snowflake.account import setup_sql
    from pipelines.warehouse.snowflake.iceberg_tables import visibility_sql

    if iceberg := config.warehouse.iceberg:
        return visibility_sql(config, iceberg, database, open_iceberg(iceberg).metadata_file)
    return setup_sql(config, account) if (account := config.warehouse.snowflake) else None


def _warehouse(
    account: str | None, lake: str | None, database: str, warehouse: str
) -> dict[str, Any]:
    if lake is not None:
        if account is not None or not lake.strip():
            raise UsageError(
                "--iceberg needs a directory or a bucket, and goes without --snowflake."
            )
        from bulk_io.storage import user_path

        place = lake if "://" in lake else str(user_path(lake).absolute())
        return {"iceberg": {"type": "sql", "uri": "sqlite:///catalog.db", "warehouse": place}}
    if account is None:
        return {"duckdb": "warehouse.duckdb"}
    if not all(name.strip() for name in (account, database, warehouse)):
        raise UsageError("--snowflake, --database and --warehouse each need a name.")
    own = {"user": "RINGSYNC", "role": "RINGSYNC", "private_key_file": "snowflake_key.p8"}
    return {"snowflake": {"account": account, "database": database, "warehouse": warehouse, **own}}
