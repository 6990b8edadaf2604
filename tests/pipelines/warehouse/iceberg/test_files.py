"""What lies in a table's storage, and what other readers make of it."""

from collections import Counter
from pathlib import Path
from random import Random

import pyarrow.parquet as pq
import pytest

from pipelines.rows.target import TargetName
from pipelines.warehouse.iceberg.tables.ledgers import unpacked
from tests.pipelines.rows.test_types import HARD_VALUES
from tests.support.iceberg_java import count_as_spark_reads
from tests.support.loading import ORDERS, _plain, event, table

ROWS = [(p, 0, f"value {p}") for p in range(400)]


def files_of(loader, name="shop.orders"):
    """Each data file's path, with those of its deletes."""
    tasks = loader.warehouse.table(name).scan().plan_files()
    return {task.file.file_path: [file.file_path for file in task.delete_files] for task in tasks}


def tenants(loader):
    """Two that share the table s.t, whose column k names them."""
    names = [TargetName(f"{keyspace}.orders", "s.t", "k") for keyspace in "ab"]
    return [loader(ORDERS.replace("shop.orders", n.source), n.source, name=n) for n in names]


def on_disk(loader):
    return {str(path) for path in (loader.directory / "lake").rglob("*.parquet")}


def local(location):
    return location.removeprefix("file://")


def test_files_are_sorted_and_described_by_field_ids(iceberg_loader):
    orders = iceberg_loader(table("v text, l list<int>"))
    orders.load(Random(1).sample(ROWS, len(ROWS)))
    lake = orders.warehouse.table("shop.orders")
    [task], schema = lake.scan().plan_files(), lake.schema()
    stored = pq.read_table(local(task.file.file_path))
    assert stored["_token"].to_pylist() == list(range(400))
    ids = [int(field.metadata[b"PARQUET:field_id"]) for field in stored.schema]
    assert ids == [field.field_id for field in schema.fields]
    assert task.file.sort_order_id == lake.sort_order().order_id != 0
    v, expiry = (schema.find_field(name).field_id for name in ("v", "_expires_at"))
    assert (task.file.lower_bounds[v], task.file.upper_bounds[v]) == (b"value 0", b"value 99")
    assert (task.file.null_value_counts[expiry], task.file.value_counts[expiry]) == (400, 400)


def test_a_small_change_writes_positions_and_reads_only_keys(iceberg_loader, monkeypatch):
    orders, read = iceberg_loader(), Counter()
    orders.load(ROWS)
    [first] = files_of(orders)
    original = pq.ParquetFile.read_row_group

    def counting(self, number, columns=None, **options):
        read.update(columns or ())
        return original(self, number, columns, **options)

    monkeypatch.setattr(pq.ParquetFile, "read_row_group", counting)
    orders.sync([(1000, 0, "new")])
    assert read == {}
    for p in (7, 3):
        orders.sync([{"p": p, "c": 0, "v": "changed", "written": 2}], [(p + 100, 0)])
    assert all(column.startswith("_") for column in read) and read["_partition_key"]
    [deletes] = files_of(orders)[first]
    assert pq.read_table(local(deletes))["pos"].to_pylist() == [3, 7, 103, 107]
    assert orders.select("count(*), count(*) FILTER (v = 'changed')") == [(399, 2)]


def test_worn_files_are_written_anew_and_small_ones_merged(iceberg_loader):
    orders = iceberg_loader()
    orders.load(ROWS)
    [first] = files_of(orders)
    orders.sync(dirty=[(p,) for p in range(50)])
    assert first in files_of(orders)
    orders.sync(dirty=[(p,) for p in range(50, 100)])
    assert [*files_of(orders).values()] == [[]] and first not in files_of(orders)
    for p in range(20):
        orders.sync([(p, 0, "back")])
        assert len(files_of(orders)) <= 9
    lake = orders.warehouse.table("shop.orders")
    assert len(lake.current_snapshot().manifests(lake.io)) <= 5
    assert orders.select("count(*), count(*) FILTER (v = 'back')") == [(320, 20)]
    assert lake.current_snapshot().summary["total-records"] == "320"


def test_old_snapshots_and_our_orphans_go_and_nothing_else(iceberg_loader):
    orders = iceberg_loader()
    orders.load(ROWS)
    lake, [first] = orders.warehouse.table("shop.orders"), files_of(orders)
    tagged = lake.current_snapshot().snapshot_id
    lake.manage_snapshots().create_tag(tagged, "audit").commit()
    path = Path(local(first))
    orphan, in_flight, theirs = (
        path.with_name(name)
        for name in (
            path.name.replace(".parquet", "0.parquet"),
            path.name.replace("-v0-", "-v99-"),
            "00000-0-of-another-engine.parquet",
        )
    )
    for file in (orphan, in_flight, theirs):
        file.touch()
    orders.sync([(1, 0, "short-lived")], [(p,) for p in range(400)])
    [second] = files_of(orders)
    orders.sync([(1, 0, "last")])
    assert len(lake.refresh().snapshots()) == 3 and orphan.exists()

    lake.transaction().set_properties(
        {"history.expire.max-snapshot-age-ms": "0"}
    ).commit_transaction()
    orders.sync()

    kept = {snapshot.snapshot_id for snapshot in lake.refresh().snapshots()}
    assert kept == {tagged, lake.current_snapshot().snapshot_id}
    assert on_disk(orders) == {*map(local, [first, *files_of(orders)]), str(in_flight), str(theirs)}
    assert second not in files_of(orders)
    assert lake.scan(snapshot_id=tagged).to_arrow().num_rows == 400
    assert len(list(path.parent.with_name("metadata").glob("*-list.avro"))) == 2


