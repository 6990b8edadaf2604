"""The scales of a column's numbers: which it has, which its values need, and SQL to change them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import chain, compress
from typing import NamedTuple

import pyarrow as pa

from pipelines.rows.dialect import quote
from pipelines.rows.numbers import DECIMAL, LARGEST_SCALE, PRECISION, VARINT, Scale, places
from pipelines.rows.types import StoredType, fitted, sql_type
from pipelines.warehouse.sql.dialect import SqlDialect
from pipelines.warehouse.sql.predicates import Condition
from pipelines.warehouse.sql.session import Session

_WHOLE = "LENGTH(LTRIM(CAST(SPLIT_PART(_number, '.', 1) AS VARCHAR), '-0'))"
_NEEDED = "LENGTH(RTRIM(CAST(SPLIT_PART(_number, '.', 2) AS VARCHAR), '0'))"
_SHOWN = "LENGTH(SPLIT_PART(_number, '.', 2))"
_QUOTED_NAME = re.compile(r'"[^"]*"')


class Digits(NamedTuple):
    """A size of number, and how many values have it."""

    whole: int
    needed: int
    """After the point, without trailing zeros."""
    shown: int
    """After the point, with them."""
    values: int

    def fits(self, scale: Scale) -> bool:
        return scale is None or (self.needed <= scale and self.whole <= PRECISION - scale)


class ColumnDigits(NamedTuple):
    """What decides the scales of a column. The lists have an entry for each of its places."""

    scales: tuple[Scale, ...] | None
    """Those that it has now."""
    lasting: list[list[Digits]]
    arriving: list[list[Digits]]

    @classmethod
    def joined(cls, parts: Sequence[ColumnDigits]) -> ColumnDigits:
        """From those of a table's parts."""
        lasting, arriving = (
            [[*chain(*place)] for place in zip(*sides, strict=True)]
            for sides in ([p.lasting for p in parts], [p.arriving for p in parts])
        )
        return cls(parts[0].scales, lasting, arriving)

    def holds_arriving(self, scales: Sequence[Scale]) -> bool:
        return all(map(_all_fit, self.arriving, scales))

    def choose(self, kind: StoredType, dialect: SqlDialect) -> tuple[Scale, ...]:
        """A scale changes only when a value needs it."""
        return tuple(
            self.scales[n]
            if self.scales and _all_fit(self.arriving[n], self.scales[n])
            else best_scale(place, self.lasting[n], self.arriving[n], dialect)
            for n, place in enumerate(places(kind.numbers))
        )


def stored_scales(session: Session, label: str, wanted: StoredType) -> tuple[Scale, ...] | None:
    """Those of a column with this label. None unless its type is `wanted` at some scales."""
    if not session.dialect.nested_types:
        number = re.match(rf"0,{PRECISION},(\d+)", label)  # 0 is the code of NUMBER.
        scales: list[Scale] = [int(number[1])] if number else []
    else:
        found = re.findall(r"DECIMAL\((\d+),(\d+)\)|BIGNUM", _QUOTED_NAME.sub("", label))
        free = list(_has_free_scale(wanted.numbers))
        found = list(compress(found, free)) if len(found) == len(free) else []
        scales = [int(s) if s else None for digits, s in found if digits in ("", str(PRECISION))]
    kinds = list(places(wanted.numbers))
    if len(kinds) != len(scales) or any(
        scale is None if kind == DECIMAL else scale
        for kind, scale in zip(kinds, scales, strict=True)
    ):
        return None
    if pa.types.is_nested(wanted.staged):
        spelt = fitted(wanted, scales, session.dialect).sql
        if session.fetch(f"SELECT TYPEOF(CAST(NULL AS {spelt}))") != [(label,)]:
            return None
    return tuple(scales)


