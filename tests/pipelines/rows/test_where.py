"""`where`: its syntax and meaning, and tables that follow it as rows move in and out."""

import json
import time
from random import Random

import duckdb
import pyarrow as pa
import pytest

from bulk_io.errors import UsageError
from bulk_io.schema.catalog import parse_schema
from pipelines.rows.row_filter import RowFilter
from pipelines.sync.verify import verify_table
from pipelines.warehouse.factory import open_warehouse
from tests.support.commit_log import snowflake_section
from tests.support.syncing import sleep_until

ID = "195edda7-038b-417c-99c9-8f001c637e68"
SCHEMA = parse_schema(
    'CREATE TABLE k.t (p int PRIMARY KEY, n int, t text, "Is On" boolean, d decimal, f double, '
    "id uuid, ip inet, at timestamp, b blob, l list<int>, notes text);"
).table("k.t")


def kept(where, **columns):
    rows = pa.record_batch(columns)
    return [n for n, keeps in enumerate(RowFilter(where, SCHEMA).keeps(rows).to_pylist()) if keeps]


def random_condition(random, depth=3):
    if depth and random.random() < 0.7:
        left, right = (random_condition(random, depth - 1) for _ in range(2))
        return random.choice(["NOT ({})", "{} AND {}", "{} or {}", "({} OR {})"]).format(
            left, right
        )
    return random.choice(
        [
            f"n {random.choice(['=', '!=', '<>', '<', '<=', '>', '>='])} {random.randrange(-1, 3)}",
            f"n {random.choice(['', 'NOT'])} IN (0, 2)",
            f"n {random.choice(['', 'not'])} BETWEEN 0 AND 1",
            f"t IS {random.choice(['', 'NOT'])} NULL",
            f"t {random.choice(['', 'NOT'])} LIKE 'a_%'",
            "t = 'it''s'",
            '"Is On"',
            'NOT "Is On" = FALSE',
        ]
    )


def test_it_keeps_the_rows_that_sql_keeps():
    random = Random(1)
    columns = {
        "n": pa.array(random.choices([None, -1, 0, 1, 2], k=60), "int32"),
        "t": random.choices([None, "", "a", "ab", "it's"], k=60),
        "Is On": random.choices([None, True, False], k=60),
    }
    with duckdb.connect() as connection:
        rows = connection.from_arrow(pa.table(columns | {"row": range(60)}))
        for where in (random_condition(random) for _ in range(200)):
            expected = sorted(row for (row,) in rows.filter(where).project("row").fetchall())
            assert kept(where, **columns) == expected, where


@pytest.mark.parametrize(
    ("where", "column", "values", "expected"),
    [
        ("d > 999.97", "d", ["999.970", "1499.99", "1E+3", "", None, "1E+400"], [1, 2, 5]),
        ("d > 0.1", "d", ["0.1000000000000000000000001", "0.0999999999999999999999999"], [0]),
        ("d NOT IN (1.5, 0)", "d", ["1.50", "1E-400", "0", None], [1]),
        ("F in (0, 1)", "f", [-0.0, float("nan"), 1.0], [0, 2]),
        (f"id = {ID.upper()}", "id", [ID, None], [0]),
        ("ip = '0:0:0:0:0:0:0:1'", "ip", ["::1", "10.0.0.1"], [0]),
        ("at >= '1970-01-02'", "at", pa.array([0, 86_400_000], pa.timestamp("ms", "UTC")), [1]),
        ("at = 86400000", "at", pa.array([0, 86_400_000], pa.timestamp("ms", "UTC")), [1]),
        ("b = 0xCAFE", "b", [b"\xca\xfe", b""], [0]),
        ("l is null", "l", [[1], None], [1]),
        ("not notes = 'x; DROP TABLE t --'", "notes", ["x; DROP TABLE t --", "x"], [1]),
    ],
)
def test_constants_are_compared_as_their_column_s_type(where, column, values, expected):
    assert kept(where, **{column: values}) == expected


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("at > now()", "from character 6"),
        ('t = "eu"', "single quotes"),
        ("t = \u2018eu\u2019", "straight"),
        ("t = NULL", "IS NULL"),
        ("n = 1; SELECT 1", "from character 6"),
        ("regoin = 'eu'", "no column 'regoin'"),
        ("n = 'many'", "constant that is no int"),
        ("d = 'NaN'", "constant that is no decimal"),
        (f"id > {ID}", "only =, != and IN"),
        ("t", "only a boolean can stand alone"),
        ("t IN ('a', TRUE)", "need single quotes"),
        ("l = 1", "only IS NULL"),
        ("n LIKE '1%'", "LIKE needs text"),
    ],
)
def test_a_wrong_condition_is_named(where, message):
    with pytest.raises((UsageError, ValueError), match=message):
        RowFilter(where, SCHEMA)


