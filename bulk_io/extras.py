"""Turns a missing optional library into the command that installs it."""

from collections.abc import Iterator
from contextlib import contextmanager

from bulk_io.errors import MissingExtraError

_LIBRARIES = {
    "dagster": {"dagster"},
    "spark": {"pyspark", "py4j"},
    "snowflake": {"snowflake", "snowflake.connector"},
    "iceberg": {"pyiceberg", "pyroaring"},
    "testing": {"pytest"},
}


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Wraps the first import of the extra's libraries."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in _LIBRARIES[extra]:
            raise
        raise MissingExtraError(
            f"This needs {error.name}, which is not installed. Run: pip install 'ringsync[{extra}]'"
        ) from None
