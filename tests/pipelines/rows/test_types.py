"""Values arrive exactly, or the sync says which one cannot."""

import json
from decimal import Decimal

import pytest

from bulk_io.errors import UsageError, ValueRefusedError
from pipelines.rows.target import TargetName
from pipelines.warehouse.model import Applied
from tests.support.loading import NOW, table

NAN, INF = float("nan"), float("inf")
HARD_VALUES = {
    "text": ["\\N", "", " padded ", "NULL", "null", "'\"\\\n\0é\U0001f600"],
    "blob": [b"", b"\xff\x00", b"\\N"],
    "boolean": [False, True],
    "tinyint": [-128, 127],
    "bigint": [-(2**63), 2**63 - 1],
    "varint": ["9" * 38, "-" + "9" * 38, "0"],
    "decimal": ["0.1234567890123456789012345678901234567", "-1.50", "1E-37", "0E-99"],
    "float": [NAN, INF, -INF, -0.0, 0.1, 1e-45],
    "double": [NAN, INF, -INF, -0.0, 0.1, 5e-324],
    "time": [0, 1, 86_400 * 10**9 - 1],
    "date": [-1, -719_163, -(2**31) + 2, 2_932_897, 2**31 - 2],
    "timestamp": [-1, 1, -(10**15), 10**15],
    "duration": [(1, 2, 2**63 - 1)],
    "frozen<list<double>>": [[], [NAN, -INF, -0.0, 1e308, 2.0**63]],
    "frozen<map<int, text>>": [[], [(1, ""), (10, "\\N")]],
    "map<frozen<list<int>>, blob>": [[([], b""), ([1, 2], b"\xff")]],
    "map<double, time>": [[(-0.0, 1), (0.0, 2), (NAN, 3)]],
    "tuple<text, bigint, timestamp>": [("", 2**63 - 1, -1), (None, None, None)],
    "vector<float, 2>": [[0.1, NAN]],
}
TOO_WIDE_FOR_NUMBERS = {
    "varint": ["1" + "0" * 60 + "1"],
    "decimal": ["0.1234567890123456789012345678901234567890", "1.50", "1E+400"],
}


def test_hard_values_come_back_unchanged_and_are_not_rewritten(plain_loader):
    hard = [*HARD_VALUES.items(), *TOO_WIDE_FOR_NUMBERS.items()]
    columns = {f"v{n}": values for n, (_, values) in enumerate(hard)}
    orders = plain_loader(table(", ".join(f"v{n} {kind}" for n, (kind, _) in enumerate(hard))))
    orders.rules(types=dict.fromkeys(list(columns)[len(HARD_VALUES) :], "text"))
    rows = [
        {"p": p, "c": 0} | {name: values[p] for name, values in columns.items() if p < len(values)}
        for p in range(7)
    ]
    orders.load(rows)
    orders.holds_exactly(rows)
    assert orders.load(rows) == Applied(2, unchanged=7)


def test_a_zero_that_changes_its_sign_is_a_change(plain_loader):
    orders = plain_loader(table("v double"))
    orders.load([(1, 0, 0.0)])
    assert orders.sync([(1, 0, -0.0)]).updated == 1
    orders.holds_exactly([(1, 0, -0.0)])


def test_nested_values_can_be_queried(plain_loader, warehouse):
    cql = "CREATE TYPE shop.place (city text);" + table("l list<int>, m map<int, text>, u place")
    orders = plain_loader(cql)
    orders.load([{"p": 1, "c": 0, "l": [7, 8], "m": [(5, "five")], "u": {"city": "Oslo"}}])
    paths = {True: "l[2], m[5], u.city", False: 'l[1]::int, m:"5"::text, u:city::text'}
    assert orders.select(paths[warehouse.dialect.nested_types]) == [(8, "five", "Oslo")]


def test_overridden_types(plain_loader):
    orders = plain_loader(table("price decimal, n varint, seen timestamp, day date, l list<int>"))
    types = {"price": "NUMBER(18, 2)", "n": "bigint", "seen": "bigint", "day": "text", "l": "json"}
    orders.rules(types=types)
    values = {"price": "1.5E+3", "n": str(-(2**63)), "seen": 2**63 - 1, "day": -(2**31), "l": [1]}
    orders.load([{"p": 1, "c": 0, **values}])
    [(*scalars, listed)] = orders.select("price, n, seen, day, l")
    assert scalars == [Decimal("1500.00"), -(2**63), 2**63 - 1, "-5877641-06-23"]
    assert json.loads(listed) == [1]


