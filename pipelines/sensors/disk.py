"""Releases ringsync's snapshots when a node's disk is fuller than `source.disk.limit`."""

import time
from functools import partial

import dagster as dg

from pipelines.assets.cluster import WORK_TAG, Cluster
from pipelines.assets.history import is_active
from pipelines.assets.running import explained, heartbeat
from pipelines.sensors.common import cluster_sensor, try_each
from pipelines.sync.disk import relieve

_REPEAT_SECONDS = 900


def disk_definitions(cluster: Cluster) -> dg.Definitions:
    config = cluster.config
    if not config.source.sidecar:
        return dg.Definitions()

    @dg.op(name=cluster.name("release_snapshots"), required_resource_keys=cluster.resource_keys)
    def release_snapshots(context: dg.OpExecutionContext) -> None:
        def release(table: str) -> None:
            cleanup = relieve(config, table)
            if cleanup.released:
                context.log.warning(f"{table}: released {', '.join(cleanup.released)}.")
            for problem in cleanup.problems:
                context.log.error(f"{table}: {problem}")

        with heartbeat(context), explained(context, config):
            tables = cluster.tables_of(cluster.entries, cluster.resources(context).sidecar)
            try_each(context, [partial(release, table) for table in tables])

    @dg.job(
        name=cluster.name("free_disk"),
        description=__doc__,
        run_tags={WORK_TAG: "upkeep", "dagster/priority": "10"},
        executor_def=dg.in_process_executor,
    )
    def job() -> None:
        release_snapshots()

    @cluster_sensor(cluster, "disk_space", __doc__, job)
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult | dg.SkipReason:
        disks = cluster.resources(context).sidecar.disks()
        fullest = max(disks, key=lambda disk: disk.used, default=None)
        if fullest is None:
            return dg.SkipReason("No node reports its disk. That needs Sidecar 0.3 or later.")
        state = f"The fullest disk, on {fullest.address}, is {fullest.used:.0%} used."
        if fullest.used < config.source.disk.limit:
            context.update_cursor("")
            return dg.SkipReason(state)
        recently = time.time() - float(context.cursor or 0) < _REPEAT_SECONDS
        if recently or is_active(context.instance, job.name):
            return dg.SkipReason(f"{state} A release of our snapshots has been launched.")
        return dg.SensorResult([dg.RunRequest()], cursor=str(time.time()))

    return dg.Definitions(jobs=[job], sensors=[sensor])
