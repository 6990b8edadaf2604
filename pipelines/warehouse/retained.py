"""Values that only the warehouse still has, and the columns that keep them through a reload."""

from __future__ import annotations

import re
from typing import Literal

from pipelines.warehouse.layout import Layout, StoredColumn
from pipelines.warehouse.names import Relations
from pipelines.warehouse.predicates import Condition, own_rows, same_key
from pipelines.warehouse.session import Session
from pipelines.warehouse.staging import Staged

SUPERSEDED = re.compile(r"(.+)__(until|hashed)_\d+", re.IGNORECASE | re.DOTALL)


def superseded(column: StoredColumn, held: Literal["until", "hashed"], version: int) -> str:
    """The name for a column's values of an earlier type, or for its hashes, as of a version."""
    return f"{column.name}__{held}_{version}"


def retained_values(session: Session, layout: Layout, staged: Staged, column: str) -> Condition:
    """After FROM: the rows with a value in this column that will outlast a reload as retained."""
    table = session.name(Relations.of(layout.target.name).public)
    reloaded = f"SELECT 1 FROM {staged.kept} AS s WHERE {same_key('t', 's')}"
    rows = f"{table} AS t WHERE t.{column} IS NOT NULL AND NOT EXISTS ({reloaded})"
    return Condition(rows) & own_rows("t", layout.target.name, layout.dialect)


def has_retained_values(session: Session, layout: Layout, staged: Staged, column: str) -> bool:
    if layout.target.mode != "retain":
        return False
    rows = retained_values(session, layout, staged, column)
    return session.count(rows.sql, rows.parameters) > 0
