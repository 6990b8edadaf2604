"""Iceberg as its users reach it: through PyIceberg's own scans and writes."""

from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import parse_qs, urlsplit

import duckdb
import pyarrow as pa
import pytest
from pyiceberg.catalog import load_catalog

from pipelines.warehouse.duckdb.session import DuckDbSession
from pipelines.warehouse.iceberg.warehouse import IcebergWarehouse
from pipelines.warehouse.sql.dialect import ICEBERG
from pipelines.warehouse.sql.names import Relation
from tests.support.iceberg_java import JavaIceberg


class QueriedIceberg(IcebergWarehouse):
    """With a `session`, as the SQL warehouses have, on a copy of every table in the catalog."""

    def catalog(self):
        return closing(load_catalog(self.config.catalog, **self.config.properties))

    def table(self, name):
        with self.catalog() as catalog:
            return catalog.load_table(name)

    @contextmanager
    def session(self, label, *, writes=False):
        """With `writes`, what has changed is then committed, as by another engine."""
        with self.catalog() as catalog, duckdb.connect() as copy, TemporaryDirectory() as scratch:
            session, before = DuckDbSession(copy, label, Path(scratch)), {}
            session.dialect = ICEBERG
            for namespace in catalog.list_namespaces():
                session.create_schema(*namespace)
                for name in catalog.list_tables(namespace):
                    rows = copy.from_arrow(catalog.load_table(name).scan().to_arrow())
                    copy.register("rows", rows)
                    copy.execute(f"CREATE TABLE {session.name(Relation(*name))} AS FROM rows")
                    before[name] = writes and _all_of(session, name)
            yield session
            listed = "SELECT schema_name, table_name FROM duckdb_tables()"
            now = session.fetch(listed) if writes else before
            for name in before.keys() - now:
                catalog.drop_table(name)
            for name in now if writes else ():
                if name not in before or not (rows := _all_of(session, name)).equals(before[name]):
                    _overwrite(catalog, name, _all_of(session, name), before.get(name))


def _all_of(session, name):
    return pa.Table.from_batches(session.stream(f"FROM {session.name(Relation(*name))}"))


def _overwrite(catalog, name, rows, before):
    catalog.create_namespace_if_not_exists(name[0])
    table = catalog.create_table_if_not_exists(name, rows.schema)
    for field in before.schema if before is not None else ():
        if field not in rows.schema:
            table.update_schema().delete_column((field.name,)).commit()
    new = [field for field in rows.schema if field.name not in table.schema().column_names]
    if new:
        table.update_schema().union_by_name(pa.schema(new)).commit()
    schema = table.schema().as_arrow()
    rows = rows.select(schema.names).cast(schema)
    table.overwrite(rows) if table.current_snapshot() and table.scan().count() else table.append(
        rows
    )


def on_s3(location):
    """The section `iceberg` for the embedded catalog, with its files in this bucket of moto's."""
    uri = urlsplit(location)
    return {
        "warehouse": f"s3://{uri.hostname}{uri.path}",
        "s3.endpoint": f"http://{parse_qs(uri.query)['endpoint_override'][0]}",
        "s3.access-key-id": uri.username,
        "s3.secret-access-key": uri.password,
        "s3.region": "us-east-1",
    }


@pytest.fixture(scope="session")
def java_iceberg():
    with JavaIceberg() as java:
        yield java
