"""What every sensor that launches a job has in common."""

from collections.abc import Callable, Iterable
from typing import Any

import dagster as dg

from bulk_io.errors import RingsyncError
from pipelines.assets.cluster import AssetJob, Cluster


def cluster_sensor(
    cluster: Cluster, name: str, description: str | None, job: AssetJob | dg.JobDefinition
) -> Callable[[Callable[..., Any]], dg.SensorDefinition]:
    return dg.sensor(
        name=cluster.name(name),
        description=description,
        job=job,
        minimum_interval_seconds=cluster.sensor_seconds,
        required_resource_keys=cluster.resource_keys,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )


def try_each(context: dg.OpExecutionContext, chores: Iterable[Callable[[], None]]) -> None:
    """One table's failure fails the step, but only after the others have had their turn."""
    errors = []
    for chore in chores:
        try:
            chore()
        except RingsyncError as error:
            context.log.error(str(error))
            errors.append(error)
    if errors:
        raise errors[0]
