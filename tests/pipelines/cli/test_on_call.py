"""What someone on call sees: `status`, `metrics` and `plan`, and a sync that waits."""

import re
import shutil
import socket
import subprocess
import sys
import threading
import time
from datetime import timedelta

import duckdb
import httpx
import pytest
import time_machine
from cassandra.concurrent import execute_concurrent_with_args
from prometheus_client.parser import text_string_to_metric_families
from tenacity import Retrying, stop_after_delay, wait_fixed

from bulk_io.errors import SourceError
from pipelines.warehouse.duckdb.warehouse import DuckDbWarehouse
from pipelines.warehouse.errors import WarehouseUnavailableError
from tests.pipelines.cli.test_sync import facts, run
from tests.support.commit_log import snowflake_section

ORDERS = "shop.orders"


def samples(text):
    families = text_string_to_metric_families(text)
    return {
        (sample.name.removeprefix("ringsync_"), sample.labels.get("change")): sample.value
        for family in families
        for sample in family.samples
    }


def test_status_shows_the_lag_and_the_last_failure(files_copy):
    copy = files_copy({"name": ORDERS, "schedule": "hourly"})
    assert run(copy, "status").exit_code == 0
    hidden = copy.files.rename(copy.file.with_name("hidden"))
    assert run(copy, "sync").exit_code == 1
    failing = run(copy, "status")
    assert (failing.exit_code, "last failure at" in failing.stdout) == (1, True)

    hidden.rename(copy.files)
    copy.sync()
    mended = run(copy, "status")
    assert (mended.exit_code, "and synced since" in mended.stdout) == (0, True)
    with time_machine.travel(time.time() + timedelta(hours=3).total_seconds()):
        late, status = run(copy, "status"), facts(copy, "status")[ORDERS]
        copy.configure(tables=[{"name": ORDERS, "schedule": "hourly", "max_lag": "4h"}])
        assert run(copy, "status").exit_code == 0
    assert (late.exit_code, "stale: it may be up to 2:30:00 old" in late.stdout) == (1, True)
    assert (status["stale"], status["lag_seconds"] // 3600) == (True, 3)
    assert status["last_failure"]["message"]


def test_metrics_need_neither_source_nor_warehouse(files_copy):
    copy = files_copy({"name": "shop.*", "schedule": "daily"})
    fetched = copy.sync(ORDERS).extraction.fetched.bytes
    copy.config.warehouse.duckdb.write_text("opening this would fail")
    assert run(copy, "sync").exit_code == 1
    found = samples(run(copy, "metrics").stdout)
    assert found.pop(("lag_seconds", None)) >= 0 < found.pop(("sync_duration_seconds", None))
    assert {key: value for key, value in found.items() if value} == {
        ("max_lag_seconds", None): 48.5 * 3600,
        ("sync_failing", None): 1,
        ("syncs_total", None): 1,
        ("sync_failures_total", None): 1,
        ("fetched_bytes_total", None): fetched,
        ("rows_total", "inserted"): 3,
    }

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "pipelines.cli", "metrics", "-c", copy.file, f"--port={port}"]
    with subprocess.Popen(command) as server:
        try:
            retrying = Retrying(stop=stop_after_delay(120), wait=wait_fixed(0.1))
            answer = retrying(httpx.get, f"http://127.0.0.1:{port}/metrics", trust_env=False)
        finally:
            server.terminate()
    assert samples(answer.text).items() > found.items()


def test_snapshot_bytes_last_until_the_snapshot_is_released(ring_table):
    table = ring_table(3, 1)
    table.write(table.some_keys(50))
    copy = table.copy()
    held = table.sync(copy).run.snapshot_bytes
    assert samples(run(copy, "metrics").stdout)["snapshot_bytes", None] == held > 0
    assert run(copy, "clean", "--all").exit_code == 0
    assert samples(run(copy, "metrics").stdout)["snapshot_bytes", None] == 0


def test_wait_also_waits_for_an_analyst(files_copy, monkeypatch):
    copy = files_copy()
    copy.sync()
    monkeypatch.setattr(DuckDbWarehouse.__init__, "__defaults__", (3600, 0))
    holding = "import duckdb, sys; c = duckdb.connect(sys.argv[1]); print(flush=True); input()"
    command = [sys.executable, "-c", holding, copy.config.warehouse.duckdb]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as analyst:
        analyst.stdout.readline()
        with pytest.raises(WarehouseUnavailableError, match="--wait"):
            copy.sync()
        threading.Timer(1, analyst.communicate, [b"\n"]).start()
        assert facts(copy, "sync", "--wait", "600")[ORDERS]["version"] == 2


@pytest.mark.parametrize("kind", ["duckdb", "snowflake"])
def test_plan_counts_deletions_and_tells_truncate_from_compaction(
    kind, request, new_table, copy_of, sandbox, cql
):
    table, settings = new_table(), {}
    if kind == "snowflake":
        settings["warehouse"] = snowflake_section(request.getfixturevalue("snowflake_settings"))
    insert, copy = (
        cql.prepare(f"INSERT INTO {table} (p, v) VALUES (?, 1)"),
        copy_of(table, **settings),
    )
    execute_concurrent_with_args(cql, insert, [(p,) for p in range(1200)])
    copy.sync()

    def planned():
        found = facts(copy, "plan")[table]
        return set(found["fates"].values()), tuple(found["removals"].values())

    cql.execute(f"DELETE FROM {table} WHERE p IN (1, 2, 5000)")
    assert planned() == (set(), (2, 1200, False))
    sandbox.compact(*table.split("."))
    assert planned() == ({"compacted"}, (2, 1200, False))
    cql.execute(f"TRUNCATE {table}", timeout=120)
    assert planned() == ({"emptied"}, (1200, 1200, True))
    cql.execute(insert, (7,))
    said = run(copy, "plan").stdout
    assert "only later writes, as after TRUNCATE" in said
    assert "1,199 of 1,200 rows would be deleted, which is held until --allow deletes" in said
    assert (copy.rows().num_rows, copy.version(), copy.staged()) == (1200, 1, [])


def test_a_pattern_s_tables_fail_while_the_source_cannot_list_them(files_copy):
    copy = files_copy({"name": "shop.*", "schedule": "hourly"})
    copy.sync(ORDERS)
    copy.files.parents[1].rename(copy.file.with_name("hidden"))
    with pytest.raises(SourceError):
        run(copy, "sync")
    assert samples(run(copy, "metrics").stdout)["sync_failing", None] == 1
    status = run(copy, "status")
    assert (status.exit_code, "3 rows as of" in status.stdout) == (1, True)
    assert "last failure at" in status.stdout


def test_a_dropped_table_is_stale_until_its_ledger_goes(files_copy):
    copy = files_copy({"name": "shop.*", "schedule": "hourly"})
    other = shutil.copytree(copy.files, copy.files.with_name(f"more-{'0' * 32}"))
    schema = other / "schema.cql"
    schema.write_text(re.sub(r"ID = \S+\s+AND", "", schema.read_text().replace("orders", "more")))
    assert run(copy, "sync").exit_code == 0
    shutil.rmtree(other)
    remedy = re.search("DELETE FROM .*'", run(copy, "sync").stderr)[0]
    assert "shop.more" in run(copy, "metrics").stdout
    with duckdb.connect(copy.config.warehouse.duckdb) as warehouse:
        warehouse.execute(remedy)
    assert run(copy, "sync").exit_code == 0
    assert "shop.more" not in run(copy, "metrics").stdout