@pytest.mark.parametrize(
    ("cql_type", "override", "value", "remedy"),
    [
        ("decimal", "number(18,2)", "1.005", "does not fit DECIMAL"),
        ("decimal", "number(4,2)", "100", "does not fit DECIMAL"),
        ("decimal", "number(18,2)", "1E+999999999", "does not fit DECIMAL"),
        ("varint", "bigint", str(2**63), "does not fit BIGINT"),
        ("text", "bigint", "NaN", "does not fit BIGINT"),
        ("text", "bigint", "1_000", "does not fit BIGINT"),
        ("date", None, -(2**31), "text or bigint"),
        ("date", None, 2**31 - 1, "text or bigint"),
        ("timestamp", None, 2**63 - 1, "text or bigint"),
        ("map<int, timestamp>", None, [(1, 0), (2, -(2**63))], "type json"),
    ],
)
def test_a_value_that_does_not_fit_is_named(local_loader, cql_type, override, value, remedy):
    orders = local_loader(table(f"v {cql_type}"))
    orders.rules(types={"v": override} if override else {})
    with pytest.raises(
        ValueRefusedError, match=rf"shop.orders: the column v .* p=2, c=3 .*{remedy}"
    ):
        orders.load([(1, 0, None), (2, 3, value)])


@pytest.mark.parametrize(
    ("types", "message"),
    [
        ({"v": "number(39,0)"}, "precision is 1 to 38"),
        ({"v": "int); DROP TABLE x; --"}, "not a type that a column can be given"),
        ({"w": "text"}, "columns.types names w"),
    ],
)
def test_an_impossible_override_is_refused(local_loader, types, message):
    orders = local_loader()
    orders.rules(types=types)
    with pytest.raises(UsageError, match=message):
        orders.warehouse.preparation(orders.target)


def test_quarantine_holds_a_row_for_as_long_as_it_does_not_fit(loader):
    orders = loader(table("v decimal"), quarantine=True)
    orders.rules(types={"v": "number(4,2)"})
    expiring = {"p": 4, "c": 0, "v": "0.001", "expires": NOW + 1}
    applied = orders.load([(1, 0, "1"), (2, 0, "2.222"), (3, 0, "333"), expiring])
    assert applied == Applied(1, inserted=1, quarantined=3)
    [due] = orders.warehouse.expired_slices(orders.target, NOW + 1)
    assert due["_token"].to_pylist() == [4]

    applied = orders.sync([(1, 0, "1.111"), (2, 0, "2.22")], [(1,), (2,), (3,), (4,)])

    assert applied == Applied(2, inserted=1, deleted=1, quarantined=1)
    assert orders.select() == [(2, 0, Decimal("2.22"))]
    refused = orders.select("_refused_column, _refused_row", table="quarantine")
    assert refused == [("v", '{"p":1,"c":0,"v":"1.111"}')]
    assert orders.warehouse.status(orders.target.name).quarantined == 1


def test_odd_names(plain_loader):
    names = ["select", "Mixed", "a b.c", 'x"); DROP TABLE y; --', "é?", "it's {0} %s"]
    listed = ", ".join('"{}" text'.format(name.replace('"', '""')) for name in names)
    cql = table(listed).replace("shop.orders", '"Group"."order"')
    orders = plain_loader(cql, '"Group"."order"')
    rows = [{"p": 1, "c": 0} | {name: name for name in names}]
    orders.load(rows)
    assert orders.sync([rows[0] | {"select": "changed"}]).updated == 1
    orders.holds_exactly([rows[0] | {"select": "changed"}])
    assert orders.select('"Mixed", "a b.c"') == [("Mixed", "a b.c")]


@pytest.mark.parametrize(
    ("columns", "clash", "renamed"),
    [
        ('id int, "Id" int', "the column [iI]d would", "Id"),
        ('"_token" int', "own column", "_token"),
    ],
)
def test_a_clash_is_refused_before_data_moves_and_a_rename_mends_it(
    local_loader, columns, clash, renamed
):
    orders = local_loader(table(columns))
    with pytest.raises(UsageError, match=rf"{clash}.*columns\.rename"):
        orders.warehouse.preparation(orders.target)
    orders.rules(rename={renamed: "other"})
    orders.load([{"p": 1, "c": 0, renamed: 5}])
    assert orders.select("other, _token") == [(5, 1)]


def test_tables_of_others_are_left_alone(plain_loader):
    orders = plain_loader()
    orders.load([(1, 0, "a")])
    orders.execute("CREATE SCHEMA own", "CREATE TABLE own.mine (x int)")
    other_case = plain_loader(table("v text").replace("orders", '"Orders"'), 'shop."Orders"')
    with pytest.raises(UsageError, match=r"is loaded from shop\.orders"):
        other_case.ledger()
    orders.set(name=TargetName("shop.orders", "own.mine"))
    with pytest.raises(UsageError, match=r"already has a table own\.mine"):
        orders.full_load_reason()
