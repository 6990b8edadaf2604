"""Columns that are left out or hashed."""

import hmac

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bulk_io.errors import UsageError, ValueRefusedError
from bulk_io.ring.model import Partitioner, TokenRange
from bulk_io.sstable.keys import token_of
from pipelines.config.warehouse import ColumnsConfig
from pipelines.warehouse.model import Applied
from tests.support.loading import BALLAST, KEY, NOW, clustering_key, event, table

PEOPLE = table("v text, email text, card text")
# Long enough not to turn up by chance.
P, C = 1_987_654_321, 1_876_543_210


def digest(value, key=KEY):
    return hmac.digest(key, str(value).encode(), "sha256").hex()


def person(p):
    return {"p": p, "c": 0, "v": "kept", "email": f"secret-{p}@mail", "card": f"secret-card-{p}"}


def everything_staged(directory):
    return repr([pq.read_table(file).to_pylist() for file in directory.glob("*.parquet")])


@pytest.mark.parametrize("rules", [{"exclude": ("card",)}, {"include": ("p", "c", "v", "email")}])
def test_clear_values_are_neither_staged_nor_stored(local_loader, tmp_path, rules):
    people = local_loader(PEOPLE)
    people.rules(hash=("email",), **rules)
    people.load([person(1), {"p": 2, "c": 0}])
    assert people.columns() == ["p", "c", "email", "v"]
    assert people.select("email") == [(None,), (digest("secret-1@mail"),)]
    assert "secret" not in everything_staged(tmp_path) + people.everything_stored()
    assert KEY.decode() not in people.everything_stored() + repr(people.target)


@pytest.mark.parametrize("mode", ["mirror", "retain"])
def test_new_rules_mend_what_is_already_loaded(loader, mode):
    people = loader(PEOPLE, mode=mode, changelog=True)
    events = [event(f"secret-{c}", c, '"secret"', element="secret") for c in ("email", "card")]
    people.load([*map(person, (1, 2, 3)), *BALLAST], events=[*events, event("other")])
    people.sync(dirty=[(2,)])
    people.rules(hash=("email",), exclude=("card",))
    assert people.full_load_reason()

    people.load([person(1), *BALLAST])

    assert "secret" not in people.everything_stored()
    kept = (1, 2, 3) if mode == "retain" else (1,)
    assert people.select("p, email", "p < 9") == [(p, digest(f"secret-{p}@mail")) for p in kept]
    assert people.select("value", table="changelog") == [(None,), ('"x"',)]


def test_a_new_key_or_no_rules_reload_the_table(local_loader):
    people = local_loader(PEOPLE)
    people.rules(hash=("email",))
    people.load([person(1)])
    people.rules(hash=("email",), hash_key=b"another key of some length")
    assert people.full_load_reason() == "the hash key changed"
    people.rules()
    people.load([person(1)])
    assert people.select("email") == [("secret-1@mail",)]


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"hash": ("Emial",)}, "columns.hash names Emial.*Did you mean email"),
        ({"exclude": ("crad",)}, "columns.exclude names crad"),
        ({"exclude": ("c",)}, "c is part of the primary key.*columns.hash"),
        ({"include": ("v",)}, "p is part of the primary key"),
        ({"hash": ("p",)}, "cannot be hashed under ByteOrderedPartitioner"),
        ({"hash": ("c",)}, "cannot be hashed along with `changelog`"),
    ],
)
def test_rules_that_cannot_hold_are_refused(local_loader, rules, message):
    people = local_loader(PEOPLE, changelog=True, partitioner=Partitioner.BYTE_ORDERED)
    people.rules(**rules)
    with pytest.raises(UsageError, match=message):
        people.warehouse.preparation(people.target)


def test_hashing_needs_a_key(monkeypatch):
    monkeypatch.setenv("RINGSYNC_HASH_KEY", "short")
    with pytest.raises(UsageError, match="RINGSYNC_HASH_KEY"):
        ColumnsConfig(hash=["email"]).secret_key()
    monkeypatch.setenv("RINGSYNC_HASH_KEY", "a key from a file, with a newline\n")
    assert ColumnsConfig(hash=["email"]).secret_key() == b"a key from a file, with a newline"


def test_neither_a_refusal_nor_the_quarantine_shows_a_clear_value(local_loader):
    people = local_loader(PEOPLE)
    people.rules(hash=("p", "email"), exclude=("card",), types={"v": "bigint"})
    with pytest.raises(ValueRefusedError, match=digest(P)) as refusal:
        people.load([person(P)])
    people.set(quarantine=True)
    assert people.load([person(P)]).quarantined == 1
    assert str(P) not in str(refusal.value) + people.everything_stored()


def check_hashed_keys(orders, tmp_path, hashed):
    """A history of slices, ranges and expiry gives the rows that it would with clear keys."""
    orders.rules(hash=hashed)
    partitioner = orders.target.partitioner
    token = {p: token_of(partitioner, b"%d" % p) if "p" in hashed else p for p in range(P, P + 5)}
    a, b, c, d, e = sorted(token, key=token.get)
    rows = [{"p": p, "c": C + n, "expires": NOW + n} for p in token for n in range(4)]
    orders.load(rows)
    due = pa.Table.from_batches(orders.warehouse.expired_slices(orders.target, NOW))
    assert due["_partition_key"].to_pylist() == [b"%d" % p for p in (a, b, c, d, e)]
    assert set(due["_to"].to_pylist()) == {clustering_key(C)}

    staged = [row for row in rows if (row["p"], row["c"]) == (d, C)]
    dirty = [(a,), (b, C + 1, C + 2), (e, C + 3)]
    applied = orders.sync(staged, dirty, replaced=[TokenRange(token[b], token[d])])

    assert applied == Applied(2, deleted=14, unchanged=1)
    left = {(b, C), (b, C + 3), (d, C), (e, C), (e, C + 1), (e, C + 2)}
    orders.holds_exactly([row for row in rows if (row["p"], row["c"]) in left])
    in_range = orders.warehouse.rows(orders.target, TokenRange(token[b], token[d]))
    assert sum(batch.num_rows for batch in in_range) == 1
    seen = everything_staged(tmp_path) + orders.everything_stored()
    clues = [str(clue) for p in token for clue in (p, token[p])] if "p" in hashed else []
    clues += [str(C), repr(clustering_key(C))] if "c" in hashed else []
    assert [clue for clue in clues if clue in seen] == []


