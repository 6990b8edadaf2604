"""What becomes of a row that has changed or is gone, in `mirror`, `retain` and `history` mode."""

from __future__ import annotations

from pipelines.rows.layout import END_COLUMNS
from pipelines.rows.target import Mode, TargetName
from pipelines.warehouse.errors import HeldError
from pipelines.warehouse.model import ChangeSet
from pipelines.warehouse.sql import patches
from pipelines.warehouse.sql.load import Counts, Load
from pipelines.warehouse.sql.names import Relation, Relations
from pipelines.warehouse.sql.predicates import KEYS, Condition, expired_by, keys_of, same_key
from pipelines.warehouse.sql.session import Session
from pipelines.warehouse.sql.tenants import Tenant

FEWEST_DELETES_HELD = 1000
"""A small table may well be emptied in the ordinary course of things."""


def live_rows(session: Session, name: TargetName, mode: Mode) -> Condition:
    own = Tenant(session, name).own()
    return own & Condition(f"t.{END_COLUMNS[mode]} IS NULL") if mode in END_COLUMNS else own


def standing_rows(
    session: Session, name: TargetName, table: Relation, mode: Mode | None
) -> Condition | None:
    """The live rows of a table as it stands: perhaps loaded in another mode, or gone."""
    if not (columns := session.describe(table)):
        return None
    if mode == "history" and session.dialect.stored_name("_valid_to") in columns:
        return live_rows(session, name, mode)
    retains = session.dialect.stored_name("_deleted_at") in columns
    return live_rows(session, name, "retain" if retains else "mirror")


def count_rows(session: Session, name: TargetName, mode: Mode | None) -> tuple[int, int]:
    """A source's live rows, and its refused ones."""
    relations = Relations.of(name)

    def count(table: Relation, where: str) -> int:
        if (rows := standing_rows(session, name, table, mode)) is None:
            return 0
        listed = f"{session.name(table)} AS t WHERE {where} AND {rows.sql}"
        return session.count(listed, rows.parameters)

    has_aside = session.has_column(relations.quarantine, "_refused_row")
    refused = count(relations.quarantine, "_refused_column IS NOT NULL") if has_aside else 0
    return count(relations.public, "TRUE"), refused


def require_few_losses(name: TargetName, changes: ChangeSet, lost: int, rows: int) -> None:
    """Stops a mirror from following TRUNCATE, a lost directory or a runaway DELETE unseen."""
    limit, source = changes.max_deletes, name.source
    if limit < 1 and lost >= FEWEST_DELETES_HELD and lost > limit * rows:
        # An incremental sync would not look at the tokens of a reload or a repair again.
        again = source if changes.record.kind == "incremental" else f"--full {source}"
        raise HeldError(
            f"{source}: this sync would remove {lost:,} of the {rows:,} rows of "
            f"{Relations.of(name).public}, and max_deletes is {limit * 100:g}%. Nothing was "
            f"loaded. If they are meant to go, run `ringsync sync {again} --allow deletes`."
        )


class Mirror:
    removal = "deleted"
    """The outcome with which a row leaves the table."""

    def __init__(self, load: Load) -> None:
        self.load, self.live = load, load.own

    def refused_rows(self) -> list[str]:
        """Something to select the quarantined rows from, if they must be told from deleted ones."""
        return []

    def check_deletes(self, counts: Counts) -> None:
        load, session = self.load, self.load.session
        if load.changes.max_deletes < 1 and counts.get("deleted", 0) >= FEWEST_DELETES_HELD:
            rows = session.count(f"{load.public} AS t WHERE {load.own.sql}", load.own.parameters)
            require_few_losses(load.layout.target.name, load.changes, self.losses(counts), rows)

    def losses(self, counts: Counts) -> int:
        """The deleted rows that count against `max_deletes`. Before they are written."""
        load, session, deleted = self.load, self.load.session, counts.get("deleted", 0)
        if deleted and load.staged.has_expiry:
            expired = load.changed_rows("o._outcome = 'deleted'")
            expired &= expired_by(session, load.changes.as_of)
            deleted -= session.count(f"{load.public} AS t, {expired.sql}", expired.parameters)
        if load.before and load.before.sealing != load.layout.stored.sealing:
            deleted -= counts.get("inserted", 0)  # The same rows, under keys hashed another way.
        return deleted

    def write(self, table: Relation, counts: Counts) -> None:
        """Gives each key its outcome in this table."""
        self._replace_rows(table, counts, "TRUE")

    def clear_quarantine(self) -> None:
        """Removes the set-aside rows that the change set reaches."""
        for joined, condition in self.load.reach():
            self._delete_set_aside(joined, condition & self.load.own)

    def _replace_rows(self, table: Relation, counts: Counts, outcomes: str) -> None:
        load, changed = self.load, self.load.changed_rows(outcomes)
        # An inserted key may still have a retained row, or a pending removal.
        has_leftovers = load.layout.target.mode == "retain" or table == load.relations.pending
        if "patched" in counts:
            patches.merge(load, table, outcomes)
        elif load.row_number:
            numbers = f"SELECT _row FROM {load.outcomes}"
            load.session.execute(
                f"DELETE FROM {load.public} WHERE {load.row_number} IN ({numbers})"
            )
        elif has_leftovers or counts.keys() != {"inserted"}:
            delete = f"DELETE FROM {load.session.name(table)} AS t USING {changed.sql}"
            load.session.execute(delete, changed.parameters)
        if arriving := counts.get("inserted", 0) + counts.get("updated", 0):
            named = f"SELECT 1 FROM {load.outcomes} AS o WHERE {same_key('s', 'o')}"
            some = f"EXISTS ({named} AND o._outcome <> 'patched')"
            load.insert_rows(table, "TRUE" if arriving == load.staged.kept_count else some)

    def _delete_set_aside(self, joined: str | None, where: Condition) -> None:
        session, using = self.load.session, f"USING {joined}" if joined else ""
        table = session.name(self.load.relations.quarantine)
        session.execute(f"DELETE FROM {table} AS t {using} WHERE {where.sql}", where.parameters)


