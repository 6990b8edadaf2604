"""Detached processes that a later command can find again, and waiting for them."""

import contextlib
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from bulk_io.testing.java import SandboxError

_PATIENCE_SECONDS = 600
_POLL_SECONDS = 0.1


def wait_until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise SandboxError(f"Gave up after {_PATIENCE_SECONDS} s of waiting until {what}.")
        time.sleep(_POLL_SECONDS)


@dataclass(frozen=True)
class Daemon:
    """A process whose pid file and log lie in `directory`, which its command line must name."""

    directory: Path
    name: str

    @property
    def log(self) -> Path:
        return self.directory / f"{self.name}.log"

    @property
    def running(self) -> bool:
        return self._process() is not None

    @property
    def cpu_seconds(self) -> float:
        process = self._process()
        return sum(process.cpu_times()[:2]) if process else 0.0

    def start(self, command: Sequence[str]) -> None:
        pid = os.posix_spawn(
            command[0],
            list(command),
            os.environ,
            file_actions=[
                (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                (os.POSIX_SPAWN_OPEN, 1, self.log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600),
                (os.POSIX_SPAWN_DUP2, 1, 2),
            ],
            setsid=True,
        )
        self._pid_file.write_text(str(pid))
        # The new command line shows a moment after the spawn returns.
        wait_until(lambda: self.running or os.waitpid(pid, os.WNOHANG)[0], f"{self.name} starts")

    def wait_until(self, ready: Callable[[], object]) -> None:
        """Waits for the condition, and fails with the end of the log if the process exits."""

        def ready_or_raise() -> object:
            if not self.running:
                tail = "\n".join(self.log.read_text(errors="replace").splitlines()[-15:])
                raise SandboxError(f"{self.name} exited. The end of {self.log}:\n{tail}")
            return ready()

        wait_until(ready_or_raise, f"{self.name} is ready (see {self.log})")

    def stop(self) -> None:
        process = self._process()
        if process is not None:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
                wait_until(lambda: _has_exited(process), f"{self.name} exits (see {self.log})")
        self._pid_file.unlink(missing_ok=True)

    @property
    def _pid_file(self) -> Path:
        return self.directory / f"{self.name}.pid"

    def _process(self) -> psutil.Process | None:
        try:
            process = psutil.Process(int(self._pid_file.read_text()))
            arguments = process.cmdline()
        except (FileNotFoundError, ValueError, psutil.Error):
            return None
        # After a reboot the pid can belong to a stranger.
        return process if any(str(self.directory) in part for part in arguments) else None


def _has_exited(process: psutil.Process) -> bool:
    with contextlib.suppress(ChildProcessError):
        os.waitpid(process.pid, os.WNOHANG)
    # A zombie's other threads can still hold its ports.
    return not process.is_running() or (
        process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
    )
