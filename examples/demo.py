"""`make demo`: real Cassandra -> Dagster and Spark -> DuckDB or Iceberg, and back. All checked."""

import argparse
import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import dagster as dg
import filelock
import pyarrow as pa
from cassandra.cluster import Session

from bulk_io.errors import RingsyncError
from bulk_io.testing.cql import connect, temporary_keyspace
from bulk_io.testing.oracle import assert_matches
from bulk_io.testing.sandbox import Sandbox
from examples.shop import TABLES, Shop
from pipelines.config import load_config
from pipelines.factory import ringsync_definitions
from pipelines.warehouse.factory import open_warehouse

STARTED = time.monotonic()
STOP_SECONDS = 60
ROOT = Path(__file__).parents[1]
TOTALS = """SELECT customer_id, count(*) AS orders, sum(total) AS spent
      FROM {keyspace}.orders GROUP BY customer_id"""
CONFIG = """\
source:
  sidecar: [{sidecar}]
  disk: {{warn: 100%, limit: 100%}}  # so that the demo also runs on a nearly full laptop
warehouse:
  {warehouse}
staging: staging
engine: spark
tables:
  - {{name: {keyspace}.customers, schedule: hourly}}
  - {{name: {keyspace}.orders, schedule: hourly}}
  - {{name: {keyspace}.carts, schedule: hourly}}
write_back:
  - name: {keyspace}.customer_totals
    after: [{keyspace}.orders]
    query: >-
      {totals}
"""
QUIET = {"loggers": {"console": {"config": {"log_level": "WARNING"}}}}


class Demo:
    def __init__(
        self,
        directory: Path,
        sandbox: Sandbox,
        session: Session,
        keyspace: str,
        iceberg: bool = False,
    ) -> None:
        self._sandbox, self._session, self._keyspace = sandbox, session, keyspace
        self._totals = TOTALS.format(keyspace=keyspace)
        self.warehouse = directory / ("lake" if iceberg else "warehouse.duckdb")
        section = "iceberg: {}" if iceberg else "duckdb: warehouse.duckdb"
        config, home = directory / "ringsync.yaml", directory / "dagster"
        config.write_text(
            CONFIG.format(
                sidecar=sandbox.sidecar_urls[0],
                keyspace=keyspace,
                totals=self._totals,
                warehouse=section,
            )
        )
        home.mkdir()
        shutil.copy(ROOT / "dagster.yaml", home)
        os.environ.update(RINGSYNC_CONFIG=str(config), DAGSTER_HOME=str(home))
        self._settings = load_config(config).warehouse
        self._definitions = ringsync_definitions(config)

    def run(self) -> None:
        shop = Shop(self._session)
        step("Writing a shop over CQL, with updates, deletes and TTLs")
        shop.open()
        self._sandbox.flush(self._keyspace)
        shop.trade(day=1)
        self.sync(f"Syncing through Dagster and Spark into {self._settings.kind}")
        step("Changing the data")
        shop.trade(day=2)
        self.sync("Syncing again")
        self.write_back()

    def sync(self, title: str) -> None:
        step(title)
        reported = self._execute(self._definitions.resolve_job_def("ringsync_sync"))
        row = "  {:<10} {:<12} {:>8} {:>8} {:>8}   {}".format
        print(row("table", "sync", "inserted", "updated", "deleted", "against SELECT *"))
        for table in TABLES:
            name, load = f"{self._keyspace}.{table}", reported[dg.AssetKey([self._keyspace, table])]
            count = self.compare(name, f"FROM {name}")
            figures = (load[key].value for key in ("kind", "inserted", "updated", "deleted"))
            print(row(table, *figures, f"{count:,} rows, all equal"))

    def write_back(self) -> None:
        step(f"Writing each customer's total back from {self._settings.kind}, as SSTables")
        key = dg.AssetKey(["ringsync", "write_back", self._keyspace, "customer_totals"])
        self._execute(self._definitions.resolve_implicit_global_asset_job_def(), [key])
        count = self.compare(f"{self._keyspace}.customer_totals", self._totals)
        print(f"  customer_totals in Cassandra: {count:,} rows, all equal to the query's")

    def compare(self, table: str, query: str) -> int:
        """Iceberg tables are read by PyIceberg."""
        rows = pa.Table.from_batches(open_warehouse(self._settings).query(query))
        return assert_matches(self._session, table, rows)

    def _execute(self, job: dg.JobDefinition, assets: list[dg.AssetKey] | None = None) -> dict:
        """Runs the job, and gives each asset's metadata."""
        with dg.DagsterInstance.get() as instance:
            result = job.execute_in_process(QUIET, instance, asset_selection=assets)
        events = (event.materialization for event in result.get_asset_materialization_events())
        return {event.asset_key: event.metadata for event in events}


