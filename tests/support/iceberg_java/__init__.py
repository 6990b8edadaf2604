"""Iceberg's own Java library, as a second reader, as another engine and as a REST catalog."""

import contextlib
import json
import os
import subprocess
import tempfile
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from itertools import accumulate
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import xxhash

from bulk_io.testing.java import java_command, maven_jars

ICEBERG_VERSION = "1.12.0"
# Parquet's reader and writer need Hadoop's Configuration, whatever the file system.
_HADOOP = [f"org.apache.hadoop:hadoop-client-{name}:3.4.3" for name in ("api", "runtime")]
_FOR_SPARK = (f"org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:{ICEBERG_VERSION}", *_HADOOP)
_ARTIFACTS = (
    *(f"org.apache.iceberg:iceberg-{n}:{ICEBERG_VERSION}" for n in ("data", "parquet", "aws")),
    *_HADOOP,
    "org.xerial:sqlite-jdbc:3.54.1.0",
    # S3FileIO loads classes of KMS and STS, though it calls neither.
    *(f"software.amazon.awssdk:{name}:2.59.7" for name in ("s3", "kms", "sts")),
)

Properties = Mapping[str, str] | None
# (column, op, value) with = != < <= > >=, or (column, op) with is_null, not_null, is_nan, not_nan.
# A date may be given in days and a timestamp in microseconds, for years that Python lacks.
# Unlike SQL, Iceberg orders null first and NaN last, so `<` may return nulls and `>` NaNs.
Filter = tuple[str, str, Any] | tuple[str, str] | None


class JavaIcebergError(Exception):
    """Java threw, or the JVM ended. The message holds its stack trace or its output."""


def iceberg_jars(artifacts: Sequence[str] = _ARTIFACTS) -> Path:
    """The directory that holds the library and its runtime dependencies."""
    digest = xxhash.xxh32_hexdigest(" ".join(artifacts).encode())
    return maven_jars("Iceberg", f"{ICEBERG_VERSION}-{digest}", artifacts)


def count_as_spark_reads(metadata_location: str) -> int:
    """Spark's decoder knows fewer encodings than the others. It needs a table with no deletes."""
    source = str(Path(__file__).with_name("VectorizedScan.java"))
    command = java_command(source, metadata_location, jars=iceberg_jars(_FOR_SPARK))
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise JavaIcebergError(done.stderr[-4000:])
    return int(done.stdout)


