"""Iceberg as its users reach it: through PyIceberg's own scans and writes."""

import os
from contextlib import closing, contextmanager
from urllib.parse import parse_qs, urlsplit

import pyarrow as pa
import pytest
from pyiceberg.catalog import load_catalog

from pipelines.rows.target import TargetName
from pipelines.warehouse.iceberg.merging.workspace import open_workspace
from pipelines.warehouse.iceberg.tables.ledgers import property_of
from pipelines.warehouse.iceberg.warehouse import IcebergWarehouse
from pipelines.warehouse.model import LEDGER_FORMAT
from pipelines.warehouse.sql.names import HISTORY, OWN_SCHEMA, Relation, Relations
from tests.support.iceberg_java import JavaIceberg

_ALL_KINDS = ["iceberg", "iceberg on s3", "iceberg by spark", "iceberg on s3 by spark"]
KINDS = _ALL_KINDS if os.environ.get("RINGSYNC_TEST_ICEBERG") == "all" else _ALL_KINDS[::3]
"""Where the files lie, and what runs the tasks. By default each of those is tried once."""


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
        with self.catalog() as catalog, open_workspace(label) as session:
            names = [
                name for space in catalog.list_namespaces() for name in catalog.list_tables(space)
            ]
            tables = {name: catalog.load_table(name) for name in names}
            for name, table in tables.items():
                session.create_schema(name[0])
                with session.showing(table.scan().to_arrow()) as rows:
                    session.execute(f"CREATE TABLE {session.name(Relation(*name))} AS FROM {rows}")
            if not writes:
                yield session
                return
            before = {name: _all_of(session, name) for name in tables}
            with _ledgers_as_tables(session, tables):
                yield session
            now = session.fetch("SELECT schema_name, table_name FROM duckdb_tables()")
            for name in before.keys() - now:
                catalog.drop_table(name)
            for name in now:
                if name not in before or not _all_of(session, name).equals(before[name]):
                    _overwrite(catalog, name, _all_of(session, name), before.get(name))


@contextmanager
def _ledgers_as_tables(session, tables):
    """So that a test can drop a ledger, or raise its format, as it does in a SQL warehouse."""
    prefix, ledgers = property_of(""), {}
    session.create_schema(OWN_SCHEMA)
    session.execute(f"CREATE TABLE {HISTORY} (unused INTEGER)")
    for name, table in tables.items():
        if texts := {k: v for k, v in table.properties.items() if k.startswith(prefix)}:
            ledger = Relations.of(TargetName(".".join(name))).ledger
            session.execute(f"CREATE TABLE {ledger} AS SELECT {LEDGER_FORMAT} AS format")
            ledgers[ledger] = table, texts
    yield
    for ledger, (table, texts) in ledgers.items():
        with table.transaction() as change:
            if not session.describe(ledger):
                change.remove_properties(*texts)
            elif (number := session.fetch(f"FROM {ledger}")[0][0]) != LEDGER_FORMAT:
                change.set_properties(
                    {k: f"{number}:{v.partition(':')[2]}" for k, v in texts.items()}
                )
    for relation in (*ledgers, HISTORY):
        session.execute(f"DROP TABLE IF EXISTS {relation}")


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


@pytest.fixture
def iceberg_settings(request):
    """For one of KINDS, the sections `warehouse` and `engine`."""

    def settings(kind):
        if "spark" in kind:
            request.getfixturevalue("spark")
        section = on_s3(request.getfixturevalue("s3_location")) if "s3" in kind else {}
        return {
            "warehouse": {"iceberg": section},
            "engine": "spark" if "spark" in kind else "local",
        }

    return settings


@pytest.fixture(scope="session")
def java_iceberg():
    with JavaIceberg() as java:
        yield java