class Retain(Mirror):
    """A row that goes into quarantine leaves the table, and is not marked as deleted."""

    removal = "refused"

    def __init__(self, load: Load) -> None:
        target = load.layout.target
        self.load, self.live = load, live_rows(load.session, target.name, target.mode)

    def refused_rows(self) -> list[str]:
        load, rows = self.load, self.load.staged.rows
        if not (load.layout.target.quarantine and rows):
            return []
        return [f"(SELECT {KEYS} FROM {load.session.name(rows)} WHERE _refused_column IS NOT NULL)"]

    def check_deletes(self, counts: Counts) -> None:
        """No row is lost, so there is no limit."""

    def losses(self, counts: Counts) -> int:
        return 0

    def write(self, table: Relation, counts: Counts) -> None:
        if "deleted" in counts:
            deleted = self.load.changed_rows("o._outcome = 'deleted'")
            self._mark(table, Condition(f"FROM {deleted.sql}", deleted.parameters))
        self._replace_rows(table, counts, "o._outcome <> 'deleted'")

    def clear_quarantine(self) -> None:
        """A row that is deleted while in quarantine is retained there, as the table lacks it."""
        load, table = self.load, self.load.relations.quarantine
        if not load.session.has_column(table, "_deleted_at"):
            return super().clear_quarantine()
        for joined, condition in load.reach():
            where = condition & live_rows(load.session, load.layout.target.name, "retain")
            rows = f"{f'FROM {joined}' if joined else ''} WHERE t._refused_column IS NOT NULL"
            self._mark(table, Condition(rows) & where)
            self._delete_set_aside(joined, where)
        hidden_before = set(load.before.hidden if load.before else ())
        if load.staged.is_full and not hidden_before.issuperset(load.layout.stored.hidden):
            # The JSON of a row that is gone from the source cannot be made again.
            clear = f"UPDATE {load.session.name(table)} AS t SET _refused_row = NULL"
            load.session.execute(f"{clear} WHERE {load.own.sql}", load.own.parameters)
        return None

    def _mark(self, table: Relation, rows: Condition) -> None:
        session, (now, bound) = self.load.session, self.load.now
        update = f"UPDATE {session.name(table)} AS t SET _deleted_at = {now} {rows.sql}"
        session.execute(update, [*bound, *rows.parameters])


class History(Retain):
    """A row is never replaced. It is closed, and its next version is added."""

    def write(self, table: Relation, counts: Counts) -> None:
        load, (now, bound) = self.load, self.load.now
        for rows in load.sources if "updated" in counts else ():
            self._keep_versions_with_same_values(rows)
        if counts.keys() != {"inserted"}:
            ended = load.changed_rows("o._outcome NOT IN ('inserted', 'rewritten')") & self.live
            load.session.execute(
                f"UPDATE {load.public} AS t SET _valid_to = {now}, "
                f"_deleted_at = CASE WHEN o._outcome = 'deleted' THEN {now} END FROM {ended.sql}",
                [*bound, *bound, *ended.parameters],
            )
        if counts.keys() & {"inserted", "updated"}:
            named = f"SELECT 1 FROM {load.outcomes} AS o WHERE {same_key('s', 'o')}"
            load.insert_rows(table, f"EXISTS ({named} AND o._outcome IN ('inserted', 'updated'))")

    def _keep_versions_with_same_values(self, rows: str) -> None:
        """Only their write time or their TTL is new."""
        load, (now, bound) = self.load, self.load.now
        staged = f"{rows} AS s JOIN {load.outcomes} AS c ON {same_key('s', 'c')}"
        differs = f"CASE WHEN {' OR '.join(load.value_differences())} THEN 1 ELSE 0 END"
        same = (
            f"SELECT {keys_of('s')} FROM {staged} JOIN {load.public} AS t ON {same_key('t', 's')} "
            f"WHERE c._outcome = 'updated' AND {self.live.sql} GROUP BY {keys_of('s')} "
            f"HAVING COUNT(*) = 1 AND MAX({differs}) = 0"
        )
        if load.session.execute(
            f"UPDATE {load.outcomes} AS o SET _outcome = 'rewritten' FROM ({same}) AS r "
            f"WHERE {same_key('o', 'r')}",
            self.live.parameters,
        ):
            times = "".join(f"{c.name} = r.{c.name}, " for c in load.layout.sync_columns[3:])
            load.session.execute(
                f"UPDATE {load.public} AS t SET {times}_synced_at = {now} "
                f"FROM (SELECT s.* FROM {staged} WHERE c._outcome = 'rewritten') AS r "
                f"WHERE {same_key('t', 'r')} AND {self.live.sql}",
                [*bound, *self.live.parameters],
            )


def begin_versions(load: Load) -> None:
    """Rows that another mode has loaded become each key's first version."""
    load.session.execute(
        f"UPDATE {load.public} AS t SET _valid_from = t._synced_at, _valid_to = t._deleted_at "
        f"WHERE t._valid_from IS NULL AND {load.own.sql}",
        load.own.parameters,
    )


MODES = {"mirror": Mirror, "retain": Retain, "history": History}
