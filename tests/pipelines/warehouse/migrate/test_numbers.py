"""`decimal` and `varint` are numbers, and stay exact."""

import json
import random
from decimal import Context, Decimal

import pyarrow as pa
import pytest

from bulk_io.errors import SchemaError, UsageError, ValueRefusedError
from bulk_io.ring.model import TokenRange
from pipelines.rows.numbers import DECIMAL
from pipelines.rows.target import TargetName
from pipelines.rows.types import stored_type
from pipelines.rows.values import convert
from pipelines.warehouse.model import Applied
from pipelines.warehouse.sql.dialect import DUCKDB
from tests.support.loading import BALLAST, FEW, table

DECIMALS = table("v decimal")
NO_VALUES = [(p, c, None) for p, c, _ in BALLAST]
HUGE, TINY = "1" + "0" * 30, "0." + "0" * 19 + "1"
"""Each fits 38 digits, but not at the other's scale."""


def values(loader, where=FEW):
    """As numbers, so that text would not compare equal."""
    return [value for _, value in loader.select("p, v", where)]


def test_max_and_sum_are_those_of_numbers(plain_loader):
    orders = plain_loader(table("v decimal, n varint"))
    orders.load(
        [{"p": 1, "c": 0, "v": "999.97", "n": "9"}, {"p": 2, "c": 0, "v": "1499.99", "n": "10"}]
    )
    [found] = orders.select("max(v), sum(v), max(n), sum(n), max(v * v)")
    # By way of text, since fakesnow sums every type as doubles.
    numbers = [Decimal(str(value)) for value in found]
    assert numbers == [Decimal("1499.99"), Decimal("2499.96"), 10, 19, Decimal("2249970.0001")]


def test_the_scale_widens_in_an_incremental_sync(loader):
    orders = loader(DECIMALS, mode="retain")
    orders.load([(1, 0, "1.50"), (2, 0, "-2"), (3, 0, "3"), *NO_VALUES])
    orders.sync([(4, 0, "1E+3")], [(2,)])
    stamps = orders.select("p, _synced_at", FEW)
    fine = "0.1234567890123456789012345"

    assert orders.sync([(5, 0, fine), (3, 0, "3.0")]) == Applied(3, inserted=1, unchanged=1)

    assert values(orders) == [Decimal("1.5"), -2, 3, 1000, Decimal(fine)]
    assert orders.select("p, _synced_at", "p < 5") == stamps
    assert orders.select("p", "_deleted_at IS NOT NULL") == [(2,)]
    outlook = orders.warehouse.outlook(orders.target, orders.ledger(), 0)
    assert (outlook.full_load_reason, outlook.drift) == (None, None)
    assert orders.sync([(6, 0, "1.2E-9")]) == Applied(4, inserted=1)


def test_values_with_no_common_scale_are_refused_until_one_goes(plain_loader):
    orders = plain_loader(DECIMALS)
    orders.load([(1, 0, TINY), (2, 0, "1.5")])
    with pytest.raises(ValueRefusedError, match=r"orders: the column v .* p=3, c=4 .*types: text"):
        orders.sync([(3, 4, HUGE)])
    assert values(orders) == [Decimal(TINY), Decimal("1.5")]

    assert orders.sync([(3, 4, HUGE)], [(1,)]) == Applied(2, inserted=1, deleted=1)
    assert values(orders) == [Decimal("1.5"), Decimal(HUGE)]


def test_quarantine_takes_the_rows_that_the_scale_keeps_out(plain_loader):
    orders = plain_loader(DECIMALS, quarantine=True)
    rows = [(1, 0, TINY), (2, 0, "1.5"), (3, 0, HUGE), (4, 0, "1E+400")]
    orders.load(rows[:2])

    assert orders.sync(rows[2:], [(3,), (4,)]) == Applied(2, quarantined=2)

    refused = orders.select("_refused_row, _refused_column, _reason", table="quarantine")
    assert [json.loads(row)["v"] for row, *_ in refused] == [HUGE, "1E+400"]
    assert all(column == "v" and "types: text" in reason for _, column, reason in refused)
    verifying = orders.warehouse.preparation_as_loaded(orders.target)
    [stored] = orders.warehouse.rows(orders.target, TokenRange())
    sides = stored, verifying.rows(orders.batch(rows))
    assert [sorted(verifying.comparable(side)["v"].to_pylist()) for side in sides] == [
        [TINY, "1.5"]
    ] * 2

    orders.sync([(1, 0, "2" + "0" * 30)])
    assert orders.full_load_reason(), "the row that was kept out fits now"


