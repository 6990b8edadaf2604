"""Whole syncs into Iceberg, read by PyIceberg and by Iceberg's Java library."""

import json
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest

from bulk_io.testing.oracle import assert_matches
from pipelines.config import load_config
from pipelines.rows.target import TargetName
from pipelines.sync import steps
from pipelines.sync.verify import verify_table
from pipelines.warehouse.errors import WarehouseError
from tests.pipelines.cli.test_sync import run
from tests.support.iceberg import KINDS
from tests.support.shop import TYPES

ICEBERG = {"iceberg": {}}


@pytest.mark.parametrize("kind", KINDS)
def test_two_readers_give_select_star(
    kind, new_table, copy_of, iceberg_settings, java_iceberg, cql
):
    types = {name: spec for name, spec in TYPES.items() if "stop" not in spec[0]}
    table = new_table(
        f"p int, c int, {', '.join(f'{n} {s[0]}' for n, s in types.items())}, PRIMARY KEY (p, c)"
    )
    copy = copy_of(
        {"name": table, "columns": {"types": {"c_varint": "text", "c_decimal": "text"}}},
        **iceberg_settings(kind),
    )

    def put(p, c, which):
        values = ", ".join(spec[which] for spec in types.values())
        cql.execute(f"INSERT INTO {table} (p, c, {', '.join(types)}) VALUES ({p}, {c}, {values})")

    def sync():
        result = copy.sync()
        location = copy.warehouse.table(table).metadata_location
        by_java = java_iceberg.table(location, copy.config.warehouse.iceberg.properties)
        assert assert_matches(cql, table, by_java) == copy.check(cql)
        return result.extraction.kind, result.applied.updated, result.applied.deleted

    for n in range(60):
        put(*divmod(n, 3), 1 + n % 2)
    assert sync() == ("full", 0, 0)
    put(0, 0, 2)
    put(50, 0, 1)
    cql.execute(f"UPDATE {table} SET c_int = 5 WHERE p = 1 AND c = 1")
    cql.execute(f"DELETE FROM {table} WHERE p = 2 AND c > 0")
    assert sync() == ("incremental", 2, 2)
    assert any(task.delete_files for task in copy.warehouse.table(table).scan().plan_files())
    cql.execute(f"ALTER TABLE {table} ADD more text")
    cql.execute(f"UPDATE {table} SET more = 'x' WHERE p = 3 AND c = 0")
    assert sync() == ("incremental", 1, 0)
    assert verify_table(copy.config, table).ok


def test_a_first_load_stages_no_row(files_copy):
    copy = files_copy(warehouse=ICEBERG)
    extraction = steps.extract(copy.config, steps.snapshot(copy.config, copy.table, owner="a"))
    [written] = (copy.file.parent / "lake").rglob("*.parquet")
    assert list(Path(copy.config.staging).rglob("*.parquet")) == []
    assert copy.rows().num_rows == 0

    assert steps.load(copy.config, extraction).applied.inserted == 3

    [task] = copy.warehouse.table(copy.table).scan().plan_files()
    assert task.file.file_path == f"file://{written}"
    assert copy.select("total") == [(Decimal(total),) for total in ("12", "18.5", "64.9")]


def test_a_first_load_and_an_idle_sync_import_no_duckdb(files_copy):
    script = f"""
import sys
from pipelines.config import load_config
from pipelines.sync.runner import sync_table
config = load_config({str(files_copy(warehouse=ICEBERG).file)!r})
counts = [sync_table(config, "shop.orders").applied.inserted for _ in range(2)]
print(counts, "duckdb" in sys.modules)
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert printed.stdout == "[3, 0] False\n", printed.stderr


def test_a_placed_file_that_is_gone_is_not_committed_and_a_dead_runs_is_removed(files_copy):
    copy = files_copy(warehouse=ICEBERG)
    lake = copy.file.parent / "lake"
    extraction = steps.extract(copy.config, steps.snapshot(copy.config, copy.table, owner="a"))
    [written] = lake.rglob("*.parquet")
    written.write_bytes(b"half")
    with pytest.raises(WarehouseError, match="was written for this load, and is gone"):
        steps.load(copy.config, extraction)
    steps.cleanup(copy.config, copy.table, "a")
    assert copy.sync().applied.inserted == 3
    assert (written.exists(), len(list(lake.rglob("*.parquet")))) == (False, 1)


def test_a_first_load_with_rows_that_cannot_be_placed(new_table, copy_of, cql):
    table = new_table("p int PRIMARY KEY, d decimal, n varint")
    for p, (d, n) in enumerate([("1.5", 1), ("1E-20", 2), ("2", 10**40)]):
        cql.execute(f"INSERT INTO {table} (p, d, n) VALUES ({p}, {d}, {n}) USING TTL 9000")
    copy = copy_of({"name": table, "quarantine": True, "mode": "history"}, warehouse=ICEBERG)
    applied = copy.sync().applied
    assert (applied.inserted, applied.quarantined) == (2, 1)
    assert copy.select("p,d") == [(0, Decimal("1.5")), (1, Decimal("1E-20"))]
    assert copy.rows()["_valid_from"].null_count == 0
    assert copy.warehouse.ledger(TargetName(table)).layout.left.next_expiry > 0
    assert verify_table(copy.config, table).ok
    status = json.loads(run(copy, "status", "--json").stdout)
    assert (status["rows"], status["quarantined"]) == (2, 1)


def test_verify_finds_what_a_compaction_got_wrong_and_repairs_it(new_table, copy_of, cql):
    table = new_table("p int PRIMARY KEY, v text")
    for p in range(5):
        cql.execute(f"INSERT INTO {table} (p, v) VALUES ({p}, 'v')")
    copy = copy_of(
        {"name": table, "columns": {"hash": ["p"], "hash_key": "k" * 16}}, warehouse=ICEBERG
    )
    copy.sync()
    assert verify_table(copy.config, table).ok
    lake = copy.warehouse.table(table)
    lake.overwrite(lake.scan().to_arrow()[1:])
    assert not verify_table(copy.config, table).ok
    assert run(copy, "verify", table, "--repair").exit_code == 0
    assert verify_table(copy.config, table).rows == 5


def test_init_doctor_sync_and_status(shop, cql, ringsync, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RINGSYNC_CONFIG", raising=False)
    table = shop["orders"]
    assert (
        "CREATE ICEBERG TABLE"
        in ringsync("init", shop.url, "--table", table, "--iceberg", "my lake").stdout
    )
    file = Path("ringsync.yaml")
    file.write_text(
        file.read_text().replace("source:", "source:\n  disk: {warn: 100%, limit: 100%}")
    )
    assert "Iceberg can be loaded" in ringsync("doctor").stdout
    assert list(tmp_path.rglob("*.avro")) == []
    ringsync("sync")
    assert json.loads(ringsync("plan", "--json").stdout)["kind"] == "incremental"
    assert json.loads(ringsync("status", "--json").stdout)["rows"] == 297
    assert load_config().warehouse.iceberg.properties["warehouse"] == f"file://{tmp_path}/my lake"
    assert f"PATH = '{table.replace('.', '/')}/metadata/0" in ringsync("init", "--sql").stdout
