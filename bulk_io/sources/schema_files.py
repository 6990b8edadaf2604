"""Reads a file of CQL statements."""

from __future__ import annotations

from functools import lru_cache

from bulk_io.errors import SchemaError
from bulk_io.schema.catalog import MAX_SCHEMA_BYTES, Catalog, check_schema_size, parse_schema
from bulk_io.sources.files import Location

_parsed = lru_cache(maxsize=8)(parse_schema)


def read_schema_file(file: str | Location) -> Catalog:
    place = Location(file) if isinstance(file, str) else file
    entry = place.stat()
    if entry is None or entry.is_directory:
        raise SchemaError(
            f"There is no schema file {place}. Name a snapshot's schema.cql, or a file that holds "
            "the output of DESCRIBE KEYSPACE ... WITH INTERNALS."
        )
    check_schema_size(entry.size, str(place))
    return _parsed(place.read_bytes(MAX_SCHEMA_BYTES), str(place))
