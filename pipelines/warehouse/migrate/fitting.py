"""Gives each column of numbers the scales that hold its values, staged and stored.

A scale changes only when a value needs it, and only then is the table itself read.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cached_property

import pyarrow as pa

from bulk_io.values import to_json
from pipelines.rows.dialect import quote
from pipelines.rows.layout import Layout, StoredColumn, staged_schema
from pipelines.rows.numbers import Scale, places
from pipelines.rows.preparation import refusal
from pipelines.rows.stored_layout import StoredLayout
from pipelines.rows.timeuuids import timeuuid_behind
from pipelines.rows.types import fitted
from pipelines.rows.values import NO_COMMON_SCALE, keep_as_text
from pipelines.warehouse.migrate.carrying import Carried, Carrier
from pipelines.warehouse.migrate.lineage import renames
from pipelines.warehouse.migrate.retained import RetainedRows
from pipelines.warehouse.migrate.scales import (
    ColumnDigits,
    Digits,
    count_digits,
    fits,
    stored_scales,
)
from pipelines.warehouse.model import Ledger
from pipelines.warehouse.sql.names import Relations
from pipelines.warehouse.sql.predicates import KEYS, Condition, same_key
from pipelines.warehouse.sql.session import Session
from pipelines.warehouse.sql.staging import StagedChanges, read_back
from pipelines.warehouse.sql.tenants import Tenant


class Fitting:
    """Made before the table is altered. Only `write_carried` changes it."""

    def __init__(
        self,
        session: Session,
        layout: Layout,
        ledger: Ledger,
        staged: StagedChanges,
        unhashed: Collection[str],
        agreed: Mapping[str, tuple[Scale, ...]] | None = None,
        unconverted: Collection[str] = (),
    ) -> None:
        """The last two are for a session with part of the table, and say what all of it needs:
        its scales, and the columns whose old values must be kept, as some do not fit the new type.
        """
        self._session, self._ledger, self._unhashed = session, ledger, unhashed
        self._agreed, self._unconverted = agreed, unconverted
        self.digits: dict[str, ColumnDigits] = {}
        """With `agreed`, for each column that has scales."""
        self.layout, self.staged = layout, staged
        """Both end up with the numbers' final types."""
        self.with_numbers: set[str] = set()
        """The stored names of the columns that have their wanted type, but perhaps for scales."""
        self.rescaled: dict[str, StoredColumn] = {}
        """Those of them whose scales change."""
        self.converted: dict[str, bool] = {}
        """The columns whose stored values get another form, and whether all of those fit it."""
        self._carried: list[Carried] = []
        self._crowded: list[StoredColumn] = []
        self.layout = replace(layout, columns=tuple(map(self._fit, layout.columns)))
        if self._crowded:
            self._set_aside_crowded()
        if staged.rows and any(column.type.scales for column in self.layout.columns):
            self.staged = replace(self.staged, kept=self._typed_rows())

    @property
    def carries_values(self) -> bool:
        return any(carried.values for carried in self._carried)

    def frees_rows(self) -> bool:
        """Whether rows that an earlier scale kept out may fit the new one. Ask before writing."""
        is_rescaled = self.rescaled and not self.staged.is_full
        return bool(is_rescaled and crowded_columns(self._session, self.layout))

    def write_carried(self) -> None:
        for carried in self._carried:
            self._carrier.write(carried)

    def _fit(self, column: StoredColumn) -> StoredColumn:
        if column.type.form == "time":
            self._carry_times(column)
        if column.source_type is None or not (column.type.has_scales or self.staged.is_full):
            return column
        stored, scales = self._stored_as(column), None
        if stored and column.origin in self._unhashed:
            stored = None
        if stored and column.type.has_scales:
            scales = stored_scales(self._session, self._retained.types[stored], column.type)
        carried = None
        if stored and scales is None and self.staged.is_full:
            carried = self._carrier.numbers(column, stored, self._ledger.layout, self._others)
        if column.type.has_scales:
            chosen = self._choose(column, stored if scales else None, scales, carried)
            column = replace(column, type=fitted(column.type, chosen, self._session.dialect))
            if stored and scales:
                self.with_numbers.add(stored)
                if chosen != scales:
                    self.rescaled[stored] = column
        if carried:
            misfit = self._carrier.find_misfit(carried, column)
            if misfit and column.type.numbers is not None and not self.layout.target.quarantine:
                raise misfit
            self.converted[column.name] = (
                misfit is None and column.name.lower() not in self._unconverted
            )
            self._carried.append(replace(carried, column=column))
        return column

    def _choose(
        self,
        column: StoredColumn,
        stored: str | None,
        scales: tuple[Scale, ...] | None,
        carried: Carried | None,
    ) -> tuple[Scale, ...]:
        session, kind, name = self._session, column.type, self._quoted(column)
        lasting = arriving = [list[Digits]() for _ in places(kind.numbers)]
        if self.staged.kept_count:
            arriving = count_digits(session, Condition(f"{self.staged.kept} AS s"), name, kind)
        digits = ColumnDigits(scales, lasting, arriving)
        if scales and self._agreed is None and digits.holds_arriving(scales):
            return scales
        if stored:
            rows = self._retained.lasting(unless_set=name)
            lasting = count_digits(session, rows, f"t.{quote(stored)}", kind)
        elif carried and carried.values:
            lasting = count_digits(session, Condition(session.name(carried.values)), name, kind)
        digits = self.digits[column.name] = digits._replace(lasting=lasting)
        chosen = (self._agreed or {}).get(column.name) or digits.choose(kind, session.dialect)
        if not digits.holds_arriving(chosen):
            self._crowded.append(replace(column, type=fitted(kind, chosen, session.dialect)))
        return chosen

    def _carry_times(self, column: StoredColumn) -> None:
        if not self.staged.is_full:
            return
        origin = timeuuid_behind(column.origin)
        timeuuid = self._stored_as(next(c for c in self.layout.columns if c.origin == origin))
        if timeuuid:
            self._carried.append(self._carrier.times(column, self._stored_as(column), timeuuid))

    def _set_aside_crowded(self) -> None:
        """Refuses the staged rows whose numbers fit a scale, but not that of the other values."""
        session, layout, staged = self._session, self.layout, self.staged
        assert staged.rows is not None
        columns = layout.sync_columns[:3] + layout.columns
        listed = ", ".join(map(self._quoted, columns))

        def misfits(column: StoredColumn, limit: str = "") -> Iterator[pa.RecordBatch]:
            wrong = f"NOT ({fits(self._quoted(column), column.type)})"
            batches = session.stream(
                f"SELECT {listed} FROM {staged.kept} AS s WHERE {wrong} {limit}"
            )
            return (
                read_back(batch, columns, session.dialect) for batch in batches if batch.num_rows
            )

        if not layout.target.quarantine:
            column, row = self._crowded[0], next(misfits(self._crowded[0], "LIMIT 1"))
            key = {c.origin: row[c.name] for c in layout.key_columns} or {"_token": row["_token"]}
            raise refusal(layout.target, column.origin, _crowded_out(column), key)

        def entries(column: StoredColumn) -> Iterator[pa.RecordBatch]:
            shown = [c for c in layout.columns if c.type.form != "time"]
            for rows in misfits(column):
                whole = pa.StructArray.from_arrays(
                    [rows[c.name] for c in shown], [c.origin for c in shown]
                )
                why = [pa.repeat(text, len(rows)) for text in (column.origin, _crowded_out(column))]
                yield pa.record_batch([*rows.columns[:3], *why, to_json(whole)], schema=schema)

        entry_columns = layout.sync_columns[:3] + layout.aside_columns
        schema, rows = staged_schema(entry_columns), session.temporary("staged")
        table = session.name(rows)
        # A copy, since DuckDB's staged rows are a view of the files.
        session.execute(
            f"CREATE TEMPORARY TABLE {table} AS SELECT * FROM {session.name(staged.rows)}"
        )
        marks = ", ".join(f"{c.name} = e.{c.name}" for c in layout.aside_columns)
        for column in self._crowded:
            refused = session.name(session.load_batches(entry_columns, entries(column)))
            session.execute(
                f"UPDATE {table} AS s SET {marks} FROM {refused} AS e WHERE {same_key('s', 'e')}"
            )
        kept = f"(SELECT * FROM {table} WHERE _reason IS NULL)"
        count = session.count(f"{kept} AS s")
        self.staged = replace(staged, rows=rows, kept=kept, kept_count=count)

    def _typed_rows(self) -> str:
        """All of them fit by now, but a warehouse may cast a row before it has filtered it out."""

        def typed(column: StoredColumn) -> str:
            name = self._quoted(column)
            if not column.type.scales:
                return name
            value = f"CASE WHEN _reason IS NULL THEN {name} END" if self._crowded else name
            return f"CAST({value} AS {column.type.sql}) AS {name}"

        listed = ", ".join(map(typed, self.layout.columns + self.layout.sync_columns[3:]))
        return f"(SELECT {KEYS}, {listed} FROM {self.staged.kept} AS s)"

    def _stored_as(self, column: StoredColumn) -> str | None:
        name = self._session.dialect.stored_name(column.name)
        earlier = {new: old for old, new in self._renames.items()}.get(name, name)
        return earlier if earlier in self._retained.columns else None

    def _quoted(self, column: StoredColumn) -> str:
        return self._session.dialect.identifier(column.name)

    @cached_property
    def _retained(self) -> RetainedRows:
        return RetainedRows(self._session, self.layout, self.staged)

    @cached_property
    def _carrier(self) -> Carrier:
        return Carrier(self._session, self.layout, self._retained)

    @cached_property
    def _renames(self) -> dict[str, str]:
        return renames(self.layout, self._ledger.layout, self._retained.columns)

    @cached_property
    def _others(self) -> list[StoredLayout]:
        return Tenant(self._session, self.layout.target.name).other_layouts


