"""Which snapshots this driver's DataFrames hold.

A DataFrame may be evaluated again at any time, and Spark says nothing when one is dropped, so its
snapshot lives until the driver exits. Spark plans a read in another process on the driver's
machine, which is why the record is a directory. After a kill, the snapshot's TTL clears it.
"""

from __future__ import annotations

import atexit
import logging
import pickle
import shutil
import tempfile
from functools import cache
from pathlib import Path
from uuid import uuid4

from bulk_io.errors import RingsyncError
from bulk_io.sources.base import Source

_log = logging.getLogger(__name__)


@cache
def lease_directory() -> Path:
    """Private to this user, since a lease holds the source's settings."""
    directory = Path(tempfile.mkdtemp(prefix="ringsync-leases-"))
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    atexit.register(release_snapshots)
    return directory


def add_lease(directory: Path, source: Source, table: str, snapshot: str) -> None:
    if directory.is_dir():  # Under Spark Connect it is on another machine.
        draft = directory / uuid4().hex
        draft.write_bytes(pickle.dumps((source, table, snapshot)))
        draft.rename(draft.with_suffix(".lease"))


def release_snapshots() -> None:
    """Clears the snapshots of all DataFrames loaded so far, which cannot be evaluated again."""
    for lease in lease_directory().glob("*.lease"):
        source, table, snapshot = pickle.loads(lease.read_bytes())
        try:
            source.release(table, snapshot)
        except RingsyncError as error:
            _log.warning("Snapshot %s of %s is left to its TTL: %s", snapshot, table, error)
        else:
            lease.unlink()
