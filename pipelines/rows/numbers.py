"""Where a column holds `decimal` and `varint` values, and how they are staged.

They are staged as text without an exponent, since only the load sees all the values that decide a
column's scale. A column's *shape* is its Arrow type with DECIMAL or VARINT in each such place.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from typing import Any
from uuid import uuid4

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bulk_io.arrays import null_where
from bulk_io.schema import (
    CqlType,
    Native,
    arrow_type,
    children,
)
from bulk_io.values import Mask, are_plain_numbers, to_json
from pipelines.rows.nested import map_parts, parts_of, unmarked, with_parts

PRECISION, LARGEST_SCALE = 38, 37
DECIMAL, VARINT = pa.decimal256(76, 38), pa.decimal256(76, 0)

Scale = int | None
"""None for DuckDB's BIGNUM, a whole number of any size."""

_SCIENTIFIC = r"^(?P<sign>-?)(?P<first>[1-9])(?:\.(?P<rest>[0-9]+))?E\+?(?P<power>-?[0-9]{1,2})$"
_ANY_NUMBER = r"^[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,10})?$"
_ZERO = r"^[-+]?(0+\.?0*|\.0+)([eE][-+]?[0-9]+)?$"
_LARGEST_POWER = 1000
"""A short text with a large exponent would take gigabytes to write out."""


def shape_of(cql_type: CqlType) -> pa.DataType | None:
    """None if the type holds no such number."""
    shape = _marked(cql_type)
    return shape if any(True for _ in places(shape)) else None


def places(shape: pa.DataType) -> Iterator[pa.DataType]:
    """DECIMAL or VARINT for each number in the shape, in the order in which SQL spells the type."""
    if shape in (DECIMAL, VARINT):
        yield shape
    for index in range(shape.num_fields):
        yield from places(shape.field(index).type)


def with_scales(shape: pa.DataType, scales: Iterable[Scale]) -> pa.DataType:
    """The shape with a decimal type in each place, or VARINT for a BIGNUM."""
    kinds = (VARINT if scale is None else pa.decimal128(PRECISION, scale) for scale in scales)

    def filled(kind: pa.DataType) -> pa.DataType:
        if kind in (DECIMAL, VARINT):
            return next(kinds)
        return with_parts(kind, list(map(filled, parts_of(kind)))) if kind.num_fields else kind

    return filled(shape)


def plain_numbers(
    values: pa.Array, shape: pa.DataType, *, has_bignum: bool, scales: Iterable[Scale] = ()
) -> tuple[pa.Array, Mask]:
    """The values as they are staged, and the rows with a number that no type holds.

    With `scales`, also the rows that those do not hold.
    """
    given = iter(scales)

    def checked(texts: pa.Array, place: pa.DataType) -> tuple[pa.Array, Mask]:
        scale = next(given, ...)
        if scale is ... and place == VARINT:
            scale = None if has_bignum else 0
        return _checked(texts, scale)

    return _each_number(values, shape, checked)


def json_with_numbers(values: pa.Array, shape: pa.DataType) -> tuple[pa.Array, Mask]:
    """JSON in which the numbers have no quotes, and the rows with one that would not stay exact.

    Snowflake parses up to 38 plain digits exactly, and anything else as a double.
    """
    mark = uuid4().hex  # Tells the numbers from the user's own strings of digits.

    def marked(texts: pa.Array, place: pa.DataType) -> tuple[pa.Array, Mask]:
        plain, misfits = _checked(texts, 0 if place == VARINT else ...)
        return pc.binary_join_element_wise(mark, plain, ""), misfits

    values, misfits = _each_number(values, shape, marked, in_keys=False)
    return pc.replace_substring_regex(to_json(values), f'"{mark}([-.0-9]+)"', r"\1"), misfits


def shortest_numbers(values: pa.Array, shape: pa.DataType) -> pa.Array:
    """Staged or stored numbers in one spelling, whatever their scale."""

    def shortest(texts: pa.Array, _: pa.DataType) -> tuple[pa.Array, Mask]:
        return _without_trailing_zeros(texts), np.zeros(len(texts), np.bool_)

    return _each_number(values, shape, shortest)[0]


def numbers_in_quotes(text: str, shape: pa.DataType) -> str:
    """JSON with each of the shape's numbers as a string in one spelling, which no parser rounds."""

    def quoted(value: Any, kind: pa.DataType) -> Any:
        if isinstance(value, Decimal | int) and kind in (DECIMAL, VARINT):
            digits = f"{Decimal(value):f}"
            return digits.rstrip("0").rstrip(".") if "." in digits else digits
        if isinstance(value, list) and pa.types.is_list(kind):
            return [quoted(element, kind.value_type) for element in value]
        if isinstance(value, dict) and pa.types.is_map(kind):
            return {key: quoted(item, kind.item_type) for key, item in value.items()}
        if isinstance(value, dict) and pa.types.is_struct(kind):
            return value | {f.name: quoted(value[f.name], f.type) for f in kind if f.name in value}
        return value

    return json.dumps(quoted(json.loads(text, parse_float=Decimal), shape), default=float)


