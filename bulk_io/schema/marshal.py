"""Cassandra's Java type names, as SSTable headers spell them."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import lru_cache

from bulk_io.errors import UnsupportedError
from bulk_io.schema.types import (
    CqlType,
    ListOf,
    MapOf,
    Native,
    SetOf,
    TupleOf,
    UserType,
    VectorOf,
)

PACKAGE = "org.apache.cassandra.db.marshal."
NATIVE_CLASSES = {
    "ascii": "AsciiType",
    "bigint": "LongType",
    "blob": "BytesType",
    "boolean": "BooleanType",
    "counter": "CounterColumnType",
    "date": "SimpleDateType",
    "decimal": "DecimalType",
    "double": "DoubleType",
    "duration": "DurationType",
    "empty": "EmptyType",
    "float": "FloatType",
    "inet": "InetAddressType",
    "int": "Int32Type",
    "smallint": "ShortType",
    "text": "UTF8Type",
    "time": "TimeType",
    "timestamp": "TimestampType",
    "timeuuid": "TimeUUIDType",
    "tinyint": "ByteType",
    "uuid": "UUIDType",
    "varint": "IntegerType",
}
_NATIVE_NAMES = {java: cql for cql, java in NATIVE_CLASSES.items()} | {
    "DateType": "timestamp",
    "LegacyTimeUUIDType": "timeuuid",
}


@dataclass(frozen=True)
class _Term:
    name: str
    arguments: list[_Term]


def parse_marshal_type(text: str) -> CqlType:
    return parse_marshal_key(text)[0][0]


@lru_cache(maxsize=4096)
def parse_marshal_key(text: str) -> tuple[tuple[CqlType, bool], ...]:
    """The parts of a composite type, or else the one type, each with whether it is reversed."""
    try:
        root = _parse(text)
        parts = root.arguments if root.name == "CompositeType" else [root]
        return tuple((_type(part, frozen=False), part.name == "ReversedType") for part in parts)
    except (IndexError, KeyError, ValueError, RecursionError):
        raise UnsupportedError(f"The type {text[:200]} is not a CQL type.") from None


def _parse(text: str) -> _Term:
    open_terms = [_Term("", [])]
    for token in re.findall(r"[()]|[^(),\s]+", text.replace(PACKAGE, "")):
        if token == "(":
            open_terms.append(open_terms[-1].arguments[-1])
        elif token == ")":
            open_terms.pop()
        else:
            open_terms[-1].arguments.append(_Term(token, []))
    (top,) = open_terms
    (root,) = top.arguments
    return root


def _type(term: _Term, frozen: bool) -> CqlType:
    match term.name, term.arguments:
        case "ReversedType", [inner]:
            return _type(inner, frozen)
        case "FrozenType", [inner]:
            return _type(inner, frozen=True)
        case "ListType", [element]:
            return ListOf(_type(element, True), frozen)
        case "SetType", [element]:
            return SetOf(_type(element, True), frozen)
        case "MapType", [key, value]:
            return MapOf(_type(key, True), _type(value, True), frozen)
        case "VectorType", [element, dimension]:
            return VectorOf(_type(element, True), int(dimension.name))
        case "TupleType", elements:
            return TupleOf(tuple(_type(element, True) for element in elements))
        case "UserType", [_, name, *fields]:
            return UserType(bytes.fromhex(name.name).decode(), tuple(map(_field, fields)), frozen)
        case name, _:
            return Native(_NATIVE_NAMES[name])


def _field(term: _Term) -> tuple[str, CqlType]:
    name, class_name = term.name.split(":")
    return bytes.fromhex(name).decode(), _type(replace(term, name=class_name), True)
