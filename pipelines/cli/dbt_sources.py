"""`ringsync dbt-sources`: the loaded tables, as dbt wants them declared."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from bulk_io.errors import UsageError
from pipelines.cli.table_options import DEFAULT_CONFIG, ConfigFile

_HEADER = "# Written by `ringsync dbt-sources`, which overwrites any edits.\n"


def dbt_sources(
    config_file: ConfigFile = DEFAULT_CONFIG,
    out: Annotated[Path | None, typer.Option(help="The file to write. By default, stdout.")] = None,
) -> None:
    """Write a dbt sources file whose asset keys are those of the loaded tables."""
    import yaml

    from pipelines.asset_keys import warehouse_key
    from pipelines.config import load_config
    from pipelines.sync.tables import resolve_tables
    from pipelines.warehouse import dbt

    config = load_config(config_file)
    sources = dbt.dbt_sources(config, resolve_tables(config), partial(warehouse_key, config))
    text = _HEADER + yaml.safe_dump(sources, sort_keys=False)
    if out is None:
        typer.echo(text, nl=False)
        return
    if out.is_file() and (old := out.read_bytes()).strip() and _HEADER.strip().encode() not in old:
        raise UsageError(f"{out} was not written by this command. Choose another file for --out.")
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(text)
