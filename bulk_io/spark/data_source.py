"""The data source `cassandra_bulk`."""

from __future__ import annotations

from pathlib import Path
from typing import ClassVar
from weakref import WeakSet

from pyspark.sql import SparkSession
from pyspark.sql.datasource import DataSource
from pyspark.sql.types import StructType

from bulk_io.errors import UsageError
from bulk_io.spark.conversion import accepted_schema
from bulk_io.spark.leases import lease_directory
from bulk_io.spark.options import FORMAT, ReadOptions
from bulk_io.spark.reader import BulkReader, PinnedRead, pin
from bulk_io.spark.sink import BulkWriter

_registered: WeakSet[SparkSession] = WeakSet()


class CassandraBulk(DataSource):
    """Spark makes one for each load(), calls schema(), and keeps it pickled from then on."""

    leases: ClassVar[Path]
    _pinned: PinnedRead | None = None

    @classmethod
    def name(cls) -> str:
        return FORMAT

    def schema(self) -> StructType:
        return self._pin().shape.schema

    def reader(self, schema: StructType) -> BulkReader:
        pinned = self._pin()
        if accepted_schema(schema) != accepted_schema(pinned.shape.schema):
            raise UsageError(
                f"{FORMAT} gives this table the schema {pinned.shape.schema.simpleString()}. "
                "Leave out .schema(), and choose columns with the option `columns`."
            )
        self._pinned = None  # This copy travels with every task, which needs no file listing.
        return BulkReader(pinned)

    def writer(self, schema: StructType, overwrite: bool) -> BulkWriter:
        return BulkWriter(self.options, schema, overwrite)

    def _pin(self) -> PinnedRead:
        if self._pinned is None:
            self._pinned = pin(ReadOptions.parse(self.options), self.leases)
        return self._pinned


def register(spark: SparkSession) -> None:
    """Makes `format("cassandra_bulk")` work in this session. Safe to repeat."""

    class Registered(CassandraBulk):
        # A local class is pickled by value, which carries this to Spark's planning process.
        leases = lease_directory()

    if spark not in _registered:
        spark.dataSource.register(Registered)
        _registered.add(spark)
