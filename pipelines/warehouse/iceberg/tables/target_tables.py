"""The tables that make up one target, and how one commit stands for them all.

A catalog commits to one table at a time. So the commit of the rows and the ledger also notes what
the changelog and the quarantine are to get. If the run dies before they have it, the next one to
open the target gives it to them.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime, timedelta

import pyarrow as pa
from pydantic import BaseModel
from pyiceberg.schema import Schema
from pyiceberg.table.sorting import NullOrder, SortField, SortOrder
from pyiceberg.transforms import IdentityTransform
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_random_exponential

from pipelines.rows.layout import KEY_COLUMNS, Layout
from pipelines.rows.target import TargetName
from pipelines.warehouse.errors import WarehouseError
from pipelines.warehouse.iceberg.files.errors import ConflictError
from pipelines.warehouse.iceberg.files.storage import WRITING
from pipelines.warehouse.iceberg.files.types import (
    Columns,
    columns_of,
    evolved,
    field_id,
    labels,
    stored_types,
)
from pipelines.warehouse.iceberg.tables import ledgers
from pipelines.warehouse.iceberg.tables.catalog import Lake
from pipelines.warehouse.iceberg.tables.table import STAMP, TIDYING, FileChanges, IcebergTable
from pipelines.warehouse.iceberg.tables.tidying import RETENTION, tidy
from pipelines.warehouse.sql.changelog import changelog_columns
from pipelines.warehouse.sql.dialect import ICEBERG
from pipelines.warehouse.sql.drift import stamp_after
from pipelines.warehouse.sql.names import Relation, Relations
from pipelines.warehouse.sql.ownership import not_ours

_MARK, _PENDING, _PUBLISHED = "ringsync.table", "ringsync.pending", "ringsync.published"
_SIDE_ROLES = ("changelog", "quarantine")
_TRIES = 8


class _SideCommit(BaseModel):
    role: str
    table_uuid: str
    serial: int
    changes: FileChanges


class _Pending(BaseModel):
    """A stored format."""

    stamp: datetime
    commits: list[_SideCommit]


def is_marked(properties: Mapping[str, str], relation: Relation) -> bool:
    """A copy of one of our tables has its mark, but not the name that the mark says."""
    return properties.get(_MARK, "").lower() == str(relation).lower()


def despite_conflicts() -> Retrying:
    """Each try must load the tables again."""
    return Retrying(
        retry=retry_if_exception_type(ConflictError),
        stop=stop_after_attempt(_TRIES),
        wait=wait_random_exponential(0.05, 5),
        reraise=True,
    )


class TargetTables:
    """`tables` has those that ringsync made, by their roles in `Relations`."""

    dialect = ICEBERG

    def __init__(self, lake: Lake, name: TargetName) -> None:
        self.lake, self.name, self._relations = lake, name, Relations.of(name)
        self.tables: dict[str, IcebergTable] = {}
        self._foreign: dict[str, IcebergTable] = {}
        self._ledgers: dict[IcebergTable | None, ledgers.StoredLedger] = {}
        public = self._relations.public
        self._load("public", public)
        if not (self.tables or self._foreign) and (alike := lake.spelt_otherwise(public)):
            self._load("public", alike)

    @classmethod
    def whole(cls, lake: Lake, name: TargetName) -> TargetTables:
        """With the side tables too, and with nothing left pending."""

        def load() -> TargetTables:
            target = cls(lake, name)
            for role in _SIDE_ROLES:
                target._load(role, getattr(target._relations, role))
            target.publish()
            return target

        return despite_conflicts()(load)

    @property
    def public(self) -> IcebergTable:
        return self.tables["public"]

    @property
    def properties(self) -> Mapping[str, str]:
        return self.public.properties if "public" in self.tables else {}

    @property
    def stored(self) -> ledgers.StoredLedger:
        """Callers share it, so copy it to change it."""
        if (public := self.tables.get("public")) not in self._ledgers:
            self._ledgers[public] = ledgers.read_ledger(self.properties, self.name)
        return self._ledgers[public]

    @property
    def has_rows(self) -> bool:
        """Whether any of them has been loaded, from any source."""
        return any(table.has_snapshot for table in self.tables.values())

    def describe(self, relation: Relation) -> dict[str, str] | None:
        found = (table for table in self.tables.values() if table.relation == relation)
        return labels(table.schema) if (table := next(found, None)) else None

    def drift(self) -> str | None:
        """The changelog's old events are the user's to purge."""
        watched = (table for role, table in self.tables.items() if role != "changelog")
        return next(filter(None, (table.drift() for table in watched)), None)

    def next_stamp(self) -> datetime:
        """In whole milliseconds."""
        stamp = stamp_after(table.stamp for table in self.tables.values() if table.stamp)
        return stamp - timedelta(microseconds=stamp.microsecond % 1000)

    def require_own(self, layout: Layout) -> None:
        """A side table left from earlier settings would keep values that are now private."""
        for role, table in self._foreign.items():
            if role not in _wanted(layout) and "_token" not in table.raw.schema().column_names:
                continue
            relation = table.relation
            adoption = (
                f"\nIf ringsync did load it from {self.name.source} under another name, say so by "
                f"setting its property {_MARK} to {relation}."
            )
            raise not_ours(self.name, relation, adoption if _MARK in table.properties else "")

    def require_keys(self) -> None:
        """A full load restores any other column, but could not match rows without these."""
        for role, table in self.tables.items():
            table.require_columns(KEY_COLUMNS[: 1 if role == "changelog" else None], "Restore it")

    def create(self, layout: Layout) -> None:
        """Those that are missing, with no rows. Side tables also get the columns that they lack."""
        for role, columns in _wanted(layout).items():
            if role not in self.tables:
                self._create(role, columns)
                self.require_own(layout)
            table = self.tables[role]
            if role != "public":
                self.tables[role] = table.reshape({**columns, **columns_of(table.schema)})

    def commit(
        self,
        stored: ledgers.StoredLedger,
        changes: Mapping[str, FileChanges],
        *,
        stamp: datetime | None = None,
        schema: Schema | None = None,
        others_need_full_load: bool = False,
        afresh: bool = False,
    ) -> None:
        """The rows and the ledger. `publish` comes next."""
        source, stamp = self.name.source, stamp or self.next_stamp()
        commits = [
            _SideCommit(
                role=role,
                table_uuid=str(table.raw.metadata.table_uuid),
                serial=_published(table) + 1,
                changes=self._without_values(table, changes[role]),
            )
            for role, table in self.tables.items()
            if role != "public" and role in changes
            if not changes[role].is_empty or table.drift()
        ]
        pending = _Pending(stamp=stamp, commits=commits)
        properties = ledgers.demanding_full_loads(self.properties) if others_need_full_load else {}
        properties |= stored.as_property(source) | {
            _PENDING: ledgers.packed(pending.model_dump_json()),
            STAMP: max(stamp, self.public.stamp or stamp).isoformat(),
        }
        self.tables["public"] = self.public.commit(
            self.stored.version,
            changes.get("public", FileChanges()),
            properties,
            schema=schema,
            afresh=afresh,
        )

    def amend(
        self,
        stored: ledgers.StoredLedger,
        changes: Mapping[str, FileChanges] = {},
        *,
        afresh: bool = False,
    ) -> None:
        """A commit that is no load. Drift that it would hide is noted first."""
        has_drifted = self.drift() is not None
        stored = stored.amended(needs_full_load=stored.needs_full_load or has_drifted)
        self.commit(stored, changes, others_need_full_load=has_drifted, afresh=afresh)

    def publish(self) -> None:
        """Gives the side tables what the last commit has noted for them, unless they have it."""
        if not (text := self.properties.get(_PENDING)):
            return
        pending = _Pending.model_validate_json(ledgers.unpacked(text))
        for commit in pending.commits:
            table, changes = self.tables.get(commit.role), commit.changes
            is_same = table and str(table.raw.metadata.table_uuid) == commit.table_uuid
            if not (table and is_same) or _published(table) >= commit.serial:
                continue
            if not table.can_take(changes):
                changes = self._without_settling(table, changes)
            marks = {_PUBLISHED: str(commit.serial), STAMP: pending.stamp.isoformat()}
            self.tables[commit.role] = table.commit(self.stored.version, changes, marks)

    def tidy(self, *, sweeps: bool = False, keeps_past: bool = True) -> Iterator[str]:
        """After `publish`. Yields what could not be done."""
        versions = ledgers.versions(self.properties)
        for table in self.tables.values():
            try:
                with self.lake.reaching():
                    tidy(table, versions, sweeps=sweeps, keeps_past=keeps_past)
            except WarehouseError as error:
                yield str(error)

    def discard(self, role: str, locations: Iterable[str]) -> None:
        """Files that no commit can have. What this leaves, `tidy` finds later."""
        with suppress(OSError):
            self.tables[role].storage(0).delete(locations)

    def _without_values(self, table: IcebergTable, changes: FileChanges) -> FileChanges:
        """Old metadata keeps what is pending, and an erasure cannot reach into that."""
        harmless = ("_token", self.name.tenant_column)
        texts = (f for f in table.schema if f.type in (pa.string(), pa.binary()))
        hidden = {field_id(field) for field in texts if field.name not in harmless}
        added, settled = (
            [f.without_bounds(hidden) for f in fs] for fs in (changes.added, changes.settled)
        )
        return changes.model_copy(update={"added": added, "settled": settled})

    def _without_settling(self, table: IcebergTable, changes: FileChanges) -> FileChanges:
        """The positions that they name are gone. A full load finds those rows again."""
        if changes.replaces_all:
            return FileChanges.replacing(table.files(0).files, changes.added)
        if changes.removes_rows:
            marks = ledgers.demanding_full_loads(self.properties)
            self.tables["public"] = self.public.commit(self.stored.version, FileChanges(), marks)
        return FileChanges(added=changes.added)

    def _load(self, role: str, relation: Relation) -> None:
        if found := self.lake.find(relation):
            self._note(role, IcebergTable(found, getattr(self._relations, role), self.name.source))

    def _note(self, role: str, table: IcebergTable) -> None:
        (self.tables if is_marked(table.properties, table.relation) else self._foreign)[role] = (
            table
        )

    def _create(self, role: str, columns: Columns) -> None:
        relation: Relation = getattr(self._relations, role)
        schema = evolved(Schema(), 0, columns, required=KEY_COLUMNS if role != "changelog" else ())
        token = schema.find_field("_token").field_id
        order = SortOrder(SortField(token, IdentityTransform(), null_order=NullOrder.NULLS_LAST))
        properties = {
            "format-version": "2",
            _MARK: str(relation),
            **WRITING,
            **TIDYING,
            **RETENTION,
        }
        created = self.lake.create(relation, schema, properties, order)
        if created.current_snapshot():  # The fence was checked while there was no such table.
            raise ConflictError(f"{self.name.source}: another run has just created {relation}.")
        self._note(role, IcebergTable(created, relation, self.name.source))


def _wanted(layout: Layout) -> dict[str, Columns]:
    wanted: dict[str, Columns] = {"public": stored_types(layout.table_columns)}
    if layout.target.changelog:
        wanted["changelog"] = stored_types(changelog_columns(layout))
    if layout.target.sets_aside:
        wanted["quarantine"] = stored_types(layout.quarantine_columns)
    return wanted


def _published(table: IcebergTable) -> int:
    return int(table.properties.get(_PUBLISHED, 0))
