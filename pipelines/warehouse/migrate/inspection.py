"""Compares what the warehouse holds with what the settings and the ledger expect of it."""

from __future__ import annotations

from collections.abc import Mapping

from bulk_io.errors import UsageError
from pipelines.rows.dialect import quote
from pipelines.rows.layout import OWN_COLUMNS, VERSION_COLUMNS, Layout
from pipelines.rows.stored_layout import StoredLayout
from pipelines.rows.timeuuids import SUFFIX
from pipelines.warehouse.forgetting.keep import has_old_past
from pipelines.warehouse.migrate.lineage import SetAside
from pipelines.warehouse.migrate.plan import why_rows_are_outdated
from pipelines.warehouse.model import Ledger, Outlook
from pipelines.warehouse.sql.names import Relation, Relations
from pipelines.warehouse.sql.ownership import require_own_tables
from pipelines.warehouse.sql.session import Describes, Session
from pipelines.warehouse.sql.tenants import Tenant


def check_ownership(session: Session, layout: Layout, ledger: Ledger, *, writes: bool) -> None:
    """Refuses tables that someone else made, and changes that would lose or expose rows."""
    require_own_tables(session, layout, ledger, writes=writes)
    require_harmless_settings(session, layout, ledger)


def require_harmless_settings(session: Session, layout: Layout, ledger: Ledger) -> None:
    if columns := session.describe(Relations.of(layout.target.name).public):
        _check_settings(session, layout, ledger.layout, columns)
        _check_added_columns(session, layout, ledger.layout, columns)
    if (ledger.layout and ledger.layout.sealing) != layout.stored.sealing:
        _check_past_keys(session, layout, has_ledger=ledger.layout is not None)


def full_load_reason(catalog: Describes, layout: Layout, ledger: Ledger) -> str | None:
    if ledger.layout is None:
        return "the table has not been loaded yet"
    if ledger.needs_full_load:
        return "the table was created again or altered, and has had no full load since"
    outdated = why_rows_are_outdated(ledger.layout, layout.stored)
    return outdated or _missing_part(catalog, layout, ledger.layout)


def outlook_of(
    layout: Layout, before: StoredLayout, as_of: int, *, has_expired_slices: bool
) -> Outlook:
    """For a table that needs no full load."""
    target = layout.target
    is_due = before.has_expiry_by(as_of) or has_old_past(target, before, as_of)
    return Outlook(
        None,
        has_expired_slices,
        # Whether a row is set aside or left out depends on all of its columns.
        # And a new version cannot be merged into the old one.
        takes_patches=not target.may_drop_rows
        and not (target.mode == "history" and layout.dialect.merges_patches),
        is_current=before.has_settings_of(layout.stored) and not (is_due or before.cloned),
    )


def _check_settings(
    session: Session, layout: Layout, before: StoredLayout | None, columns: Mapping[str, str]
) -> None:
    source, relations = layout.target.name.source, Relations.of(layout.target.name)
    for setting in ("tenant_column", "partitioner"):
        if before and getattr(before, setting) != getattr(layout.stored, setting):
            ledgers = filter(session.describe, [relations.ledger])
            raise UsageError(
                f"{source}: {relations.public} was loaded with another {setting}. Choose another "
                "table with `into: schema.table`, or load it afresh after dropping "
                f"{_listed([*_row_tables(session, relations), *ledgers])}."
            )
    if _ends_history(session, layout, columns):
        past = f"{session.name(relations.public)} WHERE _valid_to IS NOT NULL"
        if count := session.count(past):
            raise UsageError(
                f"{source}: {relations.public} holds {count:,} past versions, for which "
                f"`mode: {layout.target.mode}` has no place. Set `mode: history`, or delete the "
                "rows whose _valid_to is set."
            )
    if layout.target.mode == "mirror" and session.dialect.stored_name("_deleted_at") in columns:
        retained = f"{session.name(relations.public)} WHERE _deleted_at IS NOT NULL"
        if count := session.count(retained):
            raise UsageError(
                f"{source}: {relations.public} retains {count:,} deleted rows, which `mode: mirror`"
                " would remove for good. Set `mode: retain`, or drop it to load it afresh."
            )


