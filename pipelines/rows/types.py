"""The type table: how a column of each Arrow type is staged and stored."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import pyarrow as pa

from bulk_io.errors import UsageError
from pipelines.rows.dialect import Dialect, quote
from pipelines.rows.numbers import VARINT, Scale, with_scales

OVERRIDES = "text, json, bigint or number(precision, scale)"

Place = tuple[int, ...]
"""Within a nested value, the number of the part at each level."""


@dataclass(frozen=True)
class StoredType:
    sql: str
    staged: pa.DataType
    form: Literal["native", "text", "json", "count", "number", "time"] = "native"
    """`count` is the days, milliseconds or nanoseconds behind a date, timestamp or time.
    `number` has a type that the user chose, and `time` is the time of a timeuuid."""
    numbers: pa.DataType | None = None
    """The column's shape, if `decimal` and `varint` values in it are stored as numbers."""
    scales: tuple[Scale, ...] = ()
    """Of those numbers. Until a load has chosen them, `sql` has text in their places."""
    inner: tuple[tuple[Place, StoredType], ...] = ()
    """The parts of a nested value that are given other types before anything else is done."""

    @property
    def has_scales(self) -> bool:
        """In JSON, each number has a scale of its own."""
        return self.numbers is not None and self.form == "native"

    @property
    def label(self) -> str:
        """The form, as the ledger keeps it."""
        label = self.form if self.numbers is None else f"{self.form} with numbers"
        return label + "".join(f", {list(place)} as {kind.sql}" for place, kind in self.inner)


def stored_type(
    arrow: pa.DataType,
    dialect: Dialect,
    override: str | None = None,
    numbers: pa.DataType | None = None,
) -> StoredType:
    """Raises UsageError, without naming the column, if there is no such type."""
    if (override := override or usual_override(arrow, dialect)) is not None:
        return _overridden(arrow, dialect, override)
    if goes_as_json(arrow, dialect):
        return replace(_json(arrow, dialect), numbers=numbers)
    if arrow == pa.float32() and not dialect.nested_types:
        # Widened here, as a conversion by way of decimal text would give another number.
        arrow = pa.float64()
    return StoredType(sql_type(arrow, dialect), arrow, numbers=numbers)


def goes_as_json(arrow: pa.DataType, dialect: Dialect) -> bool:
    return pa.types.is_nested(arrow) and (not dialect.nested_types or _has_clashing_fields(arrow))


def usual_override(arrow: pa.DataType, dialect: Dialect) -> str | None:
    """For a type that the destination lacks, and whose values another holds exactly."""
    return "bigint" if arrow == pa.time64("ns") and not dialect.has_nanoseconds else None


def fitted(kind: StoredType, scales: Sequence[Scale], dialect: Dialect) -> StoredType:
    sql = sql_type(with_scales(kind.numbers, scales), dialect)
    return replace(kind, sql=sql, scales=tuple(scales))


def sql_type(arrow: pa.DataType, dialect: Dialect) -> str:
    if arrow in dialect.scalar_types:
        return dialect.scalar_types[arrow]
    if arrow == VARINT and dialect.has_bignum:
        return "BIGNUM"
    if pa.types.is_decimal128(arrow):
        return f"DECIMAL({arrow.precision}, {arrow.scale})"
    if pa.types.is_map(arrow):
        return f"MAP({sql_type(arrow.key_type, dialect)}, {sql_type(arrow.item_type, dialect)})"
    if pa.types.is_list(arrow):
        return f"{sql_type(arrow.value_type, dialect)}[]"
    if pa.types.is_struct(arrow):
        fields = (f"{quote(field.name)} {sql_type(field.type, dialect)}" for field in arrow)
        return f"STRUCT({', '.join(fields)})"
    known = ", ".join(map(str, dialect.scalar_types))
    raise UsageError(f"the Arrow type {arrow} cannot be stored. Cast it to one of: {known}.")


def holds_floats(arrow: pa.DataType) -> bool:
    return pa.types.is_floating(arrow) or any(map(holds_floats, _children(arrow)))


def _overridden(arrow: pa.DataType, dialect: Dialect, override: str) -> StoredType:
    spelling = "".join(override.lower().split())
    numeric = pa.types.is_integer(arrow) or arrow == pa.string()
    if spelling in ("text", "varchar", "string"):
        return StoredType(sql_type(pa.string(), dialect), pa.string(), "text")
    if spelling in ("json", "variant"):
        return _json(arrow, dialect)
    if spelling == "bigint" and pa.types.is_temporal(arrow):
        return StoredType("BIGINT", pa.int64(), "count")
    if spelling == "bigint" and numeric:
        return StoredType("BIGINT", pa.int64(), "number")
    number = re.fullmatch(r"(?:number|numeric|decimal)\((\d+)(?:,(\d+))?\)", spelling)
    if number and numeric:
        precision, scale = int(number[1]), int(number[2] or 0)
        if not 1 <= precision <= 38 or scale > min(precision, 37):
            raise UsageError(
                f"{override} is not possible. The precision is 1 to 38, and the scale is at "
                "most the precision and at most 37."
            )
        staged = pa.decimal128(precision, scale)
        return StoredType(sql_type(staged, dialect), staged, "number")
    if number or spelling == "bigint":
        raise UsageError(f"its values are not numbers, so it cannot be {override}. Use text.")
    raise UsageError(f"{override!r} is not a type that a column can be given. Use {OVERRIDES}.")


def _json(arrow: pa.DataType, dialect: Dialect) -> StoredType:
    if dialect.json_type:
        sql = dialect.json_type
    elif pa.types.is_map(arrow) or pa.types.is_struct(arrow):
        sql = "OBJECT"
    else:
        sql = "ARRAY" if pa.types.is_list(arrow) else "VARIANT"
    return StoredType(sql, pa.string(), "json")


def _has_clashing_fields(arrow: pa.DataType) -> bool:
    """A DuckDB struct cannot have both `a` and `A`."""
    if pa.types.is_struct(arrow) and len({f.name.lower() for f in arrow}) < arrow.num_fields:
        return True
    return any(map(_has_clashing_fields, _children(arrow)))


def _children(arrow: pa.DataType) -> list[pa.DataType]:
    return [arrow.field(index).type for index in range(arrow.num_fields)]
