"""`changelog: true`, on three replicas that write three formats."""

import hashlib
import hmac
import json
import shutil
import time
from collections import Counter

import pytest

from bulk_io.errors import UsageError
from pipelines.sync.runner import sync_table
from pipelines.warehouse.factory import open_warehouse

DIGESTS = ("event_id", "_group")
WIDE = "(p int, c int, d text, s int STATIC, v text, m map<text, int>, PRIMARY KEY (p, c, d))"


@pytest.fixture
def logged(configure, mounted_locations):
    def config(table, **settings):
        return configure(table, {"backups": mounted_locations}, changelog=True, **settings)

    return config


def stored(config, table):
    batches = open_warehouse(config.warehouse).query(f"SELECT * FROM {table}__changes")
    rows = [row for batch in batches for row in batch.to_pylist()]
    return [{name.lower(): value for name, value in row.items()} for row in rows]


def events(config, table):
    """Each as (written_at, operation, key, column, element, value, ttl)."""
    names = ("written_at", "operation", "key", "column", "element", "value", "ttl")
    return Counter(tuple(row[name] for name in names) for row in stored(config, table))


def between(start, start_inclusive, end, end_inclusive):
    bounds = dict(locals())
    return json.dumps(bounds, separators=(",", ":"))


def import_into(node, table, files, directory):
    directory.mkdir()
    for file in files:
        shutil.copy(file, directory)
    node.nodetool("import", *table.split("."), directory)


def live_files(node, table):
    return list(node.table_directories(*table.split("."))[0].glob("nb-*"))


@pytest.mark.parametrize("kind", ["duckdb", "snowflake", "iceberg"])
def test_each_write_and_deletion_is_logged_once(kind, request, sandbox, cql, make_table, logged):
    table = make_table(WIDE)
    remote = kind == "snowflake"
    warehouse = {"snowflake": request.getfixturevalue("snowflake_settings")} if remote else None
    config = logged(table, warehouse={"iceberg": {}} if kind == "iceberg" else warehouse)
    statements = [
        "INSERT INTO {} (p, c, d, v) VALUES (1, 1, 'a', 'born') USING TIMESTAMP 10",
        "UPDATE {} USING TIMESTAMP 11 AND TTL 9000 SET s = 7 WHERE p = 1",
        "UPDATE {} USING TIMESTAMP 13 SET m = {{'k': 1}} WHERE p = 1 AND c = 2 AND d = ''",
        "DELETE m['j'], v FROM {} USING TIMESTAMP 14 WHERE p = 1 AND c = 3 AND d = 'a'",
        "DELETE FROM {} USING TIMESTAMP 15 WHERE p = 2 AND c > 1 AND c <= 5",
        "DELETE FROM {} USING TIMESTAMP 16 WHERE p = 3 AND c = 1 AND d >= 'x'",
        "DELETE FROM {} USING TIMESTAMP 17 WHERE p = 4",
    ]
    for statement in statements:
        cql.execute(statement.format(table))
    sandbox.flush(*table.split("."))
    cql.execute(f"DELETE FROM {table} USING TIMESTAMP 18 WHERE p = 1 AND c = 1 AND d = 'a'")

    assert sync_table(config, table).applied.events == 11

    first, second, third = '{"p":1,"c":1,"d":"a"}', '{"p":1,"c":2,"d":""}', '{"p":1,"c":3,"d":"a"}'
    from_x = between({"c": 1, "d": "x"}, True, {"c": 1}, True)
    expected = Counter(
        [
            (10, "insert", first, None, None, None, None),
            (10, "write", first, "v", None, '"born"', None),
            (11, "write", '{"p":1}', "s", None, "7", 9000),
            (12, "delete_collection", second, "m", None, None, None),
            (13, "write", second, "m", '"k"', "1", None),
            (14, "delete_cell", third, "m", '"j"', None, None),
            (14, "delete_cell", third, "v", None, None, None),
            (
                15,
                "delete_range",
                '{"p":2}',
                None,
                None,
                between({"c": 1}, False, {"c": 5}, True),
                None,
            ),
            (16, "delete_range", '{"p":3}', None, None, from_x, None),
            (17, "delete_partition", '{"p":4}', None, None, None, None),
            (18, "delete_row", first, None, None, None, None),
        ]
    )
    assert events(config, table) == expected
    (expiry,) = [row["expires_at"] for row in stored(config, table) if row["expires_at"]]
    assert 0 < expiry - time.time() <= 9000

    time.sleep(1)  # A retry's expiry and deletion times then differ from the first try's.
    for statement in statements:
        cql.execute(statement.format(table))
    cql.execute(f"UPDATE {table} USING TIMESTAMP 19 SET s = 7 WHERE p = 1")
    assert sync_table(config, table).applied.events == 1
    expected[19, "write", '{"p":1}', "s", None, "7", None] = 1
    assert events(config, table) == expected


