"""Staging, the warehouse and the engine."""

from __future__ import annotations

from collections.abc import Iterator
from uuid import uuid4

from pipelines.config import Config, is_pattern
from pipelines.doctor.findings import Finding
from pipelines.sync.staging import Folder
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
        message = (
            "A new file did not show at once. Set `staging` to a consistent store, such as S3."
        )
        yield Finding("fault", "staging", "", message)


def warehouse(config: Config) -> Iterator[Finding]:
    schemas = {(table.into or table.name).partition(".")[0] for table in config.tables}
    open_warehouse(config.warehouse).check(sorted(s for s in schemas if not is_pattern(s)))
    kind = "Snowflake" if config.warehouse.snowflake else "DuckDB"
    yield Finding("ok", "warehouse", "", f"{kind} can be loaded")


def engine(config: Config) -> Iterator[Finding]:
    on_a_cluster = not config.spark.get("spark.master", "local").startswith("local")
    if config.engine == "local" or (config.engine == "auto" and not on_a_cluster):
        yield Finding("ok", "engine", "", "threads")
        return
    from bulk_io.spark.session import require_java

    require_java()
    yield Finding("ok", "engine", "", "Java is there for Spark, which was not started")
    if on_a_cluster and "://" not in config.staging:
        yield Finding(
            "warning",
            "engine",
            "",
            f"Executors write to {config.staging}. Mount it there on every worker, or set "
            "`staging` to a URI.",
        )
