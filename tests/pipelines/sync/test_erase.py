"""`ringsync erase`, on real nodes and each warehouse."""

import json
from collections.abc import Mapping
from pathlib import Path

import duckdb
import pyarrow.parquet as pq
import pytest
from pyiceberg.avro.file import AvroFile
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.typedef import Record

from bulk_io.errors import UsageError
from bulk_io.ring import Partitioner
from bulk_io.sstable import token_of
from pipelines.sync.erase import StillLiveError, erase_keys
from pipelines.sync.run.table import SyncedTable
from pipelines.sync.verify import verify_table
from pipelines.warehouse.sql.names import HISTORY, Relation, Relations
from tests.pipelines.cli.test_sync import run
from tests.support.commit_log import SYNC_PERIOD, events_of, snowflake_section

COLUMNS = "region text, person text, c int, v text, n varint, PRIMARY KEY ((region, person), c)"
# Unlike each other, so that DuckDB's compression leaves them as they are.
GONE, STAYS = ("Zq7xKw", "Jv3pYb", "Hf9uTn"), "Wm5dRg"
KEY = json.dumps(["eu", GONE[0]])


def everything_stored(copy):
    """The warehouse's tables and file, and staging."""
    relations = vars(Relations.of(SyncedTable.of(copy.config, copy.table).target_name)).values()
    with copy.warehouse.session("test") as session:
        tables = filter(session.describe, [*relations, HISTORY, Relation("_ringsync", "erased")])
        found = [session.fetch(f"SELECT * FROM {session.name(table)}") for table in tables]
    for file in filter(Path.is_file, copy.file.parent.rglob("*")):
        found.append(READERS.get(file.suffix, Path.read_bytes)(file))
    return repr(found)


def avro_records(file):
    with AvroFile(PyArrowFileIO().new_input(str(file))) as records:
        return [[dict(f) if isinstance(f, Mapping) else f for f in flat(each)] for each in records]


def flat(record):
    for number in range(len(record)):
        yield from flat(part) if isinstance(part := record[number], Record) else [part]


READERS = {".parquet": lambda file: pq.read_table(file).to_pylist(), ".avro": avro_records}


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("duckdb", {"mode": "history", "changelog": "every_write"}),
        ("duckdb", {"mode": "retain", "apply": "deferred", "columns": {"hash": ["region"]}}),
        ("snowflake", {"mode": "history", "changelog": "every_write"}),
        ("snowflake", {"mode": "mirror", "apply": "deferred"}),
        ("iceberg", {"mode": "history", "changelog": "every_write"}),
        ("iceberg", {"mode": "mirror", "columns": {"hash": ["region"]}}),
    ],
)
def test_no_value_is_left_or_comes_back(
    kind, settings, request, logged, copy_of, cql, mounted_locations, monkeypatch
):
    if "columns" in settings:
        monkeypatch.setenv("RINGSYNC_HASH_KEY", "k" * 32)
    monkeypatch.setattr("pipelines.warehouse.sql.deferred.FOLD_AT", 3)
    table, sections = logged(COLUMNS), {}
    if kind == "iceberg":
        sections["warehouse"] = {"iceberg": {}}
    if kind == "snowflake":
        sections["warehouse"] = snowflake_section(request.getfixturevalue("snowflake_settings"))
    columns = {"types": {"n": "bigint"}, **settings.get("columns", {})}
    entry = {"name": table, "changelog": True, "quarantine": True, **settings, "columns": columns}
    source = {"backups": mounted_locations, "commit_log": SYNC_PERIOD}
    copy = copy_of(entry, source=source, **sections)

    def put(person, c, value, number=1, ahead=""):
        cql.execute(
            f"INSERT INTO {table} (region, person, c, v, n) "
            f"VALUES ('eu', '{person}', {c}, '{value}', {number}) {ahead}"
        )

    put(GONE[0], 1, GONE[1])
    put(GONE[0], 2, GONE[2], 10**30)
    put(STAYS, 1, STAYS)
    copy.sync()
    put(GONE[0], 1, GONE[2], ahead="USING TIMESTAMP 4000000000000000")
    with pytest.raises(StillLiveError, match=r"1 of the keys \(number 2\)"):
        erase_keys(copy.config, table, [("eu", "nobody"), ("eu", GONE[0])])
    assert all(value in everything_stored(copy) for value in GONE)

    where = f"WHERE region = 'eu' AND person = '{GONE[0]}'"
    cql.execute(f"DELETE FROM {table} USING TIMESTAMP 4000000000000001 {where}")
    said = run(copy, "erase", table, "--key", KEY)
    assert (said.exit_code, "not reached: incremental backups" in said.stdout) == (0, True)
    assert ("Time Travel" in said.stdout) == (kind == "snowflake")

    def check():
        stored = everything_stored(copy)
        assert [value in stored for value in (*GONE, STAYS)] == [False, False, False, True]
        assert len(events_of(copy)) == 3

    check()
    assert copy.sync().extraction.kind == "incremental"
    assert verify_table(copy.config, table).ok
    copy.sync(full=True)
    check()
    if "columns" not in settings:  # Hashed keys need their ledger.
        with copy.warehouse.session("test", writes=True) as session:
            ledger = Relations.of(SyncedTable.of(copy.config, table).target_name).ledger
            session.execute(f"DROP TABLE {session.name(ledger)}")
        assert copy.sync().extraction.kind == "full"
        check()

    put(GONE[0], 1, "back", ahead="USING TIMESTAMP 4000000000000002")
    copy.sync()
    assert {event["value"] for event in events_of(copy)[3:]} == {None, '"back"', '"1"'}
    if "columns" in settings:
        monkeypatch.setenv("RINGSYNC_HASH_KEY", "o" * 32)
        with pytest.raises(UsageError, match="hash"):
            copy.sync()


