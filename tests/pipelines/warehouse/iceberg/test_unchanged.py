"""A range that is read whole gives the SQL only the rows that differ, and ends as on DuckDB."""

from dataclasses import replace
from random import Random

import pytest
from pyiceberg import types

from bulk_io.ring import Partitioner, TokenRange
from pipelines.rows.target import TargetName
from pipelines.sync.run.staging import Folder
from pipelines.warehouse.errors import WarehouseError
from pipelines.warehouse.gaps import GapReport, RowCheck, WriteCheck
from pipelines.warehouse.iceberg.merging.staged import read_footers
from pipelines.warehouse.iceberg.merging.workspace import Workspace
from pipelines.warehouse.model import WHOLE_TABLE, Removals, StagedFile
from tests.pipelines.rows.test_types import HARD_VALUES
from tests.support.loading import NOW, table

pytestmark = pytest.mark.usefixtures("many_tasks")
ROWS = [(p, c, "v") for p in range(60) for c in range(3)]


@pytest.fixture
def given_to_sql(monkeypatch):
    """The number of rows in each table that is put into a workspace."""
    counts, insert = [], Workspace.insert

    def counting(self, table, rows, *more):
        counts.append(rows.num_rows)
        insert(self, table, rows, *more)

    monkeypatch.setattr(Workspace, "insert", counting)
    return counts


@pytest.mark.parametrize(
    ("settings", "rules"),
    [
        ({"changelog": True}, {}),
        ({"mode": "retain", "quarantine": True}, {"types": {"n": "number(3)"}}),
        ({"mode": "history", "partitioner": Partitioner.RANDOM}, {}),
        ({"mode": "retain"}, {"hash": ("p", "c")}),
        ({"name": TargetName("shop.orders", "shop.everyone", "tenant")}, {}),
    ],
)
def test_loads_that_change_few_rows(duckdb_loader, iceberg_loader, settings, rules):
    random, cql = Random(5), table("v list<double>, n int")
    both = [make(cql, **settings) for make in (duckdb_loader, iceberg_loader)]
    for each in both:
        each.rules(**rules)
    rows = [{"p": p, "c": c, "v": [0.0], "n": 1} for p, c, _ in ROWS]
    edits = [{"v": [-0.0]}, {"v": []}, {"v": None}, {"n": 5000}, {"n": 1}, {"written": 2}]
    edits += [{"expires": NOW + 50 + n, "whole": True} for n in range(3)]
    for step, replaced in enumerate([WHOLE_TABLE] * 3 + [[TokenRange(10, 2**62)], WHOLE_TABLE]):
        for row in random.sample(rows, 25 if step < 4 else 0):
            row.update(random.choice(edits))
        present = random.sample(rows, len(rows) - 4)

        def state(each, present=present, replaced=replaced):
            applied = each.sync(present, replaced=replaced)
            status = each.warehouse.status(each.target.name)
            ended = {"retain": "_deleted_at", "history": "_valid_to"}.get(each.target.mode, "NULL")
            return (
                applied,
                each.select(f"p, c, v::TEXT, n, _written_at, _expires_at, {ended} IS NULL"),
                each.target.quarantine and each.select("_token, _reason", table="quarantine"),
                (status.rows, status.quarantined),
                replaced == WHOLE_TABLE and status.ledger.layout.left.next_expiry,
            )

        wanted, found = map(state, both)
        assert found == wanted, step
        assert step == 0 or found[0].unchanged > 100


@pytest.mark.parametrize("replaced", [WHOLE_TABLE, [TokenRange(-1, 100)]])
@pytest.mark.parametrize("mode", ["mirror", "history"])
def test_only_the_rows_that_differ_reach_the_sql(iceberg_loader, given_to_sql, replaced, mode):
    orders = iceberg_loader(mode=mode)
    orders.load(ROWS)
    orders.sync([{"p": 7, "c": 1, "v": "w", "written": 2}])
    given_to_sql.clear()
    changes = orders.changes(ROWS[1:], replaced=replaced)
    assert orders.warehouse.removals(orders.target, changes) == Removals(1, 180)
    given_to_sql.clear()
    applied = orders.warehouse.apply(orders.target, changes)
    assert (applied.updated, applied.deleted, applied.unchanged) == (1, 1, 178)
    # Both forms of the updated row, the deleted one, and any past version.
    assert sum(given_to_sql) == 3 + (mode == "history")
    orders.holds_exactly(ROWS[1:])


def test_a_change_in_any_type_is_seen(iceberg_loader, given_to_sql):
    columns = {f"v{n}": values for n, values in enumerate(HARD_VALUES.values())}
    orders = iceberg_loader(table(", ".join(f"v{n} {kind}" for n, kind in enumerate(HARD_VALUES))))
    pairs = [
        (name, pair)
        for name, values in columns.items()
        for pair in zip([None, *values], [*values, None], strict=True)
    ]
    before, after = (
        [{"p": p, "c": 0, name: pair[side]} for p, (name, pair) in enumerate(pairs)]
        for side in (0, 1)
    )
    orders.load(before)
    orders.load(after)
    orders.holds_exactly(after)
    given_to_sql.clear()
    assert (orders.load(after).unchanged, given_to_sql) == (len(after), [])


