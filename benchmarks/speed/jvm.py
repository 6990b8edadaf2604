"""The benchmark's Java programs, on a JVM set up for throughput."""

import functools
import subprocess
from pathlib import Path

from benchmarks.speed.peers import DSBULK, WORK, jar
from bulk_io.testing.control import LOGGING_OPTION
from bulk_io.testing.java import cassandra_jars, find_java, java_command

FAST_JVM = ("-XX:TieredStopAtLevel=4", "-XX:-UseSerialGC", "-XX:+UseParallelGC", "-Xmx6g")


@functools.cache
def _classes() -> Path:
    classes, jars = WORK / "classes", f"{cassandra_jars()}/*:{jar(DSBULK)}"
    sources = sorted(Path(__file__).with_name("java").glob("*.java"))
    compiler = find_java().resolve().with_name("javac")
    subprocess.run([compiler, "-proc:none", "-cp", jars, "-d", classes, *sources], check=True)
    return classes


def with_cassandra(main: str, *arguments: object) -> list[str]:
    return _command(cassandra_jars() / "*", LOGGING_OPTION, main, *arguments)


def with_driver(main: str, *arguments: object) -> list[str]:
    """DSBulk's jar holds the Java driver."""
    return _command(jar(DSBULK), main, *arguments)


def _command(jars: Path, *arguments: object) -> list[str]:
    return java_command(*FAST_JVM, "-cp", f"{_classes()}:{jars}", *map(str, arguments))
