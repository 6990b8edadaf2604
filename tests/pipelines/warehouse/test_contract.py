"""What all warehouses do alike, with either `apply`."""

import random
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow.fs import FileSystem

from bulk_io.errors import UsageError
from bulk_io.ring.model import Partitioner, TokenRange
from pipelines.rows.target import TargetName
from pipelines.warehouse.errors import FenceLostError, NewerLedgerError, WarehouseError
from pipelines.warehouse.model import WHOLE_TABLE, Applied, Ledger, StagedFile
from tests.support.iceberg import KINDS
from tests.support.loading import BALLAST, FEW, NOW, ORDERS, clustering_key, event, table


@pytest.fixture(params=["duckdb", "snowflake", *KINDS])
def warehouse(request, open_kind):
    return open_kind(request.param)


def test_slices_replace_their_rows_and_no_others(loader):
    orders = loader()
    assert orders.ledger() == Ledger()
    rows = [(p, c, "old") for p in (1, 2, 3) for c in range(4)]
    assert orders.load(rows + BALLAST, state={"n": 1}) == Applied(1, inserted=412)
    [untouched] = orders.select("_synced_at", "p = 3 AND c = 0")

    applied = orders.sync(
        [(1, 9, "new"), (2, 2, "changed"), (3, 0, "old")],
        dirty=[(1,), (1, 0), (2, 1, 2), (2, 2, 3), (3, 0), (3, 1), (3, 1), (4,)],
        state={"n": "é'\\"},
    )

    assert applied == Applied(2, inserted=1, updated=1, deleted=7, unchanged=1)
    expected = [(1, 9, "new"), (2, 0, "old"), (2, 2, "changed")]
    assert orders.select(where=FEW) == expected + [(3, c, "old") for c in (0, 2, 3)]
    assert orders.select("_synced_at", "p = 3 AND c = 0") == [untouched]
    status = orders.warehouse.status(orders.target.name)
    assert (status.rows, status.ledger.state) == (406, {"n": "é'\\"})
    assert (status.last_sync.applied, status.last_sync.as_of.timestamp()) == (applied, NOW)
    history = orders.warehouse.history(orders.target.name)
    assert [(e.applied.version, e.record.details) for e in history] == [
        (version, {"why": "test"}) for version in (2, 1)
    ]


def test_replaced_ranges_rewrite_only_what_differs_and_mend_tampering(loader):
    orders = loader()
    rows = [(p, 0, "v") for p in range(1, 7)]
    orders.load(rows + BALLAST)
    assert orders.load(rows + BALLAST) == Applied(2, unchanged=406)
    orders.execute(
        "UPDATE {table} SET v = 'edited' WHERE p IN (1, 2)",
        "INSERT INTO {table} SELECT * FROM {table} WHERE p = 3",
        "DELETE FROM {table} WHERE p = 4",
    )

    applied = orders.sync(rows[1:4], replaced=[TokenRange(1, 3), TokenRange(3, 5)])

    assert applied == Applied(3, inserted=1, updated=2, deleted=1)
    assert orders.select(where=FEW) == [(1, 0, "edited"), *rows[1:4], rows[5]]
    assert orders.load([]).deleted == 405
    assert orders.select() == []


def test_expiry(loader):
    orders = loader()
    rows = [
        {"p": 1, "c": 0, "expires": NOW + 10, "whole": True},
        {"p": 2, "c": 5, "expires": NOW + 10},
        {"p": 3, "c": 0, "expires": NOW + 11, "whole": True},
        {"p": 4, "c": 0, "expires": NOW + 10, "whole": True},
    ]
    orders.load(rows + BALLAST)
    outlooks = [orders.warehouse.outlook(orders.target, orders.ledger(), NOW + n) for n in (9, 10)]
    assert [outlook.has_expired_slices for outlook in outlooks] == [False, True]
    assert list(orders.warehouse.expired_slices(orders.target, NOW + 9)) == []
    [due] = orders.warehouse.expired_slices(orders.target, NOW + 10)
    key = clustering_key(5)
    assert due.to_pylist() == [{"_token": 2, "_partition_key": b"2", "_from": key, "_to": key}]

    applied = orders.sync([(2, 5, None), (4, 0, "renewed")], [(2, 5), (4, 0)], as_of=NOW + 10)

    assert applied == Applied(2, updated=2, deleted=1)
    assert orders.select("p", FEW) == [(2,), (3,), (4,)]


