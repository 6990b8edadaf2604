"""Arrow data as people have it, turned exactly into the Arrow type of a CQL type, or refused."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bulk_io.schema.arrow import arrow_type
from bulk_io.schema.types import CqlType, ListOf, MapOf, Native, SetOf, TupleOf, UserType, VectorOf

_types = pa.types
_Test = Callable[[pa.DataType], bool]

_TEXT: tuple[_Test, ...] = (_types.is_string, _types.is_large_string, _types.is_string_view)
_BYTES: tuple[_Test, ...] = (
    _types.is_binary,
    _types.is_large_binary,
    _types.is_binary_view,
    _types.is_fixed_size_binary,
)
_EXACT: tuple[_Test, ...] = (_types.is_integer, _types.is_decimal)
_NUMBERS = (*_EXACT, _types.is_floating)
_LISTS: tuple[_Test, ...] = (_types.is_list, _types.is_large_list, _types.is_fixed_size_list)

_ACCEPTED: dict[str, tuple[_Test, ...]] = {
    **dict.fromkeys(("ascii", "text", "inet"), _TEXT),
    **dict.fromkeys(("uuid", "timeuuid"), (*_TEXT, pa.binary(16).equals)),
    **dict.fromkeys(("varint", "decimal"), _TEXT + _EXACT),
    **dict.fromkeys(("tinyint", "smallint", "int", "bigint", "float", "double"), _NUMBERS),
    "blob": _BYTES,
    "boolean": (_types.is_boolean,),
    "date": (_types.is_date,),
    "time": (_types.is_time,),
    "timestamp": (_types.is_timestamp,),
    "duration": (_types.is_struct, _types.is_duration, _types.is_interval),
}
_DURATION_FIELDS = (
    ("months", Native("int")),
    ("days", Native("int")),
    ("nanoseconds", Native("bigint")),
)


def coerce(array: pa.Array, cql_type: CqlType) -> pa.Array:
    """`array` as `arrow_type(cql_type)`.

    Raises TypeError if no value of the array's type would fit, and ValueError if one does not.
    """
    target = arrow_type(cql_type)
    if array.type.equals(target, check_metadata=True):  # which also compares nested field names
        return array
    if _types.is_null(array.type):
        return pa.nulls(len(array), target)
    if _types.is_dictionary(array.type):
        return coerce(array.dictionary_decode(), cql_type)
    if isinstance(array, pa.ExtensionArray):
        return coerce(array.storage, cql_type)
    match cql_type:
        case Native(name) if _is_any(array, _ACCEPTED.get(name, ())):
            return _native(array, name, target)
        case ListOf(element) | SetOf(element) | VectorOf(element) if _is_any(array, _LISTS):
            elements = coerce(array.flatten(), element)
            return pa.ListArray.from_arrays(_offsets(array), elements, target, mask=array.is_null())
        case MapOf(key, value) if _types.is_map(array.type):
            entries = array.cast(pa.list_(array.type.field(0)))
            keys, values = entries.flatten().flatten()
            return pa.MapArray.from_arrays(
                _offsets(entries),
                coerce(keys, key),
                coerce(values, value),
                target,
                mask=array.is_null(),
            )
        case TupleOf(elements) if _types.is_struct(array.type):
            if array.type.num_fields == len(elements):
                return _struct(array, list(map(coerce, array.flatten(), elements)), target)
        case UserType(_, fields) if _types.is_struct(array.type):
            return _by_field_name(array, fields, target)
    raise TypeError(f"{array.type} cannot be stored as {cql_type}")


def first_refused(array: pa.Array, convert: Callable[[pa.Array], object]) -> int:
    """The index of the first value for which `convert` raises ValueError. One must exist."""
    low, high = 0, len(array)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            # A plain slice would still hold the nested values of the rows around it.
            convert(pa.concat_arrays([array[low:middle]]))
            low = middle
        except ValueError:
            high = middle
    return low


def _is_any(array: pa.Array, tests: tuple[_Test, ...]) -> bool:
    return any(test(array.type) for test in tests)


def _native(array: pa.Array, name: str, target: pa.DataType) -> pa.Array:
    if name == "duration":
        return _duration(array, target)
    if name in ("float", "double"):
        return _floating(array, target)
    if _types.is_fixed_size_binary(array.type) and name != "blob":
        return _uuid_text(array)
    if name == "varint" and _types.is_decimal(array.type):
        array = array.cast(pa.decimal256(76, 0))
    return array.cast(target)


def _floating(array: pa.Array, target: pa.DataType) -> pa.Array:
    """A number fits if it converts exactly, or if the nearest float prints as that number."""
    if _types.is_decimal(array.type):
        nearest = array.cast(pa.string()).cast(target)
        fits = pc.equal(nearest.cast(pa.string()).cast(array.type), array)
    elif _types.is_float64(array.type):
        nearest = array.cast(target)
        fits = pc.or_(pc.equal(nearest.cast(array.type), array), pc.is_nan(array))
        if fits.false_count:
            fits = pc.or_(fits, pc.equal(nearest.cast(pa.string()).cast(array.type), array))
    else:
        return array.cast(target)
    if fits.false_count:
        raise ValueError(f"it would be rounded; cast the column to {target} first if that is meant")
    return nearest


def _uuid_text(array: pa.Array) -> pa.Array:
    raw = np.frombuffer(array.buffers()[1] or b"", np.uint8)[16 * array.offset :][: 16 * len(array)]
    digits = np.frombuffer(raw.tobytes().hex().encode(), np.uint8).reshape(-1, 32)
    dashed = np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1).tobytes()
    text = pa.Array.from_buffers(pa.binary(36), len(array), [None, pa.py_buffer(dashed)])
    return pc.if_else(array.is_valid(), text.cast(pa.string()), None)


def _duration(array: pa.Array, target: pa.DataType) -> pa.Array:
    if _types.is_struct(array.type):
        return _by_field_name(array, _DURATION_FIELDS, target)
    if _types.is_interval(array.type):
        return pa.array([None if v is None else tuple(v) for v in array.to_pylist()], target)
    zeros = pa.repeat(pa.scalar(0, pa.int32()), len(array))
    return _struct(array, [zeros, zeros, array.cast(pa.duration("ns")).cast(pa.int64())], target)


def _by_field_name(
    array: pa.Array, fields: tuple[tuple[str, CqlType], ...], target: pa.DataType
) -> pa.Array:
    given = dict(zip(array.type.names, array.flatten(), strict=True))
    if unknown := given.keys() - dict(fields).keys():
        raise TypeError(
            f"there is no field {min(unknown)!r}; the fields are {', '.join(dict(fields))}"
        )
    absent = pa.nulls(len(array))
    return _struct(array, [coerce(given.get(name, absent), kind) for name, kind in fields], target)


def _struct(array: pa.Array, children: list[pa.Array], target: pa.DataType) -> pa.Array:
    return pa.StructArray.from_arrays(children, fields=list(target), mask=array.is_null())


def _offsets(lists: pa.Array) -> pa.Array:
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    return pa.array(np.concatenate([[0], np.cumsum(lengths)]), pa.int32())
