"""Cuts a load into tasks by token. Tokens here are as they stand in `_token`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bulk_io.ring import Partitioner, Token, TokenRange
from bulk_io.sstable import token_value
from bulk_io.values import Mask
from pipelines.rows.values import mask

_SMALLEST_TASK, _LARGEST_TASK, _WANTED_TASKS = 32 * 2**20, 256 * 2**20, 8
_POINTS_IN_A_FILE = 16
"""Files that span the whole ring, as those of hashed keys do, are thus read by 16 tasks at most."""
_WIDTH = 16


class Bounds(NamedTuple):
    """The lowest and the highest token of some rows. None where that is not known."""

    lowest: Token | None
    highest: Token | None

    @classmethod
    def around(cls, parts: Sequence[Bounds]) -> Bounds:
        lows, highs = ([part[side] for part in parts] for side in (0, 1))
        return cls(
            None if None in lows else min(lows, default=None),  # type: ignore[type-var]
            None if None in highs else max(highs, default=None),  # type: ignore[type-var]
        )


def stored_ranges(ranges: Iterable[TokenRange], partitioner: Partitioner) -> list[TokenRange]:
    def stored(token: Token | None) -> Token | None:
        return None if token is None else token_value(partitioner, token)

    return [TokenRange(stored(tokens.start), stored(tokens.end)) for tokens in ranges]


def meets(tokens: TokenRange, bounds: Bounds) -> bool:
    start, end, (lowest, highest) = tokens.start, tokens.end, bounds
    is_before = start is not None and highest is not None and highest <= start  # type: ignore[operator]
    is_after = end is not None and lowest is not None and lowest > end  # type: ignore[operator]
    return not (is_before or is_after)


def tokens_in(column: pa.ChunkedArray, tokens: TokenRange) -> Mask:
    """An event has no token where its key is hashed. It belongs to the first range."""
    inside = np.ones(len(column), np.bool_)
    if tokens.start is not None:
        inside &= mask(pc.greater(column, tokens.start))
    if tokens.end is not None:
        inside &= ~mask(pc.greater(column, tokens.end))
    return inside


def cut(work: Iterable[tuple[Bounds, float]]) -> list[TokenRange]:
    """The whole ring, in ranges that each have a task's share of these files' bytes."""
    points, total = list[tuple[Token, float]](), 0.0
    for (lowest, highest), size in work:
        total += size
        if lowest is not None and highest is not None:
            points += ((token, size / _POINTS_IN_A_FILE) for token in _spread(lowest, highest))
    share = min(max(total / _WANTED_TASKS, _SMALLEST_TASK), _LARGEST_TASK)
    ends, held, left = list[Token](), 0.0, sum(size for _, size in points)
    for token, size in sorted(points):
        held, left = held + size, left - size
        if held >= share and left >= share / 2 and token not in ends[-1:]:
            ends.append(token)
            held = 0
    return [TokenRange(start, end) for start, end in pairwise([None, *ends, None])]


def _spread(lowest: Token, highest: Token) -> list[Token]:
    if isinstance(lowest, bytes) and isinstance(highest, bytes):
        ends = (int.from_bytes(token[:_WIDTH].ljust(_WIDTH, b"\0")) for token in (lowest, highest))
        return [int(number).to_bytes(_WIDTH) for number in _spread(*ends)]
    first, width = int(lowest), int(highest) - int(lowest)
    return [first + width * (n + 1) // _POINTS_IN_A_FILE for n in range(_POINTS_IN_A_FILE)]
