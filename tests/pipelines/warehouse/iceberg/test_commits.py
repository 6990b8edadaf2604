"""Lost answers, dead runs, other engines, and each kind of catalog."""

import pyarrow as pa
import pytest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.exceptions import CommitFailedException, CommitStateUnknownException
from pyiceberg.types import UUIDType

from bulk_io.errors import RingsyncError, UsageError
from pipelines.rows.target import TargetName
from pipelines.warehouse.errors import FenceLostError, OutcomeUnknownError, WarehouseError
from pipelines.warehouse.iceberg.load import Loading
from pipelines.warehouse.iceberg.tables.target_tables import TargetTables
from pipelines.warehouse.model import Applied
from tests.pipelines.warehouse.iceberg.test_files import files_of, tenants
from tests.pipelines.warehouse.test_drift import drift
from tests.support.loading import Loader, event, table

ROWS = [(p, 0, "v") for p in range(100)]


@pytest.fixture
def before_commit(monkeypatch):
    """Runs something once, when a load has written its files. Gives the count of such loads."""

    def arm(action):
        original, drafts = Loading._prepare, []

        def prepare(self, tables):
            drafts.append(original(self, tables))
            draft = drafts[-1]
            if len(drafts) == 1:
                action()
            return draft

        monkeypatch.setattr(Loading, "_prepare", prepare)
        return drafts

    return arm


def as_java_names(loader, name="shop.orders"):
    return "ringsync", loader.warehouse.config.sqlite_file, loader.directory, name


@pytest.mark.parametrize("error", [CommitStateUnknownException, CommitFailedException, OSError])
def test_a_commit_whose_answer_is_lost_is_found_in_the_catalog(iceberg_loader, monkeypatch, error):
    """A client that sends it again is told that the table has moved on."""
    orders, original = iceberg_loader(changelog=True), SqlCatalog.commit_table
    orders.load(ROWS)

    def commit(*arguments):
        monkeypatch.setattr(SqlCatalog, "commit_table", original)
        original(*arguments)
        raise error("the connection broke")

    monkeypatch.setattr(SqlCatalog, "commit_table", commit)
    assert orders.sync(dirty=[(1,)], events=[event("e")]) == Applied(2, deleted=1, events=1)
    assert (orders.ledger().version, orders.select("count(*)")) == (2, [(99,)])
    assert orders.select("event_id", table="changelog") == [("e",)]


def test_a_commit_that_may_still_land_keeps_its_files(iceberg_loader, monkeypatch):
    orders, original, sent = iceberg_loader(), SqlCatalog.commit_table, []
    orders.load(ROWS)

    def commit(*arguments):
        sent.append(arguments)
        raise CommitStateUnknownException("no answer")

    with monkeypatch.context() as patch, pytest.raises(OutcomeUnknownError):
        patch.setattr(SqlCatalog, "commit_table", commit)
        orders.sync([(1, 0, "late")])
    assert orders.ledger().version == 1
    original(*sent[0])
    sent[0][0].close()
    assert (orders.ledger().version, orders.select("v", "p = 1")) == (2, [("late",)])


@pytest.mark.parametrize("is_compacted", [False, True])
def test_the_next_run_gives_the_side_tables_what_a_dead_one_has_committed(
    iceberg_loader, monkeypatch, java_iceberg, is_compacted
):
    orders = iceberg_loader(table("v int"), changelog=True, quarantine=True)
    orders.rules(types={"v": "number(1)"})
    orders.load([(p, 0, 10) for p in range(20)], events=[event("a")])
    original = TargetTables.commit

    def commit(*arguments, **options):
        original(*arguments, **options)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TargetTables, "commit", commit)
        orders.sync([(1, 0, 1)], events=[event("b")])
    assert (orders.select(), orders.select("count(*)", table="changelog")) == ([(1, 0, 1)], [(1,)])
    for side in ("changes", "quarantine") if is_compacted else ():
        assert java_iceberg.compact(*as_java_names(orders, f"shop.orders__{side}"))

    assert bool(drift(orders)) == is_compacted  # The positions in quarantine are then gone.
    if is_compacted:
        orders.load([(p, 0, 1 if p == 1 else 10) for p in range(20)])
    assert orders.select("event_id", table="changelog") == [("a",), ("b",)]
    assert (orders.select("count(*)", table="quarantine"), drift(orders)) == ([(19,)], None)


