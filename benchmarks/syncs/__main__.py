"""Times whole syncs on real Cassandra. Exits with 1 if a limit is missed."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.speed.report import print_tables
from benchmarks.syncs.changes import memory, small_changes
from benchmarks.syncs.cluster import cluster_of
from benchmarks.syncs.day import STRATEGIES, a_day
from benchmarks.syncs.features import other_features
from benchmarks.syncs.iceberg import into_iceberg
from benchmarks.syncs.results import Results
from benchmarks.syncs.routes import ROUTES
from benchmarks.syncs.shapes import awkward_changes
from benchmarks.syncs.tables import TABLES

_PARTS = ("changes", "shapes", "memory", "day", "features", "iceberg")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.syncs", description=__doc__)
    parser.add_argument("--rows", type=int, default=3_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--syncs", type=int, default=100, help="of Iceberg updates; 0 for none")
    parser.add_argument("--parts", nargs="+", choices=_PARTS, default=_PARTS)
    parser.add_argument("--nodes", nargs="+", type=int, choices=(1, 3), default=(1, 3))
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--routes", nargs="+", choices=ROUTES, default=ROUTES)
    parser.add_argument("--strategies", nargs="+", choices=STRATEGIES, default=STRATEGIES)
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1], help="a directory")
    options = parser.parse_args(arguments)
    results, rows, parts = Results(options.out / "syncs.json"), options.rows, options.parts
    daily_routes = [route for route in options.routes if route in ("cli", "backups")]
    for nodes in options.nodes if "changes" in parts else [1]:
        with cluster_of(nodes) as cluster:
            for table in options.tables if "changes" in parts else ():
                small_changes(cluster, results, table, rows, options.routes, options.repeats)
            if nodes == 1 and "shapes" in parts:
                awkward_changes(cluster, results, rows)
            if nodes == 1 and "memory" in parts:
                memory(cluster, results, rows)
            for strategy in options.strategies if nodes == 1 and "day" in parts else ():
                a_day(cluster, results, strategy, rows, daily_routes)
            for table in options.tables if nodes == 1 and "features" in parts else ():
                for count in (rows // 100, rows):
                    other_features(cluster, results, table, count)
            for table in options.tables if nodes == 1 and "iceberg" in parts else ():
                into_iceberg(cluster, results, table, rows, options.repeats, options.syncs)
    print_tables([], results.verdicts)
    return int(not all(verdict.is_met for verdict in results.verdicts))


if __name__ == "__main__":
    sys.exit(main())
