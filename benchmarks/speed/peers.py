"""Downloads the programs that ringsync is measured against, apart from its own environment."""

import subprocess
import sys
from pathlib import Path

WORK = Path(".ringsync/bench").resolve()
"""Generated data, downloads and output. The first two are kept for the next run."""

CQLITE = "cqlite-py==0.17.0"
DSBULK = "com.datastax.oss:dsbulk-distribution:1.11.0"
CONNECTOR = "com.datastax.spark:spark-cassandra-connector-assembly_2.12:3.5.1"
SPARK_FOR_THE_CONNECTOR = "pyspark==3.5.6"

_COPY_JAR = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy"


def python_packages(*requirements: str) -> Path:
    target = WORK / "peers" / requirements[0]
    if not target.exists():
        install = ["scripts/uv", "pip", "install", "--quiet", "--python", sys.executable]
        subprocess.run([*install, "--target", target, *requirements], check=True)
    return target


def jar(artifact: str) -> Path:
    """Both Java peers come as one jar with all that they need."""
    _, name, version = artifact.split(":")
    path = WORK / "peers" / f"{name}-{version}.jar"
    if not path.exists():
        options = f"-Dartifact={artifact}", f"-DoutputDirectory={path.parent}"
        subprocess.run(["mvn", "-B", "-q", _COPY_JAR, *options], check=True)
    return path
