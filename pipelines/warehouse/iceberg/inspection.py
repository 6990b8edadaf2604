"""What must be known of a target before a load, and what is read back from it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from bulk_io.engines import Engine
from bulk_io.ring import TokenRange, lower
from bulk_io.values import Mask
from pipelines.rows.layout import END_COLUMNS, KEY_COLUMNS, Layout
from pipelines.rows.numbers import plain_numbers
from pipelines.rows.target import Target, TargetName
from pipelines.rows.values import mask
from pipelines.warehouse.iceberg.files.ranges import cut, stored_ranges
from pipelines.warehouse.iceberg.files.reading import RowGroup, TableFiles
from pipelines.warehouse.iceberg.tables.target_tables import TargetTables
from pipelines.warehouse.migrate.fitting import with_stored_scales
from pipelines.warehouse.migrate.inspection import require_harmless_settings
from pipelines.warehouse.read_back import stored_range
from pipelines.warehouse.sql.session import Session


def check_target(tables: TargetTables, layout: Layout) -> None:
    """Refuses tables that someone else made, and changes that would lose or expose rows."""
    tables.require_own(layout)
    tables.require_keys()
    ledger = tables.stored.ledger
    is_settled = ledger.layout and ledger.layout.has_settings_of(layout.stored)
    if not tables.has_rows or (is_settled and not (ledger.needs_full_load or tables.drift())):
        return
    with _session(tables, layout) as session:
        require_harmless_settings(session, layout, ledger)


def as_loaded(tables: TargetTables, layout: Layout) -> Layout:
    with _session(tables, layout) as session:
        return with_stored_scales(session, layout)


def live_batches(
    tables: TargetTables, layout: Layout, tokens: TokenRange
) -> Iterator[pa.RecordBatch]:
    """As `as_prepared` takes them."""
    target, columns = layout.target, layout.columns + layout.sync_columns
    tables.public.require_columns((column.name for column in columns), "Run `ringsync sync`")
    [wanted] = stored_ranges([stored_range(target, tokens)], target.partitioner)
    for group in _own_files(tables, "public").within(wanted).groups(wanted):
        live = _live(group, target.name, END_COLUMNS.get(target.mode))
        for batch in group.select(live, [column.name for column in columns]).to_batches(2**16):
            arrays = (
                plain_numbers(values, c.type.numbers, has_bignum=True)[0]
                if c.type.has_scales
                else values
                for c, values in zip(columns, batch.columns, strict=True)
            )
            yield pa.record_batch(list(arrays), batch.schema.names)


@dataclass(frozen=True)
class _ExpiryTask:
    name: TargetName
    as_of: int
    tokens: TokenRange
    tables: list[tuple[TableFiles, str | None]]
    """Each with the column that is set once a row is no longer live."""

    def __call__(self) -> tuple[TokenRange, list[pa.RecordBatch]]:
        found = []
        for stored, end in self.tables:
            with stored.storage.reaching():
                for group in stored.groups(self.tokens):
                    times = group["_expires_at"].cast(pa.int64())
                    if (due := mask(pc.less_equal(times, self.as_of * 10**6))).any():
                        due &= ~mask(group["_expires_whole"]) & _live(group, self.name, end)
                    if due.any():
                        found.append(group.select(due, KEY_COLUMNS))
        order = [(name, "ascending") for name in KEY_COLUMNS]
        return self.tokens, pa.concat_tables(found).sort_by(order).to_batches() if found else []


def expired_keys(
    tables: TargetTables, target: Target, as_of: int, engine_for: Callable[[int], Engine]
) -> list[pa.RecordBatch]:
    """In their stored order, of the rows that a TTL has changed and has not removed."""
    ends = {"public": END_COLUMNS.get(target.mode)}
    ends |= {"quarantine": "_deleted_at"} if target.sets_aside else {}
    stored = [(_own_files(tables, r), end) for r, end in ends.items() if r in tables.tables]
    work = [(file.bounds, file.size / 64) for table, _ in stored for file in table.files]
    tasks = [
        _ExpiryTask(target.name, as_of, tokens, [(t.within(tokens), end) for t, end in stored])
        for tokens in cut(work)
    ]
    found = engine_for(round(sum(size for _, size in work))).map(_ExpiryTask.__call__, tasks)
    return [batch for _, some in sorted(found, key=lambda each: lower(each[0])) for batch in some]


def _session(tables: TargetTables, layout: Layout) -> AbstractContextManager[Session]:
    """DuckDB is imported only now, as a first load and a sync that only adds rows do without it."""
    from pipelines.warehouse.iceberg.merging.lazy_workspace import open_lazy_workspace

    return open_lazy_workspace(tables, layout)


def _own_files(tables: TargetTables, role: str) -> TableFiles:
    return tables.tables[role].files(0, tables.name.tenant_column)


def _live(group: RowGroup, name: TargetName, end: str | None) -> Mask:
    own = group.of_source(name)
    return own & mask(group[end].is_null()) if end and end in group else own
