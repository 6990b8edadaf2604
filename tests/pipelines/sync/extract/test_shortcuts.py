"""Syncs that read no older file, on three real nodes and into every kind of target."""

import os
import shutil
import time
from random import Random

import pytest

from bulk_io.testing.process import wait_until
from pipelines.sync.verify import verify_table
from tests.support.syncing import sleep_until

SEEDS = [int(seed) for seed in os.environ.get("RINGSYNC_HISTORY_SEEDS", "1").split(",")]
COLUMNS = "p int, c int, v text, n decimal, id timeuuid, s set<int>, PRIMARY KEY (p, c)"
ROW, AT = "p={p} AND c={c}", "USING TIMESTAMP {ts}"
STATEMENTS = [
    "INSERT INTO @ (p,c,v,n,id,s) VALUES ({p},{c},'v{ts}',{p}.5,now(),{{{c}}}) " + AT,
    "INSERT INTO @ (p,c,v,n,id,s) VALUES ({p},{c},'v{ts}',null,null,null) " + AT,
    "INSERT INTO @ (p,c) VALUES ({p},{c}) " + AT,
    f"UPDATE @ {AT} SET v='u{{ts}}' WHERE {ROW}",
    f"UPDATE @ {AT} SET n={{c}}.{{p}}5, id=now() WHERE {ROW}",
    f"UPDATE @ {AT} SET s={{{{{{ts}}}}}} WHERE {ROW}",
    f"UPDATE @ {AT} SET s=s+{{{{{{ts}}}}}} WHERE {ROW}",
    f"DELETE v FROM @ {AT} WHERE {ROW}",
    f"DELETE FROM @ {AT} WHERE {ROW}",
    f"DELETE FROM @ {AT} WHERE p={{p}} AND c>{{c}}",
    f"DELETE FROM @ {AT} WHERE p={{p}}",
]
WEIGHTS = [6, 2, 1, 4, 3, 1, 1, 1, 2, 0.5, 0.3]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("replicas", [3, 2])
def test_timestamps_that_are_old_tied_skewed_and_ahead(
    seed, replicas, new_table, targets, sandbox, cql, request
):
    keyspace = request.getfixturevalue("uneven_keyspace" if replicas == 2 else "shared_keyspace")
    random, table, clock = Random(seed), new_table(COLUMNS, keyspace=keyspace), 1000
    copies, changed, looked_up = targets(table, iceberg=["iceberg"]), 0, 0
    if replicas == 2:  # The warehouse makes no difference to this.
        copies = copies[:2]
        request.getfixturevalue("small_portions")
        request.getfixturevalue("monkeypatch").setattr("bulk_io.reader.sizing.MOST_PIECES", 4)
    for hour, skews in enumerate(([0], [0], [0, 0, -1, -25], [0, 0, 0, -900], [0], [0, 60], [0])):
        for _ in range(40):
            clock += 2
            [statement] = random.choices(STATEMENTS, WEIGHTS)
            at = clock + 2 * random.choice(skews)
            cql.execute(
                statement.format(p=random.randrange(8), c=random.randrange(4), ts=at).replace(
                    "@", table
                )
            )
            if random.random() < 0.03:
                random.choice(sandbox.nodes).flush(*table.split("."))
        if hour % 3 == 2:
            random.choice(sandbox.nodes).compact(*table.split("."))
        for copy in copies:
            extraction = copy.sync().extraction
            copy.check(cql)
            assert hour == 0 or not extraction.replaced
            changed, looked_up = changed + extraction.dirty_keys, looked_up + extraction.lookups
    assert 0 < looked_up < changed * 0.75
    # That also compares `_written_at`, `_expires_at` and the time of each timeuuid.
    assert [copy.sync(full=True).applied.updated for copy in copies] == [0] * len(copies)
    assert verify_table(copies[0].config, table).ok


