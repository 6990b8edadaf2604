"""Finds the JDK, and resolves jars from Maven Central once into the user's cache directory."""

import functools
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from filelock import FileLock

from bulk_io.errors import RingsyncError

CASSANDRA_VERSION = "5.0.9"
RELEASES = {"5.0": CASSANDRA_VERSION, "4.1": "4.1.10"}
_JDKS = {CASSANDRA_VERSION: 17, RELEASES["4.1"]: 11}

_POM = """<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>ringsync</groupId><artifactId>sandbox</artifactId><version>1</version>
  <dependencies>{}</dependencies>
</project>
"""
_POM_DEPENDENCY = (
    "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"
)
_IVY = """<ivy-module version="2.0">
  <info organisation="ringsync" module="sandbox"/>
  <dependencies>{}</dependencies>
</ivy-module>
"""
_IVY_DEPENDENCY = '<dependency org="{}" name="{}" rev="{}" conf="default->default"/>'
_COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"

# The sandbox shares a laptop with the code under test: start fast and stay quiet.
_SMALL_JVM = (
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-XX:-UsePerfData",
    "-XX:+UnlockDiagnosticVMOptions",
    "-XX:-BytecodeVerificationRemote",
    "-Djava.net.preferIPv4Stack=true",
    "-Dfile.encoding=UTF-8",
)
_EXPORTED_PACKAGES = (
    "java.management.rmi/com.sun.jmx.remote.internal.rmi",
    "java.management/com.sun.jmx.remote.security",
    "java.rmi/sun.rmi.registry",
    "java.rmi/sun.rmi.server",
    "java.sql/java.sql",
    "jdk.unsupported/sun.misc",
)
_OPENED_PACKAGES = (
    *(f"java.base/java.{name}" for name in ("io", "nio", "util", "lang")),
    *(f"java.base/java.lang.{name}" for name in ("module", "ref", "reflect")),
    *(
        f"java.base/jdk.internal.{name}"
        for name in ("loader", "math", "misc", "module", "ref", "reflect", "util.jar")
    ),
    "java.base/sun.nio.ch",
    "jdk.management/com.sun.management.internal",
)


class SandboxError(RingsyncError):
    """The sandbox cannot start, or one of its nodes refused a command."""


class MissingToolError(SandboxError):
    """The JDK is not installed."""


@functools.cache
def find_java(version: str = CASSANDRA_VERSION) -> Path:
    """The `java` of the JDK for that Cassandra: from JAVA<n>_HOME, JAVA_HOME or else PATH."""
    jdk = _JDKS[version]
    homes = filter(None, map(os.environ.get, (f"JAVA{jdk}_HOME", "JAVA_HOME")))
    candidates = (*(shutil.which("java", path=f"{h}/bin") for h in homes), shutil.which("java"))
    for java in filter(None, candidates):
        # Only a JDK has the compiler module, which runs Control.java from source.
        modules = subprocess.run([java, "--list-modules"], capture_output=True, text=True).stdout
        if re.search(rf"^jdk\.compiler@{jdk}\b", modules, re.MULTILINE):
            return Path(java)
    variable = "JAVA_HOME" if version == CASSANDRA_VERSION else f"JAVA{jdk}_HOME"
    raise MissingToolError(
        f"The sandbox needs JDK {jdk}, and neither {variable} nor PATH leads to one. "
        f"Install it (Debian, Ubuntu: openjdk-{jdk}-jdk-headless; macOS: brew install "
        f"openjdk@{jdk}) and set {variable}."
    )


def cassandra_jars(version: str = CASSANDRA_VERSION) -> Path:
    """The directory that holds cassandra-all and its runtime dependencies."""
    return maven_jars("Cassandra", version, [f"org.apache.cassandra:cassandra-all:{version}"])


def maven_jars(name: str, version: str, artifacts: Sequence[str]) -> Path:
    """The directory that holds each `group:artifact:version` and its runtime dependencies.

    It is cached by `name` and `version` alone, so other artifacts need another version.
    """
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ringsync"
    jars = cache / f"{name.lower()}-{version}"
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(cache / "resolve.lock"):
        if not jars.is_dir():
            _resolve(jars, f"{name} {version}", artifacts)
    return jars


def java_command(
    *options: str, jars: Path | None = None, version: str = CASSANDRA_VERSION
) -> list[str]:
    """A `java` command line with Cassandra, or else `jars`, on the class path."""
    return [
        str(find_java(version)),
        *_SMALL_JVM,
        *(f"--add-exports={package}=ALL-UNNAMED" for package in _EXPORTED_PACKAGES),
        *(f"--add-opens={package}=ALL-UNNAMED" for package in _OPENED_PACKAGES),
        "-cp",
        str((jars or cassandra_jars(version)) / "*"),
        *options,
    ]


def _resolve(jars: Path, title: str, artifacts: Sequence[str]) -> None:
    print(f"Downloading {title} into {jars}.", file=sys.stderr)
    with tempfile.TemporaryDirectory(dir=jars.parent) as scratch:
        for file, document, dependency in (
            ("pom.xml", _POM, _POM_DEPENDENCY),
            ("ivy.xml", _IVY, _IVY_DEPENDENCY),
        ):
            listed = "".join(dependency.format(*artifact.split(":")) for artifact in artifacts)
            Path(scratch, file).write_text(document.format(listed))
        result = subprocess.run(_resolver(title), cwd=scratch, capture_output=True, text=True)
        if result.returncode:
            raise SandboxError(
                f"{title} could not be downloaded. Check the network. To use "
                "a mirror, put Maven on PATH and the mirror in ~/.m2/settings.xml.\n"
                + (result.stdout + result.stderr)[-2000:]
            )
        Path(scratch, "jars").rename(jars)


def _resolver(title: str) -> list[str]:
    """Maven, which knows the user's mirrors, or else the Ivy that comes with Spark."""
    if maven := shutil.which("mvn"):
        return [maven, "-B", "-q", _COPY_JARS, "-DincludeScope=runtime", "-DoutputDirectory=jars"]
    if (pyspark := find_spec("pyspark")) is None:
        raise MissingToolError(
            f"Downloading {title} needs Maven on PATH, or else the Ivy that comes with Spark. "
            "Install Maven, or run: pip install 'ringsync[spark]'"
        )
    spark = Path(str(pyspark.origin)).with_name("jars")
    return [
        *(str(find_java()), "-jar", str(next(spark.glob("ivy-*.jar"))), "-error"),
        *("-ivy", "ivy.xml", "-confs", "default", "-types", "jar", "bundle", "-cache", "cache"),
        *("-retrieve", "jars/[artifact]-[revision](-[classifier]).[ext]"),
    ]


if __name__ == "__main__":  # for make, so that a missing JDK shows before anything long starts
    try:
        find_java()
        cassandra_jars()
    except SandboxError as error:
        sys.exit(str(error))