def test_a_file_of_keys_and_what_else_the_duckdb_file_holds(files_copy, tmp_path):
    copy = files_copy({"name": "shop.orders", "mode": "retain"})
    copy.sync()
    file = copy.config.warehouse.duckdb
    file.chmod(0o640)
    with duckdb.connect(file) as warehouse:
        warehouse.execute(
            "INSERT INTO shop.orders SELECT * REPLACE ('c-9' AS customer, 'c-9'::BLOB AS "
            f"_partition_key, {token('c-9')} AS _token, _synced_at AS _deleted_at) "
            "FROM shop.orders;"
            "CREATE TABLE own (id int PRIMARY KEY); CREATE VIEW paid AS FROM shop.orders;"
            "CREATE TABLE child (id int REFERENCES own (id)); INSERT INTO own VALUES (1);"
            "INSERT INTO child VALUES (1); CREATE MACRO twice(n) AS 2 * n"
        )
    (keys := tmp_path / "keys.txt").write_bytes(b"\xef\xbb\xbfc-9 \r\n\r\nc-10\r\n")
    said = json.loads(run(copy, "erase", "shop.orders", "--keys-file", str(keys), "--json").stdout)
    assert said["ok"], said
    assert (said["keys"], said["removed"]) == (2, {"shop.orders": 3})
    assert (b"c-9" in file.read_bytes(), file.stat().st_mode & 0o777) == (False, 0o640)
    with duckdb.connect(file) as warehouse:
        assert warehouse.sql("SELECT twice(count(*)) FROM paid, child").fetchall() == [(6,)]
        comments = "SELECT comment FROM duckdb_columns() WHERE comment IS NOT NULL"
        assert warehouse.sql(comments).fetchall() == [("Kept by ringsync as shop.orders",)]
    assert run(copy, "erase", "shop.orders").exit_code == 1
    assert "still has rows" in run(copy, "erase", "shop.orders", "--key", "c-42").stderr


def token(text):
    return token_of(Partitioner.MURMUR3, text.encode())


@pytest.mark.parametrize("warehouse", [{"duckdb": "w.duckdb"}, {"iceberg": {}}])
def test_earlier_targets_are_erased_or_named(warehouse, new_table, copy_of, cql, monkeypatch):
    monkeypatch.setenv("RINGSYNC_HASH_KEY", "k" * 32)
    table = new_table("p text PRIMARY KEY, v text")
    for person in (GONE[0], STAYS):
        cql.execute(f"INSERT INTO {table} (p, v) VALUES ('{person}', 'x')")
    copy = copy_of(
        {"name": table, "into": "a.hashed", "columns": {"hash": ["p"]}}, warehouse=warehouse
    )
    copy.sync()
    apply = "deferred" if "duckdb" in warehouse else "in_place"
    copy.configure(tables=[earlier := {"name": table, "into": "a.earlier", "apply": apply}])
    copy.sync()
    cql.execute(f"DELETE FROM {table} WHERE p = '{GONE[0]}'")
    copy.configure(tables=[table])
    erased = erase_keys(copy.config, table, [GONE[0]])
    assert GONE[0] not in everything_stored(copy)
    assert erased.remnants[0].place == "a.hashed, an earlier target"
    copy.configure(tables=[earlier])
    assert (copy.sync().extraction.kind, copy.check(cql)) == ("incremental", 1)
