"""Tables whose writes reach cdc_raw, and copies that follow them."""

import itertools
import threading
from contextlib import ExitStack, closing, contextmanager

import pytest

from bulk_io.backups import Shipper
from bulk_io.commitlog import free, mounted_segments
from bulk_io.testing.cql import temporary_keyspace
from bulk_io.testing.process import wait_until
from pipelines.rows.target import TargetName
from pipelines.warehouse.sql.names import Relations

SYNC_PERIOD = {"sync_period": "1s"}
_numbers = itertools.count()


@pytest.fixture
def logged(exclusive_sandbox, cql):
    """Creates a table with `cdc`. The nodes' cdc_raw has nothing from earlier tests."""
    with temporary_keyspace(exclusive_sandbox, cql, 3, durable=True) as keyspace:

        def create(columns="p int PRIMARY KEY, v text", *, cdc=True):
            name = f"{keyspace}.t{next(_numbers)}"
            cql.execute(f"CREATE TABLE {name} ({columns}) WITH cdc = {cdc}")
            return name

        create.keyspace = keyspace
        for node in exclusive_sandbox.nodes:
            delete_finished_segments(node)
        yield create


def finish_segments(sandbox, cql, keyspace):
    """Dropping a table makes each node begin a new segment."""
    cql.execute(f"CREATE TABLE {keyspace}.passing (p int PRIMARY KEY)")
    cql.execute(f"DROP TABLE {keyspace}.passing")
    logs = lambda: (mounted_segments(node.cdc_directory) for node in sandbox.nodes)  # noqa: E731
    wait_until(
        lambda: all(log.segments and log.segments[-1].is_finished for log in logs()),
        "the segments are finished",
    )


def delete_finished_segments(node):
    for segment in mounted_segments(node.cdc_directory).segments:
        if segment.is_finished:
            free(node.cdc_directory, segment)


@contextmanager
def shipping_segments(nodes, destination):
    stop = threading.Event()

    def ship(shippers):
        while not stop.is_set():
            failures.extend(failure for each in shippers for failure in each.ship().failures)
            stop.wait(0.1)

    with ExitStack() as stack:
        shippers = [
            Shipper(n.data_directories, str(destination), lambda _: False, None, n.cdc_directory)
            for n in nodes
        ]
        failures = [
            f for each in shippers for f in stack.enter_context(closing(each)).ship().failures
        ]
        (thread := threading.Thread(target=ship, args=[shippers])).start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
    assert failures == []


def events_of(copy, table=None):
    """The changelog's rows as dicts, in the order of their write times."""
    table, warehouse = table or copy.table, copy.warehouse
    changelog = Relations.of(TargetName.of(copy.config.table(table), table)).changelog
    with warehouse.session("test") as session:
        rows = session.records(changelog, "TRUE")
    return sorted(rows, key=lambda row: row["written_at"])


def snowflake_section(settings):
    return {"snowflake": {key: str(value) for key, value in settings.items() if value}}