def test_a_filter_on_the_partition_key_fetches_only_those_partitions(ring_table):
    table = ring_table(5, 4)
    table.write([(p, 0) for p in range(6000)], length=200)
    whole = table.sync(table.copy(name="whole")).fetched.bytes
    copy = table.copy({"name": table.name, "where": "(p IN (7, 8) OR p = 9) AND c = 0"})
    for columns in ("ab", "a"):
        assert copy.sync().extraction.fetched.bytes < whole / 10
        assert copy.select("p,c,a,b") == [
            r for r in table.rows() if r[:2] in {(7, 0), (8, 0), (9, 0)}
        ]
        table.write([(p, c) for p in range(6000) for c in (0, 1)], columns, length=200)
    copy.sync()
    assert verify_table(copy.config, table.name).ok


def test_a_changed_condition_reloads_and_may_test_a_private_column(files_copy):
    columns = {"exclude": ["status"]}
    copy = files_copy({"name": "shop.orders", "where": "status = 'paid'", "columns": columns})
    copy.sync()
    assert copy.select("customer,id") == [("c-42", 1), ("c-42", 2)]
    assert "status" not in copy.rows().column_names
    assert b"paid" not in copy.config.warehouse.duckdb.read_bytes()
    copy.configure(tables=[{"name": "shop.orders", "where": "total > 15", "columns": columns}])
    assert copy.sync().extraction.reasons == ("`where` changed",)
    assert copy.select("customer,id") == [("c-17", 1), ("c-42", 1)]


STATEMENTS = [
    "INSERT INTO @ (p,c,r,v) VALUES ({p},{c},'{r}',{v})",
    "UPDATE @ SET v={v} WHERE p={p} AND c={c}",
    "UPDATE @ SET r='{r}' WHERE p={p} AND c={c}",
    "UPDATE @ SET s={c} WHERE p={p}",
    "DELETE r FROM @ WHERE p={p} AND c={c}",
    "DELETE FROM @ WHERE p={p} AND c={c}",
    "DELETE FROM @ WHERE p={p} AND c>{c}",
]
CONDITIONS = {
    "r = 'eu'": lambda p, c, r, s: r == "eu",
    "p != 1 AND c < 2": lambda p, c, r, s: p != 1 and c is not None and c < 2,
    "r IS NULL OR s = 1": lambda p, c, r, s: r is None or s == 1,
}


