"""Random histories of the model cluster, synced through the real planner into a model warehouse.

What the steps around the planner must do is a method here, so that a test can take it out.
"""

import json
from dataclasses import dataclass
from random import Random

from bulk_io.ring.model import Partitioner, TokenRange
from bulk_io.ring.ranges import contains
from pipelines.sync.listing import BackupListing, Delta, Listing, NodeListing
from pipelines.sync.plan import Request, plan_sync
from pipelines.sync.shape import Shape
from pipelines.sync.state import DataFile, State
from tests.sync.model_cluster import (
    PARTITIONS,
    RANGE_OF,
    RANGES,
    ROWS,
    Cluster,
    merge,
    select,
)

EVENTS = [
    "write_static", "write_expiring", "delete", "import_files", "add_files_while_stopped",
    "flush", "compact", "repair", "ship", "toggle_backups", "expire_snapshots", "outage",
    "restart", "restore", "truncate", "recreate", "alter", "move",
]  # fmt: skip
COMMON = {"delete", "compact", "outage"}
EVERY_SLOT = (*ROWS, None)


class WrongRowsError(Exception):
    pass


@dataclass
class Pending:
    """A run that has staged its changes."""

    number: int
    version: int
    state: State
    expired_by: int
    dirty: set
    rows: dict
    promised: dict


