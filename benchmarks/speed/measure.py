"""Runs a contender as a process of its own, and takes its time and memory."""

import contextlib
import itertools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from benchmarks.speed.peers import WORK

OUT = WORK / "out"
"""Where a contender writes. It is emptied before each run."""

_POLL_SECONDS = 0.01
_POLLS_BETWEEN_LISTINGS = 100

Sample = dict[str, float]
"""`wall` and `cpu` in seconds, `memory` in MiB, and the CPU seconds of each server."""


@dataclass(frozen=True)
class Contender:
    name: str
    command: Sequence[str]
    """If it prints `timed CPU WALL`, those seconds count instead of the whole process's."""
    digest: Callable[[], object] | None = None
    """Of the rows that the run has left."""
    before: Callable[[], object] = lambda: None
    after: Callable[[], object] = lambda: None
    """Counted as part of the run."""
    environment: Mapping[str, str] = field(default_factory=dict)


@dataclass
class Result:
    case: str
    contender: str
    samples: list[Sample] = field(default_factory=list)
    failure: str | None = None

    def median(self, quantity: str) -> float:
        return statistics.median(sample[quantity] for sample in self.samples)

    @property
    def all_cpu(self) -> float:
        return sum(self.median(name) for name in self.samples[0] if name.endswith("cpu"))


@dataclass(frozen=True)
class Race:
    repeats: int
    seconds: float
    """A contender that has used this long is not run again."""
    servers: Mapping[str, Callable[[], float]] = field(default_factory=dict)
    """Each server's CPU seconds so far, less its idle use."""

    def run(self, case: str, contenders: Sequence[Contender], expected: object) -> list[Result]:
        """Takes turns, so that a change in the machine's speed falls on all alike."""
        results = [Result(case, contender.name) for contender in contenders]
        for _ in range(self.repeats):
            for contender, result in zip(contenders, results, strict=True):
                if result.failure or sum(s["wall"] for s in result.samples) > self.seconds:
                    continue
                try:
                    sample = self._once(contender)
                    check = contender.digest if not result.samples else None
                    if check and (found := check()) != expected:
                        raise RuntimeError(f"its rows differ: {found}, not {expected}")
                except RuntimeError as error:
                    result.failure = str(error)
                else:
                    result.samples.append(sample)
                shown = result.failure or {name: round(n, 2) for name, n in sample.items()}
                print(f"{case}, {contender.name}: {shown}", file=sys.stderr)
        return results

    def _once(self, contender: Contender) -> Sample:
        shutil.rmtree(OUT, ignore_errors=True)
        OUT.mkdir(parents=True)
        contender.before()
        servers = {name: clock() for name, clock in self.servers.items()}
        with tempfile.NamedTemporaryFile() as log:
            started, memory = time.perf_counter(), 0
            environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1", **contender.environment}
            process = psutil.Popen(
                contender.command, stdout=log, stderr=subprocess.STDOUT, env=environment
            )
            children, polls = [], itertools.count(1)
            while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
                with contextlib.suppress(psutil.Error):
                    if next(polls) % _POLLS_BETWEEN_LISTINGS == 0:
                        children = process.children(recursive=True)
                    memory = max(memory, sum(p.memory_info().rss for p in (process, *children)))
                time.sleep(_POLL_SECONDS)
            lines = Path(log.name).read_text(errors="replace").splitlines()
        if ended[1]:
            raise RuntimeError("\n".join(lines[-5:]) or f"it ended with status {ended[1]}")
        contender.after()
        cpu, wall = ended[2].ru_utime + ended[2].ru_stime, time.perf_counter() - started
        for line in lines:
            if line.startswith("timed "):
                cpu, wall = map(float, line.split()[1:])
        used = {f"{name}_cpu": clock() - servers[name] for name, clock in self.servers.items()}
        return {"wall": wall, "cpu": cpu, "memory": memory / 2**20, **used}