def test_repair_adds_nothing_in_whatever_shape_it_delivers(
    sandbox, cql, make_table, logged, tmp_path
):
    definition = "(p int, c int, v text, PRIMARY KEY (p, c))"
    table, origin, node = make_table(definition), make_table(definition), sandbox.node(1)
    config = logged(table)
    for number, statements in enumerate(
        [
            [
                "DELETE FROM {} USING TIMESTAMP 10 WHERE p = 1 AND c > 0 AND c < 100",
                "DELETE FROM {} USING TIMESTAMP 11 WHERE p = 2",
                "UPDATE {} USING TIMESTAMP 12 AND TTL 1 SET v = 'brief' WHERE p = 3 AND c = 1",
            ],
            ["DELETE FROM {} USING TIMESTAMP 20 WHERE p = 1 AND c > 40 AND c < 60"],
        ]
    ):
        known = live_files(node, origin)
        for statement in statements:
            cql.execute(statement.format(origin))
        node.flush(*origin.split("."))
        # Only this node gets them, so the replicas disagree.
        import_into(node, table, set(live_files(node, origin)) - set(known), tmp_path / str(number))
    assert sync_table(config, table).applied.events == 4
    before = events(config, table)

    time.sleep(2)
    node.compact(*table.split("."))  # cuts the first range in two, and buries the expired cell
    for where in ("p = 1 AND c = 5", "p = 1 AND c > 70 AND c < 80", "p = 2 AND c = 1"):
        cql.execute(f"SELECT * FROM {table} WHERE {where}")  # read repair
    node.nodetool("repair", "--full", *table.split("."))
    result = sync_table(config, table)

    assert list(sandbox.node(2).table_directories(*table.split("."))[0].glob("backups/*-Data.db"))
    assert result.applied.events == 0
    assert events(config, table) == before


def test_a_counter_logs_each_state_of_its_shard(sandbox, cql, make_table, logged):
    table = make_table("(p int PRIMARY KEY, n counter)")
    for step in (5, 2, -2):
        cql.execute(f"UPDATE {table} SET n = n + {step} WHERE p = 1")
        sandbox.flush(*table.split("."))
    config = logged(table)
    sync_table(config, table)

    rows = sorted(stored(config, table), key=lambda row: row["written_at"])
    assert [row["operation"] for row in rows] == ["count"] * 3
    newest_of_each_shard = {row["element"]: int(row["value"]) for row in rows}
    assert sum(newest_of_each_shard.values()) == 5


def test_private_columns_stay_private(cql, make_table, logged):
    table = make_table(
        "(p text, c text, card text, gone text, email text, tags map<text, text>, note text, "
        "PRIMARY KEY (p, c))"
    )
    key = "0123456789abcdef0123456789abcdef"
    rules = {"exclude": ["card"], "hash": ["p", "email", "tags"], "hash_key": key}
    config = logged(table, columns=rules)
    cql.execute(
        f"INSERT INTO {table} (p, c, card, gone, email, tags, note) VALUES ('secret-p', "
        "'c', 'secret-card', 'secret-gone', 'secret-email', {'secret-k': 'secret-v'}, 'open') "
        "USING TTL 9000"
    )
    for bound in "ab":
        cql.execute(
            f"DELETE FROM {table} USING TIMESTAMP 5 "
            f"WHERE p = 'secret-q' AND c > '{bound}1' AND c < '{bound}2'"
        )
    cql.execute(f"ALTER TABLE {table} DROP gone")

    sync_table(config, table)

    rows = stored(config, table)
    assert "secret" not in repr(rows)
    assert sum(row["operation"] == "delete_range" for row in rows) == 2
    values = {row["column"]: row["value"] for row in rows if row["operation"] == "write"}
    email = hmac.new(key.encode(), b"secret-email", hashlib.sha256).hexdigest()
    assert values.keys() == {"email", "tags", "note"}
    assert (values["email"], values["note"]) == (f'"{email}"', '"open"')


def test_past_events_lose_what_becomes_private(cql, make_table, logged):
    table = make_table("(p int PRIMARY KEY, card text, m map<text, text>)")
    cql.execute(
        f"INSERT INTO {table} (p, card, m) VALUES (1, 'secret', {{'secret': 'secret'}}) "
        "USING TTL 9000"
    )
    config = logged(table)
    sync_table(config, table)
    digests = {row[name] for row in stored(config, table) if row["element"] for name in DIGESTS}

    rules = {"exclude": ["card"], "hash": ["m"], "hash_key": "k" * 32}
    config = logged(table, columns=rules)
    sync_table(config, table)

    rows = stored(config, table)
    assert "secret" not in repr(rows)
    assert digests.isdisjoint(row[name] for row in rows for name in DIGESTS)


def test_a_transform_cannot_be_bypassed(logged):
    with pytest.raises(UsageError, match="`changelog` cannot go with `transform`"):
        logged("shop.orders", transform="masks:apply")
