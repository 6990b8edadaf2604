"""Whether a table has backups that no sync has consumed, cheaply enough to ask all the time."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass

from bulk_io.backups.catalog import Backups
from pipelines.config import Config
from pipelines.sync.state import State
from pipelines.sync.tables import read_ledger


@dataclass(frozen=True)
class Arrivals:
    count: int
    """SSTables that wait for a sync. Zero if nothing has changed since `seen`."""
    cursor: str
    """To be passed as `seen` next time."""


def new_backups(config: Config, table: str, seen: str | None = None) -> Arrivals:
    """Only lists files, and leaves the warehouse asleep while the listing stays the same."""
    listed = Backups(config.source.backups).identities(table)
    cursor = hashlib.sha256(" ".join(sorted(listed)).encode()).hexdigest()[:16]
    if cursor == seen or not listed:
        return Arrivals(0, cursor)
    ledger = read_ledger(config, table)
    consumed = State.from_json(ledger.state).consumed_backups if ledger.state else frozenset()
    return Arrivals(len(listed - consumed), cursor)
