"""A column's drop time as people state it, in ringsync.yaml, on the command line or to Spark."""

from datetime import datetime

_YEAR_2001_IN_MICROSECONDS = 10**15


def parse_drop_time(value: object) -> datetime | int:
    """Raises ValueError, also for a number so small that it must be in another unit."""
    if isinstance(value, str):
        try:
            value = int(value) if value.isdecimal() else datetime.fromisoformat(value.strip())
        except ValueError:
            value = None
    if isinstance(value, datetime) and value.tzinfo:
        return value
    if isinstance(value, int) and _YEAR_2001_IN_MICROSECONDS <= value < 2**63:
        return value
    raise ValueError(
        "expected a time with its zone, such as 2025-06-01T12:00:00Z, or microseconds since 1970."
    )
