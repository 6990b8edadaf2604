"""What counts as a deletion, and the brake on too many."""

from dataclasses import replace

import pytest

from pipelines.warehouse.errors import HeldError
from pipelines.warehouse.model import WHOLE_TABLE, Applied
from tests.support.loading import BALLAST, FEW, NOW, table

ROWS = [(p, 0, "v") for p in range(2000)]


def braked(loader, rows, max_deletes=0.5, **options):
    changes = loader.changes(rows, replaced=WHOLE_TABLE, **options)
    return loader.warehouse.apply(loader.target, replace(changes, max_deletes=max_deletes))


def test_a_mirror_keeps_its_rows_when_too_many_would_go(loader):
    orders = loader()
    orders.load(ROWS)
    with pytest.raises(HeldError, match=r"remove 1,001 of the 2,000 rows.*50%.*--allow deletes"):
        braked(orders, [(5000, 0, "new"), *ROWS[:999]])
    assert (orders.select(), orders.ledger().version) == (ROWS, 1)
    assert braked(orders, ROWS[:1000]).deleted == 1000


@pytest.mark.parametrize(
    ("count", "settings", "max_deletes"),
    [(999, {}, 0.5), (2000, {"mode": "retain"}, 0.5), (2000, {}, 1)],
)
def test_where_there_is_no_brake(local_loader, count, settings, max_deletes):
    orders = local_loader(**settings)
    orders.load(ROWS[:count])
    assert braked(orders, [], max_deletes).deleted == count


@pytest.mark.parametrize("whole", [True, False])
def test_expiry_does_not_count(local_loader, whole):
    orders = local_loader()
    orders.load([{"p": p, "c": 0, "expires": NOW + 5, "whole": whole} for p in range(2000)])
    with pytest.raises(HeldError):
        braked(orders, [], as_of=NOW + 4)
    assert braked(orders, [], as_of=NOW + 5).deleted == 2000


def test_rows_that_only_get_new_keys_do_not_count(local_loader):
    orders = local_loader()
    orders.load(ROWS)
    orders.rules(hash=("p",))
    with pytest.raises(HeldError, match="remove 1,990 of"):
        braked(orders, ROWS[:10])
    assert braked(orders, ROWS).inserted == 2000


def refusing(make, **rules):
    orders = make(table("v text, card text"), mode="retain", quarantine=True)
    orders.rules(types={"v": "bigint"}, **rules)
    return orders


def test_a_row_that_goes_into_quarantine_is_not_marked_as_deleted(loader):
    orders, ballast = refusing(loader), [(p, c, "0") for p, c, _ in BALLAST]
    orders.load([(1, 0, "1"), (2, 0, "2"), (3, 0, "3"), *ballast])
    orders.sync(dirty=[(3,)])

    applied = orders.sync([(1, 0, "misfit"), (3, 0, "misfit")], [(1,), (2,), (3,)])

    assert applied == Applied(3, deleted=1, quarantined=2)
    assert orders.select("p, _deleted_at IS NULL", FEW) == [(2, False)]
    assert orders.load([(1, 0, "misfit"), (3, 0, "4"), *ballast]).deleted == 0
    assert orders.select("p, v, _deleted_at IS NULL", FEW) == [(2, 2, False), (3, 4, True)]


def test_a_row_that_is_deleted_in_quarantine_is_retained_there(plain_loader):
    orders = refusing(plain_loader)
    orders.load([(1, 0, "1")])
    orders.sync([{"p": 1, "c": 0, "v": "misfit", "card": "4111"}], [(1,)])
    orders.sync(dirty=[(1,)])
    orders.load([])
    [(row, is_deleted)] = orders.select("_refused_row, _deleted_at IS NOT NULL", table="quarantine")
    assert ("4111" in row, is_deleted) == (True, True)
    assert orders.warehouse.status(orders.target.name).quarantined == 0

    orders.rules(types={"v": "bigint"}, exclude=("card",))
    orders.load([])
    assert "4111" not in orders.everything_stored()
    orders.sync([(1, 0, "5")], [(1,)])
    assert (orders.select(), orders.select("1", table="quarantine")) == ([(1, 0, 5)], [])
