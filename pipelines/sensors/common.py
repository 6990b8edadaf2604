"""What every sensor that launches a job has in common."""

from collections.abc import Callable
from typing import Any

import dagster as dg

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
