"""One source table, with the parts of the configuration that concern it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from bulk_io.engines import Engine
from bulk_io.errors import SchemaError, SourceError
from bulk_io.reader import Planner, TableSnapshot
from bulk_io.ring import Partitioner
from bulk_io.schema import TableSchema
from pipelines.config import Config, TableConfig
from pipelines.config.source import SourceConfig
from pipelines.rows.target import Target, TargetName
from pipelines.sync.changes.state import State
from pipelines.sync.run.staging import TableStaging
from pipelines.sync.run.stored_state import from_ledger
from pipelines.warehouse.destination import Destination, LoadsInTasks, TakesTurns
from pipelines.warehouse.factory import open_warehouse
from pipelines.warehouse.model import Ledger


@dataclass(frozen=True)
class SyncedTable:
    name: str
    """`keyspace.table`, as Cassandra stores it."""
    settings: TableConfig
    source: SourceConfig
    destination: Destination
    staging: TableStaging
    other_readers: Callable[[], list[SyncedTable]] = field(default=list, compare=False, repr=False)
    """The configuration's other tables that have `changelog: every_write`."""

    @classmethod
    def of(cls, config: Config, name: str) -> SyncedTable:
        """As in CQL, `Shop.Orders` may stand for `shop.orders`. Only then is the source asked."""
        if name != name.lower():
            with suppress(SourceError, SchemaError):  # Whoever reads the table says what is wrong.
                found = config.source.open().schema(name).qualified_name
                name = found if found.lower() == name.lower() else name
        destination, staging = open_warehouse(config.warehouse), TableStaging.of(config, name)
        return cls(
            name,
            config.table(name),
            config.source,
            destination,
            staging,
            partial(_other_readers, config, name),
        )

    def waiting(self, seconds: float) -> SyncedTable:
        """It then also waits that long for a warehouse that another program has to itself."""
        if not isinstance(self.destination, TakesTurns):
            return self
        return replace(self, destination=self.destination.waiting(seconds))

    def on(self, engine_for: Callable[[int], Engine]) -> SyncedTable:
        """A destination that loads in tasks then runs them there."""
        if not isinstance(self.destination, LoadsInTasks):
            return self
        return replace(self, destination=self.destination.on(engine_for))

    @property
    def target_name(self) -> TargetName:
        return TargetName.of(self.settings, self.name)

    def target(
        self, schema: TableSchema, partitioner: Partitioner, held: tuple[str, ...] = ()
    ) -> Target:
        """Under the name that the ledger was read by, even if a schema file names no keyspace."""
        return Target.of(self.settings, self.name, schema, partitioner, held)

    def ledger(self) -> Ledger:
        return self.destination.ledger(self.target_name)

    def state(self, ledger: Ledger | None) -> State | None:
        return (
            from_ledger(ledger.state, self.staging.state_folder)
            if ledger and ledger.state
            else None
        )

    def planner(self, snapshot: TableSnapshot, **options: Any) -> Planner:
        level, datacenter = self.source.consistency, self.source.datacenter
        return Planner(snapshot, consistency=level, datacenter=datacenter, **options)


def _other_readers(config: Config, besides: str) -> list[SyncedTable]:
    entries = [entry for entry in config.tables if entry.logs_every_write]
    names = [entry.name for entry in entries if not entry.is_pattern]
    if len(names) < len(entries):
        names += filter(config.by_pattern, config.source.open().tables())
    tables = (SyncedTable.of(config, n) for n in names if config.table(n).logs_every_write)
    return [table for table in tables if table.name != besides]
