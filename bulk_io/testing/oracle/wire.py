"""Query results, decoded from the bytes that Cassandra sent.

The driver carries them but does not decode them, since its Python types cannot hold every value:
a timestamp past the year 9999 fails the whole query.
"""

import ipaddress
import re
import struct
import uuid
from collections.abc import Callable, Iterator
from decimal import Decimal
from io import BytesIO
from typing import Any, NamedTuple

from cassandra import marshal, protocol
from cassandra.cluster import EXEC_PROFILE_DEFAULT, Session
from cassandra.query import tuple_factory


class WireType(NamedTuple):
    kind: str
    """A native type, or list, set, map, tuple, udt or vector."""
    parts: tuple["WireType", ...] = ()
    fields: tuple[str, ...] = ()
    dimension: int = 0
    width: int = 0
    """Bytes, for a native type that a vector stores without a length."""


class Selection(NamedTuple):
    columns: dict[str, WireType]
    rows: list[tuple[Any, ...]]
    """Hashable values that are equal only if they are the same: see `decode`."""


# Type code in the native protocol, class name, kind and width.
_NATIVES = (
    (0x01, "Ascii", "text", 0),
    (0x02, "Long", "int", 8),
    (0x03, "Bytes", "blob", 0),
    (0x04, "Boolean", "boolean", 1),
    (0x05, "CounterColumn", "int", 0),
    (0x06, "Decimal", "decimal", 0),
    (0x07, "Double", "double", 8),
    (0x08, "Float", "float", 4),
    (0x09, "Int32", "int", 4),
    (0x0B, "Timestamp", "timestamp", 8),
    (0x0C, "UUID", "uuid", 16),
    (0x0D, "UTF8", "text", 0),
    (0x0E, "Integer", "int", 0),
    (0x0F, "TimeUUID", "uuid", 16),
    (0x10, "InetAddress", "inet", 0),
    (0x11, "SimpleDate", "date", 0),
    (0x12, "Time", "time", 0),
    (0x13, "Short", "int", 0),
    (0x14, "Byte", "int", 0),
    (0x15, "Duration", "duration", 0),
)
_BY_CODE = {code: WireType(kind, width=width) for code, _, kind, width in _NATIVES}
_BY_CLASS = {f"{name}Type": _BY_CODE[code] for code, name, _, _ in _NATIVES}
_COLLECTIONS = {0x20: "list", 0x21: "map", 0x22: "set"}
_CUSTOM, _UDT = 0x00, 0x30


def select(session: Session, query: str) -> Selection:
    """Runs the query at the session's consistency level."""
    raw = session.cluster.connect()
    try:
        raw.client_protocol_handler = _RawHandler
        profile = raw.execution_profile_clone_update(
            EXEC_PROFILE_DEFAULT, row_factory=tuple_factory
        )
        result = raw.execute(query, execution_profile=profile)
        types = list(result.column_types)
        rows = [tuple(map(decode, row, types)) for row in result]
        return Selection(dict(zip(result.column_names, types, strict=True)), rows)
    finally:
        raw.shutdown()


def decode(data: bytes | None, wire_type: WireType) -> Any:
    """Floats become hex text, decimals text, dates and times counts, and all else nested tuples."""
    kind, parts = wire_type.kind, wire_type.parts
    # The empty value of a type that has none, which drivers too give as null.
    if data is None or (not data and kind not in ("text", "blob")):
        return None
    if not parts:
        return _DECODERS[kind](data)
    stream = BytesIO(data)
    if kind in ("tuple", "udt"):  # trailing fields may be missing
        return tuple(
            decode(protocol.read_value(stream), part) if stream.tell() < len(data) else None
            for part in parts
        )
    if kind == "vector":
        return tuple(_vector_element(data, stream, parts[0]) for _ in range(wire_type.dimension))
    entries = (
        tuple(decode(protocol.read_value(stream), part) for part in parts)
        for _ in range(protocol.read_int(stream))
    )
    return tuple(sorted(entries, key=repr) if kind == "map" else (entry[0] for entry in entries))


def _signed(data: bytes) -> int:
    return int.from_bytes(data, "big", signed=True)


