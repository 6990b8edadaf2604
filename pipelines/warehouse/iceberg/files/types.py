"""Between the Arrow types of staged rows and Iceberg's, whose fields go by their ids."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain, count, repeat

import pyarrow as pa
from pyiceberg import types
from pyiceberg.schema import Schema

from pipelines.rows.layout import StoredColumn
from pipelines.rows.nested import parts_of
from pipelines.rows.numbers import DECIMAL, VARINT, Scale, places, with_scales
from pipelines.rows.types import sql_type
from pipelines.warehouse.migrate.scales import best_scale
from pipelines.warehouse.sql.dialect import ICEBERG

Columns = Mapping[str, pa.DataType]

TIMESTAMP = pa.timestamp("us", "UTC")
_FIELD_ID = b"PARQUET:field_id"
_PRIMITIVES: dict[pa.DataType, types.PrimitiveType] = {
    pa.bool_(): types.BooleanType(),
    pa.int32(): types.IntegerType(),
    pa.int64(): types.LongType(),
    pa.float32(): types.FloatType(),
    pa.float64(): types.DoubleType(),
    pa.string(): types.StringType(),
    pa.binary(): types.BinaryType(),
    pa.date32(): types.DateType(),
    TIMESTAMP: types.TimestamptzType(),
}
_ARROW = {str(iceberg): arrow for arrow, iceberg in _PRIMITIVES.items()}


class ForeignTypeError(Exception):
    """An Iceberg type that no source column is stored as."""


def stored_types(
    columns: Iterable[StoredColumn], scales: Mapping[str, tuple[Scale, ...]] | None = None
) -> dict[str, pa.DataType]:
    """Numbers for which no `scales` are given get the usual ones."""

    def stored(column: StoredColumn) -> pa.DataType:
        kind = column.type
        if not kind.has_scales:
            return TIMESTAMP if kind.form == "time" else kind.staged
        usual = (best_scale(place, (), (), ICEBERG) for place in places(kind.numbers))
        return with_scales(kind.numbers, (scales or {}).get(column.name, usual))

    return {column.name: widened(stored(column)) for column in columns}


def scales_in(kind: pa.DataType, shape: pa.DataType) -> Iterator[Scale]:
    """Those of a stored type, for each number in the shape. Someone may have retyped the column."""
    if shape in (DECIMAL, VARINT):
        yield kind.scale if shape == DECIMAL and pa.types.is_decimal(kind) else 0
    for part, own in zip(parts_of(shape), chain(parts_of(kind), repeat(pa.null())), strict=False):
        yield from scales_in(own, part)


def widened(kind: pa.DataType) -> pa.DataType:
    """The nearest type that Iceberg has, with no ids, and with nulls allowed where they can be."""
    parts = list(map(widened, parts_of(kind)))
    if pa.types.is_map(kind):
        return pa.map_(*parts)
    if pa.types.is_list(kind):
        return pa.list_(*parts)
    if pa.types.is_struct(kind):
        return pa.struct(zip(kind.names, parts, strict=True))
    if pa.types.is_timestamp(kind):
        return TIMESTAMP
    return pa.int32() if kind in (pa.int8(), pa.int16()) else kind


def columns_of(schema: pa.Schema) -> dict[str, pa.DataType]:
    return {field.name: widened(field.type) for field in schema}


def labels(schema: pa.Schema) -> dict[str, str]:
    """Each column's type, as the SQL that loads it spells that."""
    return {field.name: sql_type(field.type, ICEBERG) for field in schema}


def field_id(field: pa.Field) -> int | None:
    found = (field.metadata or {}).get(_FIELD_ID)
    return None if found is None else int(found)


def arrow_schema(schema: Schema) -> pa.Schema:
    """With the ids that Parquet files must carry. PyIceberg's own has types with 64-bit offsets."""
    return pa.schema(map(_arrow_field, schema.fields))


def evolved(
    current: Schema, last_id: int, columns: Columns, required: Collection[str] = ()
) -> Schema:
    """A column keeps its id and its place while it keeps its type. The others are new, and last."""
    ids, types_now = count(last_id + 1), columns_of(arrow_schema(current))
    fields = {f.name: f for f in current.fields if columns.get(f.name) == types_now[f.name]}
    for name, kind in columns.items():
        if name not in fields:
            fields[name] = types.NestedField(next(ids), name, _iceberg(kind, ids), name in required)
    order = dict.fromkeys([*filter(fields.__contains__, types_now), *columns])
    return Schema(*(fields[name] for name in order))


def primitive(kind: pa.DataType) -> types.PrimitiveType:
    if pa.types.is_decimal(kind):
        return types.DecimalType(kind.precision, kind.scale)
    return _PRIMITIVES[kind]


def _iceberg(kind: pa.DataType, ids: Iterator[int]) -> types.IcebergType:
    parts = [(next(ids), _iceberg(part, ids)) for part in parts_of(kind)]
    if pa.types.is_map(kind):
        return types.MapType(*parts[0], *parts[1], value_required=False)
    if pa.types.is_list(kind):
        return types.ListType(*parts[0], element_required=False)
    if pa.types.is_struct(kind):
        named = zip(kind.names, parts, strict=True)
        return types.StructType(*(types.NestedField(n, name, part) for name, (n, part) in named))
    return primitive(kind)


def _arrow_field(field: types.NestedField) -> pa.Field:
    match kind := field.field_type:
        case types.MapType():
            arrow = pa.map_(_arrow_field(kind.key_field), _arrow_field(kind.value_field))
        case types.ListType():
            arrow = pa.list_(_arrow_field(kind.element_field))
        case types.StructType():
            arrow = pa.struct(map(_arrow_field, kind.fields))
        case types.DecimalType():
            arrow = pa.decimal128(kind.precision, kind.scale)
        case _ if str(kind) in _ARROW:
            arrow = _ARROW[str(kind)]
        case _:
            raise ForeignTypeError(f"a column or field {field.name} of the type {kind}")
    return pa.field(field.name, arrow, field.optional, {_FIELD_ID: str(field.field_id)})
