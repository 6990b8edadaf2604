"""Column names as people type them."""

from __future__ import annotations

import re
from collections.abc import Iterable

from bulk_io.errors import UsageError
from bulk_io.schema.table import Column, TableSchema

Names = str | Iterable[str]

_LIST_ITEM = re.compile(r'"(?:[^"]|"")*"|[^,\s](?:[^,]*[^,\s])?')


def find_column(schema: TableSchema, name: str) -> Column:
    """By its exact name, else as CQL reads it: exact in double quotes, or folded to lower case."""
    columns = {column.name: column for column in schema.columns}
    quoted = len(name) > 2 and name[0] == name[-1] == '"'
    as_cql = name[1:-1].replace('""', '"') if quoted else name.lower()
    if found := columns.get(name) or columns.get(as_cql):
        return found
    raise UsageError(
        f"{schema.qualified_name} has no column {name!r}. Its columns are {', '.join(columns)}."
    )


def column_names(schema: TableSchema, names: Names) -> tuple[str, ...]:
    """The schema's names for a list of names, or for text such as `id, Total, "a,b"`."""
    listed = _LIST_ITEM.findall(names) if isinstance(names, str) else names
    return tuple(dict.fromkeys(find_column(schema, name).name for name in listed))
