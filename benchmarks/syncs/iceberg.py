"""Iceberg: a first load, small changes, and how fast the table scans after many syncs."""

from __future__ import annotations

import time
from collections.abc import Callable
from statistics import mean, median
from typing import NamedTuple

import numpy as np
from pyiceberg.catalog import load_catalog
from pyiceberg.table import Table

from benchmarks.speed.jvm import FAST_JVM
from benchmarks.syncs.cluster import Cluster
from benchmarks.syncs.peers import export
from benchmarks.syncs.results import Results
from benchmarks.syncs.routes import Copy, Cost, typical
from benchmarks.syncs.tables import TABLES
from pipelines.config import load_config
from pipelines.sync.runner import sync_table
from tests.support.iceberg_java import JavaIceberg

_SCANS = 5
_ADDITIONS = 15
"""One takes less time than two starts of Python differ by, so it needs more turns."""


class _Step(NamedTuple):
    name: str
    act: Callable[[int], Cost]
    """It is given the number of its turn."""
    changed: tuple[int, int, int] | None = (0, 0, 0)


def into_iceberg(
    cluster: Cluster, results: Results, kind: str, rows: int, repeats: int, syncs: int
) -> None:
    table, case = TABLES[kind], f"{kind}, {rows:,} rows, iceberg"
    many, few, random = rows // 100, rows // 1000, np.random.default_rng(1)
    with cluster.table(table.create) as name:
        cluster.fill(name, table, rows)
        copy = Copy(cluster.sandbox, name, "iceberg")

        def timed(*steps: _Step, turns: int = repeats) -> list[Cost]:
            """In turns, so that a machine which speeds up or slows down does so for all."""
            rounds = [[step.act(turn) for step in steps] for turn in range(turns)]
            return [
                results.note(f"{case}: {step.name}", typical(costs), step.changed)
                for step, costs in zip(steps, zip(*rounds, strict=True), strict=True)
            ]

        def add(turn: int) -> Cost:
            cluster.insert(name, table.rows(rows + turn * many + np.arange(many), 0))
            cluster.flush(name)
            return copy.sync()

        def update(version: int) -> None:
            cluster.update(name, table, table.rows(random.choice(rows, few, False), version + 1))
            cluster.flush(name)

        floor, full, _ = timed(
            _Step("export", lambda _: export(cluster, name), None),
            _Step("full load", lambda _: copy.first_load(), (rows, 0, 0)),
            _Step("--full", lambda _: copy.sync("--full")),
        )
        results.judge("full load, times export", case, full.cpu / floor.cpu, 1.3, 1.1, "x")
        new, idle = timed(
            _Step("1% new rows", add, (many, 0, 0)),
            _Step("idle", lambda _: copy.sync()),
            turns=_ADDITIONS,
        )
        share = 100 * (new.cpu - idle.cpu) / (full.cpu - idle.cpu)
        results.judge("1% new rows, CPU", case, share, 10, 3, "%")

        if not syncs:
            return
        # In this process, since only their bytes and their outcome are measured.
        config, size, written = load_config(copy.file), sum(_sizes(copy).values()), []
        for version in range(syncs):
            before = _sizes(copy)
            update(version)
            assert sync_table(config, name).applied.updated == few
            written.append(100 * sum(n for f, n in _sizes(copy).items() if f not in before) / size)
        results.judge("0.1% updates, bytes written", case, written[0], 1, 0.2, "%")
        results.judge(
            f"0.1% updates, bytes written, mean of {syncs}", case, mean(written), 1, 0.5, "%"
        )
        timed(_Step("0.1% updates", lambda turn: update(syncs + turn) or copy.sync(), (0, few, 0)))

        fresh = Copy(cluster.sandbox, name, "iceberg", "-fresh")
        fresh.sync()
        with JavaIceberg(*FAST_JVM) as java:
            for reader, scan in {
                "Java": lambda lake: java.scan_seconds(lake.metadata_location, {}),
                "PyIceberg": _scan_by_pyiceberg,
            }.items():
                lakes = [_loaded(each, name) for each in (copy, fresh)]
                turns = [[scan(lake) for lake in lakes] for _ in range(_SCANS)]
                assert {count for turn in turns for count, _ in turn} == {rows + _ADDITIONS * many}
                worn, clean = (median(turn[n][1] for turn in turns) for n in (0, 1))
                measure = f"scan by {reader} after {syncs} syncs, times a fresh one"
                results.judge(measure, case, worn / clean, 1.5, 1.2, "x")
        # Reading everything again finds any row that a small change got wrong.
        results.note(f"{case}: --full after {syncs} syncs", copy.sync("--full"), (0, 0, 0))


def _sizes(copy: Copy) -> dict[str, int]:
    files = (copy.directory / "lake").rglob("*.*")
    return {file.name: file.stat().st_size for file in files}


def _loaded(copy: Copy, name: str) -> Table:
    settings = load_config(copy.file).warehouse.iceberg
    return load_catalog(settings.catalog, **settings.properties).load_table(name)


def _scan_by_pyiceberg(lake: Table) -> tuple[int, float]:
    started = time.perf_counter()
    return lake.scan().to_arrow().num_rows, time.perf_counter() - started
