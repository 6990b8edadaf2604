"""When hashing ends, hashes are never passed off as values, even if the ledger is gone."""

import pytest

from bulk_io.errors import UsageError
from tests.support.loading import event, table

DIGESTS = [f"{n:064x}" for n in range(4)]


def end_hashing(orders):
    """Nothing is left that a sync wrote down, as with a table of an earlier release."""
    orders.execute("DROP TABLE {ledger}")
    orders.rules()


@pytest.mark.parametrize(("kind", "value"), [("text", "ada@mail"), ("int", 5)])
def test_retained_hashes_are_set_aside(plain_loader, kind, value):
    orders = plain_loader(table(f"v {kind}"), mode="retain")
    orders.rules(hash=("v",))
    orders.load([(1, 0, value), (2, 0, value)])
    end_hashing(orders)

    orders.load([(1, 0, value)])

    assert orders.select("p, v, v__hashed_0") == [(1, value, None), (2, None, orders.digest(value))]


@pytest.mark.parametrize("has_ledger", [True, False])
def test_past_events_say_that_they_hold_hashes(plain_loader, has_ledger):
    orders = plain_loader(changelog=True)
    orders.rules(hash=("v",))
    hashed = f'"{orders.digest("old")}"'
    orders.load([(1, 0, "old")], events=[event("one", value=hashed)])
    if not has_ledger:
        end_hashing(orders)
    orders.rules()

    orders.load([(1, 0, "new")], events=[event("two", value='"new"')])

    listed = f"{orders.warehouse.dialect.identifier('column')}, value"
    expected = [("v", '"new"'), (f"v__hashed_{int(has_ledger)}", hashed)]
    assert orders.select(listed, table="changelog") == expected
    orders.rules(exclude=("v",))
    orders.load([(1, 0, None)])
    assert orders.select(listed, table="changelog") == []


def test_clear_values_that_look_like_hashes_stay(local_loader):
    orders = local_loader(mode="retain")
    orders.load([(1, 0, DIGESTS[1]), (2, 0, DIGESTS[2])])
    end_hashing(orders)
    orders.load([(1, 0, DIGESTS[1])])
    assert orders.select("v") == [(DIGESTS[1],), (DIGESTS[2],)]


@pytest.mark.parametrize("live", [[], [(1, 0, DIGESTS[1])]])
def test_it_is_refused_where_nothing_tells(local_loader, live):
    orders = local_loader(mode="retain")
    orders.rules(hash=("v",))
    orders.load([(1, 0, DIGESTS[1]), (2, 0, DIGESTS[2])])
    end_hashing(orders)
    before = orders.everything_stored()
    with pytest.raises(UsageError, match=r"ledger is gone.*rename that column to v__hashed_0"):
        orders.load(live)
    assert orders.everything_stored() == before

    orders.execute("ALTER TABLE {table} RENAME COLUMN v TO v__hashed_0")
    orders.load(live)
    assert orders.select("v, v__hashed_0", "p = 2") == [(None, orders.digest(DIGESTS[2]))]


def test_hashed_keys_are_not_retained_as_deleted_rows(local_loader):
    orders = local_loader(mode="retain")
    orders.rules(hash=("p",))
    orders.load([(1, 0, "a")])
    end_hashing(orders)
    with pytest.raises(UsageError, match=r"key column p of shop\.orders holds hashes"):
        orders.load([(1, 0, "a")])
