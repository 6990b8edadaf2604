"""Gives a target's tables the shape that its layout needs.

Snowflake commits each DDL statement by itself. So every step starts from what the catalog shows,
and a run that is killed between two steps leaves nothing that the next one cannot finish. A
column's type changes there only in a clone, which readers do not see until it is loaded.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial
from itertools import product

import pyarrow as pa

from pipelines.rows.dialect import quote
from pipelines.rows.layout import KEY_COLUMNS, StoredColumn, own_columns
from pipelines.warehouse.migrate.fitting import Fitting
from pipelines.warehouse.migrate.lineage import loaded_names, renames
from pipelines.warehouse.migrate.plan import Standing, Step, plan_migration
from pipelines.warehouse.migrate.privacy import PrivacyChanges
from pipelines.warehouse.migrate.replacement import Replacement
from pipelines.warehouse.migrate.retained import RetainedRows
from pipelines.warehouse.migrate.scales import rescaled
from pipelines.warehouse.model import Ledger
from pipelines.warehouse.sql import deferred
from pipelines.warehouse.sql.changelog import changelog_columns
from pipelines.warehouse.sql.ledger import LedgerTable
from pipelines.warehouse.sql.names import Relation, Relations
from pipelines.warehouse.sql.session import Session
from pipelines.warehouse.sql.tenants import Tenant


class Migration:
    def __init__(
        self,
        session: Session,
        ledger: Ledger,
        privacy: PrivacyChanges,
        fitting: Fitting,
        replacement: Replacement,
    ) -> None:
        self._session, self._layout, self._ledger = session, fitting.layout, ledger
        self._privacy, self._fitting, self._replacement = privacy, fitting, replacement
        self._name = fitting.layout.target.name
        self._relations, self._tenant = Relations.of(self._name), Tenant(session, self._name)
        self._ledgers = LedgerTable(session, self._name)
        self._defers = fitting.layout.target.apply == "deferred"

    def alter_tables(self) -> list[str]:
        """Returns the columns that the table then has."""
        session, layout, before = self._session, self._layout, self._ledger.layout
        if before is None or before.apply != layout.target.apply or self._fitting.staged.is_full:
            deferred.switch(session, self._name, defers=self._defers)
        tables = self._relations.holding_rows(layout.target.apply)
        if (present := session.describe(tables[0])) is None:
            # Every source's rows went with the table.
            self._ledgers.demand_full_load(of_every_source=True)
            session.create_schema(self._name.schema)
        steps = self._plan(tables[0], present) if present else []
        for table in tables:
            self._rescale(table)
        # In the order that `deferred.align_pending` relies on.
        for step, table in product(steps, tables):
            if step.column in (session.describe(table) or {}):
                session.execute(f"ALTER TABLE {session.name(table)} {self._clause(step)}")
        columns = layout.table_columns + self._privacy.new_columns
        removed = own_columns([("_removed", pa.bool_())], session.dialect)
        for table in tables:
            self._ensure(table, columns + removed if table == self._relations.pending else columns)
        names = list(session.describe(tables[0]) or {})
        if not self._replacement.has_begun:
            if steps:
                # Again, as a newer run may have committed while this one stalled before its DDL.
                self._ledgers.demand_full_load()
            if self._defers:
                deferred.show(session, self._name, names)
        return names

    def add_side_tables(self) -> list[str]:
        """Returns those that there are. One from earlier settings may still hold private values."""
        layout, relations = self._layout, self._relations
        has, target = self._session.has_column, layout.target
        has_changelog = target.changelog or has(relations.changelog, "_group")
        if has_changelog:
            self._ensure(relations.changelog, changelog_columns(layout), required=())
        if target.sets_aside:
            self._ensure(relations.quarantine, layout.quarantine_columns)
        has_quarantine = target.sets_aside or has(relations.quarantine, "_refused_row")
        return ["changelog"] * has_changelog + ["quarantine"] * has_quarantine

    def _plan(self, main: Relation, present: dict[str, str]) -> list[Step]:
        """Plans the steps, and shields readers from them."""
        session, fitting, is_full = self._session, self._fitting, self._fitting.staged.is_full
        retained = cache(partial(RetainedRows, session, self._layout, fitting.staged))
        spared = {session.dialect.stored_name(column.name) for column in self._privacy.new_columns}
        shown = {main, self._relations.public}
        standing = Standing(
            ledger=self._ledger,
            types={name: label for name, label in present.items() if name not in spared},
            right_type=fitting.with_numbers | (self._same_as_staged(present) if is_full else set()),
            rescaled=fitting.rescaled,
            converted=fitting.converted,
            unhashed=self._privacy.unhashed,
            of_other_tenants=self._of_other_tenants() if is_full else (),
            has_values_to_keep=lambda name: retained().anyone_keeps(name),
            masked=cache(lambda: {name for one in shown for name in session.masked_columns(one)}),
        )
        steps = plan_migration(self._layout, standing, is_full=is_full)
        retypes = fitting.rescaled or any(step.changes_type for step in steps)
        if retypes and not session.dialect.transactional_ddl:
            if self._defers:
                deferred.prepare_cloning(session, self._name, list(present))
            self._replacement.begin(self._layout.target.apply)
        elif steps:
            self._ledgers.demand_full_load()
            if self._defers:  # A view that names a missing column cannot be read at all.
                altered = {step.column for step in steps}
                left = [name for name in retained().columns if name not in altered]
                deferred.show(session, self._name, left)
        return steps

    def _same_as_staged(self, present: dict[str, str]) -> set[str]:
        """The columns with the type of their staged values. `Fitting` judges those with scales."""
        session, layout, rows = self._session, self._layout, self._fitting.staged.rows
        assert rows is not None
        staged, new_names = (
            session.describe(rows) or {},
            renames(layout, self._ledger.layout, present),
        )
        numbers = {session.dialect.stored_name(c.name) for c in layout.columns if c.type.has_scales}
        return {
            old
            for old, label in present.items()
            if (new := new_names.get(old, old)) not in numbers and staged.get(new, label) == label
        }

    def _clause(self, step: Step) -> str:
        column = quote(step.column)
        if step.action in ("rename", "set aside"):
            return f"RENAME COLUMN {column} TO {quote(step.to)}"
        if step.action == "widen":
            return f"ALTER COLUMN {column} TYPE {step.to}"
        if step.action == "convert" and self._session.dialect.transactional_ddl:
            return f"ALTER COLUMN {column} TYPE {step.to} USING NULL"  # It keeps its place.
        return f"DROP COLUMN {column}"

    def _rescale(self, table: Relation) -> None:
        session, dialect = self._session, self._session.dialect
        present = (self._fitting.rescaled and session.describe(table)) or {}
        for stored, column in self._fitting.rescaled.items():
            if stored not in present:
                continue
            alter, name, kind = f"ALTER TABLE {session.name(table)}", quote(stored), column.type
            values = rescaled(name, kind, dialect)
            if dialect.transactional_ddl:
                session.execute(f"{alter} ALTER COLUMN {name} TYPE {kind.sql} USING {values}")
                continue
            # Snowflake cannot change the scale of a column.
            session.execute(f"{alter} ADD COLUMN _rescaled {kind.sql}")
            session.execute(f"UPDATE {session.name(table)} SET _rescaled = {values}")
            if comment := session.comments(table).get(stored):
                session.comment(table, dialect.stored_name("_rescaled"), comment)
            session.execute(f"{alter} DROP COLUMN {name}")
            session.execute(f"{alter} RENAME COLUMN _rescaled TO {name}")

    def _ensure(
        self,
        table: Relation,
        columns: Sequence[StoredColumn],
        required: Sequence[str] = KEY_COLUMNS,
    ) -> None:
        session, name = self._session, self._session.name(table)
        if (present := session.describe(table)) is None:
            definitions = session.definitions(columns, required)
            session.execute(f"CREATE TABLE IF NOT EXISTS {name} ({definitions})")
            return
        wanted = {session.dialect.stored_name(column.name): column for column in columns}
        missing = {stored: column for stored, column in wanted.items() if stored not in present}
        if missing and missing.keys() & self._of_other_tenants():
            self._ledgers.demand_full_load(of_every_source=True)
        elif missing.keys() & loaded_names(self._layout, [self._ledger.layout]):
            self._ledgers.demand_full_load()
        for column in missing.values():
            definition = session.definitions([column])
            session.execute(f"ALTER TABLE {name} ADD COLUMN IF NOT EXISTS {definition}")

    def _of_other_tenants(self) -> set[str]:
        return loaded_names(self._layout, self._tenant.other_layouts)
