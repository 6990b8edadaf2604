"""Which warehouse tables ringsync made. It changes no others.

A copy of one of its tables has the same columns, so columns prove nothing. The ledger lists the
tables. For when the ledger is lost, each also has a mark: a comment on `_token` with the table's
own name, which is wrong for any copy that keeps it.
"""

from __future__ import annotations

from bulk_io.errors import UsageError
from pipelines.rows.layout import Layout
from pipelines.rows.target import TargetName
from pipelines.warehouse.model import Ledger
from pipelines.warehouse.sql.names import HISTORY, Relation, Relations
from pipelines.warehouse.sql.session import Session
from pipelines.warehouse.sql.tenants import Tenant

_MARKED_COLUMN = "_token"
_SIGNATURES = {
    "public": ("_clustering_key", "_refused_row"),
    "changelog": ("_group", "_clustering_key"),
    "quarantine": ("_refused_row", "_group"),
}
"""For each of a target's tables, a column that it has, and one that another of them has."""


def require_own_tables(session: Session, layout: Layout, ledger: Ledger, *, writes: bool) -> None:
    """Side tables that the settings do not ask for matter only to a caller that `writes`."""
    target, stored_name = layout.target, session.dialect.stored_name
    relations = Relations.of(target.name)
    in_use = {"public": True, "changelog": target.changelog, "quarantine": layout.target.sets_aside}
    for role, (own_column, foreign_column) in _SIGNATURES.items():
        relation: Relation = getattr(relations, role)
        columns = ((in_use[role] or writes) and session.describe(relation)) or {}
        looks_ours = stored_name(own_column) in columns
        # A side table left from earlier settings is still changed, when columns become private.
        if not columns or not (in_use[role] or looks_ours):
            continue
        fits = looks_ours and stored_name(foreign_column) not in columns
        if fits and _is_recorded(session, layout, ledger, role):
            continue
        adoption = (
            f"\nIf ringsync did load it from {target.name.source}, say so with: COMMENT ON COLUMN "
            f"{session.name(relation)}.{_MARKED_COLUMN} IS '{_mark(relation)}'"
        )
        raise not_ours(target.name, relation, adoption if fits else "")


def not_ours(name: TargetName, relation: Relation, adoption: str = "") -> UsageError:
    return UsageError(
        f"{name.source}: the warehouse already has a table {relation} that does not come from it. "
        "Nothing was changed. Drop or rename that table, or choose another with "
        f"`into: schema.table`.{adoption}"
    )


def mark_tables(
    session: Session, layout: Layout, ledger: Ledger, *, side_tables: list[str], is_full: bool
) -> list[str]:
    """Marks the target's tables, and returns the list for the ledger. This is DDL.

    A full load marks them again, since a table that was restored from a copy has lost its mark.
    """
    before, relations = ledger.layout, Relations.of(layout.target.name)
    roles = ["public", *side_tables]
    if (
        is_full
        or not (before and before.left)
        or (before.tables, before.apply) != (roles, layout.target.apply)
    ):
        # A deferred table's view needs none: its base is in ringsync's own schema.
        for role in side_tables if layout.target.apply == "deferred" else roles:
            relation = getattr(relations, role)
            session.comment(relation, session.dialect.stored_name(_MARKED_COLUMN), _mark(relation))
    return roles


def _mark(relation: Relation) -> str:
    return f"Kept by ringsync as {relation}"


def _is_recorded(session: Session, layout: Layout, ledger: Ledger, role: str) -> bool:
    name, stored_name = layout.target.name, session.dialect.stored_name
    relations = Relations.of(name)
    relation: Relation = getattr(relations, role)
    if ledger.layout and role in ledger.layout.tables:
        return True
    if role == "public" and session.describe(relations.base):
        return True
    if session.comments(relation).get(stored_name(_MARKED_COLUMN)) == _mark(relation):
        return True
    if any(role in each.tables for each in Tenant(session, name).other_layouts):
        return True
    # Where DDL commits by itself, a run may have been killed before it marked its new table.
    if session.describe(relations.ledger) and not session.has_rows(relation, "TRUE"):
        return True
    return _history_shows(session, layout, role)


def _history_shows(session: Session, layout: Layout, role: str) -> bool:
    """For a table that lost its ledger before it was marked: whether our syncs wrote its rows."""
    relations = Relations.of(layout.target.name)
    if not session.describe(HISTORY):
        return False
    syncs, target = f"{session.name(HISTORY)} AS h WHERE h.target = ?", [str(relations.public)]
    relation: Relation = getattr(relations, role)
    table = session.name(relation)
    if role == "changelog":
        # Events do not say when they were loaded, but each sync counted those that it added.
        [(logged,)] = session.fetch(f"SELECT SUM(h.events) FROM {syncs}", target)
        return logged is not None and session.count(table) <= logged
    if not session.has_rows(relation, "TRUE"):
        return session.count(syncs, target) > 0
    if not session.has_column(relation, "_synced_at"):
        return False
    newest = f"(SELECT MAX(_synced_at) FROM {table})"
    return (
        session.count(f"{syncs} AND {newest} BETWEEN h.started_at AND h.committed_at", target) > 0
    )
