"""Values that only retained rows still have: kept, hashed or refused, and removed on demand."""

import hmac

import pytest

from bulk_io.errors import UsageError
from pipelines.rows.target import TargetName
from tests.support.loading import KEY, table

BOTH, WITHOUT_W = table("v text, w text"), table("v text")
DROPPED = BOTH + " ALTER TABLE shop.orders DROP w USING TIMESTAMP 5;"
DELETED = "_deleted_at IS NOT NULL"


def row(p, **values):
    return {"p": p, "c": 0, **values}


def digest(value):
    return hmac.digest(KEY, value.encode(), "sha256").hex()


def tenant(loader, keyspace, cql):
    name = TargetName(f"{keyspace}.orders", "shop.everyone", "tenant")
    return loader(cql.replace("shop.", f"{keyspace}."), name.source, name=name, mode="retain")


@pytest.fixture
def orders(local_loader):
    return local_loader(BOTH, mode="retain")


def test_a_tenants_reload_keeps_the_retained_values_of_another(loader):
    tenants = {keyspace: tenant(loader, keyspace, BOTH) for keyspace in "ab"}
    for keyspace, each in tenants.items():
        each.load([row(1, w="x"), row(2, w="only")])
        each.alter(WITHOUT_W.replace("shop.", f"{keyspace}."))
    tenants["a"].load([row(1)])
    tenants["b"].load([row(1), row(2)])
    assert tenants["a"].select("w", DELETED) == [("only",)]


def test_a_tenants_reload_keeps_the_retained_hashes_of_another(local_loader):
    a, b = (tenant(local_loader, keyspace, BOTH) for keyspace in "ab")
    for each in (a, b):
        each.rules(hash=("w",))
        each.load([row(1, w="x"), row(2, w="y")])
        each.rules()
    a.load([row(1, w="x")])
    b.load([row(1, w="x"), row(2, w="y")])
    assert a.select("w, w__hashed_1", DELETED) == [(None, digest("y"))]


def test_without_the_ledger_a_tenant_keeps_the_columns_of_others(local_loader):
    a, b = tenant(local_loader, "a", WITHOUT_W), tenant(local_loader, "b", BOTH)
    b.load([row(1, w="x"), row(2, w="only")])
    b.load([row(1, w="x")])
    a.execute("DROP TABLE {ledger}")
    a.load([row(1)])
    b.load([row(1, w="x")])
    assert b.select("w", DELETED) == [("only",)]


def test_excluding_a_dropped_column_finds_it_under_an_earlier_name(orders):
    orders.rules(rename={"w": "other"})
    orders.load([row(1, w="x"), row(2, w="secret")])
    orders.alter(DROPPED)
    orders.rules()
    orders.load([row(1)])
    assert orders.select("other", DELETED) == [("secret",)]
    orders.rules(exclude=("w",))
    orders.load([row(1)])
    assert "secret" not in orders.everything_stored()


@pytest.mark.parametrize(("hashed", "column"), [(("w",), "w"), ((), "w__hashed_3")])
def test_hashes_outlast_a_drop_of_their_column_and_its_return(orders, hashed, column):
    orders.rules(hash=("w",))
    orders.load([row(1, w="x"), row(2, w="y")])
    orders.alter(DROPPED)
    orders.load([row(1)])
    orders.load([row(1)])
    assert orders.select("w", DELETED) == [(digest("y"),)]
    orders.alter(BOTH)
    orders.rules(hash=hashed)
    orders.load([row(1, w="x")])
    assert orders.select(column, DELETED) == [(digest("y"),)]


@pytest.mark.parametrize("types_at_first", [{}, {"n": "text"}])
def test_hashing_is_refused_while_it_would_lose_a_retained_value(local_loader, types_at_first):
    orders = local_loader(table("n int"), mode="retain")
    orders.rules(types=types_at_first)
    orders.load([row(1, n=1), row(2, n=987_654_321)])
    orders.rules(types={"n": "text"})
    orders.load([row(1, n=1)])
    orders.rules(hash=("n",))
    with pytest.raises(UsageError, match=r"keep values of n .* list n under columns\.exclude"):
        orders.load([row(1, n=1)])
    assert "987654321" in orders.everything_stored()

    orders.rules(exclude=("n",))
    orders.load([row(1)])
    orders.rules(hash=("n",))
    orders.load([row(1, n=1)])
    assert orders.select("n", "p = 1") == [(digest("1"),)]
    assert "987654321" not in orders.everything_stored()
