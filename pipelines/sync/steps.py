"""The four steps of a sync, for another scheduler. Each may be retried, in any process.

    run = snapshot(config, table, owner=owner)
    result = load(config, extract(config, run))
    cleanup(config, table, owner)  # also after a failure

What they hand to each other is small. The rest lies in the run's directory in staging.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from bulk_io.errors import RingsyncError
from bulk_io.ring import TokenRange
from pipelines.allow import allowances
from pipelines.config import Config
from pipelines.sync import load as loading
from pipelines.sync.extract import extractor
from pipelines.sync.extract.engines import Engines, engines_for
from pipelines.sync.results import Cleanup, Extraction, Report, RunInfo, SyncResult
from pipelines.sync.run.lease import Lease
from pipelines.sync.run.table import SyncedTable
from pipelines.sync.run.table_run import SyncRequest, TableRun
from pipelines.sync.tables import table_to_sync


def snapshot(
    config: Config,
    table: str,
    *,
    owner: str,
    full: bool = False,
    reload: Sequence[TokenRange] | None = None,
    wait: float = 0,
    allow: Iterable[str] = (),
) -> RunInfo:
    """Takes the table's lease, reads the ledger, and freezes the files on every replica."""
    synced = table_to_sync(config, table)
    with Lease(synced.staging, owner).held(wait, outlasts=True):
        return TableRun(synced, SyncRequest(owner, full, reload, wait, allowances(allow))).begin()


def extract(
    config: Config, run: RunInfo, *, engines: Engines | None = None, progress: Report | None = None
) -> Extraction:
    """Finds what changed, reads it from all replicas, and stages it as Parquet."""
    with _rejoined(config, run) as rejoined, engines_for(config, engines) as chosen:
        return extractor.extract(rejoined, progress or (lambda _: None), chosen)


def load(config: Config, extraction: Extraction, *, engines: Engines | None = None) -> SyncResult:
    """Commits the staged changes and the ledger in one transaction. Only Iceberg runs tasks."""
    with _rejoined(config, extraction.run) as rejoined, engines_for(config, engines) as chosen:
        rejoined.table = rejoined.table.on(chosen.choose)
        return loading.load(rejoined, extraction)


def cleanup(config: Config, table: str, owner: str) -> Cleanup:
    """Clears the owner's staging and the snapshots that are not needed, and frees the table."""
    try:
        synced = SyncedTable.of(config, table)
        outcome = TableRun(synced, SyncRequest(owner)).end()
        Lease(synced.staging, owner).release()
    except RingsyncError as error:
        return Cleanup(problems=(str(error),))
    return outcome


@contextmanager
def _rejoined(config: Config, info: RunInfo) -> Iterator[TableRun]:
    table = SyncedTable.of(config, info.table)
    with Lease(table.staging, info.owner).held(outlasts=True):
        yield TableRun.rejoin(table, info)
