"""A schedule for each slot of the hour or the day in which some table falls due."""

from collections.abc import Iterator

import dagster as dg

from bulk_io.errors import UsageError
from pipelines.assets.cluster import AssetJob, Cluster
from pipelines.assets.specs import Entry
from pipelines.cadence import Slot, slot_of
from pipelines.launching import TABLES_TAG, launch

_NAMES_SHOWN = 20


def sync_schedules(cluster: Cluster, job: AssetJob) -> list[dg.ScheduleDefinition]:
    slots: dict[Slot, list[Entry]] = {}
    for entry in cluster.entries:
        if slot := slot_of(entry.table):
            slots.setdefault(slot, []).append(entry)
    return [_schedule(cluster, job, slot, entries) for slot, entries in slots.items()]


def _schedule(
    cluster: Cluster, job: AssetJob, slot: Slot, entries: list[Entry]
) -> dg.ScheduleDefinition:
    def tick(context: dg.ScheduleEvaluationContext) -> Iterator[dg.RunRequest | dg.SkipReason]:
        result = launch(cluster, context.instance, dict.fromkeys(entries, ()))
        for reason in result.skipped:
            context.log.info(f"Skipped: {reason}")
        if not result.requests:
            yield dg.SkipReason(result.skip_reason)
        for request in result.requests:
            # Within one tick, this keeps a daemon that restarts from launching a run twice.
            yield request.with_replaced_attrs(run_key=request.tags[TABLES_TAG])

    names = [entry.table.name for entry in entries]
    others = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    try:
        return dg.ScheduleDefinition(
            name=cluster.name(slot.name),
            description=f"Syncs {', '.join(names[:_NAMES_SHOWN])}{others}.",
            cron_schedule=slot.cron,
            execution_timezone=cluster.config.dagster.timezone,
            execution_fn=tick,
            job=job,
            default_status=dg.DefaultScheduleStatus.RUNNING,
        )
    except dg.DagsterInvalidDefinitionError:
        raise UsageError(
            f"{names[0]} has the schedule `{slot.cron}`, which is not a valid cron line. "
            "Its fields are minute, hour, day of the month, month and day of the week."
        ) from None
