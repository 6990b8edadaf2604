"""Writes examples/sstables again, on a running sandbox: python -m examples.make_sstables DIR"""

import shutil
import sys
from pathlib import Path

from bulk_io.testing.cql import connect, temporary_keyspace
from bulk_io.testing.sandbox import Sandbox

TABLE = """CREATE TABLE shop.orders (
    customer text, id int, placed_at timestamp, status text, total decimal, items map<text, int>,
    PRIMARY KEY (customer, id))"""
INSERT = "INSERT INTO shop.orders (customer, id, placed_at, status, total, items) VALUES"
# One SSTable for each, so that a reader has to merge them.
FLUSHES = (
    (
        f"{INSERT} ('c-17', 1, '2025-03-01T09:30:00Z', 'paid', 18.50, {{'tea': 2}})",
        f"{INSERT} ('c-17', 2, '2025-03-02T14:05:00Z', 'paid', 7.00, {{'filter': 1}})",
        f"{INSERT} ('c-42', 1, '2025-03-02T18:45:00Z', 'paid', 64.90, {{'kettle': 1}})",
    ),
    (
        "UPDATE shop.orders SET status = 'shipped', items['mug'] = 1 "
        "WHERE customer = 'c-17' AND id = 1",
        "DELETE FROM shop.orders WHERE customer = 'c-17' AND id = 2",
        f"{INSERT} ('c-42', 2, '2025-03-04T08:10:00Z', 'paid', 12.00, {{'coffee': 1}})",
    ),
)


def main(sandbox: Sandbox, destination: Path) -> None:
    node, replicas = sandbox.node(1), len(sandbox.nodes)
    with (
        connect([each.address for each in sandbox.nodes]) as session,
        temporary_keyspace(sandbox, session, replicas, name="shop"),
    ):
        session.execute(TABLE)
        for statements in FLUSHES:
            for statement in statements:
                session.execute(statement)
            node.flush("shop")
        node.nodetool("snapshot", "--tag", "example", "shop")
        (table,) = node.table_directories("shop", "orders")
        shutil.rmtree(destination, ignore_errors=True)
        shutil.copytree(table / "snapshots" / "example", destination / "shop" / table.name)
        node.nodetool("clearsnapshot", "-t", "example", "shop")


if __name__ == "__main__":
    main(Sandbox(sys.argv[1]), Path(__file__).with_name("sstables"))
