"""`ringsync doctor`."""

from __future__ import annotations

import json
from dataclasses import asdict
from typing import Annotated

import typer

from bulk_io.errors import RingsyncError
from pipelines.cli.table_options import DEFAULT_CONFIG, ConfigFile

_COLOURS = {"ok": "green", "warning": "yellow", "fault": "red", "skipped": None}


def doctor(
    config_file: ConfigFile = DEFAULT_CONFIG,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print one JSON object for each finding.")
    ] = False,
) -> None:
    """Try everything that a sync needs, and print the fix for each fault."""
    from pipelines.config import load_config
    from pipelines.doctor import examine
    from pipelines.doctor.findings import Finding

    try:
        findings = examine(load_config(config_file))
    except RingsyncError as error:
        findings = iter([Finding("fault", "config", str(config_file), str(error))])
    statuses = []
    for finding in findings:
        statuses.append(finding.status)
        if as_json:
            typer.echo(json.dumps(asdict(finding)))
            continue
        status = typer.style(f"{finding.status:<8}", fg=_COLOURS[finding.status])
        subject = f"{finding.subject}: " if finding.subject else ""
        message = finding.message.removeprefix(subject).replace("\n", "\n" + " " * 20)
        typer.echo(f"{status}{finding.check:<12}{subject}{message}")
    faults, warnings = statuses.count("fault"), statuses.count("warning")
    if not as_json:
        typer.echo(
            f"\n{faults} fault{'s' * (faults != 1)}, {warnings} warning{'s' * (warnings != 1)}."
        )
    if faults:
        raise typer.Exit(1)
