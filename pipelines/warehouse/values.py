"""Brings a column's values into their stored form, and finds those that do not fit it."""

from __future__ import annotations

import hmac
import json
import re
from collections.abc import Callable
from decimal import Context, Decimal, DecimalException, Inexact, InvalidOperation

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bulk_io.read.json import to_json
from pipelines.warehouse.dialect import Dialect
from pipelines.warehouse.types import StoredType, holds_floats

Mask = NDArray[np.bool_]

# The ranges of DuckDB, which reads the dates 2**31 - 1 and 1 - 2**31 as infinity and -infinity.
_DAYS = (2 - 2**31, 2**31 - 2)
_MILLISECONDS = (-9_223_372_022_400_000, 9_223_372_036_854_775)
_NANOSECONDS = (0, 86_400 * 10**9 - 1)
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_STRING_OR_NEGATIVE_ZERO = re.compile(r'("(?:[^"\\]|\\.)*")|-0\.0(?![0-9eE])')


def convert(values: pa.Array, stored: StoredType, dialect: Dialect) -> tuple[pa.Array, Mask]:
    """The staged values, and which rows do not fit. Those rows are null."""
    if stored.form == "number":
        converted = _numbers(values.cast(pa.string()), stored.staged)
        return converted, _mask(pc.and_(values.is_valid(), converted.is_null()))
    if stored.form == "text":
        values = as_text(values)
    elif stored.form == "json":
        values = to_json(values) if dialect.nested_types else _variant_text(values)
    elif stored.form == "count":
        values = _counts(values)
    values = values.cast(stored.staged)
    misfits = _misfits(values, dialect)
    return (without(values, misfits) if misfits.any() else values), misfits


def why_refused(stored: StoredType, dialect: Dialect) -> str:
    """Why `convert` found a misfit, and the remedy. It never shows the value."""
    if stored.form == "number":
        return f"does not fit {stored.sql} exactly. Widen or remove its entry in columns.types"
    if stored.staged in (pa.string(), pa.binary()):
        return f"is longer than {dialect.name} allows. Exclude or hash the column"
    remedy = "json" if pa.types.is_nested(stored.staged) else "text or bigint"
    return (
        f"holds a date or time outside the range of {dialect.name}. "
        f"Give the column the type {remedy} in columns.types"
    )


def as_text(values: pa.Array) -> pa.Array:
    """Text as it is; anything else as its JSON, without the quotes of a JSON string."""
    if values.type == pa.string():
        return values
    text = to_json(values)
    return text if pa.types.is_nested(values.type) else pc.utf8_trim(text, '"')


def keyed_hashes(values: pa.Array, key: bytes) -> pa.Array:
    """HMAC-SHA256 of each value's text, in hex. Null stays null."""
    texts = as_text(values).cast(pa.binary())
    return each_distinct(texts, lambda text: hmac.digest(key, text, "sha256").hex(), pa.string())


def each_distinct(
    values: pa.Array, function: Callable[[bytes], object], kind: pa.DataType
) -> pa.Array:
    """Maps binary values, calling the function once for each distinct one. Null stays null."""
    encoded = values.dictionary_encode()
    return pa.array(map(function, encoded.dictionary.to_pylist()), kind).take(encoded.indices)


def canonical_json(texts: pa.Array) -> pa.Array:
    """One spelling for each JSON value, as Snowflake reorders keys and respells numbers."""

    def number(text: str) -> int | float:
        value = float(text)
        return int(value) if value.is_integer() else value

    def respell(text: str) -> str:
        return json.dumps(json.loads(text, parse_float=number), sort_keys=True)

    return pa.array([text and respell(text) for text in texts.to_pylist()], pa.string())


def without(values: pa.Array, rows: Mask) -> pa.Array:
    """The values, with null in these rows."""
    return values.take(pa.array(np.arange(len(values)), mask=rows))


def _variant_text(values: pa.Array) -> pa.Array:
    """Snowflake parses -0.0 as a fixed-point zero, which has no sign, and -0e0 as a float."""
    text = to_json(values)
    if not holds_floats(values.type):
        return text
    suspects = pc.match_substring(text, "-0.0").fill_null(False)
    respelt = [
        _STRING_OR_NEGATIVE_ZERO.sub(lambda match: match[1] or "-0e0", suspect)
        for suspect in text.filter(suspects).to_pylist()
    ]
    return pc.replace_with_mask(text, suspects, pa.array(respelt, pa.string()))


def _counts(values: pa.Array) -> pa.Array:
    return values.cast(pa.int32() if values.type == pa.date32() else pa.int64())


def _misfits(values: pa.Array, dialect: Dialect) -> Mask:
    kind = values.type
    misfits = np.zeros(len(values), np.bool_)
    if pa.types.is_struct(kind):
        for child in values.flatten():
            misfits |= _misfits(child, dialect)
    elif pa.types.is_list(kind) or pa.types.is_map(kind):
        offsets = values.offsets.to_numpy()
        elements = values.values.slice(offsets[0], offsets[-1] - offsets[0])
        positions = np.flatnonzero(_misfits(elements, dialect)) + offsets[0]
        misfits[np.searchsorted(offsets, positions, side="right") - 1] = True
        misfits &= _mask(values.is_valid())
    elif pa.types.is_temporal(kind):
        if pa.types.is_timestamp(kind):
            scale = 1000 if kind.unit == "us" else 1
            first, last = (limit * scale for limit in _MILLISECONDS)
        else:
            first, last = _DAYS if kind == pa.date32() else _NANOSECONDS
        counts = _counts(values)
        misfits = _mask(pc.or_(pc.less(counts, first), pc.greater(counts, last)))
    elif dialect.longest_text and kind in (pa.string(), pa.binary()):
        longest = dialect.longest_text // (1 if kind == pa.string() else 2)
        misfits = _mask(pc.greater(pc.binary_length(values), longest))
    return misfits


def _numbers(texts: pa.Array, staged: pa.DataType) -> pa.Array:
    """Null where a text is not a number of this type. Arrow parses those that plainly fit."""
    integer = staged == pa.int64()
    digits, scale = (18, 0) if integer else (staged.precision - staged.scale, staged.scale)
    whole = rf"[0-9]{{1,{digits}}}" if digits else "0"
    fraction = rf"(\.[0-9]{{1,{scale}}})?" if scale else ""
    plain = pc.match_substring_regex(texts, f"^-?{whole}{fraction}$")
    numbers = pc.if_else(plain, texts, None).cast(staged)
    others = pc.invert(plain).fill_null(False)
    exact = Context(prec=19 if integer else staged.precision, traps=[Inexact, InvalidOperation])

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

    parsed = pa.array(map(parse, texts.filter(others).to_pylist()), staged)
    return pc.replace_with_mask(numbers, others, parsed)


def _mask(flags: pa.Array) -> Mask:
    return np.array(flags.fill_null(False), np.bool_)
