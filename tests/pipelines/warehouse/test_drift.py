"""What someone else does to a warehouse table is noticed at the next sync, and mended."""

from datetime import UTC, datetime, timedelta

import pytest

from pipelines.rows.target import TargetName
from pipelines.warehouse.errors import FenceLostError
from tests.support.loading import BALLAST, FEW, NOW, ORDERS, table

ROWS = [(1, 0, "a"), (2, 0, "b"), *BALLAST]


def drift(loader):
    outlook = loader.warehouse.outlook(loader.target, loader.ledger(), NOW)
    return outlook.full_load_reason or outlook.drift


@pytest.mark.parametrize(
    ("statement", "sign"),
    [
        ("DELETE FROM {table}", "has 0 rows, and the last sync left 402"),
        ("DELETE FROM {table} WHERE p = 2", "has 401 rows"),
        ("INSERT INTO {table} SELECT * FROM {table} WHERE p = 2", "has 403 rows"),
    ],
)
def test_rows_that_went_or_came(loader, statement, sign):
    orders = loader()
    orders.load(ROWS)
    assert drift(orders) is None
    orders.execute(statement)
    sign = "was written to" if orders.warehouse.dialect.name == "Iceberg" else sign
    assert sign in drift(orders)
    with pytest.raises(FenceLostError, match=sign):
        orders.sync([(3, 0, "c")], [(3,)])
    orders.load(ROWS)
    assert (drift(orders), orders.select(where=FEW)) == (None, ROWS[:2])


@pytest.mark.parametrize("mode", ["mirror", "retain"])
@pytest.mark.parametrize("change", [[(1, 0, "new")], []])
def test_a_table_restored_from_an_older_copy(plain_loader, mode, change):
    orders = plain_loader(mode=mode)
    orders.load(ROWS[:2])
    orders.execute("CREATE TABLE _ringsync.older AS SELECT * FROM {table}")
    orders.sync(change, [(1,)])
    assert drift(orders) is None
    orders.execute("DELETE FROM {table}", "INSERT INTO {table} SELECT * FROM _ringsync.older")
    assert drift(orders)
    orders.load([*change, ROWS[1]])
    assert drift(orders) is None
    orders.holds_exactly([*change, ROWS[1]])


@pytest.mark.sql_only
def test_pending_changes_that_were_lost(local_loader):
    orders = local_loader(apply="deferred")
    orders.load(ROWS)
    orders.sync([(1, 0, "new")], [(1,)])
    orders.execute("DELETE FROM {pending}")
    assert "pending" in drift(orders)


def test_stamps_rise_even_after_the_clock_was_ahead(local_loader, monkeypatch):
    class Ahead(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(UTC) + timedelta(days=40)

    orders = local_loader()
    with monkeypatch.context() as patch:
        patch.setattr("pipelines.warehouse.sql.drift.datetime", Ahead)
        orders.load(ROWS[:2])
    orders.sync([(1, 0, "new")], [(1,)])
    (_, first), (_, second) = orders.select("p, _synced_at")
    assert first > second


@pytest.mark.parametrize(
    "statements",
    [
        ["ALTER TABLE {table} DROP COLUMN v", "ALTER TABLE {table} ADD COLUMN v BIGINT"],
        ["ALTER TABLE {table} DROP COLUMN v", "ALTER TABLE {table} ADD COLUMN v DOUBLE"],
        ["ALTER TABLE {table} DROP COLUMN _written_at"],
    ],
)
def test_a_column_that_was_replaced(plain_loader, statements):
    orders, rows = plain_loader(table("v double")), [(1, 0, 1.25)]
    orders.load(rows)
    orders.execute(*statements)
    assert "column" in drift(orders) or orders.warehouse.dialect.name == "Iceberg"
    assert drift(orders)
    orders.load(rows)
    assert drift(orders) is None
    orders.holds_exactly(rows)


def test_a_column_that_was_retyped_in_place(local_loader, apply):
    orders, rows = local_loader(table("v double"), apply=apply), [(1, 0, 1.25)]
    orders.load(rows)
    orders.execute("ALTER TABLE {table} ALTER v TYPE INTEGER")
    assert "another type" in drift(orders)
    orders.load(rows)
    assert (drift(orders), orders.select()) == (None, rows)


@pytest.mark.sql_only
def test_what_is_no_drift(local_loader, apply):
    def tenant(source):
        name = TargetName(source, "shop.everyone", "tenant")
        cql = ORDERS.replace("shop.orders", source)
        return local_loader(cql, source, name=name, mode="retain", apply=apply)

    a, b = tenant("a.orders"), tenant("b.orders")
    a.load(ROWS)
    a.sync([(1, 0, "new")], [(1,), (2,)])
    b.load(ROWS)  # Under `deferred` this folds the other's pending rows too.
    a.execute("DELETE FROM {table} WHERE _deleted_at IS NOT NULL")
    assert (drift(a), drift(b)) == (None, None)
    a.execute("DELETE FROM {table} WHERE tenant = 'b.orders' AND p = 1")
    assert (drift(a), bool(drift(b))) == (None, True)