def count_digits(
    session: Session, rows: Condition, column: str, kind: StoredType
) -> list[list[Digits]]:
    """For each place in the column, whether staged or stored. `rows` is what follows FROM."""
    if pa.types.is_nested(kind.staged):
        numbers = [f"UNNEST({texts})" for texts in _lists(column, kind.numbers)]
    else:
        numbers = [f"CAST({column} AS VARCHAR)"]
    selects = (
        f"SELECT {_WHOLE}, {_NEEDED}, {_SHOWN}, COUNT(*) "
        f"FROM (SELECT {number} AS _number FROM {rows.sql}) AS n "
        "WHERE _number IS NOT NULL GROUP BY 1, 2, 3"
        for number in numbers
    )
    return [
        [Digits(*map(int, size)) for size in session.fetch(select, rows.parameters)]
        for select in selects
    ]


def best_scale(
    place: pa.DataType, lasting: Sequence[Digits], arriving: Sequence[Digits], dialect: SqlDialect
) -> Scale:
    """It holds all values if one can. Otherwise those that are in the table already come first."""
    sizes = [*lasting, *arriving]
    if place == VARINT:
        return None if dialect.has_bignum and not all(size.fits(0) for size in sizes) else 0
    step = dialect.scale_step
    shown = step or max((size.shown for size in sizes), default=0)

    def merit(scale: int) -> tuple[int, ...]:
        held = (sum(s.values for s in side if s.fits(scale)) for side in (lasting, arriving))
        return (*held, not (step and scale % step), -abs(scale - shown))

    return max(range(LARGEST_SCALE + 1), key=merit)


def fits(column: str, kind: StoredType) -> str:
    """A condition: the column's value, staged or stored, is null or fits the scales of `kind`."""

    def holds(scale: int) -> str:
        return f"{_NEEDED} <= {scale} AND {_WHOLE} <= {PRECISION - scale}"

    if pa.types.is_nested(kind.staged):
        conditions = [
            f"LIST_BOOL_AND(LIST_TRANSFORM({texts}, lambda _number: {holds(scale)}))"
            for texts, scale in zip(_lists(column, kind.numbers), kind.scales, strict=True)
            if scale is not None
        ]
    else:
        text = f"CAST({column} AS VARCHAR)"
        conditions = [holds(s).replace("_number", text) for s in kind.scales if s is not None]
    return " AND ".join(f"COALESCE({condition}, TRUE)" for condition in conditions) or "TRUE"


def as_text(column: str, kind: StoredType, dialect: SqlDialect) -> str:
    """A stored column as it is staged."""
    return f"CAST({column} AS {sql_type(kind.staged, dialect)})"


def rescaled(column: str, kind: StoredType, dialect: SqlDialect) -> str:
    """The value as `kind`, or null where a cast would round it or fail."""
    # By way of text, since DuckDB casts no DECIMAL to BIGNUM.
    value = f"CAST({as_text(column, kind, dialect)} AS {kind.sql})"
    return f"CASE WHEN {fits(column, kind)} THEN {value} END"


def _lists(value: str, shape: pa.DataType, depth: int = 0) -> Iterator[str]:
    """For each place in a nested value, DuckDB's SQL for the list of its numbers as text."""
    if shape in (DECIMAL, VARINT):
        yield f"[CAST({value} AS VARCHAR)]"
    elif pa.types.is_struct(shape):
        for field in shape:
            yield from _lists(f"({value}).{quote(field.name)}", field.type, depth)
    elif pa.types.is_map(shape):
        yield from _lists(f"MAP_KEYS({value})", pa.list_(shape.key_type), depth)
        yield from _lists(f"MAP_VALUES({value})", pa.list_(shape.item_type), depth)
    elif pa.types.is_list(shape):
        element = f"_element_{depth}"
        for inner in _lists(element, shape.value_type, depth + 1):
            yield f"FLATTEN(LIST_TRANSFORM({value}, lambda {element}: {inner}))"


def _has_free_scale(shape: pa.DataType) -> Iterator[bool]:
    """For each number in the shape. `columns.types` may have fixed some."""
    if pa.types.is_decimal(shape):
        yield shape in (DECIMAL, VARINT)
    for index in range(shape.num_fields):
        yield from _has_free_scale(shape.field(index).type)


def _all_fit(sizes: list[Digits], scale: Scale) -> bool:
    return all(size.fits(scale) for size in sizes)
