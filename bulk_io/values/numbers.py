"""The text of `decimal` and `varint` values as fixed-width numbers, exactly or not at all."""

from __future__ import annotations

import re
from decimal import Context, Decimal, DecimalException, Inexact, InvalidOperation

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bulk_io import _kernel
from bulk_io.arrays import null_where

Mask = NDArray[np.bool_]

_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


def are_plain_numbers(texts: pa.Array) -> pa.Array:
    """Which are digits with at most a minus and a point, and have no needless zero in front."""
    return _kernel.are_plain_numbers(texts)


def exact_numbers(texts: pa.Array, kind: pa.DataType) -> pa.Array:
    """`texts` as `kind`, which is int64 or a decimal128. Null where a text does not fit exactly."""
    integer = kind == pa.int64()
    digits, scale = (18, 0) if integer else (kind.precision - kind.scale, kind.scale)
    numbers = _kernel.unscaled_numbers(texts, digits, scale)
    numbers = numbers.view(pa.decimal128(38, 0)).cast(kind) if integer else numbers.view(kind)
    if numbers.null_count == texts.null_count:
        return numbers
    others = pc.and_(texts.is_valid(), numbers.is_null())
    exact = Context(prec=19 if integer else kind.precision, traps=[Inexact, InvalidOperation])

    def parse(text: str) -> Decimal | int | None:
        if not _NUMBER.fullmatch(text):
            return None
        try:
            number = exact.quantize(Decimal(text), Decimal(1).scaleb(-scale))
        except DecimalException:
            return None
        if integer and not -(2**63) <= number < 2**63:
            return None
        return int(number) if integer else number

    parsed = pa.array(map(parse, texts.filter(others).to_pylist()), kind)
    return pc.replace_with_mask(numbers, others, parsed)


def with_numbers(
    values: pa.Array, target: pa.DataType, empty_as_null: bool = False
) -> tuple[pa.Array, Mask]:
    """`values` as `target`, and which rows hold a number that does not fit. Those rows are null.

    At any nesting, text is parsed where `target` has a decimal or int64. All else is cast.
    The empty text, which stands for a value of zero bytes, fits only with `empty_as_null`.
    """
    kind = values.type
    if kind == pa.string() and _is_number(target):
        if empty_as_null:
            values = null_where(pc.equal(values, ""), values)
        numbers = exact_numbers(values, target)
        return numbers, _mask(values.is_valid()) & _mask(numbers.is_null())
    if not _parses_text(kind, target):
        return values.cast(target), np.zeros(len(values), np.bool_)
    if pa.types.is_struct(kind):
        pairs = zip(values.flatten(), target, strict=True)
        fields = [with_numbers(v, f.type, empty_as_null and f.nullable) for v, f in pairs]
        misfits = np.logical_or.reduce([misfit for _, misfit in fields])
        absent = pa.array(misfits | _mask(values.is_null()))
        children = [child for child, _ in fields]
        return pa.StructArray.from_arrays(children, fields=list(target), mask=absent), misfits
    return _collections(values, target, empty_as_null)


def _collections(
    values: pa.Array, target: pa.DataType, empty_as_null: bool
) -> tuple[pa.Array, Mask]:
    is_map = pa.types.is_map(target)
    lists = values.cast(pa.list_(values.type.field(0))) if is_map else values
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    elements, wrong = with_numbers(lists.flatten(), target.field(0).type, empty_as_null)
    misfits = np.zeros(len(values), np.bool_)
    if wrong.any():  # Their elements are left out, since a map's key cannot be null.
        owners = np.repeat(np.arange(len(values)), lengths)
        misfits[owners[wrong]] = True
        elements, lengths = elements.filter(~misfits[owners]), np.where(misfits, 0, lengths)
    offsets = pa.array(np.concatenate([[0], np.cumsum(lengths)]), pa.int32())
    absent = pa.array(misfits | _mask(values.is_null()))
    if is_map:
        return pa.MapArray.from_arrays(offsets, *elements.flatten(), target, mask=absent), misfits
    return pa.ListArray.from_arrays(offsets, elements, target, mask=absent), misfits


def _is_number(kind: pa.DataType) -> bool:
    return bool(kind == pa.int64() or pa.types.is_decimal(kind))


def _parses_text(kind: pa.DataType, target: pa.DataType) -> bool:
    if kind == pa.string():
        return _is_number(target)
    fields = range(min(kind.num_fields, target.num_fields))
    return any(_parses_text(kind.field(n).type, target.field(n).type) for n in fields)


def _mask(flags: pa.Array) -> Mask:
    return np.array(flags, np.bool_)
