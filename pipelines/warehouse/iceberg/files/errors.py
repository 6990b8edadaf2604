"""Turns the errors of catalogs and of storage into ours."""

from __future__ import annotations

import re
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import pyarrow as pa

from bulk_io.errors import RingsyncError
from pipelines.warehouse.errors import WarehouseError, WarehouseUnavailableError

_LIBRARIES = {"pyiceberg", "sqlalchemy", "requests", "botocore", "thrift"}
_PASSING = re.compile(
    "Connect|Timeout|Operational|ServerError|Unavailable|Throttl|Chunked|Commit|FileNotFound"
)
"""In the name of an error's class. A file vanishes when another engine expires its snapshot."""
_NETWORK = re.compile("NETWORK_CONNECTION|SLOW_DOWN|UNAVAILABLE|INTERNAL_FAILURE|TIMEOUT")
_SECRET_KEY = re.compile("secret|token|credential|password|account-key|connection-string|^header")


class ConflictError(WarehouseUnavailableError):
    """Someone else committed first, and the catalog has refused this commit for that reason."""


@contextmanager
def translated(label: str, properties: Mapping[str, object]) -> Iterator[None]:
    """`properties` has the secrets that a message must not repeat."""
    try:
        yield
    except RingsyncError:
        raise
    except Exception as error:
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        # PyIceberg refuses many settings with a plain ValueError.
        origin = (
            frame.f_globals["__name__"] if type(error) is ValueError else type(error).__module__
        )
        if origin.partition(".")[0] in _LIBRARIES or isinstance(error, OSError | pa.ArrowInvalid):
            raise _failure(label, error, properties) from None
        raise


def _failure(label: str, error: Exception, properties: Mapping[str, object]) -> WarehouseError:
    kind, text = type(error).__name__, re.sub(r"(://)[^/\s]*@", r"\1", str(error))
    for secret in _secrets(properties):
        text = text.replace(secret, "...")
    if _PASSING.search(kind) or _NETWORK.search(text):
        message = "the Iceberg catalog or its storage failed. Check warehouse.iceberg, or try again"
        return WarehouseUnavailableError(f"{label}: {message}.\n  {kind}: {text}")
    message = "the Iceberg catalog or its storage refused. Check warehouse.iceberg and its rights"
    return WarehouseError(f"{label}: {message}.\n  {kind}: {text}")


def _secrets(properties: Mapping[str, object]) -> Iterator[str]:
    for key, value in properties.items():
        if isinstance(value, Mapping):
            yield from _secrets(value)
        elif key.endswith(("uri", "url")):
            yield from filter(None, [str(value).partition("?")[2].rstrip("/")])
        elif value and _SECRET_KEY.search(key):
            yield str(value)
