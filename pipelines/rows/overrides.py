"""What `columns.types` asks for: by column, by field of a user type, or by CQL type."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from bulk_io.schema import NATIVE_CLASSES, CqlType, TupleOf, UserType, arrow_type, children
from pipelines.rows.dialect import Dialect
from pipelines.rows.nested import parts_of, with_parts
from pipelines.rows.numbers import DECIMAL, places, shape_of
from pipelines.rows.types import Place, StoredType, goes_as_json, stored_type, usual_override

_TYPE_WITH_PARTS = re.compile(r"(list|set|map|tuple|vector)<.+")


class Overrides:
    """For one table. The most exact entry wins, and a column's name comes before a type's."""

    def __init__(
        self, given: Mapping[str, str], columns: Collection[str], dialect: Dialect
    ) -> None:
        self._given, self._dialect = given, dialect
        self._by_type = {_spelling(key): key for key in given if key not in columns}
        self._known = set(columns)

    def unknown(self) -> list[str]:
        """After every `type_of`, the entries that name neither a part of the table nor a type."""
        return [
            key
            for spelling, key in self._by_type.items()
            if key not in self._known
            and spelling not in NATIVE_CLASSES
            and not _TYPE_WITH_PARTS.fullmatch(spelling)
        ]

    def type_of(self, field: pa.Field, cql_type: CqlType | None) -> StoredType:
        """`cql_type` is None if the values are not as the source has them."""
        found = dict(self._find(cql_type, (), [field.name])) if cql_type else {}
        whole = self._given.get(field.name, found.pop((), None))
        if whole or cql_type is None:
            return stored_type(field.type, self._dialect, whole)
        arrow, shape, inner = field.type, shape_of(cql_type), []
        shape = field.type if shape is None else shape
        is_json = goes_as_json(arrow, self._dialect)
        for place, override in found.items():
            kind = stored_type(_at(field.type, place), self._dialect, override)
            inner.append((place, kind))
            # In JSON, only the shape's numbers go without quotes.
            is_bare = is_json and pa.types.is_decimal(kind.staged)
            arrow = _replaced(arrow, place, kind.staged)
            shape = _replaced(shape, place, DECIMAL if is_bare else kind.staged)
        numbers = shape if any(True for _ in places(shape)) else None
        return replace(stored_type(arrow, self._dialect, None, numbers), inner=tuple(inner))

    def _find(
        self, cql_type: CqlType, place: Place, paths: Sequence[str]
    ) -> Iterator[tuple[Place, str]]:
        """`paths` lead here from the column, and from each user type on the way."""
        by_path = [path for path in paths if path in self._given]
        by_type = self._by_type.get(_spelling(str(cql_type)))
        self._known.update(by_path, filter(None, [by_type]))
        if isinstance(cql_type, UserType):
            paths = [*paths, cql_type.name]
        has_fields = isinstance(cql_type, UserType | TupleOf)
        names = arrow_type(cql_type).names if has_fields else None
        within = [
            found
            for number, part in enumerate(children(cql_type))
            for found in self._find(
                part, (*place, number), [f"{p}.{names[number]}" for p in paths] if names else paths
            )
        ]
        if key := next(iter(by_path), by_type):
            yield place, self._given[key]
        elif usual := usual_override(arrow_type(cql_type), self._dialect):
            yield place, usual
        else:
            yield from within


def _spelling(cql_type: str) -> str:
    """Without `frozen`, which makes no difference to how a value is stored, and so without `>`."""
    return re.sub(r"\bvarchar\b", "text", re.sub(r'[\s">]|frozen\s*<', "", cql_type.lower()))


def _at(kind: pa.DataType, place: Place) -> pa.DataType:
    return _at(parts_of(kind)[place[0]], place[1:]) if place else kind


def _replaced(kind: pa.DataType, place: Place, new: pa.DataType) -> pa.DataType:
    if not place:
        return new
    parts = parts_of(kind)
    parts[place[0]] = _replaced(parts[place[0]], place[1:], new)
    return with_parts(kind, parts)
