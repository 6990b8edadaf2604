"""A configuration with its own warehouse and staging, and what tests ask of it."""

import shutil
import time
from pathlib import Path

import pyarrow as pa
import yaml

from bulk_io.testing.oracle import assert_matches
from pipelines.config import load_config
from pipelines.rows.target import TargetName
from pipelines.sync.extract.engines import engines_for
from pipelines.sync.run.health import HEALTH_FOLDER
from pipelines.sync.run.table import SyncedTable
from pipelines.sync.run.table_run import SyncRequest
from pipelines.sync.runner import preview_table, sync_table
from pipelines.warehouse.factory import open_warehouse
from pipelines.warehouse.sql.names import Relations
from tests.support.iceberg import QueriedIceberg


class Copy:
    def __init__(self, directory, source, tables, **settings):
        directory.mkdir(parents=True)
        self.file = directory / "ringsync.yaml"
        self.settings = {"source": source, "warehouse": {"duckdb": "w.duckdb"}, "tables": tables}
        self.configure(**settings)

    def configure(self, **settings):
        self.settings |= settings
        self.file.write_text(yaml.safe_dump(self.settings))
        self.config = load_config(self.file)

    @property
    def table(self):
        return self.config.tables[0].name

    def sync(self, table=None, **options):
        return sync_table(self.config, table or self.table, **options)

    def preview(self):
        table = SyncedTable.of(self.config, self.table)
        with engines_for(self.config) as engines:
            return preview_table(table, SyncRequest(), engines)

    def version(self, table=None):
        return SyncedTable.of(self.config, table or self.table).ledger().version

    @property
    def warehouse(self):
        """With a `session`, for a test's own SQL."""
        iceberg = self.config.warehouse.iceberg
        return QueriedIceberg(iceberg) if iceberg else open_warehouse(self.config.warehouse)

    def rows(self, table=None):
        """As a user's SELECT * gives them, with Snowflake's upper case folded back."""
        table = table or self.table
        public = Relations.of(TargetName.of(self.config.table(table), table)).public
        if self.config.warehouse.iceberg:
            return self.warehouse.table(str(public)).scan().to_arrow()
        with self.warehouse.session("test") as session:
            select = f"SELECT * FROM {session.name(public)}"
            rows = pa.Table.from_batches(list(session.stream(select)))
        return rows.rename_columns([n.lower() if n.isupper() else n for n in rows.column_names])

    def select(self, columns, table=None):
        rows = self.rows(table).select(columns.split(",")).to_pylist()
        return sorted((tuple(row.values()) for row in rows), key=repr)

    def check(self, cql, table=None):
        return assert_matches(cql, table or self.table, self.rows(table))

    def staged(self):
        return left_in(self.config.staging)


def left_in(staging):
    """All but the notes on how syncs have gone, which are meant to stay."""
    return sorted(path.name for path in Path(staging).glob("*") if path.name != HEALTH_FOLDER)


def snapshots_of(sandbox, table):
    """The names that any node has on disk."""
    keyspace, name = table.split(".")
    return {
        path.name
        for node in sandbox.nodes
        for directory in node.data_directories
        for path in directory.glob(f"{keyspace}/{name}-*/snapshots/*")
    }


def import_files(node, origin, table, scratch):
    """Hands the SSTables that a node has of one table to another table, on that node alone."""
    keyspace, name = origin.split(".")
    node.flush(keyspace, name)
    scratch.mkdir()
    for directory in node.table_directories(keyspace, name):
        for file in directory.glob("*-*"):
            shutil.copy(file, scratch)
    node.nodetool("import", *table.split("."), scratch)


def sleep_until(instant):
    time.sleep(max(instant - time.time(), 0))
