"""Column drop times. Without them, a column that was added again shows its old values."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase

from bulk_io.errors import UsageError
from bulk_io.schema.definitions import ALWAYS
from bulk_io.schema.table import DroppedColumn, TableSchema

StatedDrops = Mapping[str, Mapping[str, datetime | int]]
"""By table or pattern, then by column: a time, or microseconds since 1970."""

_EPOCH = datetime.fromtimestamp(0, UTC)


def stated_drops(stated: StatedDrops, schema: TableSchema) -> dict[str, int] | None:
    """None if the user has said nothing of this table."""
    table = schema.qualified_name
    patterns = {pattern: pattern.replace('"', "") for pattern in stated}
    entries = [
        stated[pattern]
        for pattern, plain in patterns.items()
        if fnmatchcase(table, plain) or fnmatchcase(table, plain.lower())
    ]
    names = {column.name for column in schema.columns}
    times = {
        name.lower() if name not in names and name.lower() in names else name: _microseconds(when)
        for entry in entries
        for name, when in entry.items()
    }
    return times if entries else None


def drops_of(schema: TableSchema) -> dict[str, int]:
    return {column.name: column.dropped_at for column in schema.dropped}


def with_drops(schema: TableSchema, *others: Mapping[str, int] | None) -> TableSchema:
    """The latest drop of each column counts."""
    times = drops_of(schema)
    for more in filter(None, others):
        for name, dropped_at in more.items():
            known = times.get(name, ALWAYS)
            times[name] = dropped_at if known == ALWAYS else max(known, dropped_at)
    return replace(schema, dropped=tuple(DroppedColumn(*each) for each in sorted(times.items())))


def _microseconds(when: datetime | int) -> int:
    if isinstance(when, int):
        return when
    if when.utcoffset() is None:
        raise UsageError(f"The drop time {when} has no zone. Add one, such as Z for UTC.")
    return (when - _EPOCH) // timedelta(microseconds=1)
