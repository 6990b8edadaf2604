"""Spark, started only for work that `engine` in ringsync.yaml gives to it."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import dagster as dg
from pydantic import PrivateAttr

from pipelines.config import Config
from pipelines.sync import steps
from pipelines.sync.engines import Engines
from pipelines.sync.results import Extraction, Progress, Run

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


class SparkResource(dg.ConfigurableResource):  # type: ignore[type-arg]
    """Reads SSTables into staging. The tables of a run share one session."""

    config: dg.ResourceDependency[Config]
    _engines: Engines = PrivateAttr()
    _started: "SparkSession | None" = PrivateAttr(None)

    def setup_for_execution(self, context: dg.InitResourceContext) -> None:
        self._engines = Engines(self.config, spark=self.session)

    def teardown_after_execution(self, context: dg.InitResourceContext) -> None:
        if self._started is not None:
            self._started.stop()

    @property
    def engines(self) -> Engines:
        return self._engines

    def session(self) -> "SparkSession":
        # Importing PySpark is slow, and `spark` may hold secrets that the UI would show as config.
        from dagster_pyspark import LazyPySparkResource
        from pyspark import SparkContext

        from bulk_io.spark.session import ENGINE_SETTINGS, session_config

        settings = session_config(
            {**ENGINE_SETTINGS, "spark.ui.enabled": "true", **self.config.spark}
        )
        is_first = SparkContext._active_spark_context is None
        session: SparkSession = LazyPySparkResource(spark_config=settings).spark_session
        if is_first:
            self._started = session
        return session

    def extract(self, run: Run, progress: Callable[[Progress], None]) -> Extraction:
        return steps.extract(self.config, run, engines=self.engines, progress=progress)
