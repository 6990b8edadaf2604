"""`mode: history`."""

from decimal import Decimal
from itertools import pairwise

import pytest

from bulk_io.errors import UsageError
from pipelines.rows.target import TargetName
from tests.support.loading import table

LIVE = "_valid_to IS NULL"


def versions(orders, columns="v", where="TRUE"):
    """In their order: the key, the values, and whether it is current, replaced or deleted."""
    fate = (
        "CASE WHEN _deleted_at IS NOT NULL THEN 'deleted' WHEN _valid_to IS NOT NULL THEN 'old' END"
    )
    rows = orders.select(f"p, _valid_from, {columns}, {fate}", where)
    return [(p, *rest) for p, _, *rest in rows]


def test_a_version_for_each_change_and_none_for_a_reload(plain_loader):
    orders = plain_loader(mode="history")
    orders.load([(1, 0, "a"), (2, 0, "b")])
    orders.sync([(1, 0, "c"), (3, 0, "d")], dirty=[(2,)])
    orders.sync([(2, 0, "back")])
    rows = [(1, 0, "c"), (2, 0, "back"), (3, 0, "d")]
    assert orders.load(rows).unchanged == 3
    rewritten = {"p": 3, "c": 0, "v": "d", "written": 9}
    orders.sync([rewritten])
    assert versions(orders) == [
        *((1, "a", "old"), (1, "c", None), (2, "b", "deleted")),
        *((2, "back", None), (3, "d", None)),
    ]
    orders.holds_exactly([*rows[:2], rewritten])
    [((_, ended), (began, _))] = pairwise(orders.select("_valid_from, _valid_to", "p = 1"))
    assert (ended, orders.warehouse.status(orders.target.name).rows) == (began, 3)
    assert orders.warehouse.outlook(orders.target, orders.ledger(), 0).is_current


def test_a_patch_makes_a_whole_version(local_loader):
    orders = local_loader(table("v text, w text"), mode="history")
    orders.load([{"p": p, "c": 0, "v": "a", "w": "b"} for p in (1, 2)])
    orders.patch(
        [{"p": 1, "c": 0, "w": "c", "written": 2}, {"p": 2, "c": 0, "w": "b", "written": 2}]
    )
    assert versions(orders, "v, w") == [
        (1, "a", "b", "old"),
        (1, "a", "c", None),
        (2, "a", "b", None),
    ]


def test_a_reload_mends_a_doubled_row(plain_loader):
    orders = plain_loader(mode="history")
    orders.load([(1, 0, "a")])
    orders.execute("INSERT INTO {table} SELECT * FROM {table}")
    orders.load([(1, 0, "a")])
    assert orders.select(where=LIVE) == [(1, 0, "a")]


@pytest.mark.parametrize("mode", ["mirror", "retain"])
def test_switching_to_it_keeps_the_rows(loader, mode):
    orders = loader(mode=mode)
    orders.load([(1, 0, "a"), (2, 0, "b"), (3, 0, "c")])
    orders.sync(dirty=[(2,)])
    orders.set(mode="history", apply="in_place")
    assert orders.full_load_reason() == "mode changed"
    orders.load([(1, 0, "a"), (3, 0, "d")])
    retained = [(2, "b", "deleted")] * (mode == "retain")
    assert versions(orders) == [(1, "a", None), *retained, (3, "c", "old"), (3, "d", None)]

    orders.set(mode=mode)
    with pytest.raises(UsageError, match="past versions"):
        orders.load([(1, 0, "a")])
    orders.execute("DELETE FROM {table} WHERE _valid_to IS NOT NULL")
    orders.load([(1, 0, "a"), (3, 0, "d")])
    assert orders.select() == [(1, 0, "a"), (3, 0, "d")]
    assert (
        "_valid_from" not in orders.everything_stored() + str(orders.ledger().layout.left).lower()
    )


def test_new_privacy_rules_reach_every_version_and_make_none(plain_loader):
    orders = plain_loader(table("v text, card text"), mode="history")
    for value in ("first", "second", "third"):
        orders.load(rows := [{"p": 1, "c": 0, "v": value, "card": f"card {value}"}])
    orders.rules(hash=("v",), exclude=("card",))
    orders.load(rows)
    hashes = list(map(orders.digest, ("first", "second", "third")))
    assert [v for _, v, _ in versions(orders)] == hashes
    assert "third" not in orders.everything_stored()


def test_each_version_keeps_its_value_when_a_column_changes(plain_loader):
    orders = plain_loader(table("total decimal, v text"), mode="history")
    orders.rules(types={"total": "text"})
    for total in ("1.125", "2"):
        orders.load(rows := [{"p": 1, "c": 0, "total": total, "v": "gone"}])
    orders.rules()
    orders.load(rows)
    orders.sync([rows[0] | {"total": "0.00001"}])
    orders.alter(table("total decimal"))
    orders.load([rows[0] | {"total": "0.00001"}])
    assert versions(orders, "total, v") == [
        (1, Decimal("1.125"), "gone", "old"),
        (1, 2, "gone", "old"),
        (1, Decimal("0.00001"), "gone", "old"),
        (1, Decimal("0.00001"), None, None),
    ]


def test_tenants_and_refused_rows(plain_loader):
    def tenant(name):
        cql = table("v text, n varint").replace("orders", name)
        each = plain_loader(cql, f"shop.{name}", mode="history", quarantine=True)
        each.set(name=TargetName(f"shop.{name}", "shop.all_orders", "tenant"))
        each.rules(types={"n": "bigint"})
        each.load([(1, 0, name)])
        return each

    first, _ = tenant("first"), tenant("second")
    assert first.sync([{"p": 1, "c": 0, "n": "9" * 30}]).quarantined == 1
    first.sync([(1, 0, "fits")])
    assert versions(first) == [(1, "first", "old"), (1, "second", None), (1, "fits", None)]


def test_its_columns_are_free_names_in_other_modes(local_loader):
    orders = local_loader(table('"_valid_from" int, "_valid_to" int'), mode="retain")
    for _ in range(2):
        orders.load([{"p": 1, "c": 0, "_valid_from": 1, "_valid_to": 2}])
    assert orders.warehouse.status(orders.target.name).rows == 1
    orders.set(mode="history")
    with pytest.raises(UsageError, match="would clash"):
        orders.load([])
