"""What the driver gives each task of a load, and what it gets back."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import pyarrow as pa
from pyroaring import BitMap

from bulk_io.ring import TokenRange
from pipelines.rows.layout import Layout
from pipelines.rows.numbers import Scale
from pipelines.rows.sealing import KeySeal
from pipelines.rows.stored_layout import StoredLayout
from pipelines.warehouse.gaps import GapEvidence
from pipelines.warehouse.iceberg.files.reading import TableFiles
from pipelines.warehouse.iceberg.files.writing import NewFile
from pipelines.warehouse.migrate.scales import ColumnDigits
from pipelines.warehouse.model import Applied, ChangeSet, Ledger

Rewrites = Literal["changed rows", "own rows", "all rows"]
"""A change of settings can alter a source's rows in any way, and a change of columns all rows."""
Purpose = Literal["write", "count digits", "rehearse"]


@dataclass(frozen=True)
class Plan:
    """What all tasks of a load go by, so that their files make one table."""

    layout: Layout
    ledger: Ledger
    other_layouts: Sequence[StoredLayout]
    schemas: Mapping[str, pa.Schema]
    """By role, what the files are to have."""
    scales: Mapping[str, tuple[Scale, ...]] | None = None
    """Set once the stored or the usual ones have turned out not to do."""
    unconverted: Collection[str] = ()
    """The columns of which some task must set old values aside."""
    rewrites: Rewrites = "changed rows"
    purpose: Purpose = "write"
    is_loaded: bool = True
    """Whether the table has ever had rows."""
    is_settled: bool = True
    """Whether the settings are those of the last load."""
    is_expiry_due: bool = False
    is_past_due: bool = False
    """Whether `keep` has something to remove."""

    @property
    def is_routine(self) -> bool:
        """Whether a stored row changes only if the source's has, or if its time has come."""
        is_counting = self.purpose == "count digits"
        return self.is_settled and self.rewrites == "changed rows" and not is_counting

    def rewrites_all_of(self, role: str) -> bool:
        """A side table's commit may have to be repeated on files that it has not seen."""
        return self.rewrites == "all rows" or (self.rewrites == "own rows" and role != "public")

    def reads_all_own(self, changes: ChangeSet, role: str = "public") -> bool:
        """Whether any of the source's stored rows may change. Sealed keys show no range."""
        is_sealed = role != "changelog" and KeySeal(self.layout.target).partition
        is_whole = self.rewrites != "changed rows" or self.purpose == "count digits"
        return bool(changes.is_full or is_whole or (is_sealed and changes.replaced))

    def reads_all_of(self, role: str) -> bool:
        return self.rewrites_all_of(role) or (self.purpose, role) == ("count digits", "public")


@dataclass(frozen=True)
class MergeTask:
    plan: Plan
    tokens: TokenRange
    changes: ChangeSet
    """Its files may hold other tokens too."""
    tables: Mapping[str, TableFiles]
    """By role."""

    @property
    def keeps_columns(self) -> bool:
        return bool(self.plan.schemas["public"].equals(self.tables["public"].schema))


@dataclass
class Merged:
    """The counts are of the rows that the task has read."""

    applied: Applied = field(default_factory=lambda: Applied(0))
    unplanned: dict[str, pa.DataType] = field(default_factory=dict)
    """The columns that it needs, and that the plan lacks or types otherwise. It wrote nothing."""
    drops_columns: bool = False
    """Some that the plan keeps for other sources, and that are private. It wrote nothing."""
    digits: dict[str, ColumnDigits] = field(default_factory=dict)
    added: dict[str, list[NewFile]] = field(default_factory=dict)
    deleted: dict[str, dict[str, BitMap]] = field(default_factory=dict)
    before: tuple[int, int] = (0, 0)
    after: tuple[int, int] = (0, 0)
    """Live rows, and refused ones."""
    losses: int = 0
    next_expiry: int | None = None
    oldest_past: int | None = None
    evidence: GapEvidence = field(default_factory=GapEvidence)
    frees_rows: bool = False
    """Rows that an earlier scale kept out may fit the new one."""
    others_need_full_load: bool = False
