"""Faults that other tools have had. One Cassandra history feeds every kind of target."""

import re
import time
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from bulk_io.errors import UsageError, ValueRefusedError
from bulk_io.testing.cql import connect
from pipelines.sync import steps
from pipelines.sync.run import lease
from pipelines.sync.run.staging import TableStaging
from pipelines.warehouse import transaction
from pipelines.warehouse.duckdb.warehouse import DuckDbWarehouse
from pipelines.warehouse.errors import FenceLostError
from pipelines.warehouse.iceberg.load import Loading
from pipelines.warehouse.snowflake.warehouse import SnowflakeWarehouse
from tests.support.syncing import import_files, sleep_until, snapshots_of

SYNC = "sync"
BIG = 10**40
CASES = {
    "a partition deletion is remembered": (
        "p int, c int, v text, PRIMARY KEY (p, c)",
        "",
        """
        INSERT INTO @ (p,c,v) VALUES (1,1,'old') USING TIMESTAMP 10
        INSERT INTO @ (p,c,v) VALUES (1,2,'newer') USING TIMESTAMP 30
        sync
        DELETE FROM @ USING TIMESTAMP 20 WHERE p=1
        sync
        INSERT INTO @ (p,c,v) VALUES (1,3,'late') USING TIMESTAMP 15
        INSERT INTO @ (p,c,v) VALUES (1,4,'tie') USING TIMESTAMP 20
        """,
        ("p,c,v", [(1, 2, "newer")]),
    ),
    "range deletions reach the copy": (
        "p int, a int, b int, v int, PRIMARY KEY (p, a, b)",
        "CLUSTERING ORDER BY (a DESC, b ASC)",
        """
        INSERT INTO @ (p,a,b,v) VALUES (1,1,1,0) USING TIMESTAMP 10
        INSERT INTO @ (p,a,b,v) VALUES (1,2,1,0) USING TIMESTAMP 10
        INSERT INTO @ (p,a,b,v) VALUES (1,3,9,0) USING TIMESTAMP 10
        INSERT INTO @ (p,a,b,v) VALUES (1,4,1,0) USING TIMESTAMP 10
        INSERT INTO @ (p,a,b,v) VALUES (1,4,2,0) USING TIMESTAMP 10
        sync
        DELETE FROM @ USING TIMESTAMP 20 WHERE p=1 AND a>1 AND a<=3
        DELETE FROM @ USING TIMESTAMP 20 WHERE p=1 AND a=4 AND b>=2
        UPDATE @ USING TIMESTAMP 30 SET v=7 WHERE p=1 AND a=2 AND b=1
        """,
        ("a,b,v", [(1, 1, 0), (2, 1, 7), (4, 1, 0)]),
    ),
    "rows of nulls and static-only rows": (
        "p int, c int, s text STATIC, v int, PRIMARY KEY (p, c)",
        "",
        """
        INSERT INTO @ (p,c) VALUES (1,1)
        INSERT INTO @ (p,s) VALUES (2,'alone')
        INSERT INTO @ (p,c,v) VALUES (3,1,1)
        INSERT INTO @ (p,c,v) VALUES (3,2,2)
        INSERT INTO @ (p,c,s) VALUES (5,1,'left')
        sync
        UPDATE @ SET s='shared' WHERE p=3
        INSERT INTO @ (p,c,v) VALUES (2,1,9)
        INSERT INTO @ (p,s) VALUES (4,'alone')
        DELETE FROM @ WHERE p=5 AND c=1
        """,
        (
            "p,c,s,v",
            [
                (1, 1, None, None),
                (2, 1, "alone", 9),
                (3, 1, "shared", 1),
                (3, 2, "shared", 2),
                (4, None, "alone", None),
                (5, None, "left", None),
            ],
        ),
    ),
    "a column dropped and added again is empty": (
        "p int PRIMARY KEY, v text, w int",
        "",
        """
        INSERT INTO @ (p,v,w) VALUES (1,'stale',1)
        sync
        ALTER TABLE @ DROP (v, w)
        ALTER TABLE @ ADD v text
        sleep
        INSERT INTO @ (p,v) VALUES (2,'fresh')
        """,
        ("p,v", [(1, None), (2, "fresh")]),
    ),
    "truncate, then drop and create": (
        "p int PRIMARY KEY, v int",
        "",
        """
        INSERT INTO @ (p,v) VALUES (1,1)
        sync
        TRUNCATE @
        INSERT INTO @ (p,v) VALUES (2,2)
        sync
        DROP TABLE @
        CREATE TABLE @ (p int PRIMARY KEY, v int)
        INSERT INTO @ (p,v) VALUES (3,3)
        """,
        ("p,v", [(3, 3)]),
    ),
    "null and empty stay apart": (
        "p int, c text, f frozen<map<text,int>>, m map<text,int>, t tuple<text,text>, "
        "PRIMARY KEY (p, c)",
        "",
        """
        INSERT INTO @ (p,c,f,m,t) VALUES (1,'',{},{},('',null))
        INSERT INTO @ (p,c) VALUES (1,'x')
        """,
        ("c,m", [("", None), ("x", None)]),
    ),
    "timestamps keep their era and zone": (
        "p timestamp PRIMARY KEY, t time",
        "",
        """
        INSERT INTO @ (p,t) VALUES ('1970-03-02 00:00:00.001+0000','23:59:59.999999999')
        INSERT INTO @ (p) VALUES (-1)
        INSERT INTO @ (p) VALUES ('2024-06-01 14:00:00+0200')
        """,
        (
            "p",
            [
                (datetime(1969, 12, 31, 23, 59, 59, 999_000, UTC),),
                (datetime(1970, 3, 2, 0, 0, 0, 1000, UTC),),
                (datetime(2024, 6, 1, 12, tzinfo=UTC),),
            ],
        ),
    ),
}