_DECODERS: dict[str, Callable[[bytes], object]] = {
    "blob": bytes,
    "boolean": lambda data: data != b"\0",
    "date": lambda data: int.from_bytes(data, "big") - 2**31,
    "decimal": lambda data: str(Decimal(f"{_signed(data[4:])}E{-_signed(data[:4])}")),
    "double": lambda data: struct.unpack(">d", data)[0].hex(),
    "duration": marshal.vints_unpack,
    "float": lambda data: struct.unpack(">f", data)[0].hex(),
    "inet": ipaddress.ip_address,
    "int": _signed,
    "text": bytes.decode,
    "time": _signed,
    "timestamp": _signed,
    "uuid": lambda data: str(uuid.UUID(bytes=data)),
}


def _vector_element(data: bytes, stream: BytesIO, element: WireType) -> Any:
    size = _fixed_width(element)
    if not size:
        size, prefix = marshal.uvint_unpack(data[stream.tell() :])
        stream.read(prefix)
    return decode(stream.read(size), element)


def _fixed_width(wire_type: WireType) -> int:
    if wire_type.kind == "vector":
        return wire_type.dimension * _fixed_width(wire_type.parts[0])
    return wire_type.width


def _read_type(stream: BytesIO) -> WireType:
    code = protocol.read_short(stream)
    if code in _BY_CODE:
        return _BY_CODE[code]
    if code == _CUSTOM:  # vectors and durations
        text = protocol.read_string(stream).replace("org.apache.cassandra.db.marshal.", "")
        return _type_of_class(_parse_classes(iter(re.findall(r"[()]|[^(), ]+", text)))[0])
    if code in _COLLECTIONS:
        kind = _COLLECTIONS[code]
        return WireType(kind, tuple(_read_type(stream) for _ in range(1 + (kind == "map"))))
    if code == _UDT:
        _keyspace, _name = protocol.read_string(stream), protocol.read_string(stream)
        count = protocol.read_short(stream)
        fields = {protocol.read_string(stream): _read_type(stream) for _ in range(count)}
        return WireType("udt", tuple(fields.values()), tuple(fields))
    return WireType("tuple", tuple(_read_type(stream) for _ in range(protocol.read_short(stream))))


class _Class(NamedTuple):
    name: str
    arguments: list["_Class"]


def _parse_classes(tokens: Iterator[str]) -> list[_Class]:
    classes: list[_Class] = []
    while (token := next(tokens, ")")) != ")":
        if token == "(":
            classes[-1].arguments.extend(_parse_classes(tokens))
        else:
            classes.append(_Class(token, []))
    return classes


def _type_of_class(parsed: _Class) -> WireType:
    name, arguments = parsed.name.rpartition(":")[2], parsed.arguments
    match name:
        case "FrozenType" | "ReversedType":
            return _type_of_class(arguments[0])
        case "VectorType":
            return WireType("vector", (_type_of_class(arguments[0]),), (), int(arguments[1].name))
        case "UserType":
            fields = arguments[2:]
            names = (bytes.fromhex(field.name.partition(":")[0]).decode() for field in fields)
            return WireType("udt", tuple(map(_type_of_class, fields)), tuple(names))
        case "ListType" | "SetType" | "MapType" | "TupleType":
            kind = name.removesuffix("Type").lower()
            return WireType(kind, tuple(map(_type_of_class, arguments)))
    return _BY_CLASS.get(name, WireType("blob"))


# The driver keeps a registry of message classes by opcode, which a subclass would overwrite.
class _RawResult:
    @staticmethod
    def recv_body(stream: BytesIO, *_: object) -> Any:
        message = protocol.ResultMessage(protocol.read_int(stream))
        message.read_type = lambda stream, _user_types: _read_type(stream)
        message.recv_results_metadata(stream, {})
        _, _, message.column_names, message.column_types = zip(
            *message.column_metadata, strict=True
        )
        width, count = len(message.column_names), protocol.read_int(stream)
        message.parsed_rows = [message.recv_row(stream, width) for _ in range(count)]
        return message


class _RawHandler(protocol.ProtocolHandler):  # type: ignore[misc]
    message_types_by_opcode = protocol.ProtocolHandler.message_types_by_opcode | {
        protocol.ResultMessage.opcode: _RawResult
    }
