"""Runs that overlap, die, or lose their connection to Snowflake at a chosen statement."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from pipelines.warehouse.errors import FenceLostError, OutcomeUnknownError, WarehouseError
from pipelines.warehouse.model import WHOLE_TABLE, Applied
from tests.support.loading import BALLAST, FEW, table
from tests.support.snowflake import Refusal

PATIENCE = 300
BEFORE_THE_FENCE = ["COPY", "BEGIN", "UPDATE"]
AFTER_THE_FENCE = ["DELETE", 'INSERT INTO "_RINGSYNC"."HISTORY"', "COMMIT"]


def overlap(wire, orders, paused, other, statement):
    """Pauses one run before a statement while the other goes as far as it can.

    Returns the error or the result of each.
    """
    reached, resume = threading.Event(), threading.Event()

    def pause(sql):
        if sql.startswith(statement) and not reached.is_set():
            reached.set()
            resume.wait(PATIENCE)

    wire.before = pause
    wire.blocked.clear()
    with ThreadPoolExecutor() as pool:
        first = pool.submit(orders.warehouse.apply, orders.target, paused)
        assert reached.wait(PATIENCE)
        second = pool.submit(orders.warehouse.apply, orders.target, other)
        second.add_done_callback(lambda _: wire.blocked.set())
        assert wire.blocked.wait(PATIENCE)
        resume.set()
    return [run.exception() or run.result() for run in (first, second)]


def test_of_two_runs_from_one_version_exactly_one_commits(fakesnow_loader, wire, apply):
    orders = fakesnow_loader(apply=apply)
    orders.load([(1, 0, "first"), *BALLAST])
    for statement in BEFORE_THE_FENCE + AFTER_THE_FENCE:
        rows = [[(p, 0, f"{run} {statement}") for p in (1, 2)] for run in ("paused", "other")]
        results = overlap(wire, orders, *map(orders.changes, rows), statement)

        winner = 1 if statement in BEFORE_THE_FENCE else 0
        assert isinstance(results[winner], Applied), results
        assert isinstance(results[1 - winner], FenceLostError), results
        assert orders.select(where=FEW) == rows[winner]


@pytest.mark.parametrize("statement", ["MERGE", 'CREATE TABLE IF NOT EXISTS "SHOP"'])
def test_two_first_loads_leave_one_ledger_row_and_one_set_of_rows(fakesnow_loader, wire, statement):
    orders = fakesnow_loader()
    old, new = (orders.changes([(1, 0, v)], replaced=WHOLE_TABLE) for v in ("old", "new"))
    late, won = overlap(wire, orders, old, new, statement)
    assert (type(late), won) == (FenceLostError, Applied(1, inserted=1))
    assert orders.select() == [(1, 0, "new")]
    assert orders.select("version", table="ledger") == [(1,)]


def test_a_late_run_that_alters_the_table_makes_the_next_one_reload(fakesnow_loader, wire):
    orders = fakesnow_loader(table("v text, w int"))
    orders.load([{"p": 1, "c": 0, "w": 5}])
    late = fakesnow_loader()
    changes = late.changes([(1, 0, "late")], replaced=WHOLE_TABLE)

    def overtake(sql):
        if "DROP COLUMN" in sql:
            wire.before = None
            orders.load([{"p": 1, "c": 0, "w": 6}])

    wire.before = overtake
    with pytest.raises(FenceLostError):
        late.warehouse.apply(late.target, changes)
    assert "altered" in orders.reload_reason()


def test_a_reload_that_dies_after_each_alteration_is_finished_by_the_next(
    fakesnow_loader, wire, apply
):
    orders = fakesnow_loader(table("v text, w int"), apply=apply, mode="retain")
    orders.load([(1, 0, "a"), (2, 0, "gone")])
    orders.alter("CREATE TABLE shop.orders (p int, n int, v text, PRIMARY KEY (p, n));")
    changes = orders.changes([{"p": 1, "n": 0, "v": "b"}], replaced=WHOLE_TABLE)
    deaths = []

    def die(sql):
        if sql.startswith(("ALTER", "CREATE OR REPLACE")) and sql not in deaths:
            deaths.append(sql)
            raise Refusal

    wire.after = die
    while orders.ledger().version == 1:
        before = len(deaths)
        try:
            orders.warehouse.apply(orders.target, changes)
        except WarehouseError:
            assert len(deaths) > before
            assert orders.select("p, v") == [(1, "a"), (2, "gone")]

    assert len(deaths) >= 2
    assert orders.select("p, n, v, _deleted_at IS NULL") == [
        (1, 0, "b", True),
        (2, 0, "gone", False),
    ]


def fail(*statements):
    def hook(sql):
        if sql.startswith(statements):
            raise Refusal

    return hook


def test_a_failure_in_the_transaction_changes_nothing(fakesnow_loader, wire):
    orders = fakesnow_loader()
    orders.load([(1, 0, "a")])
    wire.before = fail('INSERT INTO "_RINGSYNC"."HISTORY"', "ROLLBACK")
    with pytest.raises(WarehouseError, match="a statement failed"):
        orders.sync([(2, 0, "b")], [(1,)])
    assert (orders.select(), orders.ledger().version) == ([(1, 0, "a")], 1)


def test_a_reload_that_dies_while_it_hashes_a_column_loses_no_retained_value(fakesnow_loader, wire):
    orders = fakesnow_loader(table("v int"), mode="retain")
    orders.load([(1, 0, 5), (2, 0, 1_987_654_321)])
    orders.rules(hash=("v",))
    wire.before = fail("BEGIN")
    with pytest.raises(WarehouseError):
        orders.load([(1, 0, 5)])
    wire.before = None

    orders.load([(1, 0, 5)])

    assert orders.select("p, length(v)") == [(1, 64), (2, 64)]
    assert "1987654321" not in orders.everything_stored()


def test_the_ledger_tells_what_became_of_an_unanswered_commit(fakesnow_loader, wire):
    orders = fakesnow_loader()
    wire.after = fail("COMMIT")
    assert orders.load([(1, 0, "arrived")]) == Applied(1, inserted=1)

    wire.before = fail("COMMIT")
    with pytest.raises(OutcomeUnknownError, match="Run the sync again"):
        orders.sync([(1, 0, "never sent")])
    assert (orders.select(), orders.ledger().version) == ([(1, 0, "arrived")], 1)


def test_a_warehouse_lost_right_after_commit_leaves_the_outcome_open(fakesnow_loader, wire):
    orders = fakesnow_loader()

    def vanish(sql):
        if sql == "COMMIT":
            wire.before = fail("")
            raise Refusal

    wire.after = vanish
    with pytest.raises(OutcomeUnknownError):
        orders.load([(1, 0, "a")])
    wire.before = None
    assert (orders.select(), orders.ledger().version) == ([(1, 0, "a")], 1)
