"""The `ringsync` command. Each verb is a module that imports heavy things only when it runs."""

from __future__ import annotations

import os
import signal
import sys
from importlib.metadata import version
from types import FrameType
from typing import Annotated

import typer

from bulk_io.errors import RingsyncError
from pipelines.cli import (
    dbt_sources,
    doctor,
    erase,
    init,
    inspect,
    read,
    sandbox,
    ship_backups,
    status,
    sync,
    verify,
    write,
)
from pipelines.cli.start_up import collect_seldom

app = typer.Typer(
    name="ringsync",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"ringsync {version('ringsync')}")
        raise typer.Exit


@app.callback()
def _options(
    _version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Keep a warehouse equal to Apache Cassandra by reading SSTables, not by querying."""


# The verbs, in the order that --help lists them: app.command("name")(module.function)
app.command("init")(init.init)
app.command("doctor")(doctor.doctor)
app.command("sync")(sync.sync)
app.command("plan")(sync.plan)
app.command("status")(status.status)
app.command("metrics")(status.metrics)
app.command("gaps")(status.gaps)
app.command("clean")(status.clean)
app.command("pause")(status.pause)
app.command("resume")(status.resume)
app.command("verify")(verify.verify)
app.command("erase")(erase.erase)
app.command("read")(read.read)
app.command("write")(write.write)
app.command("write-back")(write.write_back)
app.command("inspect")(inspect.inspect)
app.command("ship-backups")(ship_backups.ship_backups)
app.command("dbt-sources")(dbt_sources.dbt_sources)
app.add_typer(sandbox.app, name="sandbox")


def _unwind(signal_number: int, _frame: FrameType | None) -> None:
    """Leave through every `finally`, so that snapshots and staging files are cleared."""
    # Supervisors often signal both the process and its group; a repeat must not cut cleanup short.
    signal.signal(signal_number, lambda *_: None)
    raise SystemExit(128 + signal_number)


def main() -> None:
    # numpy would start a thread for each core, and let them spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Huge pages double what a small change costs on a virtual machine, and gain large ones nothing.
    os.environ.setdefault("MIMALLOC_ALLOW_THP", "0")
    collect_seldom()
    signal.signal(signal.SIGTERM, _unwind)
    if signal.getsignal(signal.SIGHUP) is signal.SIG_DFL:  # not under nohup
        signal.signal(signal.SIGHUP, _unwind)
    try:
        app(prog_name="ringsync")
    except (RingsyncError, OSError) as error:
        print(f"ringsync: {error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        sys.exit(1)