@pytest.mark.parametrize(
    ("cql_type", "value"),
    [
        ("decimal", "1E+38"),
        ("decimal", "1E-38"),
        ("decimal", "1E+2147483647"),
        ("decimal", "1." + "1" * 38),
        ("decimal", ""),
        ("map<decimal, int>", [("1E+400", 1)]),
        ("list<frozen<tuple<int, decimal>>>", [(1, "1"), (2, "1E-400")]),
    ],
)
def test_what_no_number_holds_is_refused_and_text_holds_it(local_loader, cql_type, value):
    orders, rows = local_loader(table(f"v {cql_type}")), [(1, 0, None), (2, 3, value)]
    with pytest.raises(ValueRefusedError, match=r"orders: the column v .* p=2, c=3 .*types: text"):
        orders.load(rows)
    orders.rules(types={"v": "text"})
    orders.load(rows)
    orders.holds_exactly(rows)


def test_a_varint_beyond_38_digits(plain_loader, warehouse):
    orders, rows = plain_loader(table("v varint")), [(1, 0, "-5"), (2, 0, str(10**60))]
    orders.load(rows[:1])
    if not warehouse.dialect.has_bignum:
        with pytest.raises(ValueRefusedError, match=r"column v .* p=2, c=0 .*types: text"):
            orders.sync(rows[1:])
        return
    orders.sync(rows[1:])
    orders.holds_exactly(rows)
    assert orders.select("sum(v)::text, max(v)::text") == [(str(10**60 - 5), str(10**60))]


NESTED = "CREATE TYPE shop.price (amount decimal, label text, units varint, rate double);" + table(
    "l list<decimal>, m map<decimal, frozen<list<frozen<price>>>>"
)


def test_nested_numbers(plain_loader, warehouse):
    orders, fine = plain_loader(NESTED), "0.12345678901234567890123456789"

    def row(p, number, units="7"):
        price = {"amount": number, "label": "12", "units": units, "rate": 0.1}
        return {"p": p, "c": 0, "l": [number, "10"], "m": [("1.50", [price]), (number, [])]}

    rows = [row(1, "9.5"), {"p": 2, "c": 0}, row(3, fine, "9" * 38), row(4, "1E-9")]
    orders.load(rows[:2])
    orders.sync(rows[2:])

    orders.holds_exactly(rows)
    assert orders.load(rows).unchanged == 4
    if warehouse.dialect.nested_types:
        found = orders.select("list_max(l), list_sum(l), m[1.5][1].amount + 1", "p = 1")
        assert found == [(10, Decimal("19.5"), Decimal("10.5"))]
        rows.append(row(5, "1", str(10**60) if warehouse.dialect.has_bignum else "1"))
        orders.sync(rows[-1:])
        orders.holds_exactly(rows)
        return
    listed, mapped = (json.loads(t, parse_float=Decimal) for t in orders.select("l, m", "p = 3")[0])
    assert listed == [Decimal(fine), 10]
    price = {"amount": Decimal(fine), "label": "12", "units": 10**38 - 1, "rate": Decimal("0.1")}
    assert mapped == {"1.50": [price], fine: []}
    # A double would not tell these two apart.
    with pytest.raises(AssertionError, match="l holds"):
        orders.holds_exactly([*rows[:2], row(3, fine[:-1] + "8", "9" * 38), rows[3]])


def test_each_place_in_a_column_has_its_own_scale(local_loader):
    orders = local_loader(table("v tuple<decimal, decimal>"))
    orders.load([(1, 0, (HUGE, TINY))])
    assert orders.select("v._1, v._2") == [(Decimal(HUGE), Decimal(TINY))]
    with pytest.raises(ValueRefusedError, match="p=2, c=0"):
        orders.sync([(2, 0, (TINY, "1"))])


def test_a_user_type_with_numbers_gains_a_field(local_loader):
    def with_fields(fields):
        return f"CREATE TYPE shop.price ({fields});" + table("v frozen<price>")

    orders = local_loader(with_fields("net decimal"), mode="retain")
    orders.load([(1, 0, {"net": "1.25"}), (2, 0, {"net": "0.000000001"})])
    orders.alter(with_fields("net decimal, tax decimal"))
    orders.load([(1, 0, {"net": "1.25", "tax": "0.5"})])
    assert orders.select("v.net, v.tax") == [(Decimal("1E-9"), None), (1.25, 0.5)]


def test_retained_values_follow_their_column_to_text_and_back(loader):
    orders = loader(DECIMALS, mode="retain")
    orders.load([(1, 0, "1.25"), (2, 0, "0.75"), *NO_VALUES])
    orders.sync(dirty=[(2,)])
    orders.rules(types={"v": "text"})
    orders.load([(1, 0, "1E+400"), (3, 0, "1E-30")])
    stored = "0.750000000" if orders.warehouse.dialect.scale_step else "0.75"
    assert values(orders) == ["1E+400", stored, "1E-30"]

    orders.rules()
    orders.load([(1, 0, "1")])
    assert values(orders) == [1, Decimal("0.75"), Decimal("1E-30")]
    assert sorted(orders.columns()) == ["c", "p", "v"]