@pytest.mark.parametrize("mode", ["mirror", "retain"])
def test_a_row_that_someone_has_doubled_stands_once_again(iceberg_loader, mode):
    orders = iceberg_loader(mode=mode)
    orders.load(ROWS)
    orders.execute("INSERT INTO {table} SELECT * FROM {table} WHERE p = 7 AND c = 1")
    applied = orders.load(ROWS)
    assert (applied.updated, applied.deleted, orders.select()) == (1, 0, ROWS)


def test_a_key_that_is_staged_twice_is_still_refused(iceberg_loader):
    orders = iceberg_loader()
    orders.load(ROWS)
    with pytest.raises(WarehouseError, match="hold a key more than once"):
        orders.load([*ROWS, ROWS[5]])


def test_a_stale_row_in_quarantine_goes_though_its_key_is_unchanged(iceberg_loader):
    orders = iceberg_loader(table("v int"), mode="retain", quarantine=True)
    orders.rules(types={"v": "number(3)"})
    orders.load([(1, 0, 5000), (2, 0, 5000)])
    orders.sync([(1, 0, 5)])
    orders.execute("UPDATE {quarantine} SET _token = 1, _partition_key = '1'::BLOB")
    orders.load([(1, 0, 5)])
    assert orders.select("_token", table="quarantine") == []


def test_beyond_what_fits_memory_the_sql_gets_all_rows(iceberg_loader, given_to_sql, monkeypatch):
    monkeypatch.setattr("pipelines.warehouse.iceberg.merging.unchanged._MOST_BYTES_LEFT", 0)
    orders = iceberg_loader()
    orders.load(ROWS)
    given_to_sql.clear()
    changes = replace(orders.changes(ROWS[1:]), replaced=WHOLE_TABLE)
    assert orders.warehouse.apply(orders.target, changes).unchanged == 179
    assert orders.select() == ROWS[1:] and sum(given_to_sql) > 50


@pytest.mark.parametrize("stored", [ROWS, []])
@pytest.mark.parametrize(
    "report",
    [GapReport(row_check=RowCheck(1, deletions=True)), GapReport(write_check=WriteCheck(1, 5))],
)
def test_a_new_row_with_no_event_is_a_gap(duckdb_loader, iceberg_loader, report, stored):
    for orders in (make(changelog=True) for make in (duckdb_loader, iceberg_loader)):
        orders.load(stored)
        changes = orders.changes([*stored, {"p": 99, "c": 0, "written": 9}], replaced=WHOLE_TABLE)
        orders.warehouse.apply(orders.target, replace(changes, gaps=report))
        assert len(orders.warehouse.gaps(orders.target.name)) == 1


@pytest.mark.parametrize("is_emptied", [False, True])
@pytest.mark.parametrize(
    "kind",
    [types.DateType(), types.DoubleType(), types.StringType(), types.DecimalType(10, 2)],
    ids=str,
)
def test_numbers_that_someone_has_retyped_get_their_type_again(iceberg_loader, kind, is_emptied):
    orders = iceberg_loader(table("v decimal, w map<varint, decimal>"))
    rows = [{"p": 1, "c": 0, "v": "12345678901234567890.25", "w": [("7", "1.5")]}]
    orders.load(rows)
    lake = orders.warehouse.table("shop.orders")
    if is_emptied:
        lake.delete()
    lake.update_schema().delete_column("v").delete_column("w").commit()
    lake.update_schema().add_column("v", kind).add_column("w", kind).commit()
    orders.load(rows)
    orders.holds_exactly(rows)
    assert str(lake.refresh().schema().find_type("v")) == "decimal(38, 9)"


def test_rows_that_are_scattered_over_many_staged_files(iceberg_loader, given_to_sql):
    orders = iceberg_loader()
    orders.load(ROWS)
    rows = [(0, 0, "new"), *ROWS[1:]]
    files = [orders.stage(orders.prepared(rows[first::9])) for first in range(9)]
    given_to_sql.clear()
    orders.warehouse.apply(orders.target, replace(orders.changes(replaced=WHOLE_TABLE), rows=files))
    assert (sum(given_to_sql), orders.select()) == (2, rows)


def test_tasks_are_sized_by_what_a_dictionary_hides(iceberg_loader, tmp_path):
    orders, folder = iceberg_loader(), Folder(str(tmp_path))
    batch = orders.prepared([(p, 0, "x" * 10_000) for p in range(1000)])
    [file] = folder.write_parquet("rows", [batch])
    layout = orders.warehouse.preparation(orders.target).layout
    [footer] = read_footers(layout, [StagedFile(folder.location(file.name), file.rows)])
    assert file.size < 10**5 and footer.size > 10**7
