"""The CQL type tree. `str()` of a type is its CQL spelling."""

from __future__ import annotations

from dataclasses import dataclass

NATIVE_NAMES = frozenset(
    {
        "ascii", "bigint", "blob", "boolean", "counter", "date", "decimal", "double", "duration",
        "empty", "float", "inet", "int", "smallint", "text", "time", "timestamp", "timeuuid",
        "tinyint", "uuid", "varint",
    }
)  # fmt: skip


def quote_name(name: str) -> str:
    """A name as a CQL identifier, safe for any text."""
    return '"' + name.replace('"', '""') + '"'


@dataclass(frozen=True)
class Native:
    """One of NATIVE_NAMES. `varchar` is spelled `text`; `empty` is internal to compact tables."""

    name: str

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class ListOf:
    element: CqlType
    frozen: bool = False

    def __str__(self) -> str:
        return _frozen_if(self.frozen, f"list<{self.element}>")


@dataclass(frozen=True)
class SetOf:
    element: CqlType
    frozen: bool = False

    def __str__(self) -> str:
        return _frozen_if(self.frozen, f"set<{self.element}>")


@dataclass(frozen=True)
class MapOf:
    key: CqlType
    value: CqlType
    frozen: bool = False

    def __str__(self) -> str:
        return _frozen_if(self.frozen, f"map<{self.key}, {self.value}>")


@dataclass(frozen=True)
class TupleOf:
    elements: tuple[CqlType, ...]

    def __str__(self) -> str:
        return f"tuple<{', '.join(map(str, self.elements))}>"


@dataclass(frozen=True)
class UserType:
    name: str
    fields: tuple[tuple[str, CqlType], ...]
    frozen: bool = False

    def __str__(self) -> str:
        return _frozen_if(self.frozen, quote_name(self.name))


@dataclass(frozen=True)
class VectorOf:
    element: CqlType
    dimension: int

    def __str__(self) -> str:
        return f"vector<{self.element}, {self.dimension}>"


CqlType = Native | ListOf | SetOf | MapOf | TupleOf | UserType | VectorOf
"""Everything nested inside another type has `frozen=True`."""


def is_multi_cell(cql_type: CqlType) -> bool:
    """Whether Cassandra stores one cell for each element or field."""
    return isinstance(cql_type, ListOf | SetOf | MapOf | UserType) and not cql_type.frozen


def _frozen_if(frozen: bool, text: str) -> str:
    return f"frozen<{text}>" if frozen else text
