"""Which source column each stored one was loaded from, also after it is no longer loaded."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from pipelines.warehouse.retained import base_name


class Loaded(NamedTuple):
    name: str
    origin: str
    type_sql: str
    is_hashed: bool


def lineage(record: Mapping[str, Any] | None) -> list[Loaded]:
    """From a ledger's layout, the oldest first."""
    if record is None:
        return []
    now = [
        Loaded(name, origin, type_sql, origin in record["hashed"])
        for origin, (name, type_sql, _) in record["columns"].items()
    ]
    current = {each[:2] for each in now}
    past = (Loaded(*each) for each in record.get("past", ()))
    return [each for each in past if each[:2] not in current] + now


def with_past(
    record: Mapping[str, Any], before: Mapping[str, Any] | None, stored: Iterable[str]
) -> dict[str, Any]:
    """A new layout that remembers the earlier names of which the table still has a column."""
    names = {base_name(name) for name in stored}
    current = {each[:2] for each in lineage(record)}
    past = [e for e in lineage(before) if e.name.lower() in names and e[:2] not in current]
    return {**record, "past": past} if past else dict(record)
