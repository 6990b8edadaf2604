"""Feeds a warehouse the change sets that a sync would, from rows written in the test.

A warehouse treats keys as opaque bytes, so these stand in for Cassandra's: the token is the first
key column, an int, and the second key column, if any, is an int too. Where the first is hashed, the
token is the partitioner's own.
"""

import hmac
import uuid
from dataclasses import replace
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq

from bulk_io.ring.model import Partitioner, TokenRange
from bulk_io.schema.arrow import arrow_type
from bulk_io.schema.catalog import parse_schema
from bulk_io.sstable.keys import WHOLE_PARTITION, key_slices_schema, token_of, token_value
from pipelines.rows.target import ColumnRules, Target, TargetName, event_schema
from pipelines.warehouse.model import WHOLE_TABLE, ChangeSet, StagedFile, SyncRecord
from pipelines.warehouse.sql.names import Relations

NOW = 1_800_000_000
KEY = b"a key for the tests alone"
ORDERS = "CREATE TABLE shop.orders (p int, c int, v text, PRIMARY KEY (p, c));"
# Enough rows that a few changes stay pending under `apply: deferred`.
BALLAST = [(1000 + p, 0, "ballast") for p in range(400)]
FEW = "p < 1000"
KEY_ORDER = [("_token", "ascending"), ("_clustering_key", "ascending")]


def table(columns):
    return f"CREATE TABLE shop.orders (p int, c int, {columns}, PRIMARY KEY (p, c));"


def clustering_key(c):
    return b"\x02" + c.to_bytes(4, "big")


