"""A Spark session on this machine: loopback only, quiet, with workers on this interpreter."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from pyspark.sql import SparkSession

from bulk_io.errors import UsageError

_LOOPBACK = "127.0.0.1"
_QUIET_LOGGING = Path(__file__).with_name("log4j2.properties")

ENGINE_SETTINGS = {"spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1"}
"""For a JVM that only schedules tasks. Its optimizing compiler would take a fifth of two cores."""


def session_config(conf: Mapping[str, object] | None = None) -> dict[str, str]:
    """Our defaults under `conf`. Also readies the environment that the JVM will inherit.

    Where `conf` names a `spark.master` that is not local, addresses and logging are left to that
    cluster's own settings, and its executors need this interpreter's path unless told another.
    """
    require_java()
    given = {
        key: str(value).lower() if isinstance(value, bool) else str(value)
        for key, value in (conf or {}).items()
    }
    defaults = {
        "spark.app.name": "ringsync",
        "spark.master": "local[*]",
        "spark.ui.showConsoleProgress": "false",
        # Spark's own pattern, and also keystores, storage account keys and the hash key.
        "spark.redaction.regex": "(?i)secret|password|token|key|credential|truststore|webhook",
    }
    if (defaults | given)["spark.master"].startswith("local"):
        # PySpark reads these two from the environment only.
        os.environ["PYSPARK_PYTHON"] = sys.executable
        os.environ.setdefault("SPARK_LOCAL_IP", _LOOPBACK)
        defaults |= {
            "spark.driver.host": _LOOPBACK,
            "spark.driver.bindAddress": _LOOPBACK,
            "spark.ui.enabled": "false",
        }
        if "spark.log.level" not in given:
            quiet = f"-Dlog4j2.configurationFile={_QUIET_LOGGING.as_uri()}"
            defaults["spark.driver.defaultJavaOptions"] = quiet
    elif "spark.pyspark.python" in given:
        os.environ["PYSPARK_PYTHON"] = given["spark.pyspark.python"]
    else:
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    return defaults | given


def local_session(conf: Mapping[str, object] | None = None) -> SparkSession:
    """The running session, or a new one from `session_config(conf)`. The caller stops it."""
    return SparkSession.builder.config(map=dict(session_config(conf))).getOrCreate()


def require_java() -> None:
    home = os.environ.get("JAVA_HOME")
    if not shutil.which(Path(home, "bin", "java") if home else "java"):
        where = f"under JAVA_HOME ({home})" if home else "on PATH"
        raise UsageError(
            f"Spark needs Java 17 or later, and there is no java {where}. "
            "Install a JDK, or run without Spark (engine: local)."
        )