def test_hashed_keys(loader, tmp_path):
    check_hashed_keys(loader(), tmp_path, ("p", "c"))


@pytest.mark.parametrize(
    ("hashed", "partitioner"),
    [("p", Partitioner.MURMUR3), ("c", Partitioner.MURMUR3), ("p", Partitioner.RANDOM)],
)
def test_one_hashed_key_column(local_loader, tmp_path, hashed, partitioner):
    check_hashed_keys(local_loader(partitioner=partitioner), tmp_path, (hashed,))


def test_events_of_a_hashed_key_keep_no_token_or_plain_digest(local_loader):
    orders = local_loader(changelog=True)
    orders.rules(hash=("p",))
    events = [event("guessable", _token=P, _group="guessable", _from=b"a", _to=b"b")]
    assert [orders.load([], events=events).events for _ in range(2)] == [1, 0]
    assert not {"guessable", P} & set(*orders.select("*", table="changelog"))


def test_hashing_a_key_later_mends_a_mirror_and_refuses_to_lose_history(local_loader, apply):
    orders = local_loader(apply=apply)
    orders.load([(P, 0, "a")])
    orders.rules(hash=("p",))
    orders.load([(P, 0, "a")])
    assert orders.select() == [(digest(P), 0, "a")]
    assert str(P) not in orders.everything_stored()

    orders.set(mode="retain")
    orders.load([(P, 0, "a")])
    orders.rules(hash=("p",), hash_key=b"another key of some length")
    with pytest.raises(UsageError, match=r"hashing of its key columns changed.*dropping shop\.or"):
        orders.full_load_reason()


@pytest.mark.parametrize("rules", [{"exclude": ("card",)}, {"include": ("p", "c", "v", "email")}])
def test_leaving_out_a_dropped_column_removes_what_is_left_of_it(local_loader, rules):
    people = local_loader(PEOPLE, mode="retain", changelog=True)
    people.load([person(1), person(2)], events=[event("paid", "card", '"secret-card"')])
    people.alter(PEOPLE + "ALTER TABLE shop.orders DROP card USING TIMESTAMP 5;")
    people.load([person(1)])
    assert "secret-card" in people.everything_stored()

    people.rules(**rules)
    assert people.full_load_reason() == "the dropped column card is now left out"
    people.load([person(1)])
    assert "secret-card" not in people.everything_stored()
    assert people.full_load_reason() is None


@pytest.mark.parametrize(("column", "value"), [("email", "secret@mail"), ("n", P)])
def test_hashing_that_ends_and_starts_again_hashes_each_retained_value_once(
    local_loader, apply, column, value
):
    people = local_loader(table("email text, n int"), mode="retain", apply=apply)
    rows = [{"p": p, "c": 0, column: value} for p in (1, 2, 3)]
    both = f"p, {column}, {column}__hashed_1"
    people.rules(hash=(column,))
    people.load(rows)
    people.rules()
    people.load(rows[:2])
    assert people.select(both) == [(1, value, None), (2, value, None), (3, None, digest(value))]

    people.rules(hash=(column,))
    people.load(rows[:1])
    hashed = digest(value)
    assert people.select(both) == [(1, hashed, None), (2, hashed, None), (3, None, hashed)]

    people.rules(exclude=(column,))
    people.load(rows[:1])
    assert hashed not in people.everything_stored()


def test_hashes_outlast_their_ledger(plain_loader):
    people = plain_loader(PEOPLE, mode="retain", changelog=True)
    people.rules(hash=("email",))
    logged = event("one", "email", f'"{digest("secret-2@mail")}"')
    people.load([person(1), person(2)], events=[logged])
    people.execute("DROP TABLE {ledger}")

    people.load([person(1)])

    assert people.select("p, email") == [(p, digest(f"secret-{p}@mail")) for p in (1, 2)]
    assert people.select("event_id, value", table="changelog") == [("one", logged["value"])]


@pytest.mark.parametrize("settings", [{"mode": "retain"}, {"changelog": True}])
def test_values_that_may_be_clear_or_hashed_are_refused(local_loader, settings):
    people = local_loader(PEOPLE, **settings)
    events = [event("one", "email")] if people.target.changelog else []
    people.load([person(1), person(2)], events=events)
    people.execute("DROP TABLE {ledger}")
    people.rules(hash=("email",))
    before = people.everything_stored()

    with pytest.raises(UsageError, match=r"ledger is gone.*whether the values of email"):
        people.load([person(1)])
    assert people.everything_stored() == before

    people.execute(
        "DELETE FROM {changelog}" if events else "ALTER TABLE {table} DROP COLUMN email",
    )
    people.load([person(1)])
    assert people.select("email", "p = 1") == [(digest("secret-1@mail"),)]
