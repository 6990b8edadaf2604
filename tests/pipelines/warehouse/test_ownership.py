"""A sync changes only the tables that ringsync made, and knows them without a ledger too."""

import re

import duckdb
import pytest

from bulk_io.errors import UsageError
from tests.pipelines.warehouse.test_stored_ledger import CQL, DUMP
from tests.support.loading import ORDERS, event

ROWS = [(1, 0, "a"), (2, 0, "b")]
OLD = ORDERS.replace("shop.orders", "shop.old")


@pytest.mark.parametrize(
    "archive",
    ["CREATE TABLE {old} AS SELECT * FROM {public}", "ALTER TABLE {public} RENAME TO {bare}"],
)
def test_an_archive_is_not_emptied(plain_loader, archive):
    orders, old = plain_loader(), plain_loader(OLD, "shop.old")
    orders.load(ROWS)
    with orders.warehouse.session("test") as session:
        is_duckdb = session.dialect.name == "DuckDB"
    name = "shop.shop.old" if is_duckdb else "shop.old"
    is_duckdb |= session.dialect.name == "Iceberg"  # Its statements run there.
    orders.execute(archive.replace("{old}", name).replace("{bare}", "old" if is_duckdb else name))

    for attempt in (old.full_load_reason, lambda: old.load([])):
        with pytest.raises(UsageError, match=r"already has a table shop\.old that does not come"):
            attempt()
    assert old.select() == ROWS


@pytest.mark.parametrize("changelog", [True, False])
def test_a_copy_of_a_changelog_is_not_changed(local_loader, changelog):
    orders = local_loader(changelog=True)
    orders.load(ROWS, events=[event("e")])
    old = local_loader(OLD, "shop.old", changelog=changelog)
    old.execute("CREATE TABLE {changelog} AS SELECT * FROM " + orders.name_of("changelog"))
    old.rules(exclude=("v",))
    with pytest.raises(UsageError, match="old__changes that does not come from it"):
        old.load([])
    assert old.select("event_id", table="changelog") == [("e",)]


def test_a_table_is_known_without_ledger_or_history(loader):
    orders = loader(mode="retain", changelog=True, quarantine=True)
    orders.load(ROWS, events=[event("e")])
    orders.execute("DROP TABLE {ledger}", "DROP TABLE _ringsync.history")
    assert orders.load(ROWS[:1]).deleted == 1
    assert orders.select("p, _deleted_at IS NULL") == [(1, True), (2, False)]


def test_a_restored_table_is_marked_again(local_loader):
    orders = local_loader()
    orders.load(ROWS)
    orders.execute("CREATE OR REPLACE TABLE {public} AS SELECT * FROM {public} WHERE p = 1")
    orders.load(ROWS)
    orders.execute("DROP SCHEMA _ringsync CASCADE")
    assert orders.load(ROWS).unchanged == 2


@pytest.mark.sql_only
def test_the_statement_in_the_message_hands_a_table_over(local_loader):
    orders = local_loader()
    orders.load(ROWS)
    orders.execute("COMMENT ON COLUMN {public}._token IS NULL", "DROP SCHEMA _ringsync CASCADE")
    with pytest.raises(UsageError) as refusal:
        orders.load(ROWS)
    orders.execute(re.search("COMMENT ON .*", str(refusal.value))[0])
    assert orders.load(ROWS).unchanged == 2


@pytest.mark.sql_only
def test_tables_of_format_1_are_known_by_their_history_and_then_marked(local_loader):
    orders = local_loader(CQL, "format_1.orders")
    with duckdb.connect(orders.warehouse.path) as connection:
        connection.execute(DUMP.read_text())
    orders.execute("DROP TABLE {ledger}")
    assert orders.load([]).deleted == 2
    orders.execute("DROP SCHEMA _ringsync CASCADE")
    assert orders.load([]).version == 1
