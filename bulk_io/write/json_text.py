"""Collections and user types given as JSON text, which is how Snowflake returns them."""

from __future__ import annotations

import json
from collections.abc import Sequence
from itertools import accumulate, chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from bulk_io.coerce import coerce
from bulk_io.partition_keys import from_python
from bulk_io.schema.arrow import arrow_type
from bulk_io.schema.types import CqlType, ListOf, MapOf, Native, SetOf, TupleOf, UserType, VectorOf

_DURATION = UserType(
    "duration",
    (("months", Native("int")), ("days", Native("int")), ("nanoseconds", Native("bigint"))),
)


def is_json_for(given: pa.DataType, cql_type: CqlType) -> bool:
    is_text = given in (pa.string(), pa.large_string(), pa.string_view())
    return is_text and pa.types.is_nested(arrow_type(cql_type))


def from_json(texts: pa.Array, cql_type: CqlType) -> pa.Array:
    """Takes the spellings that `ringsync read` prints. Raises ValueError for what does not fit."""
    try:
        return _array([None if t is None else _load(t) for t in texts.to_pylist()], cql_type)
    except (TypeError, OverflowError, RecursionError, pa.ArrowNotImplementedError) as error:
        raise ValueError(f"its JSON does not fit {cql_type} ({error})") from None


def _load(text: str) -> Any:
    try:
        return json.loads(text, parse_float=str)  # as text, a decimal keeps every digit
    except ValueError as error:
        raise ValueError(f"it is text, but not JSON ({error})") from None


def _array(values: Sequence[Any], cql_type: CqlType) -> pa.Array:
    target = arrow_type(cql_type)
    nulls = pa.array([value is None for value in values], pa.bool_())
    match cql_type:
        case Native("duration"):
            return _array(values, _DURATION)
        case Native("float" | "double"):
            texts = pa.array([None if v is None else str(v) for v in values], pa.string())
            numbers = texts.cast(pa.float64())
            if pc.and_(pc.is_inf(numbers), pc.match_substring_regex(texts, r"\d")).true_count:
                raise OverflowError("a number is too large")
            return coerce(numbers, cql_type)
        case Native():
            return coerce(from_python(values, cql_type), cql_type)
        case ListOf(element) | SetOf(element) | VectorOf(element):
            lists = [_as(list, value) for value in values]
            elements = _array(list(chain(*lists)), element)
            return pa.ListArray.from_arrays(_offsets(lists), elements, target, mask=nulls)
        case MapOf(key, item):
            maps = [_as(dict, value) for value in values]
            names = list(chain(*maps))
            is_nested = pa.types.is_nested(arrow_type(key))
            keys = _array([_load(name) for name in names] if is_nested else names, key)
            items = _array([each for entries in maps for each in entries.values()], item)
            return pa.MapArray.from_arrays(_offsets(maps), keys, items, target, mask=nulls)
        case TupleOf(kinds):
            values = [_by_position(v) if isinstance(v, list) else v for v in values]
        case UserType(_, fields):
            kinds = tuple(kind for _, kind in fields)
    objects = [_as(dict, value) for value in values]
    if unknown := set(chain(*objects)) - set(target.names):
        raise TypeError(f"there is no field {min(unknown)!r}")
    children = [
        _array([each.get(name) for each in objects], kind)
        for name, kind in zip(target.names, kinds, strict=True)
    ]
    return pa.StructArray.from_arrays(children, fields=list(target), mask=nulls)


def _as(kind: type, value: Any) -> Any:
    if value is not None and not isinstance(value, kind):
        raise TypeError(f"an {'array' if kind is list else 'object'} was expected")
    return value or kind()


def _by_position(values: list[Any]) -> dict[str, Any]:
    return {f"_{number}": value for number, value in enumerate(values, 1)}


def _offsets(groups: Sequence[Any]) -> pa.Array:
    return pa.array(accumulate(map(len, groups), initial=0), pa.int32())