@pytest.fixture
def sync_all(cql):
    def sync(copies, table=None):
        results = [copy.sync(table) for copy in copies]
        for copy in copies:
            copy.check(cql, table)
        return results

    return sync


@pytest.fixture
def finish(sandbox, copy_of, sync_all):
    """The last sync, then the same table as one snapshot, and after a major compaction."""

    def check(copies, columns, expected):
        table = copies[0].table
        sync_all([*copies, copy_of(table)])
        assert [copy.select(columns) for copy in copies] == [expected] * len(copies)
        sandbox.compact(*table.split("."))
        for result in sync_all([c for c in copies if not c.config.warehouse.snowflake]):
            applied = result.applied
            assert (applied.inserted, applied.updated, applied.deleted) == (0, 0, 0)

    return check


@pytest.mark.parametrize("case", CASES)
def test_case(case, new_table, targets, cql, sync_all, finish):
    columns, options, script, expected = CASES[case]
    table = new_table(columns, options)
    copies = targets(table)
    for line in map(str.strip, script.strip().splitlines()):
        if line == SYNC:
            sync_all(copies)
        elif line == "sleep":
            time.sleep(1)
        else:
            cql.execute(line.replace("@", table))
    finish(copies, *expected)


def test_big_numbers_keep_every_digit(new_table, targets, cql, finish):
    table, long = new_table("p varint PRIMARY KEY, d decimal"), "0.1234567890123456789012345"
    cql.execute(f"INSERT INTO {table} (p,d) VALUES ({BIG + 1}, {long})")
    cql.execute(f"INSERT INTO {table} (p,d) VALUES ({BIG + 2}, 1.5)")
    copies = targets(table)
    finish(copies[:2], "d", [(Decimal(long),), (Decimal("1.5"),)])
    for copy in copies[2:]:  # No number of Snowflake or Iceberg has 41 digits.
        with pytest.raises(ValueRefusedError, match="types: text"):
            copy.sync()
        copy.configure(tables=[copy.settings["tables"][0] | {"columns": {"types": {"p": "text"}}}])
        copy.sync()
        assert copy.select("p,d") == [(str(BIG + 1), Decimal(long)), (str(BIG + 2), Decimal("1.5"))]


def test_times_do_not_shift_with_the_zone_of_spark(new_table, targets, cql, sync_all, spark):
    columns, _, script, (key, expected) = CASES["timestamps keep their era and zone"]
    table = new_table(columns)
    for line in script.strip().splitlines():
        cql.execute(line.replace("@", table))
    copies = targets(table, iceberg=["iceberg"])[1:]
    del copies[2]
    for copy in copies:
        copy.configure(engine="spark")
    assert spark.conf.get("spark.sql.session.timeZone") != "UTC"
    assert {result.extraction.engine for result in sync_all(copies)} == {"spark"}
    assert [copy.select(key) for copy in copies] == [expected] * 3


