"""A pattern's four assets. One step syncs whichever tables match when it runs."""

import time
from collections.abc import Iterator, Sequence

import dagster as dg

from bulk_io.errors import RingsyncError, TransientError, UsageError
from pipelines.asset_keys import warehouse_key
from pipelines.assets import metadata
from pipelines.assets.cluster import Cluster
from pipelines.assets.running import explained, heartbeat, is_worth_retrying, owner, progress_log
from pipelines.assets.specs import STEPS, Entry
from pipelines.assets.sync import Event, reported
from pipelines.sync.lease import TableBusyError
from pipelines.sync.results import Failure, SyncResult
from pipelines.sync.runner import sync_tables

_BUSY_WAIT_SECONDS = 60
_FAILURES_SHOWN = 10


class Tenants(dg.Config):
    tables: list[str] = []  # noqa: RUF012
    """Only these of the matching tables."""


def pattern_assets(cluster: Cluster, entry: Entry) -> dg.AssetsDefinition:
    @dg.multi_asset(
        name=entry.op_name,
        specs=[entry.specs[step] for step in STEPS],
        can_subset=True,
        required_resource_keys=cluster.resource_keys,
    )
    def sync(context: dg.AssetExecutionContext, config: Tenants):  # type: ignore[no-untyped-def]
        with heartbeat(context), explained(context, cluster.config):
            yield from _round(context, cluster, entry, config.tables)

    return sync


def _round(
    context: dg.AssetExecutionContext, cluster: Cluster, entry: Entry, only: Sequence[str]
) -> Iterator[Event]:
    sidecar, spark, _ = cluster.resources(context)
    config, began = cluster.config, time.monotonic()
    matching = cluster.tables_of([entry], sidecar)
    if unknown := [table for table in only if table not in matching]:
        raise UsageError(f"{entry.table.name} does not stand for {unknown[0]}. Check `tables`.")
    if not matching:
        context.log.warning(f"No table matches {entry.table.name} yet.")
        return

    results: list[SyncResult] = []
    failures: list[Failure] = []
    for outcome in sync_tables(
        config,
        list(dict.fromkeys(only or matching)),
        owner=owner(context),
        wait=min(_BUSY_WAIT_SECONDS, config.dagster.busy_wait.total_seconds()),
        engines=spark.engines,
        progress=progress_log(context),
    ):
        if isinstance(outcome, SyncResult):
            results.append(outcome)
            if entry.shares_table or not entry.table.into:
                values = metadata.of_table(outcome, entry.table)
                yield dg.AssetMaterialization(warehouse_key(config, outcome.table), metadata=values)
        elif isinstance(outcome.error, TableBusyError):
            context.log.warning(f"Skipped: {outcome.error}")
        else:
            context.log.error(f"{outcome.table} failed: {outcome.error}")
            failures.append(outcome)
    for warning in sorted({line for each in results for line in each.extraction.run.warnings}):
        context.log.warning(warning)
    if failures:
        raise _summary(failures, len(results))

    totals = metadata.of_round(
        results, time.monotonic() - began, whole=len(results) == len(matching)
    )
    for step in STEPS:
        yield reported(context, entry, step, totals[step])


def _summary(failures: Sequence[Failure], loaded: int) -> RingsyncError:
    lines = [f"{failure.table}: {failure.error}" for failure in failures[:_FAILURES_SHOWN]]
    message = "\n".join([f"{len(failures)} of the tables failed, and {loaded} loaded.", *lines])
    passing = any(is_worth_retrying(failure.error) for failure in failures)
    return TransientError(message) if passing else RingsyncError(message)
