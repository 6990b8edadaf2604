"""Tables on the sandbox, and Copies of them or of the example files."""

import itertools
import shutil

import pytest

from bulk_io.testing.cql import temporary_keyspace
from tests.support.commit_log import snowflake_section
from tests.support.iceberg import KINDS
from tests.support.shared import ROOT
from tests.support.syncing import Copy

_numbers = itertools.count()


@pytest.fixture(scope="session")
def shared_keyspace(sandbox, cql):
    with temporary_keyspace(sandbox, cql, 3) as name:
        yield name


@pytest.fixture(scope="session")
def uneven_keyspace(sandbox, cql):
    """With two replicas on three nodes, neighbouring ranges have different ones."""
    with temporary_keyspace(sandbox, cql, 2) as name:
        yield name


@pytest.fixture
def new_table(shared_keyspace, cql):
    """Creates a table that Cassandra never compacts unasked, and returns its full name."""

    def create(columns="p int PRIMARY KEY, v int", options="", name=None, keyspace=shared_keyspace):
        table = f"{keyspace}.{name or f't{next(_numbers)}'}"
        still = "compaction = {'class': 'SizeTieredCompactionStrategy', 'enabled': false}"
        cql.execute(f"CREATE TABLE {table} ({columns}) WITH {still} {options and 'AND'} {options}")
        return table

    return create


@pytest.fixture
def copy_of(sandbox, tmp_path):
    """Makes Copies of the sandbox's tables, in DuckDB unless `warehouse` is given."""

    def make(*tables, source=None, **settings):
        # The disk guard must not go by how full the test machine is.
        defaults = {"sidecar": sandbox.sidecar_urls, "disk": {"warn": "100%", "limit": "100%"}}
        directory = tmp_path / f"copy{next(_numbers)}"
        return Copy(directory, defaults | (source or {}), list(tables), **settings)

    return make


@pytest.fixture
def targets(copy_of, snowflake_settings, mounted_locations, iceberg_settings, monkeypatch):
    """Makes four Copies: each SQL warehouse with each `apply`. Two of them follow backups.

    After those comes one for each kind of `iceberg`.
    """
    # Tiny tables would otherwise fold at once, and never have changes pending.
    monkeypatch.setattr("pipelines.warehouse.sql.deferred.FOLD_AT", 3)

    def make(*tables, iceberg=KINDS, **settings):
        snowflake = snowflake_section(snowflake_settings)
        backups = {"backups": mounted_locations}
        return [
            copy_of(
                *(
                    {"name": t, "apply": apply, "into": f"{apply}.{t.split('.')[1]}", **settings}
                    for t in tables
                ),
                warehouse=warehouse,
                source=source,
            )
            for warehouse, apply, source in [
                ({"duckdb": "w.duckdb"}, "in_place", None),
                ({"duckdb": "w.duckdb"}, "deferred", backups),
                (snowflake, "in_place", backups),
                (snowflake, "deferred", None),
            ]
        ] + [
            copy_of(
                *({"name": t, "into": f"lake.{t.split('.')[1]}", **settings} for t in tables),
                source=None if "s3" in kind else backups,
                **iceberg_settings(kind),
            )
            for kind in iceberg
        ]

    return make


@pytest.fixture
def files_copy(tmp_path):
    """Makes Copies of the example SSTables, which need no Cassandra. `.files` is their folder."""

    def make(*tables, **settings):
        root = tmp_path / f"sstables{next(_numbers)}"
        shutil.copytree(ROOT / "examples/sstables", root)
        directory, source = tmp_path / f"copy{next(_numbers)}", {"directories": str(root)}
        copy = Copy(directory, source, list(tables or ["shop.orders"]), **settings)
        [copy.files] = root.glob("shop/orders-*")
        return copy

    return make
