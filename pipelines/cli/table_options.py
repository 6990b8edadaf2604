"""Arguments of the verbs that work on configured tables."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

DEFAULT_CONFIG = Path("ringsync.yaml")
ConfigFile = Annotated[
    Path, typer.Option("--config", "-c", envvar="RINGSYNC_CONFIG", help="The configuration.")
]
Tables = Annotated[
    list[str] | None,
    typer.Argument(metavar="[TABLE]...", help="keyspace.table, or a pattern. By default, all."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object for each table.")]
