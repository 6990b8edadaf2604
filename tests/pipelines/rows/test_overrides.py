"""`columns.types` by CQL type, inside user types, and on patterns."""

import json
from decimal import Decimal

import pytest

from bulk_io.errors import UsageError, ValueRefusedError
from pipelines.rows.layout import lay_out
from tests.support.loading import table

SCHEMA = "CREATE TYPE shop.price (amount decimal, tax decimal, since timestamp);" + table(
    "total decimal, seen timestamp, cost frozen<price>, past map<timestamp, frozen<price>>"
)
NEVER = 2**63 - 1
LONG = "0." + "1234567890" * 5


def types_of(loader, **types):
    orders = loader(SCHEMA)
    orders.rules(types={key.replace("__", "."): value for key, value in types.items()})
    layout = lay_out(orders.target, orders.warehouse.dialect)
    return {column.name: (column.type.sql, column.type.has_scales) for column in layout.columns}


def test_the_most_exact_entry_wins(local_loader):
    found = types_of(
        local_loader,
        DECIMAL="text",
        price__amount="number(9,2)",
        cost__amount="bigint",
        timestamp="bigint",
        seen="text",
        varint="text",
    )
    price = 'STRUCT("amount" {}, "tax" VARCHAR, "since" BIGINT)'.format
    assert found == {
        "p": ("INTEGER", False),
        "c": ("INTEGER", False),
        "total": ("VARCHAR", False),
        "seen": ("VARCHAR", False),
        "cost": (price("BIGINT"), False),
        "past": (f"MAP(BIGINT, {price('DECIMAL(9, 2)')})", False),
    }
    assert types_of(local_loader, price="json")["cost"] == (
        local_loader().warehouse.dialect.json_type,
        False,
    )
    spelt = types_of(local_loader, **{"map<timestamp, price>": "text"})
    assert spelt["past"] == ("VARCHAR", False)


def test_values_that_only_another_type_holds(loader):
    orders = loader(SCHEMA)
    orders.rules(types={"price.tax": "text", "timestamp": "bigint"})
    price = {"amount": "1.50", "tax": LONG, "since": NEVER}
    rows = [
        {"p": 1, "c": 0, "total": "2.5", "seen": NEVER, "cost": price, "past": [(NEVER, price)]}
    ]
    orders.load(rows)
    rows.append({"p": 2, "c": 0, "cost": {"amount": "0.125"}})
    orders.sync(rows[1:])
    orders.holds_exactly(rows)
    [(cost,)] = orders.select("cost", "p = 1")
    cost = json.loads(cost, parse_float=Decimal) if isinstance(cost, str) else cost
    assert cost == {"amount": Decimal("1.5"), "tax": LONG, "since": NEVER}


def test_a_fixed_scale_beside_a_free_one(plain_loader):
    orders = plain_loader(SCHEMA)
    orders.rules(types={"cost.tax": "number(38,2)"})
    rows = [
        {"p": p, "c": 0, "cost": {"amount": a, "tax": "0.5"}} for p, a in enumerate(["1", "0.001"])
    ]
    orders.load(rows[:1])
    orders.sync(rows[1:])
    orders.holds_exactly(rows)
    [(cost,)] = orders.select("cost", "p = 1")
    cost = json.loads(cost, parse_float=Decimal) if isinstance(cost, str) else cost
    assert (cost["amount"], cost["tax"]) == (Decimal("0.001"), Decimal("0.5"))
    with pytest.raises(
        ValueRefusedError, match="cost of the row p=9, c=0 has a part that does not"
    ):
        orders.sync([{"p": 9, "c": 0, "cost": {"tax": "0.125"}}])
    orders.rules(types={"cost.tax": "text"})
    assert orders.full_load_reason() == "the settings of the column cost changed"


@pytest.mark.parametrize("key", ["totl", "cost.amont", "adress.zip"])
def test_only_a_pattern_may_name_what_a_table_lacks(local_loader, key):
    orders = local_loader(SCHEMA)
    orders.rules(types={key: "text"})
    with pytest.raises(UsageError, match=f"columns.types names {key}"):
        orders.load([])
    orders.rules(types={key: "text"}, is_of_a_pattern=True)
    assert orders.load([{"p": 1, "c": 0}]).inserted == 1


def test_a_pattern_in_a_file(files_copy):
    copy = files_copy(
        {"name": "shop.*", "columns": {"types": {"other": "json", "decimal": "text"}}}
    )
    copy.sync("shop.orders")
    assert copy.select("total", "shop.orders") == [("12.00",), ("18.50",), ("64.90",)]
