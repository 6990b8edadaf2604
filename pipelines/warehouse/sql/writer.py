"""Applies a change set to the rows, inside the fenced transaction.

First each key that changes gets an outcome. Then only those keys are touched, so a row that is
staged as it stands is not rewritten.
"""

from __future__ import annotations

from collections.abc import Callable

from pipelines.warehouse.model import Applied
from pipelines.warehouse.sql import deferred
from pipelines.warehouse.sql.load import Counts, Load
from pipelines.warehouse.sql.modes import MODES, Mirror
from pipelines.warehouse.sql.outcomes import find_outcomes
from pipelines.warehouse.sql.predicates import Condition, same_key

DeleteCheck = Callable[[Mirror, Counts], None]
"""Sees the outcomes before any is written."""


def write_rows(load: Load, apply: str, check_deletes: DeleteCheck) -> Applied:
    version, staged = load.changes.version + 1, load.staged
    session, tables = load.session, load.relations.holding_rows(apply)
    mode = MODES[load.layout.target.mode](load)
    needs_outcomes = load.changes.gaps.has_checks or not staged.is_full
    if not needs_outcomes and not any(
        session.has_rows(t, load.own.sql, load.own.parameters) for t in tables
    ):
        check_deletes(mode, {"inserted": staged.kept_count})
        load.insert_rows(tables[0])  # A first load has nothing to compare with.
        return Applied(version, inserted=staged.kept_count)
    counts = find_outcomes(load, mode)
    check_deletes(mode, counts)
    if apply == "deferred":
        deferred.write(load, mode, counts)
    elif counts:
        mode.write(load.relations.public, counts)
    counts.pop("refused", None)
    counts["updated"] = counts.get("updated", 0) + counts.pop("patched", 0)
    unchanged = staged.kept_count - counts.get("inserted", 0) - counts["updated"]
    return Applied(version, **counts, unchanged=unchanged)


def write_quarantine(load: Load) -> int:
    """Replaces the set-aside rows in the change set's reach, and counts the refused ones."""
    session, layout, table = load.session, load.layout, load.relations.quarantine
    MODES[layout.target.mode](load).clear_quarantine()
    if load.staged.rows is None or not layout.target.sets_aside:
        return 0
    rows = f"{session.name(load.staged.rows)} AS s"
    again = Condition(f"{rows} WHERE {same_key('t', 's')}") & load.own
    session.execute(f"DELETE FROM {session.name(table)} AS t USING {again.sql}", again.parameters)
    values = load.staged_values(layout.aside_columns + layout.sync_columns)
    load.insert(table, values, Condition(f"{rows} WHERE s._reason IS NOT NULL"))
    return session.count(f"{rows} WHERE s._refused_column IS NOT NULL")
