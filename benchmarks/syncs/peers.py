"""Other ways to get a table into DuckDB."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.speed.measure import OUT
from benchmarks.speed.on_a_node import dsbulk_unload
from benchmarks.syncs.cluster import Cluster
from benchmarks.syncs.routes import RINGSYNC, Cost, timed

_LOAD = """
import duckdb, sys
with duckdb.connect(sys.argv[1]) as warehouse:
    warehouse.execute(f"CREATE TABLE loaded AS SELECT * FROM {sys.argv[2]}", [sys.argv[3]])
"""


def export(cluster: Cluster, table: str) -> Cost:
    """`ringsync read` of all replicas to Parquet."""
    _empty_output()
    return timed(_read_command(cluster, table))


def export_and_load(cluster: Cluster, table: str) -> Cost:
    """That, and DuckDB's own load of it."""
    return _with_load(_read_command(cluster, table), "read_parquet(?)", OUT / "rows.parquet")


def over_cql(cluster: Cluster, table: str) -> Cost:
    """DSBulk to CSV, and DuckDB's load of that. Cassandra's CPU time counts too."""
    [node] = cluster.sandbox.nodes
    node.nodetool("refreshsizeestimates")
    before = node.cassandra.cpu_seconds
    cost = _with_load(dsbulk_unload(node, table), "read_csv(?, escape='\\')", OUT / "rows/*.csv")
    return Cost(cost.cpu + node.cassandra.cpu_seconds - before, cost.wall, cost.memory)


def _with_load(command: Sequence[object], reader: str, files: Path) -> Cost:
    _empty_output()
    steps = timed(command), timed([sys.executable, "-c", _LOAD, OUT / "peer.duckdb", reader, files])
    cpu, wall = sum(step.cpu for step in steps), sum(step.wall for step in steps)
    return Cost(cpu, wall, max(step.memory for step in steps))


def _read_command(cluster: Cluster, table: str) -> list[object]:
    output = ("--consistency", "ALL", "--out", OUT / "rows.parquet")
    return [*RINGSYNC, "read", *cluster.sandbox.sidecar_urls, "--table", table, *output]


def _empty_output() -> None:
    shutil.rmtree(OUT, ignore_errors=True)
    OUT.mkdir(parents=True)