def step(title: str) -> None:
    print(f"[{time.monotonic() - STARTED:3.0f} s] {title}", flush=True)


@contextlib.contextmanager
def throwaway_cluster(directory: Path) -> Iterator[Sandbox]:
    # Other systems have only 127.0.0.1 on loopback, unless root adds more.
    count = 3 if sys.platform == "linux" else 1
    step(f"Starting Cassandra 5.0 ({count} node{'s' * (count > 1)})")
    sandbox = Sandbox.up(directory, count)
    try:
        yield sandbox
    finally:
        sandbox.down(kill=True)
        shutil.rmtree(directory)


def start_afresh(directory: Path) -> None:
    """Removes what an earlier demo left, and nothing else."""
    if (directory / "cassandra" / "sandbox.json").exists():  # that demo was killed
        Sandbox(directory / "cassandra").down(kill=True)
    for name in ("cassandra", "dagster", "staging", "lake"):
        shutil.rmtree(directory / name, ignore_errors=True)
    for file in (*directory.glob("warehouse.duckdb*"), *directory.glob("catalog.db*")):
        file.unlink()


def serve_ui(directory: Path, port: int) -> None:
    step(f"Serving Dagster on http://127.0.0.1:{port} and CQL on port 9042, until Ctrl-C")
    dagster = [sys.executable, "-W", "ignore", "-m", "dagster", "dev", "--log-level", "warning"]
    with subprocess.Popen(
        [*dagster, "-w", ROOT / "workspace.yaml", "-h", "127.0.0.1", "-p", str(port)],
        cwd=directory,
        env=os.environ | {"RINGSYNC_START_SCHEDULES": "1"},  # The cluster is a throwaway one.
        start_new_session=True,  # so that it is stopped once, here, and before Cassandra
    ) as server:
        try:
            if server.wait():
                sys.exit(f"Dagster exited. If port {port} is taken: make ui ARGS='--port 3001'")
        finally:
            server.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
                server.wait(STOP_SECONDS)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)


def interrupt_on_every_signal() -> None:
    """Dagster treats SIGTERM as it does SIGINT, which a shell's `&` has set to be ignored."""
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)


def main(options: argparse.Namespace) -> None:
    directory = ROOT / ".ringsync" / "demo" if options.dir is None else options.dir.resolve()
    if options.dir and directory.is_dir() and any(directory.iterdir()):
        sys.exit(f"{directory} is not empty. Give --dir a new directory.")
    directory.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        stack.enter_context(filelock.FileLock(directory / "demo.lock", blocking=False))
        start_afresh(directory)
        if options.sandbox:
            sandbox, keyspace = Sandbox(options.sandbox), f"shop_{uuid.uuid4().hex[:6]}"
        else:
            sandbox = stack.enter_context(throwaway_cluster(directory / "cassandra"))
            keyspace = "shop"
        session = stack.enter_context(connect([node.address for node in sandbox.nodes]))
        replicas = min(3, len(sandbox.nodes))
        stack.enter_context(temporary_keyspace(sandbox, session, replicas, name=keyspace))
        session.set_keyspace(keyspace)
        demo = Demo(directory, sandbox, session, keyspace, options.iceberg)
        demo.run()
        print(f"The warehouse is {demo.warehouse}, beside its ringsync.yaml.")
        if options.ui:
            with contextlib.suppress(KeyboardInterrupt):
                serve_ui(directory, options.port)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m examples.demo", description=__doc__)
    parser.add_argument("--ui", action="store_true", help="then serve the Dagster UI until Ctrl-C")
    parser.add_argument("--iceberg", action="store_true", help="load Iceberg tables, not DuckDB")
    parser.add_argument("--port", type=int, default=3000, help="of the UI")
    parser.add_argument("--dir", type=Path, help="a new directory, in place of .ringsync/demo")
    parser.add_argument("--sandbox", type=Path, help="use this running sandbox, not a new one")
    interrupt_on_every_signal()
    try:
        main(parser.parse_args())
    except filelock.Timeout:
        sys.exit("Another demo is running. Stop it first.")
    except (RingsyncError, dg.Failure, AssertionError) as error:
        sys.exit(f"\nThe demo failed: {error}")
    except (KeyboardInterrupt, dg.DagsterExecutionInterruptedError):
        sys.exit(130)
