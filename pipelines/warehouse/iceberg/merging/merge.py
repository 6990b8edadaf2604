"""Plans a load's tasks from metadata alone, and adds up what they report.

Each task runs the shared SQL on its own tokens, and so may find that the table needs a column or a
scale that the plan lacks. The plan is then amended, and they all run again.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import pyarrow as pa
from pyiceberg.schema import Schema

from bulk_io.engines import Engine
from bulk_io.ring import TokenRange
from pipelines.rows.layout import Layout
from pipelines.rows.numbers import Scale
from pipelines.rows.sealing import KeySeal
from pipelines.rows.stored_layout import StoredLayout
from pipelines.warehouse.errors import WarehouseError
from pipelines.warehouse.forgetting.keep import has_old_past
from pipelines.warehouse.iceberg.files.ranges import Bounds, cut, meets, stored_ranges
from pipelines.warehouse.iceberg.files.reading import TableFiles
from pipelines.warehouse.iceberg.files.types import (
    Columns,
    arrow_schema,
    columns_of,
    scales_in,
    stored_types,
)
from pipelines.warehouse.iceberg.files.writing import NewFile
from pipelines.warehouse.iceberg.merging.merge_task import run_merge
from pipelines.warehouse.iceberg.merging.plan import Merged, MergeTask, Plan, Purpose, Rewrites
from pipelines.warehouse.iceberg.merging.staged import Footer, part_schemas, read_footers
from pipelines.warehouse.iceberg.tables.ledgers import other_ledgers
from pipelines.warehouse.iceberg.tables.target_tables import TargetTables
from pipelines.warehouse.migrate.lineage import SetAside, loaded_names, renames
from pipelines.warehouse.migrate.scales import ColumnDigits
from pipelines.warehouse.model import ChangeSet, Ledger

_KEYS_SHARE, _VALUES_SHARE, _HELD_SHARE = 1 / 16, 1 / 4, 2
"""What a stored byte weighs if its keys are read, its values too, or all its rows are held."""
_MOST_PLANS = 5


class Merge:
    """After `run`, `plan` and `schema` are those that the results were made under."""

    def __init__(
        self,
        tables: TargetTables,
        layout: Layout,
        changes: ChangeSet,
        placed: Sequence[NewFile],
        engine_for: Callable[[int], Engine],
    ) -> None:
        self._tables, self._layout, self._placed = tables, layout, placed
        self._engine_for, ledger = engine_for, tables.stored.ledger
        before = self._before = ledger.layout
        self._changes = replace(changes, state={}, rows=[f for f in changes.rows if not f.placed])
        if placed:  # The rest is loaded as if those were the table already.
            self._changes, before = replace(self._changes, replaced=()), layout.stored
        self._is_settled = before is not None and before.has_settings_of(layout.stored)
        # Its figures are of the whole table, and a task has only some rows.
        unmeasured = before and before.model_copy(update={"left": None})
        self._ledger = Ledger(ledger.version, layout=unmeasured)
        self._is_dropping = False
        self._make_plan(None, {})

    def run(self, purpose: Purpose = "write") -> list[Merged]:
        extras: dict[str, pa.DataType] = {}
        for _ in range(_MOST_PLANS):
            results = self._run_tasks(replace(self.plan, purpose=purpose))
            unplanned = {name: kind for each in results for name, kind in each.unplanned.items()}
            is_dropping = any(each.drops_columns for each in results)
            if not (unplanned or is_dropping):
                return results
            self._is_dropping |= is_dropping
            self.discard(results)
            planned, scales = self.plan.schemas["public"].names, self.plan.scales
            extras |= {name: kind for name, kind in unplanned.items() if name not in planned}
            if unplanned.keys() & planned:
                scales = self._agree_on_scales()
            self._make_plan(scales, extras)
        raise WarehouseError(
            f"{self._layout.target.name.source}: the columns {', '.join(unplanned)} of "
            f"{self._tables.public.relation} have types that its rows cannot be given. Nothing was "
            "loaded. Run `ringsync sync --full`, or drop the table to load it afresh."
        )

    def files(self, role: str, *, of_all_sources: bool = True) -> TableFiles:
        table, name = self._tables.tables[role], self._layout.target.name
        found = table.files(self._changes.version, None if of_all_sources else name.tenant_column)
        placed = table.uncommitted(self._placed) if role == "public" else []
        return replace(found, files=[*found.files, *placed])

    def _make_plan(
        self, scales: Mapping[str, tuple[Scale, ...]] | None, extras: dict[str, pa.DataType]
    ) -> None:
        layout, tables, before, changes = self._layout, self._tables, self._before, self._changes
        is_loaded = tables.public.has_snapshot or bool(self._placed)
        present = columns_of(tables.public.schema) if is_loaded else {}
        likely = self._kept_scales(present) if scales is None else scales
        wanted = stored_types(layout.table_columns, likely)
        is_retyped = any(present.get(name, kind) != kind for name, kind in wanted.items())
        spare = present.keys() - wanted.keys()
        is_dropping = changes.is_full and bool(spare and spare - loaded_names(layout, self._others))
        rewrites: Rewrites = "changed rows"
        columns, renamed = {**present, **wanted, **extras}, {}
        if is_retyped or is_dropping or self._is_dropping:
            rewrites = "all rows"
            if changes.is_full:  # The tasks say which of the others still hold values.
                columns, renamed = {**wanted, **extras}, renames(layout, before, present)
        elif not self._is_settled and (changes.is_full or (before and before.past)):
            rewrites = "own rows" if before or self._has_strays else rewrites
        self.schema: Schema = tables.public.schema_with(columns, renamed)
        schemas = {role: table.schema for role, table in tables.tables.items()}
        self.plan = Plan(
            layout,
            self._ledger,
            self._others if changes.is_full or scales or not self._is_settled else (),
            schemas | {"public": arrow_schema(self.schema)},
            scales,
            {aside.column for aside in map(SetAside.parse, extras.keys() - present) if aside},
            rewrites,
            is_loaded=is_loaded,
            is_settled=self._is_settled,
            is_expiry_due=bool(before and before.has_expiry_by(changes.as_of)),
            is_past_due=bool(before and has_old_past(layout.target, before, changes.as_of)),
        )

    def _kept_scales(self, present: Columns) -> dict[str, tuple[Scale, ...]]:
        """Those of the columns of numbers that are likely to have the right type already."""
        now, layouts = self._layout.stored.columns, [self._ledger.layout]
        layouts += [] if self._is_settled else self._others
        return {
            column.name: tuple(scales_in(present[column.name], column.type.numbers))
            for column in self._layout.columns
            if column.type.has_scales and column.name in present
            if any(
                each and each.columns.get(column.origin) == now[column.origin] for each in layouts
            )
        }

    @cached_property
    def _has_strays(self) -> bool:
        """Whether there are rows or events of this source, though it has no ledger."""
        roles = () if self._placed or self._before else self._tables.tables
        groups = (g for role in roles for g in self.files(role, of_all_sources=False).groups())
        return any(group.of_source(self._layout.target.name).any() for group in groups)

    @cached_property
    def _others(self) -> list[StoredLayout]:
        """The layouts of a shared table's other sources, each once."""
        found = other_ledgers(self._tables.properties, self._layout.target.name.source).values()
        layouts = (e.layout.model_copy(update={"left": None}) for e in found if e.layout)
        return list({layout.to_json(): layout for layout in layouts}.values())

    def _agree_on_scales(self) -> dict[str, tuple[Scale, ...]]:
        plan = replace(self.plan, purpose="count digits", scales={}, other_layouts=self._others)
        found = defaultdict[str, list[ColumnDigits]](list)
        for result in self._run_tasks(plan):
            for name, digits in result.digits.items():
                found[name].append(digits)
        return {
            column.name: ColumnDigits.joined(found[column.name]).choose(
                column.type, self._tables.dialect
            )
            for column in self._layout.columns
            if column.name in found
        }

    @cached_property
    def _footers(self) -> dict[str, list[Footer]]:
        layout, changes = self._layout, self._changes
        return {part: read_footers(layout, getattr(changes, part)) for part in part_schemas(layout)}

    def _run_tasks(self, plan: Plan) -> list[Merged]:
        stored = {
            role: self.files(role, of_all_sources=plan.reads_all_of(role))
            for role in self._tables.tables
        }
        work = list(self._work(plan, stored))
        # An event then has no token, or the evidence of what is hashed lies all over the table.
        is_whole = self._layout.target.changelog and KeySeal(self._layout.target).partition
        ranges = [TokenRange()] if is_whole or self._has_strays else cut(work)
        tasks = [task for tokens in ranges if (task := self._task(plan, tokens, stored))]
        size = round(sum(size for _, size in work))
        return list(self._engine_for(size).map(run_merge, tasks)) if tasks else []

    def _work(self, plan: Plan, stored: dict[str, TableFiles]) -> Iterator[tuple[Bounds, float]]:
        """Each file's tokens, and the bytes that it stands for."""
        for footers in self._footers.values():
            yield from ((footer.bounds, footer.size) for footer in footers)
        changes, mode = self._changes, self._layout.target.mode
        share = _VALUES_SHARE if changes.patched or mode != "mirror" else _KEYS_SHARE
        if plan.reads_all_own(changes) or changes.replaced:
            share = _HELD_SHARE
        for table in stored.values():
            yield from ((file.bounds, file.size * share) for file in table.files)

    def _task(
        self, plan: Plan, tokens: TokenRange, stored: dict[str, TableFiles]
    ) -> MergeTask | None:
        """None if nothing can change in these tokens."""
        changes, writes = self._changes, self._changes.gaps.write_check
        files: dict[str, Any] = {
            part: [footer.file for footer in footers if meets(tokens, footer.bounds)]
            for part, footers in self._footers.items()
        }
        replaced = changes.replaced
        if not plan.reads_all_own(changes):
            as_stored = stored_ranges(replaced, self._layout.target.partitioner)
            pairs = zip(replaced, as_stored, strict=True)
            replaced = [real for real, own in pairs if meets(tokens, Bounds(own.start, own.end))]
        is_due = plan.is_expiry_due or plan.is_past_due or (writes and writes.first_writes)
        if not (any(files.values()) or replaced or is_due or plan.reads_all_own(changes)):
            return None
        tables = {role: table.within(tokens) for role, table in stored.items()}
        return MergeTask(plan, tokens, replace(changes, replaced=replaced, **files), tables)

    def discard(self, results: Sequence[Merged]) -> None:
        for role in self._tables.tables:
            files = (file for each in results for file in each.added.get(role, ()))
            self._tables.discard(role, (file.location for file in files))
