"""The user's batches as the kernel's arrays. What does not fit is refused by column and row."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bulk_io.coerce import coerce, first_refused
from bulk_io.errors import UsageError, ValueRefusedError
from bulk_io.schema.arrow import arrow_type
from bulk_io.schema.table import Column
from bulk_io.schema.types import CqlType, ListOf, MapOf, Native, SetOf, TupleOf, UserType, VectorOf
from bulk_io.write.json_text import from_json, is_json_for
from bulk_io.write.options import longest_ttl, ttl_range
from bulk_io.write.shape import Shape

# An INSERT of a longer value fails. An import takes it, and SAI then leaves it out of the index.
_LONGEST_INDEXED = 8 << 10
_LONGEST_INDEXED_VECTOR = 32 << 10
_LONGEST_SHOWN = 60
_BATCH_ROWS = 65_536


@dataclass(frozen=True)
class InputBatch:
    rows: pa.RecordBatch
    rows_before: int = 0
    origin: str = "the input"

    def columns(self, shape: Shape) -> list[tuple[pa.Array, int | None]]:
        """Each written column's values, and the longest that it may hold."""
        return [
            (self._values(shape, column), _longest(shape, column)) for column in shape.table.columns
        ]

    def times(self, shape: Shape) -> tuple[pa.Array, pa.Array]:
        """Each row's write time and TTL."""

        def of(time: int | str, kind: pa.DataType, convert: Callable[..., pa.Array]) -> pa.Array:
            if isinstance(time, int):
                return pa.repeat(pa.scalar(time, kind), len(self.rows))
            return self._converted(shape, time, convert)

        return (
            of(shape.timestamp, pa.int64(), _write_times),
            of(shape.ttl, pa.int32(), partial(_ttls, now=shape.now)),
        )

    def refusal(self, shape: Shape, column: str, row: int, reason: str) -> ValueRefusedError:
        names = [shape.inputs[c.name] for c in shape.table.primary_key if c.name in shape.inputs]
        key = ", ".join(f"{name}={_shown(self.rows[name], row)}" for name in names)
        return ValueRefusedError(
            f"{shape.table.qualified_name}: column {column} of row {self.rows_before + row + 1:,} "
            f"of {self.origin} ({key}) cannot be written: {reason.rstrip('.')}. "
            "Nothing was imported. Correct the value, or leave the row out."
        )

    def _values(self, shape: Shape, column: Column) -> pa.Array:
        if column.name not in shape.inputs:  # the clustering of deletes and of static values
            return pa.nulls(len(self.rows), arrow_type(column.type))
        return self._converted(shape, shape.inputs[column.name], partial(_stored, column.type))

    def _converted(self, shape: Shape, name: str, convert: Callable[..., pa.Array]) -> pa.Array:
        array = self.rows[name]
        if array.get_total_buffer_size() > 2 * array.nbytes or _may_be_nested_slice(array):
            # The kernel would validate all that a slice is cut from, and for each slice again.
            array = pa.concat_arrays([array])
        try:
            return convert(array)
        except TypeError as error:
            raise UsageError(f"{shape.table.qualified_name}, column {name}: {error}.") from None
        except ValueError as error:
            row, reason = first_refused(array, convert), error
        try:
            convert(pa.concat_arrays([array[row : row + 1]]))
        except ValueError as error:
            reason = error
        raise self.refusal(shape, name, row, str(reason))


def numbered(
    schema: pa.Schema, batches: Iterable[pa.RecordBatch], origin: str = "the input"
) -> Iterator[InputBatch]:
    """Cut to a size that is cheap to convert."""
    rows = 0
    for batch in batches:
        if batch.schema.names != schema.names:
            raise UsageError(
                f"The columns of {origin} change after row {rows:,}, from "
                f"{', '.join(schema.names)} to {', '.join(batch.schema.names)}."
            )
        for start in range(0, len(batch), _BATCH_ROWS):
            yield InputBatch(batch.slice(start, _BATCH_ROWS), rows + start, origin)
        rows += len(batch)


def _may_be_nested_slice(array: pa.Array) -> bool:
    if isinstance(array, pa.ListArray) and len(array):
        return bool(array.offsets[-1].as_py() - array.offsets[0].as_py() < len(array.values))
    return bool(pa.types.is_nested(array.type))


def _longest(shape: Shape, column: Column) -> int | None:
    if column.name not in shape.table.indexed_columns:
        return None
    return _LONGEST_INDEXED_VECTOR if isinstance(column.type, VectorOf) else _LONGEST_INDEXED


def _stored(cql_type: CqlType, array: pa.Array) -> pa.Array:
    array = (from_json if is_json_for(array.type, cql_type) else coerce)(array, cql_type)
    _check_text(array, cql_type)
    return array


def _check_text(array: pa.Array, cql_type: CqlType) -> None:
    """Arrow's strings promise UTF-8, but a Parquet file may break that promise."""
    match cql_type:
        case Native(name) if pa.types.is_string(array.type) and not _is_all_ascii(array):
            array.validate(full=True)
            if name == "ascii" and pc.string_is_ascii(array).false_count:
                raise ValueError("it is not ASCII")
        case ListOf(element) | SetOf(element) | VectorOf(element):
            _check_text(array.flatten(), element)
        case MapOf(key, value):
            entries = array.cast(pa.list_(array.type.field(0))).flatten()
            _check_text(entries, TupleOf((key, value)))
        case UserType(_, fields):
            _check_text(array, TupleOf(tuple(kind for _, kind in fields)))
        case TupleOf(elements):
            for child, element in zip(array.flatten(), elements, strict=True):
                _check_text(child, element)


def _is_all_ascii(texts: pa.Array) -> bool:
    """One pass over their bytes, which is many times quicker than a look at each text."""
    _, offsets, data = texts.buffers()
    if not (len(texts) and data):
        return True
    ends = np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset)
    return bool(np.frombuffer(data, np.uint8)[ends[0] : ends[-1]].max(initial=0) < 0x80)


def _write_times(array: pa.Array) -> pa.Array:
    if pa.types.is_timestamp(array.type):
        array = array.cast(pa.timestamp("us", array.type.tz))
    array = array.cast(pa.int64())
    if array.null_count or pc.less(array, 0).true_count:
        raise ValueError("a write time cannot be null, or before 1970")
    return array


def _ttls(array: pa.Array, now: int) -> pa.Array:
    if pa.types.is_duration(array.type):
        array = array.cast(pa.duration("s"))
    array = array.cast(pa.int64()).fill_null(0)  # as in CQL, null means no TTL
    if pc.or_(pc.less(array, 0), pc.greater(array, longest_ttl(now))).true_count:
        raise ValueError(f"a TTL is {ttl_range(now)}")
    return array.cast(pa.int32())


def _shown(array: pa.Array, row: int) -> str:
    try:
        value = array[row].as_py()
    except (ValueError, OverflowError):
        return "?"
    text = "null" if value is None else repr(value) if isinstance(value, str) else str(value)
    return text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}..."