def _marked(cql_type: CqlType) -> pa.DataType:
    if not isinstance(cql_type, Native):
        return with_parts(arrow_type(cql_type), list(map(_marked, children(cql_type))))
    return {"decimal": DECIMAL, "varint": VARINT}.get(cql_type.name, arrow_type(cql_type))


def _each_number(
    values: pa.Array,
    shape: pa.DataType,
    respell: Callable[[pa.Array, pa.DataType], tuple[pa.Array, Mask]],
    *,
    in_keys: bool = True,
) -> tuple[pa.Array, Mask]:
    """Respells the texts in each place. A row is marked if `respell` marks any of its texts."""
    if shape in (DECIMAL, VARINT):
        return respell(values.cast(pa.string()), shape)
    if not any(True for _ in places(shape)):
        return values, unmarked(values)

    def part(number: int, texts: pa.Array) -> tuple[pa.Array, Mask]:
        if pa.types.is_map(shape) and number == 0 and not in_keys:
            return texts, unmarked(texts)
        return _each_number(texts, parts_of(shape)[number], respell, in_keys=in_keys)

    return map_parts(values, part)


def _checked(texts: pa.Array, scale: Scale | Any) -> tuple[pa.Array, Mask]:
    """`...` stands for any scale. A text that does not fit becomes 0, as a key cannot be null."""
    plain = _without_exponents(texts)
    is_number = np.array(plain.is_valid(), np.bool_)
    if scale is ... and (pc.max(pc.binary_length(plain)).as_py() or 0) <= PRECISION:
        fits = is_number
    else:
        shortest = _without_trailing_zeros(plain)
        (whole, shown), (_, needed) = _digits(plain), _digits(shortest)
        if scale is ...:
            fits = (whole + needed <= PRECISION) & (needed <= LARGEST_SCALE)
            is_padded = (whole + shown > PRECISION) | (shown > LARGEST_SCALE)
            plain = pc.if_else(is_padded, shortest, plain)
        else:
            fits = (
                needed == 0 if scale is None else (needed <= scale) & (whole <= PRECISION - scale)
            )
            plain = shortest
    misfits = np.array(texts.is_valid(), np.bool_) & ~(fits & is_number)
    return (pc.if_else(misfits, "0", plain) if misfits.any() else plain), misfits


def _digits(plain: pa.Array) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """How many stand before the point, without a lone zero, and how many after it."""
    unsigned = pc.ascii_ltrim(plain, "-0").fill_null("")
    length, point = (
        pc.binary_length(unsigned).to_numpy(),
        pc.find_substring(unsigned, ".").to_numpy(),
    )
    return np.where(point < 0, length, point), np.where(point < 0, 0, length - point - 1)


def _without_trailing_zeros(plain: pa.Array) -> pa.Array:
    trimmed = pc.ascii_rtrim(pc.ascii_rtrim(plain, "0"), ".")
    return pc.if_else(pc.match_substring(plain, "."), trimmed, plain)


def _without_exponents(texts: pa.Array) -> pa.Array:
    """Null where a text is no number, or has too large an exponent."""
    others = pc.invert(are_plain_numbers(texts))
    others = pc.or_(others, pc.starts_with(texts, "-0")).fill_null(False)
    if not others.true_count:
        return texts
    odd = texts.filter(others)
    plain = pc.if_else(are_plain_numbers(odd), odd, _written_out(odd))
    plain = pc.if_else(pc.match_substring_regex(odd, _ZERO), "0", plain)
    # The reader spells no number in any other way, but a transform may.
    rare = pc.and_(plain.is_null(), pc.match_substring_regex(odd, _ANY_NUMBER))
    numbers = map(Decimal, odd.filter(rare).to_pylist())
    spelt = [f"{n:f}" if abs(n.adjusted()) <= _LARGEST_POWER else None for n in numbers]
    plain = pc.replace_with_mask(plain, rare, pa.array(spelt, pa.string()))
    return pc.replace_with_mask(texts, others, plain)


def _written_out(texts: pa.Array) -> pa.Array:
    """For `1.2E-9` and `1.5E+3`, whose point moves past all their digits. Null for other texts."""
    sign, first, rest, power = pc.extract_regex(texts, _SCIENTIFIC).flatten()
    power = power.cast(pa.int64())
    is_small = pc.less(power, 0)
    count = pc.if_else(is_small, pc.subtract(-1, power), pc.subtract(power, pc.binary_length(rest)))
    zeros = pc.binary_repeat("0", pc.max_element_wise(count, 0))
    small = pc.binary_join_element_wise(sign, "0.", zeros, first, rest, "")
    large = pc.binary_join_element_wise(sign, first, rest, zeros, "")
    return null_where(pc.less(count, 0), pc.if_else(is_small, small, large))