def test_ordinary_writes_look_nothing_up(new_table, copy_of, sandbox, cql):
    table = new_table("p int PRIMARY KEY, a text, b text")
    copy = copy_of({"name": table, "mode": "retain"})
    for p in range(5):
        cql.execute(f"INSERT INTO {table} (p,a,b) VALUES ({p},'a','b')")
    cql.execute(f"DELETE FROM {table} WHERE p=4")
    copy.sync()
    cql.execute(f"DELETE FROM {table} WHERE p=3")
    copy.sync()
    cql.execute(f"INSERT INTO {table} (p,a,b) VALUES (0,'again',null)")
    cql.execute(f"UPDATE {table} SET b='patched' WHERE p IN (1, 3, 7)")
    result = copy.sync()
    assert (result.extraction.lookups, result.applied.inserted, result.applied.updated) == (0, 2, 2)
    # The patch of a deleted row must not bring its retained values back.
    expected = [(0, "again", None), (1, "a", "patched"), (2, "a", "b"), (3, None, "patched")]
    assert copy.select("p,a,b") == [*expected, (7, None, "patched")]

    sandbox.compact(*table.split("."))
    extraction = copy.sync().extraction
    assert (extraction.rows, extraction.dirty_keys, extraction.replaced) == (0, 0, ())


def test_a_row_that_a_patch_would_outlive_is_looked_up(new_table, copy_of, cql):
    table = new_table("p int PRIMARY KEY, a text, b text")
    copy = copy_of(table)
    cql.execute(f"INSERT INTO {table} (p,a) VALUES (1,'brief') USING TTL 4")
    over = time.time() + 5
    copy.sync()
    cql.execute(f"UPDATE {table} SET b='stays' WHERE p=1")
    assert copy.sync().extraction.lookups == 1
    sleep_until(over)
    copy.sync()
    assert copy.select("p,a,b") == [(1, None, "stays")]


def test_a_file_that_has_expired_whole_is_not_read(new_table, copy_of, sandbox, cql):
    table = new_table(options="gc_grace_seconds = 0")
    copy = copy_of(table)
    cql.execute(f"INSERT INTO {table} (p,v) VALUES (1,1) USING TTL 3")
    over = time.time() + 5
    sandbox.flush(*table.split("."))
    expiring = data_files(sandbox, table)
    cql.execute(f"INSERT INTO {table} (p,v) VALUES (2,2)")
    copy.sync()
    sleep_until(over)
    compact_away(expiring)
    assert copy.sync().extraction.tasks == 0
    assert copy.check(cql) == 1


def test_a_counter_comes_back_once_its_older_deletion_is_purged(new_table, copy_of, sandbox, cql):
    table = new_table("p int PRIMARY KEY, n counter", options="gc_grace_seconds = 0")
    copy = copy_of(table)
    cql.execute(f"DELETE n FROM {table} WHERE p=1")
    over = time.time() + 2
    sandbox.flush(*table.split("."))
    deletions = data_files(sandbox, table)
    cql.execute(f"UPDATE {table} SET n = n + 5 WHERE p=1")
    copy.sync()
    assert copy.select("p,n") == []
    sleep_until(over)
    compact_away(deletions)
    copy.sync()
    assert copy.check(cql) == 1


def data_files(sandbox, table):
    return [
        (node, file)
        for node in sandbox.nodes
        for directory in node.table_directories(*table.split("."))
        for file in directory.glob("*-Data.db")
    ]


def compact_away(files):
    for node, file in files:
        node.nodetool("compact", "--user-defined", file)
        wait_until(lambda file=file: not file.exists(), "the node has deleted the file")


def test_a_known_file_is_fetched_again_only_if_its_name_may_be_another(
    new_table, copy_of, sandbox, cql
):
    table = new_table()
    copy = copy_of(table)

    def files():
        return [(file.name, file.stat().st_size) for _, file in data_files(sandbox, table)]

    cql.execute(f"INSERT INTO {table} (p,v) VALUES (1,7)")
    table_id, before = copy.sync().extraction.schema.id, files()
    assert copy.sync().extraction.fetched.bytes == 0

    cql.execute(f"DROP TABLE {table}")
    for node in sandbox.nodes:
        for directory in node.data_directories:
            for backups in directory.glob(f"{table.replace('.', '/')}-*/backups"):
                shutil.rmtree(backups)  # Their numbers would not be given again.
    cql.execute(f"CREATE TABLE {table} (p int PRIMARY KEY, v int) WITH ID = {table_id}")
    cql.execute(f"INSERT INTO {table} (p,v) VALUES (1,8)")
    copy.sync()
    assert set(before) & set(files())
    assert copy.select("p,v") == [(1, 8)]