@pytest.mark.parametrize("rule", ["exclude", "hash"])
@pytest.mark.parametrize("is_shared", [False, True])
def test_a_value_that_becomes_private_leaves_files_and_manifests(iceberg_loader, rule, is_shared):
    orders, other = tenants(iceberg_loader) if is_shared else (iceberg_loader(), None)
    orders.load([(1, 0, "zz secret"), (2, 0, "zz secret")])
    if other:
        other.load(ROWS)
        for p in range(8):  # Until their rows share a file.
            other.sync([(1000 + p, 0, "v")])
    orders.sync(dirty=[(2,)])
    orders.rules(**{rule: ("v",)})
    orders.load([(1, 0, "zz secret")])

    lake = orders.warehouse.table(orders.target.name.into or "shop.orders")
    manifests = lake.current_snapshot().manifests(lake.io)
    listed = [e.data_file for m in manifests for e in m.fetch_manifest_entry(lake.io, False)]
    stored = [pq.read_table(local(t.file.file_path)).to_pylist() for t in lake.scan().plan_files()]
    assert "secret" not in repr([stored, [dict(file.upper_bounds or {}) for file in listed]])
    assert ("v" in lake.schema().column_names) == (rule == "hash")


def test_what_is_pending_holds_no_value(iceberg_loader):
    orders = iceberg_loader(changelog=True)
    orders.load([], events=[event("e", value='"secret"')])
    pending = unpacked(orders.warehouse.table("shop.orders").properties["ringsync.pending"])
    assert b".parquet" in pending and b"secret".hex().encode() not in pending


def test_as_many_snapshots_stay_as_the_table_says(iceberg_loader):
    orders = iceberg_loader()
    orders.load(ROWS)
    lake = orders.warehouse.table("shop.orders")
    keys = ("history.expire.max-snapshot-age-ms", "history.expire.min-snapshots-to-keep")
    lake.transaction().set_properties(dict(zip(keys, "07", strict=True))).commit_transaction()
    counts = [orders.sync() and len(lake.refresh().snapshots()) for _ in range(7)]
    assert counts == [2, 3, 4, 5, 6, 7, 7]


def test_java_reads_hard_values_as_pyiceberg_does_and_compacts_them(iceberg_loader, java_iceberg):
    columns = {f"v{n}": values for n, values in enumerate(HARD_VALUES.values())}
    kinds = ", ".join(f"v{n} {kind}" for n, kind in enumerate(HARD_VALUES))
    names = 'CREATE TYPE shop.odd ("a b" int, "1" text);'
    orders = iceberg_loader(names + table(f'{kinds}, "x.y" frozen<odd>'), mode="retain")
    rows = [
        {"p": p, "c": 0, "x.y": {"a b": p, "1": "one"}}
        | {name: values[p] for name, values in columns.items() if p < len(values)}
        for p in range(20)
    ]
    orders.load(rows)
    lake = orders.warehouse.table("shop.orders")
    assert count_as_spark_reads(lake.metadata_location) == 20
    orders.sync(dirty=[(19,)])
    lake = orders.warehouse.table("shop.orders")
    by_java, by_python = java_iceberg.table(lake.metadata_location), lake.scan().to_arrow()
    found, wanted = (
        _plain(side.sort_by("p").combine_chunks().to_batches()[0]) for side in (by_java, by_python)
    )
    assert found == wanted and len(found["p"]) == 20

    config = orders.warehouse.config
    assert java_iceberg.compact("ringsync", config.sqlite_file, orders.directory, "shop.orders")
    orders.holds_exactly(rows[:19])
    assert orders.load(rows[:19]).unchanged == 19


@pytest.mark.parametrize(
    ("kind", "values", "inside", "outside"),
    [
        ("text", ["a", "z" * 5000], ("=", "z" * 5000), None),
        ("text", ["a", "m" * 30], ("=", "m" * 30), (">", "n")),
        ("date", [5, 3_000_000], ("=", 3_000_000), (">", 3_000_000)),
        ("double", [1.0, float("nan")], ("is_nan",), ("is_null",)),
        ("bigint", [-(2**63), 7], ("=", -(2**63)), (">", 7)),
    ],
)
def test_bounds_rule_out_no_file_that_has_the_row(
    iceberg_loader, java_iceberg, kind, values, inside, outside
):
    orders = iceberg_loader(table(f"v {kind}"))
    orders.load([(p, 0, value) for p, value in enumerate(values)])
    location = orders.warehouse.table("shop.orders").metadata_location
    assert java_iceberg.table(location, where=("v", *inside)).num_rows == 1
    assert outside is None or java_iceberg.data_files(location, where=("v", *outside)) == []
