"""The timestamp column that goes with each timeuuid, whose own text does not sort by time.

It keeps all of the 100 ns steps: drivers count in them to order the ids of one millisecond.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bulk_io.arrays import null_unless
from pipelines.rows.dialect import Dialect

SUFFIX = "__time"

_VERSION_1 = "^[0-9a-fA-F]{8}-[0-9a-fA-F]{4}-1[0-9a-fA-F]{3}-[0-9a-fA-F]{4}-[0-9a-fA-F]{12}$"
_LENGTH = 36
_TIME_DIGITS = [*range(15, 18), *range(9, 13), *range(8)]
"""Where the hex digits of the time stand in the text, the highest first."""
_STEPS_BEFORE_1970 = 122_192_928_000_000_000
_DUCKDB_STEPS = 106_750 * 86_400 * 10**7
"""On either side of 1970, the whole days that fit 64 bits of nanoseconds: 1677 to 2262."""
_MICROSECOND_TEXT = len("2025-06-01 12:00:00.000000")


def origin_of_time(column: str) -> str:
    """What the ledger calls the time of this source column."""
    return f"toTimestamp({column})"


def timeuuid_behind(origin: str) -> str:
    """The reverse of `origin_of_time`. Any other name stays as it is."""
    inner = origin.removeprefix("toTimestamp(").removesuffix(")")
    return inner if origin_of_time(inner) == origin else origin


def times_of(ids: pa.Array, dialect: Dialect) -> pa.Array:
    """As text, since no Arrow type has both the range and the steps. Null if it is no timeuuid."""
    ids = null_unless(pc.match_substring_regex(ids, _VERSION_1), ids)
    present = ids.drop_null().cast(pa.binary()).cast(pa.binary(_LENGTH))
    text = np.frombuffer(present.buffers()[1] or b"", np.uint8)[_LENGTH * present.offset :]
    digits = text[: _LENGTH * len(present)].reshape(-1, _LENGTH)[:, _TIME_DIGITS]
    values = (digits & 0xF) + 9 * (digits >> 6)
    steps = values.astype(np.int64) @ 16 ** np.arange(len(_TIME_DIGITS))[::-1] - _STEPS_BEFORE_1970
    return pc.replace_with_mask(ids, ids.is_valid(), _spelt(steps, dialect))


def stored_times(times: pa.Array, dialect: Dialect) -> pa.Array:
    """A column that was read back, in the form of `times_of`."""
    if times.null_count == len(times):
        return pa.nulls(len(times), pa.string())
    ticks = times.drop_null().cast(pa.int64()).to_numpy()
    steps = ticks // 100 if times.type.unit == "ns" else ticks * 10
    nulls = pa.nulls(len(times), pa.string())
    return pc.replace_with_mask(nulls, times.is_valid(), _spelt(steps, dialect))


def comparable_times(texts: pa.Array, dialect: Dialect) -> pa.Array:
    """Snowflake's connector returns the whole range of years only in microseconds."""
    return texts if dialect.nested_types else pc.utf8_slice_codeunits(texts, 0, _MICROSECOND_TEXT)


def _spelt(steps: np.ndarray, dialect: Dialect) -> pa.Array:
    microseconds, last_digit = np.divmod(steps, 10)
    start = pa.array(microseconds, pa.timestamp("us")).cast(pa.string())
    if not dialect.has_nanoseconds:
        return pc.binary_join_element_wise(start, "+00:00", "")
    texts = pc.binary_join_element_wise(start, pa.array(last_digit).cast(pa.string()), "+00:00", "")
    if not dialect.nested_types:
        return texts
    texts = pc.if_else(steps < -_DUCKDB_STEPS, "-infinity", texts)
    return pc.if_else(steps > _DUCKDB_STEPS, "infinity", texts)