def test_retain_keeps_rows_through_deletes_expiry_and_reloads(loader):
    orders = loader(mode="retain")
    brief = {"p": 3, "c": 0, "v": "c", "expires": NOW + 1, "whole": True}
    orders.load([(1, 0, "a"), (2, 0, "b"), brief, (4, 0, "d"), *BALLAST])
    orders.sync([(2, 0, "b2")], [(1,), (2,)])
    [first_deletion] = orders.select("_deleted_at", "p = 1")
    assert orders.sync(dirty=[(1,), (2,)], as_of=NOW + 1) == Applied(3, deleted=2)

    assert orders.load([(2, 0, "back")]) == Applied(4, inserted=1, deleted=401)

    assert orders.select("p, v, _deleted_at IS NOT NULL", FEW) == [
        (1, "a", True),
        (2, "back", False),
        (3, "c", True),
        (4, "d", True),
    ]
    assert orders.select("_deleted_at", "p = 1") == [first_deletion]
    orders.holds_exactly([(2, 0, "back")])
    orders.set(mode="mirror")
    with pytest.raises(UsageError, match="retains 403 deleted rows"):
        orders.full_load_reason()


def test_a_late_run_loses_the_fence(loader):
    orders = loader()
    late_first_load = orders.changes([(1, 0, "stale")], replaced=WHOLE_TABLE)
    orders.load([(1, 0, "new")])
    with pytest.raises(FenceLostError, match=r"shop\.orders"):
        orders.warehouse.apply(orders.target, late_first_load)
    assert orders.select() == [(1, 0, "new")]


def test_changelog_holds_each_event_once(plain_loader):
    orders = plain_loader(changelog=True)

    def span(name, first, last, group="g"):
        return event(name, None, None, _group=group, _from=bytes([first]), _to=bytes([last]))

    first = [
        event("a", written_at=5),
        event("a", written_at=3),
        span("wide", 1, 9),
        span("in", 2, 9),
    ]
    assert orders.load([], events=first).events == 2
    second = [
        event("a"),
        event("b"),
        span("part", 1, 4),
        span("other", 1, 4, "h"),
        span("out", 8, 10),
    ]
    assert orders.sync(events=second).events == 3
    assert orders.select("event_id, written_at", table="changelog") == [
        ("a", 3), ("b", 1), ("other", 1), ("out", 1), ("wide", 1)
    ]  # fmt: skip


def test_tenants_share_a_table(loader):
    def tenant(source, more=""):
        cql = f"CREATE TABLE {source} (p int, c int, v text, {more} PRIMARY KEY (p, c));"
        name = TargetName(source, "shop.everyone", "tenant")
        return loader(cql, source, name=name, changelog=True)

    a, b = tenant("a.orders"), tenant("b.orders", "extra int,")
    a.load([(1, 0, "a"), (2, 0, "a"), *BALLAST], events=[event("same")])
    b.load([{"p": 1, "c": 0, "v": "b", "extra": 7}, (2, 0, "b")], events=[event("same")])
    assert a.sync(dirty=[(1,)]).deleted == 1
    a.load([(3, 0, "a")])

    assert a.select("tenant, p, v, extra") == [
        ("a.orders", 3, "a", None),
        ("b.orders", 1, "b", 7),
        ("b.orders", 2, "b", None),
    ]
    assert a.select("tenant", table="changelog") == [("a.orders",), ("b.orders",)]
    assert b.warehouse.status(b.target.name).rows == 2


