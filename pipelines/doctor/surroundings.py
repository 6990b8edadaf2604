"""Staging, the warehouse and the engine."""

from __future__ import annotations

from collections.abc import Iterator
from uuid import uuid4

from pipelines.config import Config, is_pattern, is_spark_on_a_cluster
from pipelines.doctor.findings import Finding
from pipelines.sync.run.staging import Folder
from pipelines.warehouse.factory import open_warehouse


def staging(config: Config) -> Iterator[Finding]:
    folder, probe = Folder(config.staging), f"doctor-{uuid4().hex}"
    folder.create()
    folder.write(probe, b"probe")
    try:
        is_seen = folder.read(probe) == b"probe" and probe in folder.names()
    finally:
        folder.delete(probe)
    if is_seen:
        yield Finding("ok", "staging", "", "a file was written, listed, read and deleted")
    else:
        fix = "Set `staging` to a consistent store, such as S3."
        yield Finding("fault", "staging", "", f"A new file did not show at once. {fix}")


def warehouse(config: Config) -> Iterator[Finding]:
    schemas = {table.warehouse_name.partition(".")[0] for table in config.tables}
    open_warehouse(config.warehouse).check(sorted(s for s in schemas if not is_pattern(s)))
    yield Finding("ok", "warehouse", "", f"{config.warehouse.kind} can be loaded")


def engine(config: Config) -> Iterator[Finding]:
    on_a_cluster = is_spark_on_a_cluster(config.spark)
    if config.engine == "local" or (config.engine == "auto" and not on_a_cluster):
        yield Finding("ok", "engine", "", "threads")
        return
    from bulk_io.spark import require_java

    require_java()
    yield Finding("ok", "engine", "", "Java is there for Spark, which was not started")
    lake = (
        config.warehouse.iceberg.properties.get("warehouse", "") if config.warehouse.iceberg else ""
    )
    local = {"staging": config.staging} if "://" not in config.staging else {}
    local |= {"warehouse.iceberg.warehouse": lake} if lake.startswith("file:") else {}
    for setting, place in local.items() if on_a_cluster else ():
        fix = f"Mount it there on every worker, or set `{setting}` to a URI."
        yield Finding("warning", "engine", "", f"Executors write to {place}. {fix}")
