"""What the ledger keeps of a table's columns and settings. Its JSON is a stored format."""

from __future__ import annotations

from typing import Literal, NamedTuple

from pydantic import BaseModel


class LoadedColumn(NamedTuple):
    name: str
    type: str
    form: str
    """`StoredType.label`."""


class ColumnOrigin(NamedTuple):
    """Which source column a stored one was loaded from."""

    name: str
    origin: str
    type: str
    is_hashed: bool


class TableFigures(BaseModel):
    """How the last sync left the tables, for noticing what others have done to them since."""

    columns: list[tuple[str, str]]
    """Each stored name, with a label of its type."""
    rows: dict[str, tuple[int, str | None]]
    """For each table, its live rows and its newest `_synced_at`."""
    next_expiry: int | None = 0
    """The first `_expires_at` of any live row, in epoch seconds. 0 if that is unknown."""
    live_rows: int | None = None
    """Of what users query, if known."""
    oldest_past: int | None = 0
    """When the oldest of what `keep` bounds became past, in epoch seconds. 0 if that is unknown."""
    types: dict[str, tuple[str, str]] = {}
    """By origin, the stored name and the SQL type of each of the user's columns, to be shown."""


class StoredLayout(BaseModel):
    """The fields with defaults are missing from older ledgers."""

    key: list[str]
    source: dict[str, str]
    """The Arrow type of each column at the source."""
    columns: dict[str, LoadedColumn]
    """By name at the source, or as the transform returns it."""
    hashed: list[str]
    hash_key: str | None
    """Tells one key from another, and gives away neither."""
    transform: tuple[str, str] | None
    """Its reference, and a digest of its code."""
    quarantine: bool
    tenant_column: str | None
    partitioner: str
    mode: Literal["mirror", "retain", "history"]
    apply: Literal["in_place", "deferred"]
    changelog: bool
    where: str | None = None
    """A digest of the condition."""
    admits_by_expiry: bool = False
    dropped_and_withheld: list[str] = []
    held: list[str] = []
    """New columns that wait for a person to say whether they are private."""
    hidden: list[str] = []
    """The source's columns, dropped ones too, whose clear values the rules keep out."""
    past: list[ColumnOrigin] = []
    """Columns that are no longer loaded under these names, and that the table still has."""
    tables: list[str] = ["public", "changelog", "quarantine"]
    """Those of the target's tables that ringsync has made. An older ledger stands for all."""
    left: TableFigures | None = None
    cloned: bool = False
    """The last sync loaded a clone, and may have died before that took the table's place."""

    def to_json(self) -> str:
        return self.model_dump_json(exclude_unset=True)

    def has_expiry_by(self, as_of: int) -> bool:
        """Whether a TTL may have changed or removed some row by then."""
        first = self.left.next_expiry if self.left else 0
        return first is not None and first <= as_of

    def has_settings_of(self, other: StoredLayout) -> bool:
        """Whether they differ only in what loads have noted."""
        notes = {"past", "tables", "left", "cloned"}
        return self.model_dump(exclude=notes) == other.model_dump(exclude=notes)

    def has_keys_like(self, other: StoredLayout) -> bool:
        return (self.sealing, self.partitioner) == (other.sealing, other.partitioner)

    @property
    def sets_aside(self) -> bool:
        return self.quarantine or self.transform is not None or self.admits_by_expiry

    @property
    def sealing(self) -> object:
        """What decides the form of the stored keys. None if no key column is hashed."""
        hashed = [place for place, name in enumerate(self.key) if name in self.hashed]
        return (hashed, self.hash_key) if hashed else None

    @property
    def origins(self) -> list[ColumnOrigin]:
        """Of past columns and then of present ones."""
        now = [
            ColumnOrigin(column.name, origin, column.type, origin in self.hashed)
            for origin, column in self.columns.items()
        ]
        current = {(each.name, each.origin) for each in now}
        return [each for each in self.past if (each.name, each.origin) not in current] + now