def test_a_compaction_between_two_syncs(iceberg_loader, java_iceberg):
    orders = iceberg_loader()
    orders.load(ROWS)
    orders.sync([(1, 0, "new")], [(2,)])
    assert java_iceberg.compact(*as_java_names(orders))
    java_iceberg.expire(*as_java_names(orders))
    assert drift(orders) is None

    assert orders.sync([(3, 0, "new")], [(4,)]) == Applied(3, updated=1, deleted=1)

    expected = [(0, "v"), (1, "new"), (3, "new"), (5, "v")]
    assert orders.select("p, v", "p < 6") == expected
    by_java = java_iceberg.rows(orders.warehouse.table("shop.orders").metadata_location)
    assert sorted((row["p"], row["v"]) for row in by_java)[:4] == expected


def test_a_compaction_that_commits_during_a_sync(iceberg_loader, java_iceberg, before_commit):
    orders = iceberg_loader()
    orders.load(ROWS)
    drafts = before_commit(lambda: java_iceberg.compact(*as_java_names(orders)))
    assert orders.sync([(1, 0, "new")], [(2,)]) == Applied(2, updated=1, deleted=1)
    assert orders.select("p, v", "p < 4") == [(0, "v"), (1, "new"), (3, "v")]
    assert (len(drafts), len(files_of(orders)), drift(orders)) == (2, 2, None)


def test_a_compaction_that_began_before_a_sync_is_refused(iceberg_loader, java_iceberg):
    orders = iceberg_loader()
    orders.load(ROWS)
    compaction = java_iceberg.begin_compaction(*as_java_names(orders))
    orders.sync(dirty=[(2,)])
    assert not compaction.commit()
    assert orders.select("count(*)") == [(99,)]


@pytest.mark.parametrize("deletes", [False, True])
def test_a_tenant_that_commits_in_between(iceberg_loader, before_commit, deletes):
    a, b = tenants(iceberg_loader)
    for each in (a, b):
        each.load(ROWS)
    for p in range(100, 108):  # Until their rows share a file.
        a.sync([(p, 0, "v")])
    drafts = before_commit(lambda: b.sync([(500, 0, "v")], [(1,)] * deletes))
    a.sync([(2, 0, "new")])
    assert len(drafts) == 2 + deletes
    assert a.select("k, count(*), count(*) FILTER (v = 'new')", "TRUE GROUP BY k") == [
        ("a.orders", 108, 1),
        ("b.orders", 101 - deletes, 0),
    ]
    assert a.warehouse.loaded_besides(["a.orders"], lambda t: TargetName(t, "s.t", "k")) == [
        "b.orders"
    ]

    a.warehouse.table("s.t").delete("k = 'b.orders'")
    a.load(ROWS)
    assert (drift(a), bool(drift(b))) == (None, True)


def test_a_rollback_is_drift(iceberg_loader):
    orders = iceberg_loader()
    orders.load(ROWS)
    first = orders.warehouse.table("shop.orders").current_snapshot().snapshot_id
    orders.sync(dirty=[(1,)])
    orders.warehouse.table("shop.orders").manage_snapshots().rollback_to_snapshot(first).commit()
    assert "rolled back" in drift(orders)
    assert (orders.load(ROWS[2:]).deleted, drift(orders)) == (2, None)


def test_a_write_during_a_full_load_is_not_vouched_for(iceberg_loader, before_commit):
    orders = iceberg_loader()
    orders.load(ROWS)
    before_commit(lambda: orders.execute("UPDATE {table} SET v = 'edited' WHERE p = 1"))
    orders.load(ROWS)
    assert drift(orders)
    assert (orders.load(ROWS).updated, drift(orders)) == (1, None)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.update_spec().add_identity("c").commit(), "has been partitioned"),
        (lambda t: t.update_schema().add_column("u", UUIDType()).commit(), "u of the type uuid"),
        (
            lambda t: t.update_schema().rename_column("_partition_key", "k").commit(),
            "no column _part",
        ),
    ],
)
def test_a_table_that_cannot_be_written_any_more_is_refused(iceberg_loader, change, message):
    orders = iceberg_loader()
    orders.load(ROWS)
    change(orders.warehouse.table("shop.orders"))
    with pytest.raises(UsageError, match=message):
        orders.sync(dirty=[(1,)])


