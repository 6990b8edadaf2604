"""The order of a SQL load: check, stage, migrate, pass the fence, and write."""

from __future__ import annotations

import json
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from pipelines.rows.layout import Layout
from pipelines.rows.preparation import Preparation
from pipelines.rows.target import TargetName
from pipelines.warehouse.errors import HeldError, SettingsChangedError, WarehouseError
from pipelines.warehouse.forgetting.keep import drop_old_past
from pipelines.warehouse.migrate.execution import Migration
from pipelines.warehouse.migrate.fitting import Fitting
from pipelines.warehouse.migrate.inspection import check_ownership, full_load_reason
from pipelines.warehouse.migrate.lineage import past_columns
from pipelines.warehouse.migrate.privacy import PrivacyChanges
from pipelines.warehouse.migrate.replacement import Replacement
from pipelines.warehouse.model import Applied, ChangeSet, Ledger, Removals
from pipelines.warehouse.sql import drift, patches
from pipelines.warehouse.sql.changelog import add_departures, add_events, next_cursor
from pipelines.warehouse.sql.deferred import align_pending
from pipelines.warehouse.sql.gap_table import GapRecorder
from pipelines.warehouse.sql.ledger import LedgerTable, fence_lost
from pipelines.warehouse.sql.load import Load
from pipelines.warehouse.sql.modes import MODES, begin_versions
from pipelines.warehouse.sql.names import Relations
from pipelines.warehouse.sql.outcomes import count_departures
from pipelines.warehouse.sql.ownership import mark_tables
from pipelines.warehouse.sql.session import Describes, Parameters, Session
from pipelines.warehouse.sql.staging import stage
from pipelines.warehouse.sql.writer import DeleteCheck, write_quarantine, write_rows


def write_idle(session: Session, name: TargetName, changes: ChangeSet) -> Applied | None:
    """Moves only the ledger, all but COMMIT. None if that takes more, as with no history."""
    ledgers, applied = LedgerTable(session, name), Applied(changes.version + 1)
    state = _state_text(session, changes)
    with suppress(WarehouseError), session.rolled_back_on_error():
        session.execute("BEGIN")
        ledgers.advance(changes, state, None, is_full=False)
        ledgers.add_history(changes, applied)
        return applied
    return None


def write_changes(
    session: Session, layout: Layout, changes: ChangeSet, replacement: Replacement
) -> Applied:
    """Everything but COMMIT."""
    name, ledgers = layout.target.name, LedgerTable(session, layout.target.name)
    stored = ledgers.read()
    ledger, has_safe_ddl = stored or Ledger(), session.dialect.transactional_ddl
    if ledger.version != changes.version:
        raise fence_lost(name, changes)
    is_full = changes.is_full
    with session.describing_once():
        check_ownership(session, layout, ledger, writes=True)
        if not is_full:
            require_loadable(session, layout, ledger)

    staged = stage(session, layout, changes, ledger.layout)
    state = _state_text(session, changes)
    if ledger.needs_full_load and not has_safe_ddl:
        align_pending(session, name)
    privacy = PrivacyChanges(session, layout, ledger, staged)
    fitting = Fitting(session, layout, ledger, staged, privacy.unhashed)
    frees_rows = fitting.frees_rows()

    completed = patches.table_for_completed(session, fitting.layout, staged)
    if has_safe_ddl:
        session.execute("BEGIN")
    if stored is None:
        ledgers.create()
    ledgers.create_history()
    gaps = GapRecorder(session, layout, changes, staged)
    # Staging may have taken long, and a run that is late by now must not alter the table.
    if ledgers.version() != changes.version:
        raise fence_lost(name, changes)
    migration = Migration(session, ledger, privacy, fitting, replacement)
    columns, side_tables = migration.alter_tables(), migration.add_side_tables()
    record = layout.stored
    record.tables = mark_tables(session, layout, ledger, side_tables=side_tables, is_full=is_full)
    record.past = past_columns(record, ledger.layout, columns)
    record.cloned = replacement.has_begun
    replacement.prepare(columns)

    if not has_safe_ddl:
        session.execute("BEGIN")
    ledgers.advance(changes, state, record, is_full=is_full)
    replacement.confirm(rewrites_others=fitting.carries_values)
    if ledger.layout and not is_full:
        with session.redirected({}):
            drift.require_same_rows(session, layout, ledger.layout)
    if frees_rows:
        ledgers.demand_full_load()
    fitting.write_carried()
    load = Load(
        session,
        fitting.layout,
        changes,
        replace(fitting.staged, completed=completed),
        columns,
        ledger.layout,
    )
    # A clone has no view, so nothing can stay pending in it.
    apply = "in_place" if replacement.has_begun else layout.target.apply
    applied = write_tables(load, privacy, side_tables, apply, lambda m, n: m.check_deletes(n))
    gaps.record()
    oldest_past = drop_old_past(session, layout.target, side_tables, changes.as_of)
    record.left = drift.measure(session, fitting.layout)
    record.left.oldest_past = oldest_past
    if record.left.live_rows is None:
        record.left.live_rows = load.live_rows_after(applied)
    ledgers.amend_layout(record)
    ledgers.add_history(changes, applied)
    return applied


