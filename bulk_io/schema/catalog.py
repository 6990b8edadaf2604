"""Replays CQL statements into keyspaces, types and tables."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

from lark import Token

from bulk_io.errors import SchemaError
from bulk_io.schema.definitions import Definition
from bulk_io.schema.names import TableName, parse_table_name
from bulk_io.schema.resolve import resolve_table, resolve_view
from bulk_io.schema.statements import LineError, Syntax, fault, identifier, parse_statements
from bulk_io.schema.table import TableSchema

MAX_SCHEMA_BYTES = 64 << 20

_Definitions = dict[TableName, Definition]


def parse_schema(text: str | bytes, origin: str = "the schema") -> Catalog:
    """Reads schema.cql, DESCRIBE output or typed statements. `origin` names it in errors."""
    check_schema_size(len(text), origin)
    catalog = Catalog(origin)
    with _located(origin):
        for statement in parse_statements(text if isinstance(text, str) else _decode(text)):
            catalog.apply(statement)
    return catalog


def check_schema_size(size: int, origin: str) -> None:
    if size > MAX_SCHEMA_BYTES:
        raise SchemaError(
            f"{origin} is larger than {MAX_SCHEMA_BYTES >> 20} MiB. Give one keyspace's schema."
        )


class Catalog:
    """What a schema text defines. Definitions with no keyspace belong to any."""

    def __init__(self, origin: str) -> None:
        self.origin = origin
        self._keyspaces: _Definitions = {}
        self._tables: _Definitions = {}
        self._types: _Definitions = {}
        self._in_use = ""

    def names(self) -> list[TableName]:
        """Tables and views."""
        return sorted(self._tables)

    def table(self, name: str | TableName, others: Catalog | None = None) -> TableSchema:
        """`others` may hold the base table of a view, which a view's own schema.cql lacks."""
        wanted = parse_table_name(name) if isinstance(name, str) else name
        table = self._tables[wanted.find(self._tables, self.origin)]
        keyspace = table.name.keyspace or wanted.keyspace
        with _located(self.origin):
            if not table.base:
                return resolve_table(table, keyspace, self._find_type)
            for catalog in (self, others or self):
                if base := _find(catalog._tables, table.base):
                    return resolve_view(table, base, keyspace, catalog._find_type)
            raise fault(
                table.token,
                f"{table.name} is a view of {table.base}, which is not defined here. "
                "Give a schema that holds both, such as the output of DESCRIBE KEYSPACE",
            )

    def base_of(self, name: TableName) -> TableName | None:
        """The base table, if `name` is a view."""
        return self._tables[name.find(self._tables, self.origin)].base

    def replication(self, keyspace: str) -> dict[str, str]:
        found = self._keyspaces.get(TableName(keyspace, ""))
        replication = found.options.get("replication") if found else None
        if not isinstance(replication, dict):
            raise SchemaError(f"{self.origin} lacks the CREATE KEYSPACE statement of {keyspace}.")
        return replication

    def datacenters(self) -> set[str]:
        """Those in which some keyspace asks for replicas."""
        maps = (keyspace.options.get("replication") for keyspace in self._keyspaces.values())
        return {
            name
            for each in maps
            if isinstance(each, dict) and each.get("class", "").endswith("NetworkTopologyStrategy")
            for name, factor in each.items()
            if name not in ("class", "replication_factor") and factor != "0"
        }

    def apply(self, statement: Syntax) -> None:
        getattr(self, f"_{statement.data}")(*statement.children)

    def _use(self, token: Token) -> None:
        self._in_use = identifier(token)

    def _create_keyspace(self, if_not_exists: Syntax, token: Token, options: Syntax) -> None:
        keyspace = Definition(TableName(identifier(token), ""), token)
        keyspace.set_options(options)
        if not (if_not_exists.children and keyspace.name in self._keyspaces):
            self._keyspaces[keyspace.name] = keyspace

    def _alter_keyspace(self, _: Syntax, token: Token, options: Syntax) -> None:
        name = TableName(identifier(token), "")
        self._keyspaces.setdefault(name, Definition(name, token)).set_options(options)

    def _create_table(self, if_not_exists: Syntax, name: Syntax, *parts: Syntax) -> None:
        table = self._define(name)
        *elements, options = parts
        for element in sorted(elements, key=lambda element: element.data == "primary_key"):
            if element.data == "column":
                table.add_column(element)
            else:
                table.set_primary_key(element)
        if not table.partition_key:
            raise fault(table.token, f"{table.name} has no PRIMARY KEY. Add it")
        table.compact = any(option.data == "compact_storage" for option in options.children)
        table.set_options(options)
        _keep(self._tables, table, if_not_exists)

    def _create_type(self, if_not_exists: Syntax, name: Syntax, *fields: Syntax) -> None:
        user_type = self._define(name)
        for each in fields:
            user_type.add_column(each)
        _keep(self._types, user_type, if_not_exists)

    def _create_view(
        self,
        if_not_exists: Syntax,
        name: Syntax,
        selection: Syntax,
        base: Syntax,
        key: Syntax,
        options: Syntax,
    ) -> None:
        view = self._define(name)
        view.base = self._name(base, view.name.keyspace)
        view.selected = [identifier(token) for token in selection.children]
        view.set_primary_key(key)
        view.set_options(options)
        _keep(self._tables, view, if_not_exists)

    def _create_index(
        self, _: Syntax, name: Syntax | None, on: Syntax, target: Syntax | None, __: Syntax
    ) -> None:
        if table := _find(self._tables, self._name(on)):
            column = [identifier(target.children[-1])] if target else []
            default = re.sub(r"\W", "", "_".join([table.name.table, *column, "idx"]))
            index = identifier(name.children[-1]) if name else default
            table.indexes.setdefault(index, column[0] if column else "")

    def _alter_table(self, if_exists: Syntax, name: Syntax, change: Syntax) -> None:
        self._alter(self._tables, if_exists, name, change)

    def _alter_type(self, if_exists: Syntax, name: Syntax, change: Syntax) -> None:
        self._alter(self._types, if_exists, name, change)

    _alter_view = _alter_table

    def _alter(self, among: _Definitions, if_exists: Syntax, name: Syntax, change: Syntax) -> None:
        if found := _find(among, self._name(name)):
            found.alter(change)
        elif not if_exists.children:
            raise fault(
                name.children[0],
                f"{self._name(name)} is altered but not created. Put its CREATE before this",
            )

    def _drop(self, kind: Token, _: Syntax, name: Syntax) -> None:
        dropped = self._name(name)
        if kind.upper() in ("KEYSPACE", "SCHEMA"):
            for among in (self._keyspaces, self._tables, self._types):
                for each in [each for each in among if each.keyspace == dropped.table]:
                    del among[each]
        elif kind.upper() == "INDEX":
            for table in self._tables.values():
                if dropped.keyspace in ("", table.name.keyspace):
                    table.indexes.pop(dropped.table, None)
        else:
            among = self._types if kind.upper() == "TYPE" else self._tables
            if found := _find(among, dropped):
                del among[found.name]

    def _define(self, name: Syntax) -> Definition:
        return Definition(self._name(name), name.children[0])

    def _name(self, qualified: Syntax, default_keyspace: str = "") -> TableName:
        *keyspace, name = map(identifier, qualified.children)
        return TableName(keyspace[0] if keyspace else default_keyspace or self._in_use, name)

    def _find_type(self, name: TableName) -> Definition | None:
        return _find(self._types, name)


def _find(among: _Definitions, name: TableName) -> Definition | None:
    """Lets one statement give the keyspace that another leaves out."""
    if found := among.get(name) or among.get(TableName("", name.table)):
        return found
    if name.keyspace:
        return None
    same = [each for each in among.values() if each.name.table == name.table]
    return same[0] if len(same) == 1 else None


def _keep(among: _Definitions, new: Definition, if_not_exists: Syntax) -> None:
    old = among.setdefault(new.name, new)
    if not (if_not_exists.children or _shape(old) == _shape(new)):
        raise fault(
            new.token, f"{new.name} differs from its definition in line {old.token.line}. Keep one"
        )


def _shape(definition: Definition) -> object:
    fields = [(name, each.type, each.static) for name, each in definition.fields.items()]
    keys = (definition.partition_key, definition.clustering, definition.descending)
    return fields, keys, definition.selected, definition.id


def _decode(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise LineError(line, "this is not UTF-8 text. Save the file as UTF-8") from None


@contextmanager
def _located(origin: str) -> Iterator[None]:
    try:
        yield
    except LineError as error:
        raise SchemaError(f"{origin}, line {error.line}: {error.problem}.") from None
