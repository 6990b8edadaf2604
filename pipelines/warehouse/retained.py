"""Values that only the warehouse still has, and the columns that keep them through a reload."""

from __future__ import annotations

import re
from typing import Literal

from pipelines.warehouse import deferred
from pipelines.warehouse.dialect import quote
from pipelines.warehouse.layout import Layout, StoredColumn
from pipelines.warehouse.names import Relations
from pipelines.warehouse.predicates import Condition, own_rows, same_key
from pipelines.warehouse.session import Session
from pipelines.warehouse.staging import Staged

SUPERSEDED = re.compile(r"(.+)__(until|hashed)_\d+", re.IGNORECASE | re.DOTALL)


def superseded(column: StoredColumn, held: Literal["until", "hashed"], version: int) -> str:
    """The name for a column's values of an earlier type, or for its hashes, as of a version."""
    return f"{column.name}__{held}_{version}"


def base_name(stored: str) -> str:
    """In lower case, and without the mark of a column that was set aside."""
    aside = SUPERSEDED.fullmatch(stored)
    return (aside[1] if aside else stored).lower()


def set_aside_as(stored: str) -> str | None:
    """`until` or `hashed`, for a name that `superseded` gave."""
    aside = SUPERSEDED.fullmatch(stored)
    return aside[2].lower() if aside else None


class RetainedRows:
    """The rows that will outlast a reload as deleted. Columns go by their stored names.

    Under `apply: deferred` it reads past the view, from which a killed run may have taken columns.
    """

    def __init__(self, session: Session, layout: Layout, staged: Staged) -> None:
        self._session, self._layout, self._staged = session, layout, staged
        name, relations = layout.target.name, Relations.of(layout.target.name)
        base = session.describe(relations.base)
        pending = base and session.describe(relations.pending)
        if base and pending:
            self.columns = [column for column in base if column in pending]
            self.table = f"({deferred.view_select(session, name, self.columns)})"
        else:
            stored = relations.base if base else relations.public
            self.columns, self.table = list(session.describe(stored) or ()), session.name(stored)

    def with_values(self, column: str) -> Condition:
        """What follows FROM, with the table as `t`."""
        reloaded = f"SELECT 1 FROM {self._staged.kept} AS s WHERE {same_key('t', 's')}"
        rows = f"{self.table} AS t WHERE t.{quote(column)} IS NOT NULL AND NOT EXISTS ({reloaded})"
        return Condition(rows) & own_rows("t", self._layout.target.name, self._layout.dialect)

    def others_have_values(self, column: str) -> bool:
        """In a shared table: whether any row of another source has one."""
        name = self._layout.target.name
        if name.tenant_column is None or column not in self.columns:
            return False
        tenant = self._layout.dialect.identifier(name.tenant_column)
        where = f"t.{quote(column)} IS NOT NULL AND t.{tenant} <> ?"
        return self._session.count(f"{self.table} AS t WHERE {where}", [name.source]) > 0

    def have_values(self, column: str) -> bool:
        if self._layout.target.mode != "retain" or column not in self.columns:
            return False
        rows = self.with_values(column)
        return self._session.count(rows.sql, rows.parameters) > 0
