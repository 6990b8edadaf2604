from functools import partial

import pytest

from pipelines.config.warehouse import WarehouseConfig
from pipelines.warehouse.factory import open_warehouse
from tests.support.loading import Loader


@pytest.fixture(params=["duckdb", "snowflake"])
def warehouse(request, tmp_path):
    if request.param == "duckdb":
        # Named like the keyspace, which makes `shop.orders` ambiguous to DuckDB.
        return open_warehouse(WarehouseConfig(duckdb=tmp_path / "shop.duckdb"))
    return open_warehouse(WarehouseConfig(snowflake=request.getfixturevalue("snowflake_settings")))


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


@pytest.fixture
def duckdb_loader(tmp_path):
    return partial(Loader, open_warehouse(WarehouseConfig(duckdb=tmp_path / "w.duckdb")), tmp_path)


@pytest.fixture
def fakesnow_loader(fakesnow_settings, tmp_path):
    return partial(Loader, open_warehouse(WarehouseConfig(snowflake=fakesnow_settings)), tmp_path)
