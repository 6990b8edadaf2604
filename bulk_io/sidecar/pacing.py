"""Rate caps that hold across the processes of a machine.

Spark's workers and Dagster's runs are separate processes, so each cap is a locked file that holds
the time until which its budget is spent.
"""

from __future__ import annotations

import fcntl
import os
import stat
import struct
import tempfile
import time
from hashlib import sha256
from pathlib import Path

from bulk_io.errors import UsageError

_TIMES = struct.Struct("dd")


def pace(name: str, seconds: float) -> None:
    """Waits for the turn of something that spends `seconds` of the budget called `name`."""
    time.sleep(reserve(name, seconds, time.time()))


def reserve(name: str, seconds: float, now: float) -> float:
    """How long to wait. Idle time is not saved up, so there are no bursts."""
    path = _private_directory() / sha256(name.encode()).hexdigest()[:32]
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        stored = os.pread(descriptor, _TIMES.size, 0)
        written_at, spent_until = _TIMES.unpack(stored.ljust(_TIMES.size, b"\0"))
        clock_went_back = now < written_at - 1
        start = now if clock_went_back else max(now, spent_until)
        os.pwrite(descriptor, _TIMES.pack(now, start + seconds), 0)
        return start - now
    finally:
        os.close(descriptor)


def _private_directory() -> Path:
    directory = Path(tempfile.gettempdir(), f"ringsync-limits-{os.getuid()}")
    directory.mkdir(0o700, exist_ok=True)
    status = directory.lstat()
    if status.st_uid != os.getuid() or not stat.S_ISDIR(status.st_mode):
        raise UsageError(f"{directory} is not a directory of this user. Remove it, or set TMPDIR.")
    return directory
