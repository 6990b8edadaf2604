"""Runs a user's function over a table's batches, and holds it to the rules."""

from __future__ import annotations

import hashlib
import inspect
import pkgutil
import runpy
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from bulk_io.errors import UsageError

ROW = "_row"
"""The column by which a transformed row finds its key again."""


@dataclass(frozen=True)
class Transform:
    table: str
    reference: str
    """`module:function` or `file.py:function`."""
    digest: str
    """Of the file that defines the function, so that an edit reloads the table."""

    @classmethod
    def load(cls, table: str, reference: str) -> Transform:
        location = reference.rpartition(":")[0]
        try:
            if not location.endswith(".py"):
                location = inspect.getfile(inspect.unwrap(pkgutil.resolve_name(reference)))
            digest = hashlib.sha256(Path(location).read_bytes()).hexdigest()[:16]
            _function(reference, digest)
        except Exception as error:
            raise UsageError(
                f"{table}: the transform {reference} cannot be loaded "
                f"({type(error).__name__}: {error}). Write it as file.py:function or as "
                "module:function."
            ) from error
        return cls(table, reference, digest)

    def __call__(self, batch: pa.RecordBatch) -> tuple[pa.RecordBatch, pa.Array]:
        """The function's columns, and for each of its rows the position of the row it came from."""
        numbered = batch.append_column(ROW, pa.arange(0, batch.num_rows))
        try:
            result = _function(self.reference, self.digest)(numbered)
        except Exception as error:
            raise self.refusal(f"raised {type(error).__name__}: {error}") from error
        if isinstance(result, pa.Table):
            arrays = [column.combine_chunks() for column in result.columns]
            result = pa.record_batch(arrays, schema=result.schema)
        if not isinstance(result, pa.RecordBatch):
            raise self.refusal(f"returned {type(result).__name__}, not a pyarrow.RecordBatch")
        if result.schema.names.count(ROW) != 1:
            raise self.refusal(f"must keep the column {ROW}, which ties each row to its key")
        positions = result[ROW]
        known = positions.type == pa.int64() and not pc.is_in(positions, numbered[ROW]).false_count
        if not known or pc.count_distinct(positions).as_py() != result.num_rows:
            raise self.refusal(f"changed or repeated values of {ROW}; it cannot add rows")
        return result.drop_columns([ROW]), positions

    def refusal(self, fault: str) -> UsageError:
        return UsageError(
            f"{self.table}: the transform {self.reference} {fault}. Nothing was loaded."
        )


@cache
def _function(reference: str, digest: str) -> Callable[[pa.RecordBatch], object]:
    """The digest keeps a long-lived process from running a file's earlier version."""
    location, _, name = reference.rpartition(":")
    function: Callable[[pa.RecordBatch], object] = (
        runpy.run_path(location)[name]
        if location.endswith(".py")
        else pkgutil.resolve_name(reference)
    )
    return function