def test_replicas_that_disagree_are_merged(new_table, targets, sandbox, cql, finish, tmp_path):
    table, first, second = (new_table("p int PRIMARY KEY, a text, b text") for _ in range(3))
    cql.execute(f"INSERT INTO {first} (p,a,b) VALUES (1,'a1','b1') USING TIMESTAMP 10")
    cql.execute(f"INSERT INTO {first} (p,a) VALUES (2,'gone') USING TIMESTAMP 10")
    cql.execute(f"INSERT INTO {first} (p,a) VALUES (3,'zz') USING TIMESTAMP 10")
    cql.execute(f"UPDATE {second} USING TIMESTAMP 20 SET b='b2' WHERE p=1")
    cql.execute(f"DELETE FROM {second} USING TIMESTAMP 20 WHERE p=2")
    cql.execute(f"INSERT INTO {second} (p,a) VALUES (3,'aaa') USING TIMESTAMP 10")
    copies = targets(table)
    import_files(sandbox.node(1), first, table, tmp_path / "first")
    for copy in copies:  # No SELECT yet, since its read repair would make the replicas agree.
        copy.sync()
    import_files(sandbox.node(2), second, table, tmp_path / "second")
    finish(copies, "p,a,b", [(1, "a1", "b2"), (3, "zz", None)])


def test_expiry_needs_no_new_file_and_goes_by_the_snapshot(new_table, targets, cql, finish):
    table = new_table("p int, c int, s text STATIC, v text, PRIMARY KEY (p, c)")
    copies = targets(table)
    cql.execute(f"INSERT INTO {table} (p,c,v) VALUES (2,0,'base')")
    cql.execute(f"INSERT INTO {table} (p,s) VALUES (3,'stays')")
    for ttl in (4, 20, 120):  # until the snapshots were quick enough
        earliest = int(time.time()) + ttl
        cql.execute(f"INSERT INTO {table} (p,c,v) VALUES (1,0,'row') USING TTL {ttl}")
        cql.execute(f"UPDATE {table} USING TTL {ttl} SET v='brief' WHERE p=2 AND c=0")
        cql.execute(f"INSERT INTO {table} (p,c,v) VALUES (3,0,'last row') USING TTL {ttl}")
        latest = time.time() + ttl
        runs = [steps.snapshot(copy.config, table, owner="test") for copy in copies]
        if time.time() < earliest:
            break
    sleep_until(latest + 1)
    for copy, run in zip(copies, runs, strict=True):
        steps.load(copy.config, steps.extract(copy.config, run))
        steps.cleanup(copy.config, table, "test")
        assert copy.select("p,v") == [(1, "row"), (2, "brief"), (3, "last row")]
    finish(copies, "p,c,s,v", [(2, 0, None, None), (3, None, "stays", None)])


def test_a_file_name_is_no_identity(exclusive_sandbox, new_table, targets, cql, sync_all, tmp_path):
    sandbox, node = exclusive_sandbox, exclusive_sandbox.node(1)
    a, b, origin = (new_table("p int PRIMARY KEY, v text") for _ in range(3))
    copies = targets(a, b)

    def file_names(table):
        directories = node.table_directories(*table.split("."))
        return [file.name for directory in directories for file in directory.glob("*-Data.db")]

    cql.execute(f"INSERT INTO {a} (p,v) VALUES (1,'aaaa')")
    cql.execute(f"INSERT INTO {b} (p,v) VALUES (1,'bbbb')")
    cql.execute(f"INSERT INTO {origin} (p,v) VALUES (2,'found at start-up')")
    node.flush(*origin.split("."))
    for table in (a, b):
        sync_all(copies, table)
    before = file_names(a)
    assert before == file_names(b)

    cql.execute(f"TRUNCATE {a}")
    [of_a], [of_b], [of_origin] = (node.table_directories(*t.split(".")) for t in (a, b, origin))
    for name in snapshots_of(sandbox, a):
        node.nodetool("clearsnapshot", "-t", name)
    sandbox.stop(1)
    for file in of_a.glob("backups/*"):
        file.unlink()
    for file in of_origin.glob("nb-1-*"):  # It never reaches backups/.
        (of_b / file.name.replace("nb-1-", "nb-7-")).write_bytes(file.read_bytes())
    sandbox.start(1)
    with connect([each.address for each in sandbox.nodes]) as session:
        session.execute(f"INSERT INTO {a} (p,v) VALUES (1,'cccc')")
    for copy in copies:
        copy.sync(a)
        copy.sync(b)
        assert copy.select("v", a) == [("cccc",)]
        assert copy.select("v", b) == [("bbbb",), ("found at start-up",)]
    assert file_names(a) == before


def test_names_that_need_quotes(new_table, targets, sandbox, cql):
    created = new_table('"Id" int PRIMARY KEY, id int, "select" text, "a b.c" text', name='"Order"')
    table = created.replace('"', "")
    cql.execute(f"""INSERT INTO {created} ("Id",id,"select","a b.c") VALUES (1,2,'s','t')""")
    for copy in targets(table)[1:]:
        with pytest.raises(UsageError, match="column id would clash with the column Id"):
            copy.sync()
        assert (copy.staged(), snapshots_of(sandbox, table)) == ([], set())
    for copy in targets(table, columns={"rename": {"id": "other_id"}}):
        copy.sync()
        assert copy.select("Id,other_id,select,a b.c") == [(1, 2, "s", "t")]