def test_staging_that_is_short_or_doubled_loads_nothing(plain_loader):
    orders = plain_loader()
    changes = orders.changes([(1, 0, "a")], replaced=WHOLE_TABLE)
    [file] = changes.rows
    with pytest.raises(WarehouseError, match=r"2 rows were staged, and \w+ read 1"):
        orders.warehouse.apply(orders.target, replace(changes, rows=[replace(file, rows=2)]))
    doubled = [file, orders.stage(orders.prepared([(1, 0, "b")]))]
    with pytest.raises(WarehouseError, match="a key more than once"):
        orders.warehouse.apply(orders.target, replace(changes, rows=doubled))
    assert orders.ledger().version == 0


def test_files_staged_in_object_storage(plain_loader, s3_location):
    orders = plain_loader(table("v date"))
    base, mark, options = s3_location.partition("?")
    file = StagedFile(f"{base}/rows.parquet{mark}{options}", 1)
    filesystem, path = FileSystem.from_uri(file.location)
    changes = replace(orders.changes(replaced=WHOLE_TABLE), rows=[file])
    with pytest.raises(WarehouseError, match="A staged file cannot be fetched"):
        orders.warehouse.apply(orders.target, changes)
    pq.write_table(pa.table(orders.prepared([(1, 0, 5_000_000)])), path, filesystem=filesystem)
    orders.warehouse.apply(orders.target, changes)
    orders.holds_exactly([(1, 0, 5_000_000)])


def test_a_newer_ledger_is_refused(plain_loader):
    orders = plain_loader()
    orders.load([])
    orders.execute("UPDATE {ledger} SET format = format + 1")
    with pytest.raises(NewerLedgerError, match="Upgrade ringsync"):
        orders.ledger()


def test_query_streams_arrow_even_when_empty(plain_loader):
    orders = plain_loader(ORDERS.replace("shop.", "store."), "store.orders")
    orders.load([(1, 0, "a")])
    rows = pa.Table.from_batches(orders.warehouse.query("SELECT p, v FROM store.orders"))
    assert [list(row.values()) for row in rows.to_pylist()] == [[1, "a"]]
    [empty] = orders.warehouse.query("SELECT p, v FROM store.orders WHERE p = 2")
    assert (empty.num_rows, [name.lower() for name in empty.schema.names]) == (0, ["p", "v"])


def test_tokens_that_are_bytes(plain_loader):
    orders = plain_loader(partitioner=Partitioner.RANDOM)
    orders.load([(p, 0, "v") for p in (1, 255, 256, 70_000)])
    orders.sync(dirty=[(1,)], replaced=[TokenRange(255, 256)])
    assert orders.select("p") == [(255,), (70_000,)]


def test_a_ring_of_separate_ranges(local_loader):
    orders = local_loader()
    orders.load([(p, 0, "v") for p in range(4000)])
    assert orders.sync(replaced=[TokenRange(p, p + 1) for p in range(0, 4000, 2)]).deleted == 2000


@pytest.mark.parametrize("mode", ["mirror", "retain"])
def test_a_random_history_matches_a_dictionary(local_loader, apply, mode):
    orders, chance = local_loader(apply=apply, mode=mode), random.Random(5)
    source = {(p, c): "0" for p in range(40) for c in range(6)}
    ever = dict(source)
    orders.load([(*key, value) for key, value in source.items()])
    pending_sizes = []
    for step in range(16):
        # Few partitions, so that keys are often deleted, revived and changed while pending.
        p, first = chance.randrange(3), chance.randrange(6)
        last = chance.randrange(first, 8)
        for c in range(first, last + 1):
            if chance.random() < 0.4:
                source.pop((p, c), None)
            elif chance.random() < 0.7:
                source[p, c] = ever[p, c] = str(step)
        staged = [(*key, v) for key, v in source.items() if key[0] == p and first <= key[1] <= last]
        orders.sync(staged, [(p, first, last)])

        if mode == "mirror":
            assert orders.select() == sorted((*key, v) for key, v in source.items())
        else:
            expected = sorted((*key, v, key in source) for key, v in ever.items())
            assert orders.select("p, c, v, _deleted_at IS NULL") == expected
        if apply == "deferred":
            pending_sizes += orders.select("COUNT(*)", table="pending")[0]
    if apply == "deferred":
        assert 0 < max(pending_sizes) <= 12
        assert 0 in pending_sizes[pending_sizes.index(max(pending_sizes)) :]