class History:
    def __init__(self, seed):
        self.random = random = Random(seed)
        self.cluster = Cluster(random)
        self.with_backups = random.random() < 0.5
        self.tells_restarts = random.random() < 0.9
        # Each history uses a few kinds of event, which reaches rare combinations much sooner.
        kinds = [e for e in EVENTS if random.random() < (0.7 if e in COMMON else 0.25)]
        self.events = ["write", "write", *kinds, *(e for e in kinds if e in COMMON)]
        self.events += [random.choice(EVENTS)] * random.choice([0, 4])
        self.shippers_late = random.choice([0, 0.1, 0.8])
        self.racing = random.choice([0, 0.2, 0.5])
        self.reloading = random.choice([0, 0, 0.4])
        self.rows, self.version, self.state = {}, 0, None
        self.stalled, self.newest = [], None
        self.checked = 0
        self.plans = []

    def play(self):
        for _ in range(12):
            for _ in range(self.random.randint(0, 5)):
                self.happen()
            if run := self.start():
                fate = self.random.random()
                if fate < 0.1:
                    self.stalled.append(run)
                elif fate > 0.15:  # else it crashes before its commit
                    self.commit(run)
            if self.stalled and self.random.random() < 0.5:
                self.commit(self.stalled.pop())
        return self

    def happen(self):
        self.cluster.now += self.random.choice([0, 1])
        getattr(self.cluster, self.random.choice(self.events))()

    def race(self):
        while self.random.random() < self.racing:
            self.happen()
            if self.random.random() < 0.5:
                self.cluster.flush()

    def start(self):
        cluster = self.cluster
        version, old = self.version, self.state and State.from_json(json.loads(self.state))
        number, as_of = next(cluster.numbers), cluster.now
        promised = cluster.agreed(as_of)
        cluster.touched.clear()
        listed = {file for node in cluster.nodes.values() for file in node.shipped}
        replicas, owned, shape = list(cluster.replicas), cluster.owned(), self.shape()
        dropped_at = cluster.dropped_at

        taken = {}
        for name in owned:
            self.race()
            if cluster.nodes[name].up and (files := self.snapshot(name, str(number))) is not None:
                taken[name] = files, cluster.nodes[name].starts
        self.race()
        if self.changed_meanwhile(replicas, shape):
            return None
        if any(sum(name in taken for name in names) < 2 for names in replicas):
            return None

        readable = {}
        nodes = {
            name: self.list_node(name, *taken[name], old, listed, readable.setdefault(name, {}))
            for name in taken
        }
        listing = Listing(
            str(number), as_of, shape, Partitioner.MURMUR3, cluster.gc_grace, "QUORUM", owned, nodes
        )
        plan = plan_sync(old, listing, self.request())
        self.plans.append(plan)

        dirty = {
            (partition, slot)
            for partition in PARTITIONS
            if any(contains(tokens, partition) for tokens in plan.replaced)
            for slot in EVERY_SLOT
        }
        after = cluster.agreed(as_of) if self.racing else promised
        promised = {
            partition: rows
            for partition, rows in promised.items()
            if partition not in cluster.touched
            and after.get(partition) == rows
            and (plan.kind != "reload" or (partition, None) in dirty)
        }
        if plan.kind == "incremental":
            dirty |= self.expired(as_of)
        for name, files in plan.changed.items():
            for file in files:
                for partition, slot in readable[name].get(file.id, ()):
                    if name in replicas[RANGE_OF[partition]]:
                        dirty |= self.keys_of(partition, slot)

        rows = {}
        for partition in {partition for partition, _ in dirty}:
            names = self.merged([name for name in replicas[RANGE_OF[partition]] if name in taken])
            cells = merge(file.cells for name in names for file in taken[name][0])
            for slot, row in select(cells, partition, as_of, dropped_at).items():
                if (partition, slot) in dirty:
                    rows[partition, slot] = row
        return Pending(number, version, plan.state, plan.expired_by, dirty, rows, promised)

    def commit(self, run):
        if self.fenced(run):
            return
        self.rows = {
            key: row
            for key, row in self.rows.items()
            if key not in run.dirty and not (row.expires_whole and row.expires <= run.expired_by)
        } | run.rows
        self.version += 1
        self.state = json.dumps(run.state.to_json())
        if self.random.random() < 0.9:  # else it crashes before its cleanup
            for node in self.cluster.nodes.values():
                if node.up:
                    node.snapshots = {
                        name: files
                        for name, files in node.snapshots.items()
                        if name == run.state.snapshot
                    }
        if self.newest is None or run.number > self.newest.number:
            self.newest = run
        for partition, expected in self.newest.promised.items():
            self.checked += 1
            found = {slot: row for (p, slot), row in self.rows.items() if p == partition}
            if found != expected:
                raise WrongRowsError(f"partition {partition}: {found} instead of {expected}")

    def list_node(self, name, files, starts, old, listed, readable):
        node, cursor = self.cluster.nodes[name], old and old.cursors.get(name)
        known = {file.id for file in cursor.files} if cursor else set()
        earlier = node.snapshots.get(cursor.snapshot, ()) if cursor else ()
        backups = None
        if self.with_backups:
            doubt = self.wait_for_marker(node)
            consumed = (cursor and cursor.backups) or frozenset()
            shipped = {str(file.fingerprint): file for file in node.shipped}
            deltas = tuple(
                Delta(identity, self.describe(file), file in listed, file.log)
                for identity, file in shipped.items()
                if identity not in consumed
            )
            backups = BackupListing(deltas, consumed & set(shipped), doubt)
        readable |= {self.identify(file): file.cells for file in (*node.shipped, *earlier, *files)}
        return NodeListing(
            address=name,
            files=tuple(map(self.describe, files)),
            started=str(starts) if self.tells_restarts else None,
            log=sum((file.log for file in files if self.identify(file) not in known), ()),
            recoverable=self.recoverable(known, earlier),
            backups=backups,
        )

    def describe(self, file):
        tokens = [partition for partition, _ in file.cells] or [0]
        return DataFile(self.identify(file), 1, TokenRange(min(tokens) - 1, max(tokens)))

    def shape(self):
        cluster = self.cluster
        columns = {f"v{index}": "int" for index in range(cluster.added_columns + 1)}
        return Shape(str(cluster.table_id), "(p), c", columns, {"v0": cluster.dropped_at})

    def request(self):
        if self.random.random() < self.reloading:
            return Request(reload=tuple(self.random.sample(RANGES, self.random.randint(1, 2))))
        return Request(full="asked for" if self.random.random() < 0.02 else None)

    def snapshot(self, name, tag):
        node = self.cluster.nodes[name]
        self.cluster.flush(node)
        if self.random.random() < 0.03:
            return self.half_made(node.files[: len(node.files) // 2])
        node.snapshots[tag] = list(node.files)
        return node.snapshots[tag]

    def wait_for_marker(self, node):
        if self.random.random() < self.shippers_late:
            return "no marker came"
        self.cluster.ship(node)
        return None

    def fenced(self, run):
        return run.version != self.version

    def half_made(self, files):
        return None

    def changed_meanwhile(self, replicas, shape):
        return (replicas, shape) != (self.cluster.replicas, self.shape())

    def identify(self, file):
        return f"{file.generation}:{file.fingerprint}"

    def recoverable(self, known, earlier):
        return frozenset(known & set(map(self.identify, earlier)))

    def merged(self, names):
        return names

    def keys_of(self, partition, slot):
        return {(partition, each) for each in ((slot, None) if slot in ROWS else EVERY_SLOT)}

    def expired(self, as_of):
        return {
            key
            for (partition, slot), row in self.rows.items()
            if row.expires <= as_of and not row.expires_whole
            for key in self.keys_of(partition, slot)
        }
