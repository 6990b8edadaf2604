"""Brings a column's values into their stored form, and finds those that do not fit it."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bulk_io.values import Mask, exact_numbers, hmac_sha256, to_json
from pipelines.rows.dialect import Dialect
from pipelines.rows.nested import map_parts, unmarked
from pipelines.rows.numbers import (
    json_with_numbers,
    numbers_in_quotes,
    plain_numbers,
    shortest_numbers,
)
from pipelines.rows.timeuuids import comparable_times, times_of
from pipelines.rows.types import Place, StoredType, holds_floats
from pipelines.rows.variants import as_printed

NO_COMMON_SCALE = "holds a number that does not fit 38 digits at the scale of the other values"

# The ranges of DuckDB, which reads the dates 2**31 - 1 and 1 - 2**31 as infinity and -infinity.
_DAYS = (2 - 2**31, 2**31 - 2)
_MILLISECONDS = (-9_223_372_022_400_000, 9_223_372_036_854_775)
_NANOSECONDS = (0, 86_400 * 10**9 - 1)
_STRING_OR_NEGATIVE_ZERO = re.compile(r'("(?:[^"\\]|\\.)*")|-0\.0(?![0-9eE])')


def convert(values: pa.Array, stored: StoredType, dialect: Dialect) -> tuple[pa.Array, Mask]:
    """The staged values, and which rows do not fit. Those rows are null."""
    if stored.form == "number":
        converted = exact_numbers(values.cast(pa.string()), stored.staged)
        return converted, mask(pc.and_(values.is_valid(), converted.is_null()))
    values, inner_misfits = _with_inner_types(values, dict(stored.inner), dialect)
    misfits = unmarked(values)
    if stored.form == "text":
        values = as_text(values)
    elif stored.form == "json":
        values, misfits = _json(values, stored, dialect)
    elif stored.form == "count":
        values = _counts(values)
    elif stored.form == "time":
        values = times_of(values, dialect)
    elif stored.numbers is not None:
        values, misfits = plain_numbers(
            values, stored.numbers, has_bignum=dialect.has_bignum, scales=stored.scales
        )
    values = values.cast(stored.staged)
    misfits |= _misfits(values, dialect) | inner_misfits
    return (without(values, misfits) if misfits.any() else values), misfits


def comparable(values: pa.Array, stored: StoredType, dialect: Dialect) -> pa.Array:
    """Staged values, or stored ones in that form, with one spelling for each value."""
    if stored.form == "time":
        return comparable_times(values, dialect)
    if stored.has_scales:
        return shortest_numbers(values, stored.numbers)
    if stored.form != "json":
        return values
    if stored.numbers is not None:
        texts = [text and numbers_in_quotes(text, stored.numbers) for text in values.to_pylist()]
        values = pa.array(texts, pa.string())
    return canonical_json(values if dialect.nested_types else as_printed(values))


def why_refused(column: str, value: pa.Array, stored: StoredType, dialect: Dialect) -> str:
    """Why `convert` found this one value to be a misfit, and the remedy. It never shows it."""
    value, has_inner_misfit = _with_inner_types(value, dict(stored.inner), dialect)
    if has_inner_misfit.any():
        return "has a part that does not fit its entry in columns.types. Widen or remove that"
    if stored.numbers is not None and _has_unfit_number(value, stored, dialect):
        fault = f"holds a value that no number of {dialect.name} holds exactly"
        return f"{fault}. {keep_as_text(column)}"
    if stored.form == "number":
        return f"does not fit {stored.sql} exactly. Widen or remove its entry in columns.types"
    if stored.staged in (pa.string(), pa.binary()):
        return f"is longer than {dialect.name} allows. Exclude or hash the column"
    remedy = "json" if pa.types.is_nested(stored.staged) else "text or bigint"
    return (
        f"holds a date or time outside the range of {dialect.name}. "
        f"Give the column the type {remedy} in columns.types"
    )


def keep_as_text(column: str) -> str:
    return f"Give the column `types: text`, as in columns: {{types: {{{column}: text}}}}"


def as_text(values: pa.Array) -> pa.Array:
    """Text as it is; anything else as its JSON, without the quotes of a JSON string."""
    if values.type == pa.string():
        return values
    text = to_json(values)
    return text if pa.types.is_nested(values.type) else pc.utf8_trim(text, '"')


def keyed_hashes(values: pa.Array, key: bytes) -> pa.Array:
    """HMAC-SHA256 of each value's text, in hex. Null stays null."""
    return hmac_sha256(as_text(values).cast(pa.binary()), key)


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


def _with_inner_types(
    values: pa.Array, inner: Mapping[Place, StoredType], dialect: Dialect
) -> tuple[pa.Array, Mask]:
    if not inner:
        return values, unmarked(values)
    if kind := inner.get(()):
        converted, misfits = convert(values, kind, dialect)
        stand_in = pa.scalar("0").cast(kind.staged)  # A map's key cannot be null.
        return (pc.if_else(misfits, stand_in, converted) if misfits.any() else converted), misfits

    def part(number: int, own: pa.Array) -> tuple[pa.Array, Mask]:
        within = {place[1:]: kind for place, kind in inner.items() if place[0] == number}
        return _with_inner_types(own, within, dialect)

    return map_parts(values, part)


def _has_unfit_number(value: pa.Array, stored: StoredType, dialect: Dialect) -> bool:
    if stored.has_scales:
        _, misfits = plain_numbers(
            value, stored.numbers, has_bignum=dialect.has_bignum, scales=stored.scales
        )
        return bool(misfits.any())
    return bool(json_with_numbers(value, stored.numbers)[1].any())


def _json(values: pa.Array, stored: StoredType, dialect: Dialect) -> tuple[pa.Array, Mask]:
    if stored.numbers is None:
        text, misfits = to_json(values), np.zeros(len(values), np.bool_)
    else:
        text, misfits = json_with_numbers(values, stored.numbers)
    has_variant_floats = not dialect.nested_types and holds_floats(values.type)
    return (_with_signed_zeros(text) if has_variant_floats else text), misfits


def _with_signed_zeros(text: pa.Array) -> pa.Array:
    """Snowflake parses -0.0 as a fixed-point zero, which has no sign, and -0e0 as a float."""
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
        misfits &= mask(values.is_valid())
    elif pa.types.is_temporal(kind):
        if pa.types.is_timestamp(kind):
            scale = 1000 if kind.unit == "us" else 1
            first, last = (limit * scale for limit in _MILLISECONDS)
        else:
            first, last = _DAYS if kind == pa.date32() else _NANOSECONDS
        counts = _counts(values)
        misfits = mask(pc.or_(pc.less(counts, first), pc.greater(counts, last)))
    elif dialect.longest_text and kind in (pa.string(), pa.binary()):
        longest = dialect.longest_text // (1 if kind == pa.string() else 2)
        misfits = mask(pc.greater(pc.binary_length(values), longest))
    return misfits


def mask(flags: pa.Array | pa.ChunkedArray) -> Mask:
    return np.array(flags.fill_null(False), np.bool_)