def test_counters_add_up_once(new_table, targets, sandbox, sync_all, finish):
    table = new_table("p int PRIMARY KEY, n counter")
    copies = targets(table)
    for node, change in zip(sandbox.nodes, ["+5", "+2", "-1"], strict=True):
        with connect([node.address]) as session:  # The coordinator's shard takes the change.
            session.execute(f"UPDATE {table} SET n=n{change} WHERE p=1")
        if node.number == 1:
            sync_all(copies)
        sandbox.flush(*table.split("."))
    finish(copies, "p,n", [(1, 6)])


def test_an_oversized_value_is_loaded_or_refused_by_its_key(
    new_table, targets, cql, sync_all, monkeypatch
):
    # Snowflake's real limit is 128 MiB, which is too much for a test cluster.
    lowered = replace(SnowflakeWarehouse.dialect, longest_text=2**20)
    monkeypatch.setattr(SnowflakeWarehouse, "dialect", lowered)
    table = new_table("p int PRIMARY KEY, m map<int,text>")
    copies = targets(table)
    cql.execute(f"INSERT INTO {table} (p,m) VALUES (1,{{1:'small'}})")
    sync_all(copies)
    for element in range(3):
        cql.execute(f"UPDATE {table} SET m[{element}]=%s WHERE p=2", ["x" * 2**19])
    sync_all(copies[:2] + copies[4:])
    for copy in copies[2:4]:
        with pytest.raises(ValueRefusedError, match=re.escape("column m of the row p=2")):
            copy.sync()
        assert (copy.version(), copy.select("p"), copy.staged()) == (1, [(1,)], [])


def test_a_late_run_never_overwrites_a_newer_one(new_table, targets, sandbox, cql, monkeypatch):
    table, kept = new_table(), []
    for copy in targets(table):
        cql.execute(f"INSERT INTO {table} (p,v) VALUES (1,0)")
        copy.sync()
        cql.execute(f"INSERT INTO {table} (p,v) VALUES (1,1)")
        extraction = steps.extract(copy.config, steps.snapshot(copy.config, table, owner="A"))
        # DuckDB admits one writer, so there A can stall only before it connects.
        early = copy.config.warehouse.duckdb is not None
        place = (DuckDbWarehouse, "apply") if early else (transaction, "stage")
        if copy.config.warehouse.iceberg:  # Its files are written, and only its commit is left.
            place = (Loading, "_prepare")
        original = getattr(*place)

        def overtaken(
            *arguments, copy=copy, original=original, place=place, early=early, **options
        ):
            monkeypatch.setattr(*place, original)
            staged = None if early else original(*arguments, **options)
            cql.execute(f"UPDATE {table} SET v=2 WHERE p=1")
            cql.execute(f"INSERT INTO {table} (p,v) VALUES (2,2)")
            with monkeypatch.context() as patch:
                patch.setattr(lease.Holder, "is_alive", False)  # as after a long stall
                kept.append(copy.sync(owner="B").cleanup.kept)
            return original(*arguments, **options) if early else staged

        monkeypatch.setattr(*place, overtaken)
        with pytest.raises(FenceLostError):
            steps.load(copy.config, extraction)
        steps.cleanup(copy.config, table, "A")
        assert (copy.select("p,v"), copy.staged()) == ([(1, 2), (2, 2)], [])
        assert snapshots_of(sandbox, table) == set(kept)


def test_a_run_that_dies_after_any_step_is_mended(new_table, targets, sandbox, cql):
    table = new_table()
    copies = targets(table)
    for done in (1, 2, 3):
        kept = set()
        for copy in copies:
            cql.execute(f"INSERT INTO {table} (p,v) VALUES (1,1)")
            outcome = steps.snapshot(copy.config, table, owner="A")
            for step in [steps.extract, steps.load][: done - 1]:
                outcome = step(copy.config, outcome)
            lease.Lease(TableStaging.of(copy.config, table), "A").release()  # as when it lapses
            cql.execute(f"UPDATE {table} SET v=2 WHERE p=1")
            cql.execute(f"INSERT INTO {table} (p,v) VALUES (2,{done})")
            kept.add(copy.sync().cleanup.kept)
            assert (copy.select("p,v"), copy.staged()) == ([(1, 2), (2, done)], [])
        assert snapshots_of(sandbox, table) == kept
