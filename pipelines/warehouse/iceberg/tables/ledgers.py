"""Each source's ledger, as a property of the table that it loads. This is a stored format.

Properties commit with the rows, and outlast the compaction and the clean-up of other engines.
"""

from __future__ import annotations

import base64
import re
import zlib
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, Self

from pydantic import BaseModel

from bulk_io.errors import UsageError
from pipelines.rows.stored_layout import StoredLayout
from pipelines.rows.target import TargetName
from pipelines.warehouse.gaps import Gap, GapReport
from pipelines.warehouse.model import LEDGER_FORMAT, Applied, ChangeSet, HistoryEntry, Ledger
from pipelines.warehouse.sql.ledger import require_readable

_PREFIX = "ringsync.ledger."
_SYNCS_KEPT = 30


class StoredLedger(BaseModel):
    version: int = 0
    state: dict[str, Any] | None = None
    layout: StoredLayout | None = None
    needs_full_load: bool = False
    refused: int = 0
    """Its rows in quarantine."""
    history: list[HistoryEntry] = []
    """Newest first."""
    gaps: list[Gap] = []
    """Those that nobody has acknowledged."""

    @property
    def ledger(self) -> Ledger:
        run_id = self.history[0].record.run_id if self.history else None
        return Ledger(self.version, self.state, run_id, self.layout, self.needs_full_load)

    @property
    def live_rows(self) -> int:
        return (self.layout.left.live_rows or 0) if self.layout and self.layout.left else 0

    def amended(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def advanced(self, changes: ChangeSet, applied: Applied, report: GapReport) -> Self:
        as_of = datetime.fromtimestamp(changes.as_of, UTC)
        history = [HistoryEntry(changes.record, applied, as_of, datetime.now(UTC)), *self.history]
        kept = history[:_SYNCS_KEPT]
        if all(entry.record.kind == "reload" for entry in kept):  # Freshness goes by the others.
            kept += [entry for entry in history if entry.record.kind != "reload"][:1]
        gaps = [gap for gap in self.gaps if not (gap.late and report.caught_up)] + [*report.found]
        gaps.sort(key=lambda gap: (gap.starts_at, gap.ends_at, gap.cause))
        return self.amended(
            version=applied.version, state=dict(changes.state), history=kept, gaps=gaps
        )

    def as_property(self, source: str) -> dict[str, str]:
        """The format and the version stand in front, to be read without the rest."""
        text = f"{LEDGER_FORMAT}:{self.version}:{packed(self.model_dump_json())}"
        return {property_of(source): text}


def property_of(source: str) -> str:
    return _PREFIX + source


def versions(properties: Mapping[str, str]) -> dict[str, int]:
    """Of each source that has a ledger."""
    return {source: int(text.split(":", 2)[1]) for source, text in _texts(properties).items()}


def read_ledger(properties: Mapping[str, str], name: TargetName) -> StoredLedger:
    texts = _texts(properties)
    for source, text in texts.items():
        require_readable(name, source, int(text.partition(":")[0]))
    return _parsed(texts[name.source]) if name.source in texts else StoredLedger()


def other_ledgers(properties: Mapping[str, str], besides: str) -> dict[str, StoredLedger]:
    return {key: _parsed(text) for key, text in _texts(properties).items() if key != besides}


def demanding_full_loads(properties: Mapping[str, str]) -> dict[str, str]:
    """Every ledger, amended to say so."""
    amended: dict[str, str] = {}
    for source, text in _texts(properties).items():
        amended |= _parsed(text).amended(needs_full_load=True).as_property(source)
    return amended


def packed(text: str) -> str:
    return base64.b64encode(zlib.compress(text.encode())).decode()


def unpacked(text: str) -> bytes:
    return zlib.decompress(base64.b64decode(text))


def _parsed(text: str) -> StoredLedger:
    return StoredLedger.model_validate_json(unpacked(text.split(":", 2)[2]))


def _texts(properties: Mapping[str, str]) -> dict[str, str]:
    texts = {k.removeprefix(_PREFIX): v for k, v in properties.items() if k.startswith(_PREFIX)}
    for source, text in texts.items():
        if not re.match("[0-9]+:[0-9]+:.", text):
            raise UsageError(
                f"{source}: the property {property_of(source)} of its table is no ledger. "
                "Remove that property, and the next sync is a full load."
            )
    return texts
