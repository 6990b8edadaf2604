"""A destination's names, types and limits, as data."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

import pyarrow as pa


def quote(name: str) -> str:
    """A name as an SQL identifier, safe for any text."""
    return '"' + name.replace('"', '""') + '"'


@dataclass(frozen=True)
class Dialect:
    name: str
    folds_to_upper_case: bool
    nested_types: bool
    """Whether it has typed lists, maps and structs. Without them, nested values go as JSON."""
    longest_name: int | None
    longest_text: int | None
    """In bytes; binary values may have half as many."""
    scalar_types: Mapping[pa.DataType, str]
    time_type: str
    """For the time of a timeuuid, which counts in steps of 100 ns."""
    is_embedded: bool
    """Whether it runs in this process, so that staged files need no upload."""
    merges_patches: bool
    """Whether it updates rows in place. Otherwise patches are completed from the stored rows."""
    reserved_columns: frozenset[str] = frozenset()
    """Names that no column may have in upper case, even in quotes."""
    has_bignum: bool = False
    """Whether it has a type for whole numbers of any size."""
    has_nanoseconds: bool = True
    """Without them, a `time` is stored as its count, and a timeuuid's time in microseconds."""
    json_type: str | None = None
    """For every JSON value. None where objects and arrays have types of their own."""
    scale_step: int | None = None
    """A decimal's scale is a multiple of this if it can be. None for as many digits as it shows."""

    def stored_name(self, name: str) -> str:
        """A column's name in the warehouse."""
        folded = self.relation_name(name)
        return name.lower() if folded in self.reserved_columns else folded

    def relation_name(self, name: str) -> str:
        """The spelling under which an ordinary name can be queried without quotes."""
        ordinary = re.fullmatch(r"[a-z_][a-z0-9_]*", name)
        return name.upper() if self.folds_to_upper_case and ordinary else name