def write_tables(
    load: Load,
    privacy: PrivacyChanges,
    side_tables: Collection[str],
    apply: str,
    check_deletes: DeleteCheck,
) -> Applied:
    """The rows, the quarantine and the changelog, once the tables have their shape."""
    session, layout, staged = load.session, load.layout, load.staged
    is_history = layout.target.mode == "history"
    if is_history and staged.is_full:
        begin_versions(load)
        privacy.apply_to_rows()  # First, or a value that is only hashed would make a version.
    cursor = next_cursor(session, layout, load.changes) if staged.events else {}
    departures = add_departures(session, layout, staged.events, cursor) if staged.events else 0
    applied = write_rows(load, apply, check_deletes)
    if not is_history:
        privacy.apply_to_rows()
    if "quarantine" in side_tables:
        applied = replace(applied, quarantined=write_quarantine(load))
    if "changelog" in side_tables and staged.is_full:
        privacy.apply_to_events()
    if staged.events:
        added = add_events(session, layout, staged.events, cursor)
        applied = replace(applied, events=departures + added)
    return applied


def require_loadable(catalog: Describes, layout: Layout, ledger: Ledger) -> None:
    """For a change set that is not a full load."""
    if reason := full_load_reason(catalog, layout, ledger):
        raise WarehouseError(
            f"{layout.target.name.source} needs a full load, as {reason}. Nothing was loaded. "
            "Run `ringsync sync`."
        )


def require_same_settings(layout: Layout, changes: ChangeSet) -> None:
    """The ledger would vouch for the new settings, and no later sync would mend these rows."""
    if changes.prepared_by not in (None, Preparation(layout).fingerprint):
        raise SettingsChangedError(
            f"{layout.target.name.source}: its settings or the transform changed after its rows "
            "were read. Nothing was loaded. Run the sync again."
        )


def rehearse(session: Session, layout: Layout, changes: ChangeSet) -> Removals | None:
    """Writes only to temporary tables."""
    name = layout.target.name
    before = (LedgerTable(session, name).read() or Ledger()).layout
    columns, now = session.describe(Relations.of(name).public), layout.stored
    if not (before and columns) or (before.mode, before.apply) != (now.mode, now.apply):
        return None
    if (before.sealing, before.sets_aside) != (now.sealing, now.sets_aside):
        return None
    staged = stage(session, layout, changes, before)
    load = Load(session, layout, changes, staged, list(columns), before)
    mode = MODES[layout.target.mode](load)
    live = session.count(f"{load.public} AS t WHERE {mode.live.sql}", mode.live.parameters)
    removals = Removals(count_departures(load, mode), live)
    try:
        mode.check_deletes({"deleted": removals.rows})
    except HeldError:
        return replace(removals, is_held=True)
    return removals


def _state_text(session: Session, changes: ChangeSet) -> tuple[str, Parameters]:
    return session.long_text(json.dumps(changes.state, separators=(",", ":")))