class JavaIceberg:
    """One JVM that lives as long as the `with` block, and takes one command at a time.

    `properties` are PyIceberg's. A location in S3 needs `s3.endpoint`, `s3.access-key-id` and
    `s3.secret-access-key`: nothing is taken from the environment.
    """

    def __init__(self, *jvm_options: str) -> None:
        self._options = jvm_options
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        source = str(Path(__file__).with_name("Engine.java"))
        # With Nagle's algorithm, each answer of the REST catalog waits 40 ms.
        options = ("-Dsun.net.httpserver.nodelay=true", *self._options)
        command = java_command(*options, source, jars=iceberg_jars())
        with contextlib.ExitStack() as stack:
            self._log = stack.enter_context(tempfile.TemporaryFile())
            self._jvm = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env={**os.environ, "AWS_EC2_METADATA_DISABLED": "true"},
            )
            stack.callback(self._stop)
            self._call("ping")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def table(
        self, metadata_location: str, properties: Properties = None, where: Filter = None
    ) -> pa.Table:
        """The current snapshot's live rows, in no particular order. Every field is nullable."""
        answer = self._scan("rows", metadata_location, properties, where)
        return pa.Table.from_batches(
            [pa.RecordBatch.from_struct_array(_array(answer["schema"], answer["rows"]))]
        )

    def rows(
        self, metadata_location: str, properties: Properties = None, where: Filter = None
    ) -> list[dict[str, Any]]:
        """`table` as Python values, which end at the year 9999."""
        return self.table(metadata_location, properties, where).to_pylist()

    def data_files(
        self, metadata_location: str, properties: Properties = None, where: Filter = None
    ) -> list[str]:
        """The data files that a scan opens, after pruning by the manifests' statistics."""
        return sorted(self._scan("files", metadata_location, properties, where))

    def scan_seconds(
        self, metadata_location: str, properties: Properties = None
    ) -> tuple[int, float]:
        """The rows of a full scan, and its time in the JVM from metadata.json to the last row."""
        rows, nanoseconds = self._scan("time", metadata_location, properties, None)
        return rows, nanoseconds / 1e9

    def begin_compaction(
        self,
        catalog_name: str,
        sqlite_path: Path | str,
        warehouse: Path | str,
        identifier: str | Sequence[str],
        properties: Properties = None,
    ) -> "Compaction":
        """Writes the live rows of a table of a SqlCatalog to one new file, shuffled."""
        table = _in_catalog(catalog_name, sqlite_path, warehouse, identifier, properties)
        return Compaction(self, self._call("rewrite", **table))

    def compact(self, *table) -> bool:
        """Begins a compaction and commits it. The table is named as for `begin_compaction`."""
        return self.begin_compaction(*table).commit()

    def expire(self, *table) -> None:
        """Expires every snapshot that no branch or tag points at, and deletes its files."""
        self._call("expire", **_in_catalog(*table))

    def rest_catalog(self, warehouse_dir: Path | str) -> str:
        """The URI of a REST catalog on loopback, which serves until the JVM ends.

        Behind it is the catalog `rest` in `warehouse_dir/catalog.db`, for `compact` and `expire`.
        """
        directory = Path(warehouse_dir).absolute()
        directory.mkdir(parents=True, exist_ok=True)
        catalog = _in_catalog("rest", directory / "catalog.db", f"file://{directory}", (), None)
        return f"http://127.0.0.1:{self._call('serve', **catalog)}"

    def _scan(self, command: str, location: str, properties: Properties, where: Filter) -> Any:
        words = where and [*where[:2], *map(_literal, where[2:])]
        return self._call(
            command, location=location, properties={**(properties or {})}, where=words
        )

    def _call(self, command: str, **arguments: object) -> Any:
        request = json.dumps({"command": command, **arguments}).encode() + b"\n"
        with self._lock:
            try:
                self._jvm.stdin.write(request)
                self._jvm.stdin.flush()
                line = self._jvm.stdout.readline()
            except BrokenPipeError:
                line = b""
            except BaseException:
                self._jvm.kill()  # or the next call would get this one's answer
                raise
        if not line.startswith(b"{"):
            self._log.seek(0)
            output = (line + self._log.read()).decode(errors="replace")
            raise JavaIcebergError(f"The JVM gave no answer.\n{output[-4000:]}")
        answer = json.loads(line)
        if "error" in answer:
            raise JavaIcebergError(answer["error"])
        return answer["result"]

    def _stop(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._jvm.stdin.close()
        try:
            self._jvm.wait(10)
        except subprocess.TimeoutExpired:
            self._jvm.kill()
            self._jvm.wait()
        self._jvm.stdout.close()


@dataclass
class Compaction:
    """A rewrite whose data file is written, and which is not yet committed."""

    _java: JavaIceberg
    _handle: str
    refusal: str | None = None

    def commit(self) -> bool:
        """Whether Iceberg accepted it. If not, `refusal` says why and the new file is deleted.

        A table without files is left as it is, which counts as accepted.
        """
        self.refusal = self._java._call("commit", handle=self._handle)
        return self.refusal is None


def _in_catalog(
    name: str,
    sqlite_path: Path | str,
    warehouse: Path | str,
    identifier: str | Sequence[str],
    properties: Properties = None,
) -> dict[str, object]:
    return {
        "catalog": name,
        "sqlite": str(sqlite_path),
        "location": str(warehouse),
        "table": identifier.split(".") if isinstance(identifier, str) else list(identifier),
        "properties": {**(properties or {})},
    }


def _literal(value: object) -> str:
    """A filter's value as text, which Java parses by the column's type."""
    match value:
        case datetime():
            since = value - datetime(1970, 1, 1, tzinfo=UTC if value.tzinfo else None)
            return str(since // timedelta(microseconds=1))
        case date():
            return str((value - date(1970, 1, 1)).days)
        case bytes():
            return value.hex()
        case bool() | float():
            return json.dumps(value)
    return str(value)


# The type in which Java sends the values, and the type that those bits have.
_PRIMITIVES = {
    "boolean": (pa.bool_(), pa.bool_()),
    "int": (pa.int32(), pa.int32()),
    "long": (pa.int64(), pa.int64()),
    "float": (pa.int32(), pa.float32()),
    "double": (pa.int64(), pa.float64()),
    "date": (pa.int32(), pa.date32()),
    "time": (pa.int64(), pa.time64("us")),
    "timestamp": (pa.int64(), pa.timestamp("us")),
    "timestamptz": (pa.int64(), pa.timestamp("us", "UTC")),
    "string": (pa.string(), pa.string()),
}


def _array(kind: Any, values: list[Any]) -> pa.Array:
    """Java's values as an array. `kind` is their type, as in metadata.json."""
    if isinstance(kind, str):
        return _primitives(kind, values)
    mask = pa.array([value is None for value in values], pa.bool_())
    if kind["type"] == "struct":
        children = [
            _array(field["type"], [value and value[position] for value in values])
            for position, field in enumerate(kind["fields"])
        ]
        return pa.StructArray.from_arrays(children, [f["name"] for f in kind["fields"]], mask=mask)
    offsets = pa.array(accumulate((len(value or ()) for value in values), initial=0), pa.int32())
    items = [item for value in values for item in value or ()]
    if kind["type"] == "list":
        return pa.ListArray.from_arrays(offsets, _array(kind["element"], items), mask=mask)
    keys = _array(kind["key"], [key for key, _ in items])
    mapped = _array(kind["value"], [value for _, value in items])
    return pa.MapArray.from_arrays(offsets, keys, mapped, mask=mask)


def _primitives(kind: str, values: list[Any]) -> pa.Array:
    if kind in _PRIMITIVES:
        sent, meant = _PRIMITIVES[kind]
        return pa.array(values, sent).view(meant)
    if kind == "binary":
        parse, meant = bytes.fromhex, pa.binary()
    elif kind.startswith("decimal"):
        parse, meant = Decimal, pa.decimal128(*map(int, kind[len("decimal(") : -1].split(",")))
    else:
        raise JavaIcebergError(f"The type {kind} is not covered.")
    return pa.array([None if value is None else parse(value) for value in values], meant)
