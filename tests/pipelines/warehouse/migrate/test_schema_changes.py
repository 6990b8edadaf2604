"""The source's schema, or the settings, change under a table that is already loaded."""

import pytest

from bulk_io.errors import SchemaError, UsageError
from pipelines.rows.target import TargetName
from pipelines.warehouse.errors import WarehouseError
from pipelines.warehouse.model import Applied
from tests.support.loading import BALLAST, FEW, table


def with_place(fields, columns="v frozen<place>"):
    return f"CREATE TYPE shop.place ({fields});" + table(columns)


def test_columns_added_dropped_retyped_and_renamed(loader):
    orders = loader()
    orders.load([(1, 0, "a"), (2, 0, "b"), *BALLAST])

    orders.alter(table("v text, w int"))
    assert orders.full_load_reason() is None
    assert orders.sync([{"p": 1, "c": 0, "v": "a", "w": 7}]) == Applied(2, updated=1)
    assert orders.select("p, w", FEW) == [(1, 7), (2, None)]

    orders.alter("CREATE TABLE shop.orders (p int, n int, v blob, PRIMARY KEY (p, n));")
    with pytest.raises(WarehouseError, match="needs a full load, as the primary key's columns"):
        orders.sync()
    orders.load([{"p": 1, "n": 0}, {"p": 2, "n": 0, "v": b"new"}])

    assert orders.columns() == ["p", "n", "v"]
    orders.holds_exactly([{"p": 1, "n": 0}, {"p": 2, "n": 0, "v": b"new"}])
    assert orders.full_load_reason() is None


@pytest.mark.parametrize("mode", ["mirror", "retain"])
def test_a_field_is_added_to_a_user_type(plain_loader, warehouse, mode):
    orders = plain_loader(with_place("city text"), mode=mode)
    orders.load([(1, 0, {"city": "Oslo"}), (2, 0, {"city": "Gone"})])
    orders.alter(with_place("city text, zip int"))
    assert "the column v" in orders.full_load_reason()

    orders.load([(1, 0, {"city": "Oslo", "zip": 150})])

    paths = "v.city, v.zip" if warehouse.dialect.nested_types else "v:city::text, v:zip::int"
    retained = [("Gone", None)] * (mode == "retain")
    assert orders.select(paths) == [*retained, ("Oslo", 150)]


def test_retained_rows_keep_the_values_of_columns_that_change(loader):
    orders = loader(table("v text, w int"), mode="retain")
    orders.load([{"p": p, "c": 0, "v": "text", "w": 5} for p in (1, 2)])
    orders.alter("CREATE TABLE shop.orders (p int, n int, v int, PRIMARY KEY (p, n));")

    orders.load([{"p": 1, "n": 0, "v": 9}])

    expected = [(1, 0, 9, None, None), (2, 0, None, "text", 5)]
    assert orders.select("p, n, v, v__until_1, w") == expected


@pytest.mark.sql_only
def test_apply_can_be_switched_both_ways_without_a_reload(plain_loader):
    orders = plain_loader()
    orders.load([(1, 0, "a"), (2, 0, "b"), *BALLAST])
    orders.set(apply="deferred")
    assert orders.full_load_reason() is None
    orders.sync([(3, 0, "c")], [(1,)])
    assert orders.select("p", table="pending") == [(None,), (3,)]
    orders.set(apply="in_place")
    orders.sync([(4, 0, "d")])
    assert orders.select("p", FEW) == [(2,), (3,), (4,)]


@pytest.mark.parametrize(
    "damage",
    ["DROP TABLE {table}", "ALTER TABLE {table} DROP COLUMN v", "DROP TABLE {ledger}"],
)
def test_what_a_user_drops_is_loaded_again(local_loader, apply, damage):
    orders = local_loader(apply=apply)
    orders.load([(1, 0, "a"), *BALLAST])
    orders.sync([(2, 0, "pending")])
    orders.execute(damage, "DROP TABLE _ringsync.history")
    assert orders.full_load_reason()
    orders.load([(1, 0, "a")])
    assert orders.select() == [(1, 0, "a")]
    assert orders.full_load_reason() is None


@pytest.mark.parametrize("rules", [{}, {"include": ("p", "c", "v")}])
def test_values_in_a_column_that_a_user_added_are_not_erased(plain_loader, rules):
    orders = plain_loader()
    orders.rules(**rules)
    orders.load([(1, 0, "a")])
    orders.execute("ALTER TABLE {table} ADD COLUMN note TEXT", "UPDATE {table} SET note = 'mine'")
    for write in (orders.load, orders.sync):
        with pytest.raises(UsageError, match=r"(?i)column note of shop\.orders does not come from"):
            write([(1, 0, "b")])
    assert orders.select("v, note") == [("a", "mine")]


def tenant(make, keyspace, cql):
    source = f"{keyspace}.orders"
    name = TargetName(source, "shop.everyone", "tenant")
    return make(cql.replace("shop.", f"{keyspace}."), source, name=name)


def test_tenants_that_disagree_on_a_type_are_refused(local_loader):
    first = tenant(local_loader, "a", table("v text"))
    first.load([(1, 0, "a")])
    with pytest.raises(SchemaError, match=r"b\.orders: its column v needs the type INTEGER"):
        tenant(local_loader, "b", table("v int")).load([(1, 0, 5)])
    assert first.select() == [(1, 0, "a")]


def test_tenants_gain_a_field_and_a_hash_one_after_the_other(local_loader):
    columns, row = "v frozen<place>, n int", {"p": 1, "c": 0, "v": {"city": "Oslo"}, "n": 5}
    for keyspace in "ab":
        tenant(local_loader, keyspace, with_place("city text", columns)).load([row])
    a, b = (tenant(local_loader, k, with_place("city text, zip int", columns)) for k in "ab")
    for one in (a, b):
        one.rules(hash=("n",))

    a.load([row])
    assert a.select("tenant, v.city, length(n)") == [
        ("a.orders", "Oslo", 64),
        ("b.orders", "Oslo", None),
    ]
    assert b.full_load_reason()
    b.load([row])
    assert b.select("v.zip, length(n)") == [(None, 64)] * 2
    assert a.full_load_reason() is None


def test_one_tenant_s_hash_does_not_erase_what_another_retains(local_loader):
    a, b = (tenant(local_loader, keyspace, table("v int")) for keyspace in "ab")
    for one in (a, b):
        one.set(mode="retain")
        one.load([(1, 0, 5)])
    b.load([])
    a.rules(hash=("v",))
    with pytest.raises(SchemaError, match="holds another for other tenants"):
        a.load([(1, 0, 5)])
    assert a.select("v") == [(5,), (5,)]