def _ends_history(session: Session, layout: Layout, columns: Mapping[str, str]) -> bool:
    """Goes by the table, since the ledger may be lost."""
    stored_name = session.dialect.stored_name
    wanted = {stored_name(column.name) for column in layout.table_columns}
    versions = set(map(stored_name, VERSION_COLUMNS))
    return versions <= columns.keys() - wanted and stored_name("_deleted_at") in columns


def _check_added_columns(
    session: Session, layout: Layout, before: StoredLayout | None, columns: Mapping[str, str]
) -> None:
    """The columns that ringsync no longer loads are null in live rows. A user's own are not."""
    name, source = layout.target.name, layout.target.source
    relations, records = Relations.of(name), [before] if before else []
    ours = [c.name for c in layout.table_columns] + [c.name for c in source.columns]
    ours += [*OWN_COLUMNS, *(column.name for column in source.dropped)]
    ours += VERSION_COLUMNS if _ends_history(session, layout, columns) else ()
    ours += [column + SUFFIX for column in (*ours, *layout.target.columns.rename.values())]

    def unknown() -> list[str]:
        loaded = (was.name for record in records for was in record.columns.values())
        known = {column.lower() for column in (*ours, *loaded)}
        return [c for c in columns if c.lower() not in known and not SetAside.parse(c)]

    if name.is_shared and unknown():
        records += Tenant(session, name).other_layouts
        if not records:  # With the ledger gone, any of them may be another tenant's.
            return
    ends = ["_deleted_at"] + ["_valid_to"] * (layout.target.mode == "history")
    stored = (end for end in ends if session.dialect.stored_name(end) in columns)
    live = " AND ".join(f"{end} IS NULL" for end in stored) or "TRUE"
    for column in unknown():
        if session.has_rows(relations.public, f"t.{quote(column)} IS NOT NULL AND {live}"):
            raise UsageError(
                f"{name.source}: the column {column} of {relations.public} does not come from it, "
                "and a sync would erase its values. Nothing was changed. Move them to a table of "
                "your own, and drop the column."
            )


def _check_past_keys(session: Session, layout: Layout, *, has_ledger: bool) -> None:
    """A full load gives new keys only to the rows that the source still has."""
    name = layout.target.name
    relations, own = Relations.of(name), Tenant(session, name).own()
    tables = _row_tables(session, relations) if layout.target.mode != "mirror" else []
    tables += [relations.changelog] if session.describe(relations.changelog) else []
    if any(session.has_rows(table, own.sql, own.parameters) for table in tables):
        cause, lost = "the hashing of its key columns changed", "columns.hash and the hash key"
        if not has_ledger:
            cause, lost = "no ledger tells how its keys were hashed", str(relations.ledger)
        raise UsageError(
            f"{name.source}: {cause}, and deleted rows or past events cannot be given new keys. "
            f"Nothing was changed. Restore {lost}, "
            f"or load it afresh after dropping {_listed(tables)}."
        )


def _row_tables(session: Session, relations: Relations) -> list[Relation]:
    return [r for r in (relations.public, relations.base, relations.pending) if session.describe(r)]


def _listed(relations: list[Relation]) -> str:
    return ", ".join(map(str, relations))


def _missing_part(catalog: Describes, layout: Layout, before: StoredLayout) -> str | None:
    """What the ledger says was loaded, and the warehouse no longer has."""
    relations, stored_name = Relations.of(layout.target.name), catalog.dialect.stored_name
    tables = relations.holding_rows(before.apply)[: 1 if catalog.dialect.checks_views else None]
    for relation in dict.fromkeys([relations.public, *tables]):
        columns = catalog.describe(relation)
        if columns is None:
            return f"the warehouse has no table {relation}"
        for name, *_ in before.columns.values():
            if stored_name(name) not in columns:
                return f"{relation} has no column {name}"
    if before.sets_aside and not catalog.describe(relations.quarantine):
        return f"the warehouse has no table {relations.quarantine}"
    return None