def test_a_retained_value_that_no_number_holds_is_not_lost(plain_loader):
    orders = plain_loader(DECIMALS, mode="retain")
    orders.rules(types={"v": "text"})
    orders.load([(1, 0, "1"), (2, 7, "1E+400"), (3, 0, "3.5")])
    orders.rules()
    with pytest.raises(ValueRefusedError, match=r"column v of the row p=2, c=7 .*types: text"):
        orders.load([(1, 0, "1")])
    assert values(orders) == ["1", "1E+400", "3.5"]

    orders.set(quarantine=True)
    orders.load([(1, 0, "1")])
    assert orders.select("p, v, v__until_1") == [(1, 1, None), (2, None, "1E+400"), (3, 3.5, "3.5")]


def tenants(loader, cql=DECIMALS):
    names = [TargetName(f"{keyspace}.orders", "shop.everyone", "tenant") for keyspace in "ab"]
    return [loader(cql.replace("shop.orders", n.source), n.source, name=n) for n in names]


def test_tenants_share_a_scale_and_change_to_text_one_after_the_other(plain_loader):
    a, b = tenants(plain_loader)
    a.load([(1, 0, "1.5")])
    b.load([(2, 0, TINY)])
    a.sync([(3, 0, "2.25")])
    assert values(a) == [Decimal("1.5"), Decimal(TINY), Decimal("2.25")]
    with pytest.raises(ValueRefusedError, match=r"a\.orders: the column v of the row p=4"):
        a.load([(4, 0, HUGE)])

    for each in (a, b):
        each.rules(types={"v": "text"})
    a.load([(4, 0, HUGE)])
    assert values(a) == [TINY + "0" * 7 * bool(a.warehouse.dialect.scale_step), HUGE]
    b.load([(2, 0, "1E-20")])
    assert values(a) == ["1E-20", HUGE]


def test_a_new_tenant_does_not_convert_what_another_keeps_as_text(local_loader):
    a, b = tenants(local_loader)
    a.rules(types={"v": "text"})
    a.load([(1, 0, "1.50")])
    with pytest.raises(SchemaError, match="Make the sources agree"):
        b.load([(2, 0, "2")])
    assert values(a) == ["1.50"]


def test_a_hash_is_that_of_the_source_s_text(local_loader):
    orders = local_loader(table("v decimal, n varint"), mode="retain")
    rows = [{"p": p, "c": 0, "v": "1.5" + "0" * p, "n": "12"} for p in (1, 2)]
    orders.load(rows)
    orders.rules(hash=("v",))
    with pytest.raises(UsageError, match="would not give the source's hashes"):
        orders.load(rows[:1])

    orders.rules(hash=("n",))
    orders.load(rows[:1])
    assert orders.select("p, n") == [(1, orders.digest("12")), (2, orders.digest("12"))]
    orders.rules(hash=("n", "v"))
    orders.load(rows)
    assert values(orders) == [orders.digest("1.50"), orders.digest("1.500")]

    orders.rules()
    orders.load(rows[:1])
    assert orders.select("v, v__hashed_3", "p = 2") == [(None, orders.digest("1.500"))]


def test_a_transform_gets_text_and_its_result_is_a_number(local_loader, tmp_path):
    (tmp_path / "shift.py").write_text(
        "import pyarrow.compute as pc\n"
        "def cents(batch):\n"
        "    cents = pc.binary_join_element_wise(batch['v'], 'e2', '')\n"
        "    return batch.drop_columns('v').append_column('v', cents)\n"
    )
    orders = local_loader(DECIMALS, transform=f"{tmp_path}/shift.py:cents")
    orders.load([(1, 0, "9.995"), (2, 0, "-0.00")])
    assert values(orders) == [Decimal("999.5"), 0]


def test_a_number_is_staged_exactly_or_marked():
    chance, exact = random.Random(1), Context(prec=200)
    numbers = [
        Decimal(
            chance.randrange(-(10**size), 10**size) * 10 ** chance.choice((0, 0, 5, 40))
        ).scaleb(chance.randint(-80, 45), exact)
        for size in chance.choices(range(42), k=3000)
    ]
    kind = stored_type(pa.string(), DUCKDB, numbers=DECIMAL)
    staged, misfits = convert(pa.array(map(str, numbers)), kind, DUCKDB)
    assert 0 < misfits.sum() < len(numbers)
    for number, text, is_misfit in zip(numbers, staged.to_pylist(), misfits, strict=True):
        whole, _, fraction = f"{number or abs(number.normalize(exact)):f}".partition(".")
        fraction = fraction.rstrip("0")
        assert is_misfit == (len(whole.lstrip("-0") + fraction) > 38 or len(fraction) > 37), number
        assert is_misfit or ("E" not in text and Decimal(text) == number)