class Loader:
    def __init__(self, warehouse, directory, cql=ORDERS, table="shop.orders", **settings):
        self.warehouse, self.directory = warehouse, directory
        schema = parse_schema(cql).table(table)
        self.target = Target(TargetName(schema.qualified_name), schema, Partitioner.MURMUR3)
        self.set(**settings)

    def set(self, **settings):
        self.target = replace(self.target, **settings)

    def rules(self, **rules):
        self.set(columns=ColumnRules(**{"hash_key": KEY, **rules}))

    def digest(self, value):
        return hmac.digest(KEY, str(value).encode(), "sha256").hex()

    def alter(self, cql):
        self.set(source=parse_schema(cql).table(self.target.name.source))

    def batch(self, rows):
        """As a task reads it. A row is a dict, or (p, c, v)."""
        rows = [
            row if isinstance(row, dict) else dict(zip("pcv", row, strict=True)) for row in rows
        ]
        schema = self.target.source
        wanted = self.warehouse.preparation(self.target).read_columns
        columns = [
            (c.name, pa.array([row.get(c.name) for row in rows], arrow_type(c.type)))
            for c in schema.columns
            if c.name in wanted
        ]
        partitions = [row[schema.primary_key[0].name] for row in rows]
        positions = [row[schema.clustering[0].name] if schema.clustering else 0 for row in rows]
        token = key_slices_schema(self.target.partitioner).field("_token").type
        columns += [
            ("_token", pa.array(map(self._token, partitions), token)),
            ("_partition_key", pa.array([b"%d" % p for p in partitions], pa.binary())),
            ("_clustering_key", pa.array(map(clustering_key, positions), pa.binary())),
            ("_written_at", pa.array([row.get("written", 1) for row in rows], pa.int64())),
            ("_expires_at", pa.array([row.get("expires") for row in rows], pa.int64())),
            ("_expires_whole", pa.array([row.get("whole", False) for row in rows], pa.bool_())),
        ]
        return pa.record_batch([array for _, array in columns], [name for name, _ in columns])

    def prepared(self, rows):
        return self.warehouse.preparation(self.target).rows(self.batch(rows))

    def stage(self, batch):
        path = self.directory / f"{uuid.uuid4().hex}.parquet"
        pq.write_table(pa.table(batch), path)
        return StagedFile(str(path), batch.num_rows)

    def changes(self, rows=(), dirty=(), replaced=(), events=(), as_of=NOW, state=None):
        """`dirty` holds (p,), (p, c) or (p, first c, last c); staged rows need not be in it."""
        slices = [
            (
                self._token(p),
                b"%d" % p,
                *(map(clustering_key, (c[0], c[-1])) if c else WHOLE_PARTITION),
            )
            for p, *c in dirty
        ]
        schema = key_slices_schema(self.target.partitioner)
        named = [dict(zip(schema.names, one, strict=True)) for one in slices]
        logged = pa.RecordBatch.from_pylist(list(events), event_schema(self.target.partitioner))
        seal = self.warehouse.preparation(self.target).seal
        return ChangeSet(
            version=self.ledger().version,
            state=state or {},
            record=SyncRecord(uuid.uuid4().hex, "incremental", datetime.now(UTC), {"why": "test"}),
            as_of=as_of,
            rows=[self.stage(self.prepared(rows))],
            dirty=[self.stage(seal(pa.RecordBatch.from_pylist(named, schema)))],
            replaced=replaced,
            events=[self.stage(seal(logged))],
        )

    def patch(self, patches, rows=(), dirty=(), **options):
        """`patches` are dicts, whose missing columns stay as they are."""
        changes = self.changes([*patches, *rows], dirty, **options)
        keys = self.changes(dirty=[(patch["p"], patch["c"]) for patch in patches]).dirty
        return self.warehouse.apply(self.target, replace(changes, patched=keys))

    def sync(self, rows=(), dirty=(), **options):
        return self.warehouse.apply(self.target, self.changes(rows, dirty, **options))

    def load(self, rows, **options):
        return self.sync(rows, replaced=WHOLE_TABLE, **options)

    def ledger(self):
        return self.warehouse.ledger(self.target.name)

    def full_load_reason(self):
        return self.warehouse.outlook(self.target, self.ledger(), NOW).full_load_reason

    def select(self, columns="p, c, v", where="TRUE", table="public"):
        """Sorted tuples, as a user's query gives them."""
        with self.warehouse.session("test") as session:
            relation = session.name(getattr(Relations.of(self.target.name), table))
            rows = session.fetch(f"SELECT {columns} FROM {relation} WHERE {where}")
        return sorted(rows, key=lambda row: [(value is not None, value) for value in row])

    def columns(self):
        """The user's columns, in lower case."""
        with self.warehouse.session("test") as session:
            names = session.describe(Relations.of(self.target.name).public)
        return [name.lower() for name in names if not name.startswith("_")]

    def execute(self, *statements):
        """`{table}` is the table that holds the rows, and `{public}` what users query."""
        relations = Relations.of(self.target.name)
        table = relations.base if self.target.apply == "deferred" else relations.public
        with self.warehouse.session("test", writes=True) as session:
            names = {key: session.name(relation) for key, relation in vars(relations).items()}
            for sql in statements:
                session.execute(sql.format(table=session.name(table), **names))

    def name_of(self, table):
        with self.warehouse.session("test") as session:
            return session.name(getattr(Relations.of(self.target.name), table))

    def everything_stored(self):
        """Every value of every table that the target has, as one text."""
        with self.warehouse.session("test") as session:
            tables = filter(session.describe, vars(Relations.of(self.target.name)).values())
            return repr([session.fetch(f"SELECT * FROM {session.name(t)}") for t in tables])

    def holds_exactly(self, rows):
        """Compares as `ringsync verify` does. The repr tells -0.0 from 0.0, and equates NaNs."""
        preparation = self.warehouse.preparation(self.target)
        stored = pa.Table.from_batches(
            self.warehouse.rows(self.target, TokenRange()), preparation.schema
        )
        [stored] = stored.combine_chunks().to_batches()
        found, wanted = (
            _plain(preparation.comparable(side).sort_by(KEY_ORDER))
            for side in (stored, self.prepared(rows))
        )
        for name, values in wanted.items():
            assert found[name] == values, f"{name} holds {found[name]}, not {values}"

    def _token(self, p):
        if self.target.source.partition_key[0].name in self.target.columns.hash:
            p = token_of(self.target.partitioner, b"%d" % p)
        return token_value(self.target.partitioner, p)


def _plain(batch):
    def value(scalar):
        if not scalar.is_valid:
            return None
        if pa.types.is_struct(scalar.type):
            return [value(field) for field in scalar.values()]
        if pa.types.is_nested(scalar.type):
            return [value(element) for element in scalar.values]
        return scalar.value if pa.types.is_temporal(scalar.type) else repr(scalar.as_py())

    return {name: [value(scalar) for scalar in batch[name]] for name in batch.schema.names}


def event(event_id, column="v", value='"x"', written_at=1, **more):
    fields = {"key": '{"p":1}', "operation": "write", "_token": 1, **more}
    return {
        "event_id": event_id,
        "column": column,
        "value": value,
        "written_at": written_at,
    } | fields
