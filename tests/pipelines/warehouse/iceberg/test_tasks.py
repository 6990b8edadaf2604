"""Tasks that each see part of a table leave what DuckDB leaves, which sees all of it."""

from dataclasses import replace
from datetime import timedelta
from decimal import Decimal
from random import Random

import pytest

from bulk_io.ring import Partitioner, TokenRange
from pipelines.rows.target import TargetName
from pipelines.warehouse.errors import HeldError
from pipelines.warehouse.gaps import GapReport, RowCheck, WriteCheck
from pipelines.warehouse.model import WHOLE_TABLE, Removals
from tests.support.loading import NOW, event, table

pytestmark = pytest.mark.usefixtures("many_tasks")
SHOWN = {
    "mirror": "p, c, v, n, _written_at",
    "retain": "p, c, v, n, _deleted_at IS NULL",
    "history": "p, c, v, n, _deleted_at IS NULL, _valid_to IS NULL",
}


@pytest.mark.parametrize(
    ("settings", "rules"),
    [
        ({"mode": "mirror", "changelog": True}, {}),
        ({"mode": "retain", "quarantine": True}, {"types": {"n": "number(3)"}}),
        ({"mode": "history", "partitioner": Partitioner.RANDOM}, {}),
        ({"mode": "retain"}, {"hash": ("p", "c")}),
        ({"name": TargetName("shop.orders", "shop.everyone", "tenant"), "changelog": True}, {}),
    ],
)
def test_a_random_history(duckdb_loader, iceberg_loader, settings, rules):
    random, cql = Random(3), table("v text, n int")
    both = [make(cql, **settings) for make in (duckdb_loader, iceberg_loader)]
    for each in both:
        each.rules(**rules)
        if each.target.name.is_shared:
            other = type(each)(
                each.warehouse, each.directory, cql.replace("shop.", "b."), "b.orders"
            )
            other.set(name=replace(each.target.name, source="b.orders"), changelog=True)
            other.load([(p, 0, "theirs") for p in range(0, 100, 3)], events=[event("1")])

    def row(p, c, step):
        ttl = {"expires": NOW + step + random.randint(1, 4), "whole": random.random() < 0.7}
        values = {"v": random.choice("ab"), "n": random.choice([1] * 20 + [5000])}
        written = {"written": random.choice([step, 1])}
        return {"p": p, "c": c, **values, **written, **(ttl if random.random() < 0.1 else {})}

    def keys(count):
        return [divmod(n, 4) for n in random.sample(range(400), count)]

    for step in range(10):
        rows = [row(p, c, step) for p, c in keys(300 if step in (0, 7) else 12)]
        dirty = [*keys(4), (random.randrange(100),), (random.randrange(100), 1, 2)]
        options = {"as_of": NOW + step}
        if step in (0, 7):
            options["replaced"] = WHOLE_TABLE
        elif step == 4:
            options["replaced"] = [TokenRange(20, 30), TokenRange(70, 2**62)]
        if settings.get("changelog"):
            options["events"] = [event(str(p), _token=p) for p in random.sample(range(30), 8)]
        patches = [{"p": r["p"], "c": r["c"], "v": "patched", "written": 99} for r in rows[:4]]

        def state(each, step=step, rows=rows, dirty=dirty, options=options, patches=patches):
            name, lake = each.target.name, each.warehouse
            if step % 3 == 2 and not settings.get("quarantine"):
                applied = each.patch(patches, rows[4:], dirty, **options)
            else:
                applied = each.sync(rows, dirty, **options)
            status, due = lake.status(name), lake.expired_slices(each.target, NOW + step + 1)
            return (
                applied,
                each.select(SHOWN[each.target.mode]),
                each.target.changelog and each.select("event_id", table="changelog"),
                each.target.quarantine and each.select("_token, _reason", table="quarantine"),
                (status.rows, status.quarantined),
                [key for batch in due for key in batch.to_pylist()],
                status.ledger.layout.left.next_expiry,
            )

        wanted, found = map(state, both)
        # It may be that of a row which has gone since, which costs a look. It is never late.
        assert (found[-1] or 2**62) <= (wanted[-1] or 2**62)
        assert found[:-1] == wanted[:-1], step


def test_all_files_get_the_scale_that_one_value_needs(iceberg_loader):
    orders = iceberg_loader(table("v decimal"), mode="retain")
    rows = [(p, 0, "1.5") for p in range(200)]
    orders.load(rows)
    orders.sync(dirty=[(3,)])
    assert str(_type_of(orders, "v")) == "decimal(38, 9)"
    assert orders.sync([(150, 0, "1E-10")]).updated == 1
    assert str(_type_of(orders, "v")) == "decimal(38, 18)"
    assert orders.select("sum(v), count(_deleted_at)") == [(Decimal("298.5000000001"), 1)]


