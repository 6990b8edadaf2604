"""A progress bar for each table being synced, on a terminal only."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from pipelines.sync.results import Progress


class ProgressBars:
    def __init__(self, display: bars.Progress) -> None:
        self._display, self._lock = display, threading.Lock()
        self._tasks: dict[str, bars.TaskID] = {}

    def show(self, state: Progress) -> None:
        with self._lock:
            if state.table not in self._tasks:
                task = self._display.add_task(state.table, total=None, step="", rows=0)
                self._tasks[state.table] = task
            task = self._tasks[state.table]
            self._display.update(task, step=state.step, rows=state.rows)
            if state.total:
                self._display.update(task, completed=state.done, total=state.total)

    @contextmanager
    def ended(self, table: str) -> Iterator[None]:
        """Takes the bars off the screen while the table's outcome is printed."""
        with self._lock:
            if table in self._tasks:
                self._display.remove_task(self._tasks.pop(table))
            self._display.stop()
            yield
            self._display.start()


@contextmanager
def progress_bars() -> Iterator[ProgressBars]:
    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.TextColumn("{task.fields[step]:8}"),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TextColumn("{task.fields[rows]:,} rows"),
        bars.TimeRemainingColumn(),
        console=Console(stderr=True, quiet=not sys.stderr.isatty()),
        transient=True,
        redirect_stdout=False,
        disable=not sys.stderr.isatty(),
    ) as display:
        yield ProgressBars(display)
