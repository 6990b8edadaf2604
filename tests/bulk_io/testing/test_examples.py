import json
import subprocess
import sys

import pytest

from examples import demo
from tests.support.shared import ROOT


def python(*arguments):
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_example_sstables_merge_into_three_orders():
    output = python("-m", "pipelines.cli", "read", "examples/sstables", "--table", "shop.orders")
    rows = [json.loads(line) for line in output.splitlines()]
    assert [(row["customer"], row["id"], row["status"], row["items"]) for row in rows] == [
        ("c-17", 1, "shipped", {"mug": 1, "tea": 2}),
        ("c-42", 1, "paid", {"kettle": 1}),
        ("c-42", 2, "paid", {"coffee": 1}),
    ]


@pytest.mark.spark
@pytest.mark.parametrize("options", [[], ["--iceberg"]])
def test_the_demo(sandbox, tmp_path, options):
    output = python(
        "-m", "examples.demo", "--sandbox", sandbox.directory, "--dir", tmp_path, *options
    )
    orders = [line.split()[1:5] for line in output.splitlines() if line.startswith("  orders")]
    assert [kind for kind, *_ in orders] == ["full", "incremental"]
    assert "0" not in orders[1], "the second sync inserts, updates and deletes"
    assert output.count("all equal") == 7


def test_the_demo_fails_when_one_value_differs(sandbox, cql, keyspace, tmp_path, monkeypatch):
    for variable in ("DAGSTER_HOME", "RINGSYNC_CONFIG"):  # which the demo sets
        monkeypatch.setenv(variable, "")
    cql.execute(f"CREATE TABLE {keyspace}.t (k int PRIMARY KEY, total decimal)")
    cql.execute(f"INSERT INTO {keyspace}.t (k, total) VALUES (1, 18.50)")
    running = demo.Demo(tmp_path, sandbox, cql, keyspace)
    assert running.compare(f"{keyspace}.t", "SELECT 1 AS k, '18.50' AS total") == 1
    with pytest.raises(AssertionError, match=r"total is '18\.50' in Cassandra, '18\.51'"):
        running.compare(f"{keyspace}.t", "SELECT 1 AS k, '18.51' AS total")
