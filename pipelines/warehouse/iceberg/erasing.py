"""Removes partitions from the files themselves, and keeps the record in `_ringsync.erased`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.schema import Schema

from bulk_io.engines import Engine
from bulk_io.ring import TokenRange
from pipelines.rows.erasures import Erasure
from pipelines.rows.layout import Layout, own_columns
from pipelines.rows.target import TargetName
from pipelines.rows.values import mask
from pipelines.warehouse.errors import WarehouseUnavailableError
from pipelines.warehouse.forgetting.erase import (
    ERASED,
    ERASED_FIELDS,
    erase_partitions,
    unreached_target,
)
from pipelines.warehouse.iceberg.files.errors import ConflictError
from pipelines.warehouse.iceberg.files.reading import RowGroup
from pipelines.warehouse.iceberg.files.types import evolved, stored_types
from pipelines.warehouse.iceberg.merging.choosing import Choice, near, pick
from pipelines.warehouse.iceberg.merging.settling import settle
from pipelines.warehouse.iceberg.tables import ledgers
from pipelines.warehouse.iceberg.tables.catalog import Lake
from pipelines.warehouse.iceberg.tables.table import FileChanges
from pipelines.warehouse.iceberg.tables.target_tables import (
    TargetTables,
    despite_conflicts,
    is_marked,
)
from pipelines.warehouse.iceberg.tables.tidying import deletes_files
from pipelines.warehouse.model import Applied, ChangeSet, ErasedPartitions, Erasing, Remnant
from pipelines.warehouse.sql.dialect import ICEBERG
from pipelines.warehouse.sql.ledger import fence_lost
from pipelines.warehouse.sql.modes import count_rows

if TYPE_CHECKING:
    from pipelines.warehouse.iceberg.merging.workspace import Workspace


def read_erasures(lake: Lake, name: TargetName) -> list[Erasure]:
    return _as_erasures(_recorded(lake, name))


class Eraser:
    def __init__(
        self,
        lake: Lake,
        layout: Layout,
        changes: ChangeSet,
        erased: ErasedPartitions,
        engine_for: Callable[[int], Engine],
    ) -> None:
        self._lake, self._layout, self._changes = lake, layout, changes
        self._erased, self._engine_for = erased, engine_for
        self._removed: dict[str, int] = {}

    def erase(self) -> Erasing:
        """From the target, and then from each earlier one."""
        name, unreached = self._layout.target.name, list[Remnant]()
        now = TargetTables(self._lake, name).stored
        if not (now.layout and now.version == self._changes.version):
            raise fence_lost(name, self._changes)
        for each in targets_of(self._lake, name):
            tables = TargetTables.whole(self._lake, each)
            if (record := tables.stored.layout) and record.has_keys_like(now.layout):
                despite_conflicts()(self._erase_from, each, tables.stored.version)
            else:
                unreached += [unreached_target(t.relation) for t in tables.tables.values()]
        return Erasing(self._removed, unreached)

    def _erase_from(self, name: TargetName, version: int) -> None:
        tables = TargetTables.whole(self._lake, name)
        stored, changes = tables.stored, self._changes
        is_repeat = stored.ledger.run_id == changes.record.run_id
        if not (stored.layout and stored.layout.left and (is_repeat or stored.version == version)):
            raise fence_lost(name, changes)
        state = changes.state if name == self._layout.target.name else stored.state
        changes = replace(changes, version=stored.version, state=state or {})
        layout = replace(self._layout, target=replace(self._layout.target, name=name))
        from pipelines.warehouse.iceberg.merging.workspace import open_workspace  # It needs DuckDB.

        with open_workspace(name.source) as session:
            holding, known = self._fill(session, tables), self._fill_erasures(session, name)
            before = count_rows(session, name, stored.layout.mode)
            done = erase_partitions(session, layout, changes, self._erased)
            session.execute("COMMIT")
            after = count_rows(session, name, stored.layout.mode)
            self._record(session, known)
            settled = {}
            for role, table in tables.tables.items():
                files, deletes = table.files(stored.version), session.deleted(table.relation)
                # Rows that were deleted earlier are still in their files.
                worn = {f.location for f in files.files if f.deletes and f.location in holding}
                settled[role] = settle(files, deletes, self._engine_for, worn | deletes.keys())
        left = stored.layout.left.model_copy(
            update={"live_rows": stored.live_rows + after[0] - before[0]}
        )
        stored = stored.amended(
            layout=stored.layout.model_copy(update={"left": left}),
            refused=stored.refused + after[1] - before[1],
        )
        tables.amend(stored.advanced(changes, Applied(stored.version + 1), changes.gaps), settled)
        self._removed = done.removed | self._removed  # A repeat finds fewer.
        tables.publish()
        if any(not _has_taken(tables, role, each) for role, each in settled.items()):
            raise ConflictError(f"{name.source}: another engine kept compacting. Erase again.")

    def _fill(self, session: Workspace, tables: TargetTables) -> set[str]:
        """Gives the files that may hold any of the partitions, in deleted rows too."""
        name, ledger, holding = tables.name, tables.stored.ledger, set[str]()
        tokens = self._erased.stored["_token"].combine_chunks()

        def choose(group: RowGroup) -> Choice:
            if not near(self._erased.stored, group).num_rows:
                return Choice(np.zeros(group.rows, np.bool_))
            found = mask(pc.or_(pc.is_in(group["_token"], tokens), group["_token"].is_null()))
            if found.any():
                holding.add(group.location)
                found &= group.of_source(name)
            return Choice(found, needs_values=False)

        assert ledger.layout is not None
        unmeasured = ledger.layout.model_copy(update={"left": None, "tables": [*tables.tables]})
        session.add_ledgers(name, replace(ledger, layout=unmeasured), ())
        needed = ["key", "written_at", "_refused_column", name.tenant_column]
        for table in tables.tables.values():
            session.add_table(table.relation, table.schema)
            stored = table.files(0)
            session.fill(table.relation, stored, pick(stored, choose, TokenRange(), needed))
        return holding

    def _fill_erasures(self, session: Workspace, name: TargetName) -> set[Erasure]:
        session.create_table(ERASED, ERASED_FIELDS)
        if earlier := _recorded(self._lake, name):
            session.insert(ERASED, earlier)
        return set(_as_erasures(earlier))

    def _record(self, session: Workspace, known: set[Erasure]) -> None:
        """Before the rows go, so that their events cannot come back if the run dies in between."""
        rows = pa.Table.from_batches(session.stream(f"SELECT * FROM {session.name(ERASED)}"))
        is_new = [erasure not in known for erasure in _as_erasures(rows)]
        if any(is_new):
            columns = stored_types(own_columns(ERASED_FIELDS.items(), ICEBERG))
            schema = evolved(Schema(), 0, columns)
            table = self._lake.find(ERASED) or self._lake.create(ERASED, schema, {})
            table.append(rows.filter(is_new).cast(pa.schema(columns)))


def scrub(lake: Lake, name: TargetName) -> list[Remnant]:
    """Earlier snapshots hold the rows, and earlier manifests the bounds of their columns."""
    remnants = []
    for each in targets_of(lake, name):
        tables = despite_conflicts()(_with_fresh_manifests, lake, each)
        if problems := list(tables.tidy(sweeps=True, keeps_past=False)):
            raise WarehouseUnavailableError(
                f"{name.source}: the rows are deleted, but earlier snapshots may still hold them. "
                f"Erase again.\n  {problems[0]}"
            )
        for table in tables.tables.values():
            if not deletes_files(table):
                until = "you expire them. Its gc.enabled is false"
                remnants.append(Remnant(f"earlier snapshots of {table.relation}", until))
            elif named := sorted(table.raw.metadata.refs.keys() - {"main"}):
                place = f"the tags and branches of {table.relation} ({', '.join(named)})"
                remnants.append(Remnant(place, "you drop them, and a sync expires their snapshots"))
    copies = "versions that the storage keeps of deleted files, and the files of dropped tables"
    return [*remnants, Remnant(copies, "you remove them")]


def targets_of(lake: Lake, name: TargetName) -> Iterator[TargetName]:
    """This one, and then those that the source was loaded into under another `into`."""
    yield name
    for relation, table in lake.tables():
        is_other = str(relation).lower() != (name.into or name.source).lower()
        is_ours = is_marked(table.properties, relation)
        if is_other and is_ours and name.source in ledgers.versions(table.properties):
            shared = TargetName(name.source, str(relation), tenant_column="any")
            record = ledgers.read_ledger(table.properties, shared).layout
            yield replace(shared, tenant_column=record.tenant_column if record else None)


def _with_fresh_manifests(lake: Lake, name: TargetName) -> TargetTables:
    tables = TargetTables.whole(lake, name)
    stored = tables.stored
    tables.amend(stored, afresh=True)
    for role, table in tables.tables.items():
        if role != "public" and table.has_snapshot:
            tables.tables[role] = table.commit(stored.version, FileChanges(), {}, afresh=True)
    return tables


def _has_taken(tables: TargetTables, role: str, changes: FileChanges) -> bool:
    now = {file.location for file in tables.tables[role].files(0).files}
    return now.isdisjoint(changes.dropped) and now.issuperset(
        file.location for file in changes.settled if not file.deletes_from
    )


def _recorded(lake: Lake, name: TargetName) -> pa.Table | None:
    """They go by the source alone, and so outlast the ledger and a change of `into`."""
    table = lake.find(ERASED)
    rows = table.scan().to_arrow() if table else None
    return rows and rows.filter(pc.equal(rows["source"], name.source))


def _as_erasures(rows: pa.Table | None) -> list[Erasure]:
    return [Erasure(**row) for row in rows.select(Erasure._fields).to_pylist()] if rows else []
