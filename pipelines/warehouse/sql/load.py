"""One change set on its way into a table, and the parts that its statements share.

In all of them `t` is the target, `s` the staged rows, and `o` the outcomes.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from pipelines.rows.dialect import quote
from pipelines.rows.layout import OWN_COLUMNS, Layout, StoredColumn
from pipelines.rows.stored_layout import StoredLayout
from pipelines.rows.types import holds_floats
from pipelines.warehouse.model import WHOLE_TABLE, Applied, ChangeSet
from pipelines.warehouse.sql.drift import next_stamp
from pipelines.warehouse.sql.names import Relation, Relations
from pipelines.warehouse.sql.predicates import (
    Condition,
    Values,
    expired_by,
    in_ranges,
    instant_parameter,
    instant_text,
    same_key,
)
from pipelines.warehouse.sql.reach import SAME_PARTITION, SAME_ROW
from pipelines.warehouse.sql.session import Session
from pipelines.warehouse.sql.staging import StagedChanges, whole_rows
from pipelines.warehouse.sql.tenants import Tenant

Counts = dict[str, int]
"""Keys by outcome: inserted, updated, patched, deleted or, in `retain` mode, refused."""


class Load:
    def __init__(
        self,
        session: Session,
        layout: Layout,
        changes: ChangeSet,
        staged: StagedChanges,
        table_columns: Sequence[str],
        before: StoredLayout | None,
    ) -> None:
        self.session, self.layout, self.changes, self.staged = session, layout, changes, staged
        self.table_columns, self.before = table_columns, before
        self.relations = Relations.of(layout.target.name)
        self.tenant = Tenant(session, layout.target.name)
        self.own = self.tenant.own()
        self.public = session.name(self.relations.public)
        self.outcomes = session.name(staged.outcomes)
        self.now = (instant_parameter(session), [instant_text(changes.stamp or next_stamp(before))])
        target, hidden = layout.target, session.dialect.row_number
        # Otherwise a key may have other rows than the one that gave it its outcome.
        is_plain = (target.mode, target.apply) == ("mirror", "in_place") and not changes.replaced
        is_hidden = hidden not in {name.lower() for name in table_columns}
        self.row_number = hidden if is_plain and is_hidden else None
        """The hidden column by which changed rows are deleted, if they can be."""
        self.row = f"t.{self.row_number}" if self.row_number else "CAST(NULL AS BIGINT)"

    def rows_near(self, keys: str) -> str:
        """The table, to be joined with `keys`. Where a token stands for one row, it goes first."""
        if self.layout.target.source.clustering or not self.row_number:
            return self.public
        # In two steps, so that no key is decompressed if all rows are new.
        row, tokens = self.row_number, f"SELECT _token FROM {keys} AS k"
        found = f"SELECT {row} FROM {self.public} WHERE _token IN ({tokens})"
        return f"(SELECT {row}, * FROM {self.public} WHERE {row} IN ({found}))"

    def reach(self, *, single_rows: bool = True) -> Iterator[tuple[str | None, Condition]]:
        """The rows that stay only if staged: each part as a relation to join, if any, and how."""
        reach = self.staged.reach
        if self.staged.has_expiry:
            yield None, Condition("t._expires_whole") & expired_by(self.session, self.changes.as_of)
        if reach.ranges:
            yield None, self.replaced()
        for rows in reach.rows if single_rows else ():
            yield f"(SELECT DISTINCT * FROM {rows} AS r) AS d", Condition(SAME_ROW)
        for slices in reach.slices:
            between = "t._clustering_key BETWEEN d._from AND d._to"
            yield f"{slices} AS d", Condition(f"{SAME_PARTITION} AND {between}")

    def live_rows_after(self, applied: Applied) -> int | None:
        """Worked out, where counting them would cost a join. None if that cannot be done."""
        if self.staged.is_full:
            return self.staged.kept_count
        before = self.before.left.live_rows if self.before and self.before.left else None
        if before is None or self.layout.target.quarantine:  # A refused row leaves uncounted.
            return None
        return before + applied.inserted - applied.deleted

    def replaced(self) -> Condition:
        return in_ranges(
            "t", self.staged.reach.ranges or WHOLE_TABLE, self.layout.target.partitioner
        )

    def changed_rows(self, outcomes: str = "TRUE") -> Condition:
        """What follows USING or FROM, to join `t` with the keys that have these outcomes."""
        joined = f"{self.outcomes} AS o WHERE {same_key('t', 'o')} AND {outcomes}"
        return Condition(joined) & self.own

    @property
    def sources(self) -> list[str]:
        """What to select the arriving rows from, patches being completed."""
        if completed := self.staged.completed:
            return [whole_rows(self.session, self.staged), self.session.name(completed)]
        return [str(self.staged.kept)]

    def value_differences(self, besides: tuple[StoredColumn, ...] = ()) -> Iterator[str]:
        """Any of these shows that `t` differs from `s`, in the user's columns or `besides`."""
        layout, dialect = self.layout, self.session.dialect
        for column in layout.columns + besides:
            name = dialect.identifier(column.name)
            exact = dialect.exact if column.type.sql.startswith("VARCHAR") else str
            yield f"{exact(f't.{name}')} IS DISTINCT FROM {exact(f's.{name}')}"
            if holds_floats(column.type.staged):
                # SQL calls -0.0 and 0.0 equal.
                yield f"CAST(t.{name} AS VARCHAR) IS DISTINCT FROM CAST(s.{name} AS VARCHAR)"
        # Columns kept for retained rows or for other tenants are null in this source's live rows.
        known = [column.name for column in layout.table_columns] + list(OWN_COLUMNS)
        stored = {dialect.stored_name(name) for name in known}
        yield from (f"t.{quote(c)} IS NOT NULL" for c in self.table_columns if c not in stored)

    def staged_values(self, columns: Sequence[StoredColumn]) -> Values:
        names = [self.session.dialect.identifier(column.name) for column in columns]
        values: Values = {name: (f"s.{name}", []) for name in names}
        return values | self.tenant.values | {"_synced_at": self.now}

    def insert(self, table: Relation, values: Values, rows: Condition) -> None:
        """`rows` is what follows FROM."""
        expressions = ", ".join(expression for expression, _ in values.values())
        parameters = [parameter for _, bound in values.values() for parameter in bound]
        self.session.execute(
            f"INSERT INTO {self.session.name(table)} ({', '.join(values)}) "
            f"SELECT {expressions} FROM {rows.sql}",
            [*parameters, *rows.parameters],
        )

    def insert_rows(self, table: Relation, where: str = "TRUE") -> None:
        values = self.staged_values(self.layout.columns + self.layout.sync_columns)
        if table == self.relations.pending:
            values["_removed"] = ("FALSE", [])
        if self.layout.target.mode == "history":
            values["_valid_from"] = self.now
        for source in self.sources:
            rows = f"{source} AS s WHERE {where} {self.session.dialect.load_order}"
            self.insert(table, values, Condition(rows))
