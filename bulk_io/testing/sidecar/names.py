"""The Sidecar's rules for the names in a request."""

import re
from pathlib import Path

from bulk_io.testing.control import NodeUnreachableError
from bulk_io.testing.java import SandboxError
from bulk_io.testing.node import SandboxNode
from bulk_io.testing.sidecar.server import HttpError, Request

_IDENTIFIER = r'[a-zA-Z][a-zA-Z0-9_]{0,47}|"[a-zA-Z_0-9]{1,48}"'
_FORBIDDEN_KEYSPACES = {
    "sidecar_internal",
    "system",
    *(f"system_{n}" for n in ("auth", "distributed", "schema", "traces", "views")),
    "system_virtual_schema",
}


def checked(text: str, pattern: str, what: str) -> str:
    if not re.fullmatch(pattern, text):
        raise HttpError(400, f"Invalid characters in {what}: {text}")
    return text


def keyspace_of(request: Request) -> str:
    name = checked(request.path["keyspace"], _IDENTIFIER, "keyspace").strip('"')
    if name in _FORBIDDEN_KEYSPACES:
        raise HttpError(403, f"Forbidden keyspace: {name}")
    return name


def table_of(request: Request) -> tuple[str, str | None]:
    """The table's name, and its id if the request has the form `name-id`."""
    name, _, table_id = request.path["table"].partition("-")
    checked(table_id, "[0-9a-f]*", "table name")
    return checked(name, _IDENTIFIER, "table name").strip('"'), table_id or None


def table_directories(node: SandboxNode, request: Request, missing: int = 404) -> list[Path]:
    keyspace, (table, _) = keyspace_of(request), table_of(request)
    try:
        return node.table_directories(keyspace, table)
    except NodeUnreachableError:
        raise
    except SandboxError as error:
        raise HttpError(missing, f"Table {keyspace}.{table} does not exist") from error
