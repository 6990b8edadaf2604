"""What differs between the warehouses, as data."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import date

_MILLISECONDS_A_DAY = 86_400_000
_YEAR_1 = (date.min - date(1970, 1, 1)).days
_YEAR_9999 = (date.max - date(1970, 1, 1)).days


def quote(name: str) -> str:
    """A name as an SQL identifier, safe for any text."""
    return '"' + name.replace('"', '""') + '"'


@dataclass(frozen=True)
class Dialect:
    name: str
    folds_to_upper_case: bool
    transactional_ddl: bool
    nested_types: bool
    """Whether it has typed lists, maps and structs. Without them, nested values go as JSON."""
    days: tuple[int, int]
    """The first and last date that it holds, since 1970."""
    milliseconds: tuple[int, int]
    longest_name: int | None
    longest_text: int | None
    """In bytes; binary values may have half as many."""
    random_text: str

    def stored_name(self, name: str) -> str:
        """The spelling under which an ordinary name can be queried without quotes."""
        ordinary = re.fullmatch(r"[a-z_][a-z0-9_]*", name)
        return name.upper() if self.folds_to_upper_case and ordinary else name

    def identifier(self, name: str) -> str:
        return quote(self.stored_name(name))


DUCKDB = Dialect(
    name="DuckDB",
    folds_to_upper_case=False,
    transactional_ddl=True,
    nested_types=True,
    # DuckDB reads the dates 2**31 - 1 and 1 - 2**31 as infinity and -infinity.
    days=(2 - 2**31, 2**31 - 2),
    milliseconds=(-9_223_372_022_400_000, 9_223_372_036_854_775),
    longest_name=None,
    longest_text=None,
    random_text="CAST(UUID() AS VARCHAR)",
)

SNOWFLAKE = Dialect(
    name="Snowflake",
    folds_to_upper_case=True,
    transactional_ddl=False,
    nested_types=False,
    days=(_YEAR_1, _YEAR_9999),
    milliseconds=(_YEAR_1 * _MILLISECONDS_A_DAY, (_YEAR_9999 + 1) * _MILLISECONDS_A_DAY - 1),
    longest_name=255,
    longest_text=128 * 2**20,
    random_text="UUID_STRING()",
)