def crowded_columns(session: Session, layout: Layout) -> set[str]:
    """The source columns for which rows are in quarantine only because of the column's scales."""
    name = layout.target.name
    quarantine = Relations.of(name).quarantine
    has_scales = any(column.type.has_scales for column in layout.columns)
    if not (layout.target.quarantine and has_scales and session.describe(quarantine)):
        return set()
    where = Condition("t._reason LIKE ?", [f"{NO_COMMON_SCALE}%"]) & Tenant(session, name).own()
    select = f"SELECT DISTINCT t._refused_column FROM {session.name(quarantine)} AS t"
    return {column for (column,) in session.fetch(f"{select} WHERE {where.sql}", where.parameters)}


def with_stored_scales(session: Session, layout: Layout) -> Layout:
    """A layout under which preparing a row refuses what the loads have refused."""
    crowded = crowded_columns(session, layout)
    labels = (crowded and session.describe(Relations.of(layout.target.name).public)) or {}

    def as_stored(column: StoredColumn) -> StoredColumn:
        label = labels.get(session.dialect.stored_name(column.name))
        if column.origin not in crowded or not (label and column.type.has_scales):
            return column
        return replace(
            column,
            type=replace(column.type, scales=stored_scales(session, label, column.type) or ()),
        )

    return replace(layout, columns=tuple(map(as_stored, layout.columns)))


def _crowded_out(column: StoredColumn) -> str:
    return f"{NO_COMMON_SCALE}. {keep_as_text(column.origin)}"
