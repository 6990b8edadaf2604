"""Applies the `engine` setting. Spark starts once it is chosen, and then serves every table."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Self

from bulk_io.engines import Engine, ThreadEngine
from bulk_io.errors import UsageError
from pipelines.config import Config

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_WORTH_A_CLUSTER = 4 * 2**30
"""Bytes of Data.db. For less, threads are done about as soon as executors have started."""


class Engines:
    """`spark` gives a session that the caller owns. Without it, one is started and stopped here."""

    def __init__(self, config: Config, spark: Callable[[], SparkSession] | None = None) -> None:
        self._config, self._given = config, spark
        self._session: SparkSession | None = None
        self._started_here = False
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._session and self._started_here:
            self._session.stop()
        self._session = None

    def name_for(self, estimated_bytes: int) -> str:
        if self._config.engine != "auto":
            return self._config.engine
        # Spark on this machine has the same cores as threads have, so it never gains anything.
        on_a_cluster = not self._config.spark.get("spark.master", "local").startswith("local")
        return "spark" if on_a_cluster and estimated_bytes >= _WORTH_A_CLUSTER else "local"

    def choose(self, estimated_bytes: int) -> tuple[str, Engine]:
        if self.name_for(estimated_bytes) == "local":
            return "local", ThreadEngine()
        from bulk_io.spark.engine import SparkEngine

        with self._lock:
            if self._session is None:
                self._session = self._start()
        return "spark", SparkEngine(self._session)

    @property
    def spark_ui(self) -> str | None:
        return self._session.sparkContext.uiWebUrl if self._session else None

    def _start(self) -> SparkSession:
        from py4j.protocol import Py4JError
        from pyspark import SparkContext
        from pyspark.errors import PySparkException

        from bulk_io.spark.session import ENGINE_SETTINGS, local_session

        self._started_here = not self._given and SparkContext._active_spark_context is None
        settings = {**ENGINE_SETTINGS, **self._config.spark}
        try:
            return self._given() if self._given else local_session(settings)
        except (Py4JError, PySparkException) as error:
            cause = " ".join(line.strip() for line in str(error).splitlines()[:2])
            raise UsageError(
                f"Spark did not start: {cause}\nCheck the settings under `spark`, "
                "or run without Spark (engine: local)."
            ) from error
