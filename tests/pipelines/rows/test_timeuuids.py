"""Each timeuuid column has a timestamp beside it."""

from datetime import UTC, datetime
from uuid import UUID

import pytest

from bulk_io.errors import SchemaError, UsageError
from pipelines.rows.layout import is_own_column
from tests.support.loading import table

IDS = table("v timeuuid")
NOON = datetime(2025, 6, 1, 12, tzinfo=UTC)
AT_NOON = 122_192_928_000_000_000 + int(NOON.timestamp()) * 10**7


def noon(loader):
    """DuckDB 1 has nanoseconds only without a zone."""
    return (
        NOON.replace(tzinfo=None) if loader.warehouse.dialect.time_type == "TIMESTAMP_NS" else NOON
    )


def timeuuid(steps):
    return str(UUID(fields=(steps % 2**32, steps >> 32 & 0xFFFF, steps >> 48, 0, 0, 1), version=1))


def test_the_time_orders_as_cassandra_does_to_the_last_step(plain_loader):
    wrap = AT_NOON - AT_NOON % 2**32 + 2**32  # where the start of the text begins again at 0
    steps = [0, 122_192_927_999_999_999, AT_NOON, AT_NOON + 1, wrap - 1, wrap, 2**60 - 1]
    rows = [(p, 0, timeuuid(step)) for p, step in enumerate(steps)]
    orders = plain_loader(IDS)
    if orders.warehouse.dialect.name == "Snowflake":
        rows = rows[1:-1]  # fakesnow keeps nanoseconds only from 1677 to 2262.
    everything = [*rows, (8, 0, None), (9, 0, "")]

    orders.load(everything)

    ranks = orders.select("p, rank() OVER (ORDER BY v__time)", "v__time IS NOT NULL")
    expected = [(p, rank) for rank, (p, *_) in enumerate(rows, 1)]
    if not orders.warehouse.dialect.has_nanoseconds:  # Each pair lies within one microsecond.
        expected[3], expected[5] = (3, 3), (5, 5)
    assert ranks == expected
    assert orders.select("v__time", "p = 2") == [(noon(orders),)]
    orders.holds_exactly(everything)
    assert orders.load(everything).unchanged == len(everything)


def test_a_new_timeuuid_column_needs_no_reload(local_loader):
    orders = local_loader(table("w int"))
    orders.load([{"p": 1, "c": 0}])
    orders.alter(table("w int, v timeuuid"))
    assert orders.full_load_reason() is None
    orders.sync([(1, 0, timeuuid(AT_NOON))])
    assert orders.select("v__time") == [(noon(orders),)]


@pytest.mark.parametrize("has_ledger", [True, False])
@pytest.mark.parametrize(
    "rules", [{"hash": ("v",)}, {"exclude": ("v",)}, {"include": ("p", "c")}], ids=str
)
def test_a_private_timeuuid_leaves_no_time(local_loader, rules, has_ledger):
    orders = local_loader(IDS, mode="retain")
    rename = {"v": "event"} if has_ledger else {}
    orders.rules(rename=rename)
    rows = [(p, 0, timeuuid(AT_NOON)) for p in (1, 2)]
    orders.load(rows)
    if not has_ledger:
        orders.execute("DROP TABLE {ledger}")
        if "hash" in rules:  # Without the ledger, a retained value cannot be hashed.
            orders.execute("UPDATE {table} SET v = NULL WHERE p = 2")
    orders.rules(**rules)

    orders.load(rows[:1])

    assert [name for name in orders.columns() if "time" in name] == []
    assert "2025, 6, 1" not in orders.everything_stored()


def test_the_time_follows_a_rename_and_a_clash_is_refused(local_loader):
    orders = local_loader(IDS, mode="retain")
    orders.load([(p, 0, timeuuid(AT_NOON)) for p in (1, 2)])
    orders.alter(table("v timeuuid, v__time text"))
    with pytest.raises(UsageError, match=r"time of v would clash with the column v__time.*rename"):
        orders.warehouse.preparation(orders.target)

    orders.alter(IDS)
    orders.rules(rename={"v": "event"})
    orders.load([(1, 0, timeuuid(AT_NOON))])
    assert orders.columns() == ["p", "c", "event", "event__time"]
    assert orders.select("event__time") == [(noon(orders),)] * 2


def test_the_time_is_that_of_what_a_transform_returns(local_loader, tmp_path):
    (tmp_path / "hide.py").write_text(
        "import pyarrow.compute as pc\n"
        "def hide(batch):\n"
        "    shown = pc.if_else(pc.equal(batch['p'], 1), batch['v'], 'hidden')\n"
        "    return batch.drop_columns(['v', 'w']).append_column('v', shown)\n"
    )
    orders = local_loader(table("v timeuuid, w timeuuid"), transform=f"{tmp_path}/hide.py:hide")
    orders.load([{"p": p, "c": 0} | dict.fromkeys("vw", timeuuid(AT_NOON)) for p in (1, 2)])
    assert orders.columns() == ["p", "c", "v", "v__time"]
    assert orders.select("p, v__time") == [(1, noon(orders)), (2, None)]


def test_a_masked_timeuuid_does_not_gain_an_open_time(fakesnow_loader, wire):
    orders = fakesnow_loader(table("v uuid"))
    orders.load([(1, 0, timeuuid(AT_NOON))])
    wire.policies["V"] = "GOVERNANCE.POLICIES.HIDE"
    orders.alter(IDS)
    with pytest.raises(SchemaError, match="V__TIME would show its time"):
        orders.load([(1, 0, timeuuid(AT_NOON))])
    assert orders.columns() == ["p", "c", "v"]


def test_own_columns_are_told_from_the_user_s():
    names = ["ID", "ID__TIME", "lead__time", "_token", "_deleted_at"]
    assert [name for name in names if is_own_column(name, names)] == ["ID__TIME", "_token"]
