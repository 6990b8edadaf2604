"""Tables of ledger format 1, with numbers as text and bare timeuuids, are converted.

In the dumps, `old.orders` was loaded with the rows 1 to 3, and 2 and 3 were deleted. Tenant `a`
loaded 1 and 2 and deleted 2, and `b` loaded 3. `old.people` hashed `email`, and row 2 was deleted.
"""

import json
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pytest

from pipelines.rows.target import TargetName

pytestmark = pytest.mark.sql_only

CQL = """
CREATE TYPE old.price (net decimal, label text);
CREATE TABLE old.orders (p int, c int, total decimal, n varint, id timeuuid,
    prices map<decimal, frozen<price>>, PRIMARY KEY (p, c));
CREATE TABLE a.orders (p int, c int, total decimal, id timeuuid, PRIMARY KEY (p, c));
CREATE TABLE b.orders (p int, c int, total decimal, id timeuuid, PRIMARY KEY (p, c));
CREATE TABLE old.people (p int, c int, email text, PRIMARY KEY (p, c));
"""


def row(p, total):
    prices = [(total, {"net": total, "label": "7"})]
    timeuuid = f"f5a1e00{p}-3edf-11f0-8000-000000000001"
    return {"p": p, "c": 0, "total": total, "n": str(10**p), "id": timeuuid, "prices": prices}


SECOND = datetime.fromtimestamp((UUID(row(1, "")["id"]).time // 10**7) - 12_219_292_800, UTC)
TIMES = "date_trunc('second', CAST(id__time AS TIMESTAMPTZ)), rank() OVER (ORDER BY id__time)"


@pytest.fixture
def stored(plain_loader, warehouse):
    dump = Path(__file__).with_name(f"format_1_numbers_{warehouse.dialect.name.lower()}.sql")
    with warehouse.session("test", writes=True) as session:
        for statement in dump.read_text().splitlines()[1:]:
            session.execute(statement.removesuffix(";"))
    return lambda table, **settings: plain_loader(CQL, table, mode="retain", **settings)


def test_retained_rows_get_numbers_and_times(stored, warehouse):
    orders = stored("old.orders", apply="deferred")
    assert orders.full_load_reason()

    orders.load([row(1, "999.97")])

    totals = [Decimal("999.97"), Decimal("1499.99"), Decimal("1.2E-7")]
    assert orders.select(f"p, total, n, {TIMES}, _deleted_at IS NULL") == [
        (p, total, 10**p, SECOND, p, p == 1) for p, total in enumerate(totals, 1)
    ]
    if warehouse.dialect.name == "DuckDB":
        assert orders.columns() == ["p", "c", "id", "n", "prices", "total", "id__time"]
        prices = [each for _, each in orders.select("p, prices")]
    else:
        loaded = (json.loads(t, parse_float=Decimal) for _, t in orders.select("p, prices"))
        prices = [{Decimal(key): price for key, price in each.items()} for each in loaded]
    assert prices == [{total: {"net": total, "label": "7"}} for total in totals]
    assert orders.full_load_reason() is None


def test_types_text_keeps_the_old_form(stored):
    orders = stored("old.orders", apply="deferred")
    orders.rules(types={"total": "text", "n": "text"})
    orders.load([row(1, "999.97")])
    assert orders.select("total, n") == [("1.2E-7", "1000"), ("1499.99", "100"), ("999.97", "10")]


def test_the_first_tenant_converts_the_rows_of_all(stored):
    a, b = (
        stored(source, name=TargetName(source, "old.everyone", "tenant"))
        for source in ("a.orders", "b.orders")
    )
    expected = [(1, 1.5, SECOND, 1), (2, 2.25, SECOND, 2), (3, 1000, SECOND, 3)]
    for tenant, rows in ((b, [row(3, "1E+3")]), (a, [row(1, "1.5")])):
        assert tenant.full_load_reason()
        tenant.load(rows)
        assert tenant.select(f"p, total, {TIMES}") == expected
    assert [b.full_load_reason(), a.full_load_reason()] == [None, None]


def test_its_hashes_are_known_without_the_ledger(stored):
    people = stored("old.people")
    people.execute("DROP TABLE {ledger}")
    people.load([{"p": 1, "c": 0, "email": "1@mail"}])
    expected = [(1, "1@mail", None), (2, None, people.digest("2@mail"))]
    assert people.select("p, email, email__hashed_0") == expected