def test_a_column_stays_for_the_one_task_that_retains_a_value(iceberg_loader):
    orders = iceberg_loader(table("v text, w text"), mode="retain")
    rows = [{"p": p, "c": 0, "v": "v", "w": "w"} for p in range(200)]
    orders.load(rows)
    orders.alter(table("v int"))
    orders.load([(p, 0, 7) for p in range(199)])
    assert orders.select("p, v, w, v__until_1", "p > 197") == [
        (198, 7, None, None),
        (199, None, "w", "v"),
    ]


def test_deletes_are_held_by_their_sum(iceberg_loader):
    orders = iceberg_loader()
    orders.load([(p, 0, "v") for p in range(1500)])
    before = set(orders.directory.rglob("lake/**/*.parquet"))
    changes = replace(orders.changes([(0, 0, "new")], [(p,) for p in range(1100)]), max_deletes=0.5)
    assert orders.warehouse.removals(orders.target, changes) == Removals(1099, 1500, is_held=True)
    with pytest.raises(HeldError, match="1,099 of the 1,500 rows"):
        orders.warehouse.apply(orders.target, changes)
    assert set(orders.directory.rglob("lake/**/*.parquet")) == before


def test_keep_reaches_tokens_that_no_change_names(iceberg_loader):
    orders = iceberg_loader(mode="history", changelog=True, keep=timedelta(days=1))
    today = int(orders.changes().record.started_at.timestamp())
    orders.load([(p, 0, "v") for p in range(200)], as_of=today)
    orders.sync([(5, 0, "new")], [(190,)], events=[event("e", _token=100)], as_of=today)
    assert orders.warehouse.outlook(orders.target, orders.ledger(), today).is_current

    later = today + 2 * 86_400
    assert not orders.warehouse.outlook(orders.target, orders.ledger(), later).is_current
    orders.sync(as_of=later)
    assert orders.select("count(*), count(_valid_to)") == [(199, 0)]
    assert orders.select("event_id", table="changelog") == []
    assert orders.warehouse.outlook(orders.target, orders.ledger(), later).is_current


def test_gaps_are_judged_by_all_tasks_together(iceberg_loader):
    orders = iceberg_loader(changelog=True)
    name, rows = orders.target.name, [(p, 0, "v") for p in range(200)]
    orders.load(rows, events=[event("old", _token=199, written_at=7)])

    def causes(report):
        changes = orders.changes([(p, 0, orders.ledger().run_id) for p in (1, 150)])
        backed_up = orders.changes(dirty=[(77,)]).dirty
        orders.warehouse.apply(orders.target, replace(changes, gaps=report, backed_up=backed_up))
        return [gap.cause for gap in orders.warehouse.gaps(name, acknowledge=True)]

    assert causes(GapReport(write_check=WriteCheck(1, 5, first_writes=(7,)))) == []
    assert "in no commit log" in causes(GapReport(write_check=WriteCheck(1, 5, (7, 8))))[0]
    assert "in 2 partitions" in causes(GapReport(row_check=RowCheck(1, deletions=True)))[0]
    assert (orders.warehouse.gaps(name), orders.full_load_reason()) == ([], None)


def _type_of(loader, column):
    return loader.warehouse.table("shop.orders").schema().find_type(column)


@pytest.mark.parametrize("second", [[], [{"p": 2, "c": 0, "expires": NOW + 999, "whole": True}]])
def test_the_row_after_the_next_to_expire_is_remembered(iceberg_loader, second):
    orders = iceberg_loader()
    orders.load([{"p": p, "c": 0, "expires": NOW + 10 * p, "whole": True} for p in (1, 2, 3)])
    orders.sync(second, [(2,)], as_of=NOW + 15)
    assert orders.ledger().layout.left.next_expiry == NOW + 30
    orders.sync(as_of=NOW + 30)
    assert orders.select("p") == [(2,)] * len(second)


def test_old_values_are_set_aside_in_all_tokens_if_one_does_not_fit(duckdb_loader, iceberg_loader):
    both = [make(table("n decimal"), mode="retain") for make in (duckdb_loader, iceberg_loader)]
    for orders in both:
        orders.load([{"p": p, "c": 0, "n": "1.25" if p == 199 else "1.5"} for p in range(200)])
        orders.rules(types={"n": "number(5,1)"})
        orders.load([])
    assert [each.select("count(n), count(n__until_1)") for each in both] == [[(199, 200)]] * 2


def test_rows_under_new_keys_are_no_losses_though_other_tasks_have_them(iceberg_loader):
    orders, rows = iceberg_loader(), [(p, 0, "v") for p in range(2000)]
    orders.load(rows)
    orders.rules(hash=("p",))
    changes = replace(orders.changes(rows, replaced=WHOLE_TABLE), max_deletes=0.5)
    assert orders.warehouse.apply(orders.target, changes).inserted == 2000