def test_a_renamed_table_is_handed_over_by_its_property(iceberg_loader):
    orders = iceberg_loader()
    orders.load(ROWS)
    with orders.warehouse.catalog() as catalog:
        moved = catalog.rename_table("shop.orders", "shop.moved")
        orders.set(name=TargetName("shop.orders", "shop.moved"))
        with pytest.raises(UsageError, match=r"property ringsync\.table to shop\.moved"):
            orders.full_load_reason()
        moved.transaction().set_properties({"ringsync.table": "shop.moved"}).commit_transaction()
    assert orders.sync(dirty=[(1,)]) == Applied(2, deleted=1)


@pytest.mark.parametrize("kind", ["rest", "glue"])
def test_other_catalogs(kind, iceberg_on, java_iceberg, s3_endpoint, tmp_path):
    if kind == "rest":
        lake = iceberg_on(uri=java_iceberg.rest_catalog(tmp_path / "rest"))
    else:
        keys = {"access-key-id": "tester", "secret-access-key": "s3cr3t", "region": "us-east-1"}
        glue = {"endpoint": f"http://{s3_endpoint}", **keys}
        lake = iceberg_on("iceberg on s3", type="glue", glue=glue)
    lake.check(["shop"])
    orders = Loader(lake, tmp_path, changelog=True)
    orders.load(ROWS)
    with lake.lake("test") as opened:
        stale = TargetTables.whole(opened, orders.target.name)
        orders.sync([(1, 0, "new")], [(2,)], events=[event("e")])
        with pytest.raises(WarehouseError, match="committing"):
            stale.amend(stale.stored)
    orders.alter(table("v int, w map<text, decimal>"))
    orders.load([{"p": 1, "c": 0, "v": 7, "w": [("k", "1.5")]}])
    lake.scrub(orders.target.name)
    assert orders.select("p, v, w['k']") == [(1, 7, 1.5)]
    assert orders.select("event_id", table="changelog") == [("e",)]
    assert len(lake.table("shop.orders").snapshots()) == 1
    assert pa.Table.from_batches(lake.query("SELECT v FROM shop.orders AS o"))["v"].to_pylist() == [
        7
    ]


def test_an_error_of_the_storage_shows_no_secret(iceberg_on, tmp_path):
    lake = iceberg_on("iceberg on s3", warehouse="s3://s3cr3t-no-such-bucket/lake")
    with pytest.raises(WarehouseError, match=r"warehouse\.iceberg") as refusal:
        lake.check(["shop"])
    assert "s3cr3t" not in str(refusal.value)


def test_a_first_run_is_fenced_by_a_table_that_appears_meanwhile(iceberg_loader, monkeypatch):
    orders, original = iceberg_loader(), TargetTables.create

    def overtaken(*arguments):
        monkeypatch.setattr(TargetTables, "create", original)
        orders.load([(1, 0, "newer")])
        original(*arguments)

    monkeypatch.setattr(TargetTables, "create", overtaken)
    with pytest.raises(FenceLostError):
        orders.load([(1, 0, "stale")])
    assert orders.select() == [(1, 0, "newer")]


def test_drift_that_another_tenant_notes_during_a_full_load_stays(iceberg_loader, before_commit):
    a, b = tenants(iceberg_loader)
    for each in (a, b):
        each.load(ROWS)
    before_commit(
        lambda: (a.warehouse.table("s.t").delete("k = 'a.orders' and p < 50"), b.load(ROWS))
    )
    a.load(ROWS)
    assert drift(a)
    assert (a.load(ROWS).inserted, drift(a), drift(b)) == (50, None, None)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("write.parquet.compression-codec", "lzo"),
        ("write.target-file-size-bytes", "128MB"),
        ("ringsync.ledger.shop.orders", ""),
    ],
)
def test_a_property_that_cannot_be_used_is_named(iceberg_loader, key, value):
    orders = iceberg_loader()
    orders.load(ROWS)
    orders.warehouse.table("shop.orders").transaction().set_properties(
        {key: value}
    ).commit_transaction()
    with pytest.raises(RingsyncError, match=f"property {key} of"):
        orders.sync(dirty=[(1,)])


def test_a_lost_file_is_named(iceberg_loader):
    orders = iceberg_loader()
    orders.load(ROWS)
    next(orders.directory.glob("lake/**/*.parquet")).unlink()
    with pytest.raises(WarehouseError, match=r"parquet is gone.*drop the table"):
        orders.load(ROWS)


def test_a_property_that_pyiceberg_refuses_is_no_traceback(iceberg_on):
    with pytest.raises(WarehouseError, match="'5s'"):
        iceberg_on("iceberg on s3", s3={"connect-timeout": "5s"}).check(["shop"])
