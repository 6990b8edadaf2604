"""The ways to run a sync, each in a process of its own and into a warehouse of its own."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from statistics import median
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import psutil

from benchmarks.speed.peers import WORK
from bulk_io.testing.sandbox import Sandbox
from bulk_io.testing.simulated import SimulatedRing
from pipelines.config import load_config
from pipelines.sync.run.table import SyncedTable

RINGSYNC = (sys.executable, "-m", "pipelines.cli")
_DAGSTER = (sys.executable, "-m", "dagster", "job", "execute", "-m", "pipelines.definitions")
_IDLE_SYNCS = 3


class Route(NamedTuple):
    by_dagster: bool = False
    engine: str = "local"
    with_backups: bool = False
    delay_ms: int = 0
    warehouse: Mapping[str, Any] = {"duckdb": "warehouse.duckdb"}


ROUTES = {
    "cli": Route(),
    "backups": Route(with_backups=True),
    "2ms": Route(delay_ms=2),
    "dagster": Route(by_dagster=True),
    "spark": Route(engine="spark"),
    "dagster-spark": Route(by_dagster=True, engine="spark"),
}
_OTHER_ROUTES = {"iceberg": Route(warehouse={"iceberg": {}})}
"""They have limits of their own."""


@dataclass(frozen=True)
class Cost:
    cpu: float
    wall: float
    memory: float
    """Peak MiB of the first process, sampled."""
    bytes: int = 0
    requests: int = 0
    staged: int = 0
    changed: tuple[int, int, int] = (0, 0, 0)
    """Rows inserted, updated and deleted."""


def typical(costs: Sequence[Cost]) -> Cost:
    """The last, with the median times."""
    cpu, wall = median(cost.cpu for cost in costs), median(cost.wall for cost in costs)
    return replace(costs[-1], cpu=cpu, wall=wall)


def timed(command: Sequence[object], environment: Mapping[str, str] | None = None) -> Cost:
    with TemporaryFile() as log:
        started, settings = time.perf_counter(), {**os.environ, **(environment or {})}
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, env=settings)
        descendants, memory = _watch(process)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - started
        if process.returncode:
            log.seek(0)
            raise RuntimeError(log.read().decode(errors="replace")[-2000:])
    return Cost(usage.ru_utime + usage.ru_stime + descendants, wall, memory)


def _watch(process: subprocess.Popen[bytes]) -> tuple[float, float]:
    """Gives the CPU seconds of Spark's processes, which nobody waits for, and its peak MiB."""
    parent, used, memory = psutil.Process(process.pid), {}, 0
    for poll in count(1):
        if os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            break
        with suppress(psutil.Error):
            memory = max(memory, parent.memory_info().rss)
            for child in parent.children(recursive=True) if poll % 20 == 0 else ():
                used[child.pid] = sum(child.cpu_times()[:2])
        time.sleep(0.005)
    return sum(used.values()), memory / 2**20


class Copy:
    def __init__(
        self, ring: Sandbox | SimulatedRing, table: str, route: str, label: str = ""
    ) -> None:
        self._table, self._route = table, (ROUTES | _OTHER_ROUTES)[route]
        self._real_nodes = ring.nodes if isinstance(ring, Sandbox) else []
        self.directory = WORK / "copies" / f"{route}{label}"
        shutil.rmtree(self.directory, ignore_errors=True)
        self.directory.mkdir(parents=True)
        shutil.copy(Path(__file__).parents[2] / "dagster.yaml", self.directory)
        source: dict[str, Any] = {"sidecar": ring.sidecar_urls}
        if self._route.with_backups:
            source["backups"] = [str(d) for n in self._real_nodes for d in n.data_directories]
        self._settings = {
            "source": source | {"disk": {"warn": "100%", "limit": "100%"}},
            "warehouse": self._route.warehouse,
            "engine": self._route.engine,
            "tables": [table],
        }
        self.file = self.directory / "ringsync.yaml"
        self.configure()

    def configure(self, **settings: Any) -> None:
        self._settings |= settings
        self.file.write_text(json.dumps(self._settings))

    def first_load(self) -> Cost:
        """Into an empty warehouse, whatever it held."""
        for file in ("warehouse.duckdb", "catalog.db"):
            (self.directory / file).unlink(missing_ok=True)
        shutil.rmtree(self.directory / "lake", ignore_errors=True)
        return self.sync()

    def sync(self, *options: str) -> Cost:
        """With `options`, always by the command line."""
        command = (*RINGSYNC, "sync", *options)
        if self._route.by_dagster and not options:
            command = (*_DAGSTER, "-j", "ringsync_sync")
        for node in self._real_nodes:
            node.configure_sidecar({"stand_in": {"delay_ms": self._route.delay_ms}})
        cost = timed(
            command, {"RINGSYNC_CONFIG": str(self.file), "DAGSTER_HOME": str(self.directory)}
        )
        synced = SyncedTable.of(load_config(self.file), self._table)
        [entry] = synced.destination.history(synced.target_name, 1)
        details, applied = entry.record.details, entry.applied
        return replace(
            cost,
            bytes=details["fetched"]["bytes"],
            requests=details["fetched"]["requests"],
            staged=details["rows_read"],
            changed=(applied.inserted, applied.updated, applied.deleted),
        )

    def idle(self) -> Cost:
        return typical([self.sync() for _ in range(_IDLE_SYNCS)])
