"""A change set's files as relations that only this session sees."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from pipelines.rows.dialect import Dialect
from pipelines.rows.layout import Layout, StoredColumn, own_columns, staged_schema
from pipelines.rows.stored_layout import StoredLayout
from pipelines.rows.target import event_schema, staged_event_schema
from pipelines.rows.timeuuids import stored_times
from pipelines.warehouse.errors import WarehouseError
from pipelines.warehouse.model import ChangeSet, StagedFile
from pipelines.warehouse.sql.dialect import SqlDialect
from pipelines.warehouse.sql.names import Relation
from pipelines.warehouse.sql.predicates import KEYS
from pipelines.warehouse.sql.reach import SAME_ROW, Reach, find_reach
from pipelines.warehouse.sql.session import Session


@dataclass(frozen=True)
class StagedChanges:
    """Each part is None where it would be empty."""

    rows: Relation | None
    kept: str | None
    """The rows that go into the table, as something to select from."""
    kept_count: int
    reach: Reach
    is_full: bool
    """Whether it replaces the whole table."""
    as_of: int
    events: Relation | None
    outcomes: Relation
    """For the transaction to fill: each key that changes, and how."""
    has_expiry: bool
    """Whether a TTL may have changed or removed some stored row."""
    patched: Relation | None
    """A slice for each of `rows` that is a patch."""
    completed: Relation | None = None
    """For the transaction to fill, where patches are completed from the stored rows."""


def event_columns(layout: Layout) -> tuple[StoredColumn, ...]:
    schema = event_schema(layout.target.partitioner)
    return own_columns(zip(schema.names, schema.types, strict=True), layout.dialect)


def outcome_columns(dialect: SqlDialect) -> tuple[StoredColumn, ...]:
    """What becomes of a key, and its stored row's `Load.row_number`."""
    return own_columns([("_outcome", pa.string()), ("_row", pa.int64())], dialect)


def stage(
    session: Session,
    layout: Layout,
    changes: ChangeSet,
    before: StoredLayout | None,
) -> StagedChanges:
    source, is_full = layout.target.name.source, changes.is_full

    def load(columns: Sequence[StoredColumn], files: Sequence[StagedFile]) -> Relation:
        relation = session.load(columns, [file for file in files if file.rows])
        require_all_read(layout, files, session.count(session.name(relation)))
        return relation

    rows = kept = None
    kept_count = _total(changes.rows)
    # A full load compares the table's types with those of the staged rows, even if there are none.
    if kept_count or is_full:
        rows = load(layout.staged_columns, changes.rows)
        kept = session.name(rows)
        repeated = f"(SELECT 1 AS n FROM {kept} GROUP BY {KEYS} HAVING COUNT(*) > 1) AS d"
        if not changes.is_disjoint and session.count(repeated):
            raise WarehouseError(
                f"{source}: the staged files hold a key more than once. Nothing was loaded. "
                "Empty the staging location and run the sync again."
            )
        if layout.target.sets_aside:
            kept = f"(SELECT * FROM {kept} WHERE _reason IS NULL)"
            kept_count = session.count(f"{kept} AS s")

    events = own_columns(
        ((f.name, f.type) for f in staged_event_schema(layout.target)), layout.dialect
    )
    outcome = layout.sync_columns[:3] + outcome_columns(session.dialect)
    dirty = (
        load(layout.slice_columns, changes.dirty) if _total(changes.dirty) and not is_full else None
    )
    return StagedChanges(
        rows=rows,
        kept=kept,
        kept_count=kept_count,
        reach=find_reach(session, layout, changes.replaced, dirty),
        is_full=is_full,
        as_of=changes.as_of,
        events=load(events, changes.events) if _total(changes.events) else None,
        outcomes=session.create_temporary("outcomes", outcome),
        has_expiry=before is None or before.has_expiry_by(changes.as_of),
        patched=load(layout.slice_columns, changes.patched) if _total(changes.patched) else None,
    )


def require_all_read(layout: Layout, files: Sequence[StagedFile], rows: int) -> None:
    if rows != _total(files):
        raise WarehouseError(
            f"{layout.target.name.source}: {_total(files):,} rows were staged, and "
            f"{layout.dialect.name} read {rows:,}. Nothing was loaded. Check that nothing else "
            "writes to or clears the staging location, and run the sync again."
        )


def whole_rows(session: Session, staged: StagedChanges) -> str:
    """The kept rows that are not patches, as something to select from."""
    return _by_patch(session, staged, "NOT EXISTS") if staged.patched else str(staged.kept)


def patch_rows(session: Session, staged: StagedChanges) -> str:
    return _by_patch(session, staged, "EXISTS")


def _by_patch(session: Session, staged: StagedChanges, test: str) -> str:
    assert staged.patched is not None
    named = f"SELECT 1 FROM {session.name(staged.patched)} AS d WHERE {SAME_ROW}"
    return f"(SELECT * FROM {staged.kept} AS t WHERE {test} ({named}))"


def read_back(
    batch: pa.RecordBatch, columns: Sequence[StoredColumn], dialect: Dialect
) -> pa.RecordBatch:
    """What a SELECT of these columns gave, as they are staged."""
    arrays = [
        stored_times(values, dialect) if column.type.form == "time" else values
        for column, values in zip(columns, batch.columns, strict=True)
    ]
    schema = staged_schema(columns)
    return pa.record_batch(arrays, schema.names).cast(schema)


def _total(files: Sequence[StagedFile]) -> int:
    return sum(file.rows for file in files)
