"""Pushes a filter on the partition key down, once, when the DataFrame is loaded.

The reader itself must not implement pushFilters. Spark 4.3 keeps the last plan that it pushed on
the DataFrame and reuses it, so after `df.filter("id = 1").count()`, `df.count()` would count only
that partition. Instead, a throwaway DataFrame learns from Spark which keys the filter allows.
"""

from __future__ import annotations

import json
import math
import tempfile
from collections.abc import Iterable, Iterator
from itertools import product
from pathlib import Path
from typing import Any
from weakref import WeakSet

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql.datasource import (
    DataSource,
    DataSourceReader,
    EqualNullSafe,
    EqualTo,
    Filter,
    In,
    InputPartition,
)
from pyspark.sql.types import StructType

from bulk_io.partition_keys import storable_rows
from bulk_io.request import projection
from bulk_io.ring.model import Partitioner
from bulk_io.schema.types import Native
from bulk_io.spark.conversion import spark_schema
from bulk_io.spark.data_source import register
from bulk_io.spark.options import FORMAT, ReadOptions, as_text

_PUSHDOWN = "spark.sql.python.filterPushdown.enabled"
_MOST_KEYS = 1_000_000
# Not floats, since Spark holds -0.0 equal to 0.0, nor time, which it hands over in microseconds.
_PUSHED_TYPES = {
    Native(name)
    for name in (
        "ascii", "bigint", "blob", "boolean", "date", "decimal", "inet", "int", "smallint", "text",
        "timestamp", "timeuuid", "tinyint", "uuid", "varint",
    )
}  # fmt: skip


def read(spark: SparkSession, where: Column | str | None = None, **options: Any) -> DataFrame:
    """`spark.read.format("cassandra_bulk").options(**options).load().where(where)`.

    Where the filter fixes every column of the partition key with = or IN, only those partitions
    are fetched.
    """
    register(spark)
    reader = spark.read.format(FORMAT).options(**as_text(options))
    if where is None:
        return reader.load()
    parsed = ReadOptions.parse(options)
    if parsed.partition_keys is None and (keys := _keys_allowed(spark, where, parsed)) is not None:
        reader = reader.option("partition_keys", json.dumps(keys))
    return reader.load().where(where)


def _keys_allowed(
    spark: SparkSession, where: Column | str, options: ReadOptions
) -> list[tuple[str, ...]] | None:
    table = options.open_source().schema(options.table_name)
    if any(column.type not in _PUSHED_TYPES for column in table.partition_key):
        return None
    shown = projection(table, options.columns, options.write_time, options.ttl)
    # The partitioner shapes only the sync columns, which are not asked for.
    schema = spark_schema(shown.arrow_schema(table, Partitioner.MURMUR3))
    if options.lastmodifiedcolumnname:
        schema.add(options.lastmodifiedcolumnname, "timestamp")
    allowed = _values_allowed(spark, schema, where)
    if any(column.name not in allowed for column in table.partition_key):
        return None
    parts = [allowed[column.name] for column in table.partition_key]
    if math.prod(map(len, parts)) > _MOST_KEYS:
        return None
    keys = list(product(*parts))
    return [keys[row] for row in storable_rows(table, keys)]


def _values_allowed(
    spark: SparkSession, schema: StructType, where: Column | str
) -> dict[str, list[str]]:
    if spark not in _probing:
        spark.dataSource.register(_FilterProbe)
        _probing.add(spark)
    previous = spark.conf.get(_PUSHDOWN)
    with tempfile.TemporaryDirectory(prefix="ringsync-") as directory:
        report = Path(directory, "values.json")
        probe = spark.read.format(_FilterProbe.name()).schema(schema).load(report=str(report))
        spark.conf.set(_PUSHDOWN, "true")
        try:
            probe.where(where).inputFiles()  # Optimizes the plan, and runs no job.
        finally:
            spark.conf.set(_PUSHDOWN, str(previous))
        return dict(json.loads(report.read_text())) if report.exists() else {}


_probing: WeakSet[SparkSession] = WeakSet()


class _FilterProbe(DataSource):
    @classmethod
    def name(cls) -> str:
        return f"{FORMAT}_filter_probe"

    def reader(self, schema: StructType) -> DataSourceReader:
        return _FilterRecorder(Path(self.options["report"]))


class _FilterRecorder(DataSourceReader):
    def __init__(self, report: Path) -> None:
        self._report = report

    def pushFilters(self, filters: list[Filter]) -> Iterable[Filter]:
        """The filters are joined by AND, so any one of them on a column bounds its values."""
        allowed = {}
        for each in filters:
            if isinstance(each, EqualTo | EqualNullSafe | In) and len(each.attribute) == 1:
                values = each.value if isinstance(each, In) else [each.value]
                if None not in values:
                    allowed[each.attribute[0]] = [
                        f"0x{value.hex()}" if isinstance(value, bytes | bytearray) else str(value)
                        for value in values
                    ]
        if self._report.parent.is_dir():  # Under Spark Connect it is on another machine.
            self._report.write_text(json.dumps(allowed))
        return filters

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        return iter(())
