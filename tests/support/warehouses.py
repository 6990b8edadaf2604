"""Each warehouse, and Loaders for it."""

from functools import partial

import duckdb
import pytest

from pipelines.config.warehouse import WarehouseConfig
from pipelines.warehouse.factory import open_warehouse
from tests.support.iceberg import QueriedIceberg
from tests.support.loading import Loader


@pytest.fixture
def duckdb_warehouse(tmp_path):
    """Held open, as starting DuckDB costs more than most calls. test_duckdb.py covers opening."""
    path = tmp_path / "shop.duckdb"  # Named like the keyspace, so that `shop.orders` is ambiguous.
    with duckdb.connect(path):
        yield open_warehouse(WarehouseConfig(duckdb=path))


@pytest.fixture
def iceberg_on(tmp_path, iceberg_settings, request):
    """Opens a catalog, of one of `iceberg.KINDS`."""

    def make(kind="iceberg", **section):
        given = {"iceberg": iceberg_settings(kind)["warehouse"]["iceberg"] | section}
        config = WarehouseConfig.model_validate(given, context={"directory": tmp_path})
        if "spark" not in kind:
            return QueriedIceberg(config.iceberg)
        from bulk_io.spark import SparkEngine

        engine = SparkEngine(request.getfixturevalue("spark"))
        return QueriedIceberg(config.iceberg).on(lambda _: engine)

    return make


@pytest.fixture
def open_kind(request):
    def make(kind):
        if kind == "duckdb":
            return request.getfixturevalue("duckdb_warehouse")
        if kind.startswith("iceberg"):
            return request.getfixturevalue("iceberg_on")(kind)
        return open_warehouse(
            WarehouseConfig(snowflake=request.getfixturevalue("snowflake_settings"))
        )

    return make


@pytest.fixture(params=["duckdb", "snowflake", "iceberg"])
def warehouse(request, open_kind):
    return open_kind(request.param)


@pytest.fixture(params=["in_place", "deferred"])
def apply(request):
    return request.param


@pytest.fixture
def loader(warehouse, apply, tmp_path):
    """Makes Loaders, on each warehouse with each `apply`."""
    return partial(Loader, warehouse, tmp_path, apply=apply)


@pytest.fixture
def plain_loader(warehouse, tmp_path):
    """For what `apply` has no part in."""
    return partial(Loader, warehouse, tmp_path)


@pytest.fixture(params=["duckdb", "iceberg"])
def local_loader(request, open_kind, tmp_path):
    """For what is too slow to repeat on fakesnow. Iceberg runs the same SQL on parts of a table."""
    return partial(Loader, open_kind(request.param), tmp_path)


@pytest.fixture
def iceberg_loader(iceberg_on, tmp_path):
    return partial(Loader, iceberg_on(), tmp_path)


@pytest.fixture
def duckdb_loader(duckdb_warehouse, tmp_path):
    return partial(Loader, duckdb_warehouse, tmp_path)


@pytest.fixture
def fakesnow_loader(fakesnow_settings, tmp_path):
    return partial(Loader, open_warehouse(WarehouseConfig(snowflake=fakesnow_settings)), tmp_path)