def test_rows_move_in_and_out(new_table, targets, sandbox, cql):
    table = new_table("p int, c int, r text, s int STATIC, v int, PRIMARY KEY (p, c)")
    plain = new_table("p int, c int, r text, s int, v int, PRIMARY KEY (p, c)")
    random, copies = (
        Random(2),
        list(
            zip(
                targets(table, iceberg=["iceberg"]),
                [*CONDITIONS, "r = 'eu'", "r IS NULL OR s = 1"],
                strict=True,
            )
        ),
    )
    for copy, where in copies:
        [entry] = copy.settings["tables"]
        other = entry | {"name": plain, "into": f"{entry['into']}_plain"}
        copy.configure(tables=[each | {"where": where} for each in (entry, other)])
    for hour in range(4):
        for statement in random.choices(STATEMENTS, [4, 4, 4, 1, 1, 1, 0.5], k=25):
            draws = {"p": random.randrange(4), "c": random.randrange(3), "v": random.randrange(99)}
            text = statement.format(r=random.choice(["eu", "us"]), **draws)
            for name in [table] if "SET s=" in text else [table, plain]:
                cql.execute(text.replace("@", name))
        if hour == 2:
            sandbox.compact(*table.split("."))
        for name in (table, plain):
            rows = list(map(tuple, cql.execute(f"SELECT p, c, r, s, v FROM {name}")))
            for copy, where in copies:
                copy.sync(name)
                expected = sorted((row for row in rows if CONDITIONS[where](*row[:4])), key=repr)
                assert copy.select("p,c,r,s,v", name) == expected, where
                assert name == plain or 0 < len(expected) < len(rows)
    assert verify_table(copies[0][0].config, table, sample=20).ok


def test_a_ttl_takes_one_row_out_and_brings_another_in(new_table, copy_of, cql):
    table = new_table("p int PRIMARY KEY, r text")
    copies = [copy_of({"name": table, "where": where}) for where in ("r = 'eu'", "r IS NULL")]
    cql.execute(f"INSERT INTO {table} (p) VALUES (1)")
    cql.execute(f"UPDATE {table} USING TTL 4 SET r = 'eu' WHERE p = 1")
    over = time.time() + 5
    for expected in ([[(1,)], []], [[], [(1,)]]):
        for copy in copies:
            copy.sync()
        assert [copy.select("p") for copy in copies] == expected
        sleep_until(over)


@pytest.mark.parametrize("kind", ["duckdb", "snowflake"])
def test_the_changelog_has_only_matching_rows(
    kind, request, new_table, copy_of, cql, mounted_locations
):
    table = new_table("p int, c int, r text, v text, PRIMARY KEY (p, c)")
    settings = {"source": {"backups": mounted_locations}}
    if kind == "snowflake":
        settings["warehouse"] = snowflake_section(request.getfixturevalue("snowflake_settings"))
    wheres = {"by_value": "r = 'eu'", "by_key": "p = 1 AND c >= 2"}
    copies = [
        copy_of(
            {"name": table, "into": f"log.{name}", "changelog": True, "where": where}, **settings
        )
        for name, where in wheres.items()
    ]

    def logged(*statements):
        for statement in statements:
            cql.execute(statement.replace("@", table))
        found = []
        for copy, name in zip(copies, wheres, strict=True):
            assert copy.sync().gaps == ()
            batches = open_warehouse(copy.config.warehouse).query(
                f"SELECT * FROM log.{name}__changes"
            )
            rows = [
                {k.lower(): v for k, v in row.items()} for b in batches for row in b.to_pylist()
            ]
            found.append(
                {(*json.loads(e["key"]).values(), e["value"] or e["operation"]) for e in rows}
            )
        return found

    insert = "INSERT INTO @ (p,c,r,v) VALUES ({},{},'{}','{}')".format
    by_value, by_key = logged(
        insert(1, 1, "eu", "a"), insert(1, 2, "us", "b"), insert(2, 2, "us", "c")
    )
    assert by_value == {(1, 1, "insert"), (1, 1, '"eu"'), (1, 1, '"a"')}
    assert by_key == {(1, 2, "insert"), (1, 2, '"us"'), (1, 2, '"b"')}
    later = logged(
        "UPDATE @ SET r = 'us', v = 'outside' WHERE p = 1 AND c = 1",
        "UPDATE @ SET r = 'eu' WHERE p = 2 AND c = 2",
        "DELETE FROM @ WHERE p = 3",
    )
    assert later == [by_value | {(1, 1, '"us"'), (2, 2, '"eu"')}, by_key]
    last = logged("DELETE FROM @ WHERE p IN (1, 2)")
    assert last == [later[0] | {(2, "delete_partition")}, by_key | {(1, "delete_partition")}]
