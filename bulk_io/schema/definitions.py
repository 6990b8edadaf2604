"""Tables, types and views as statements left them, and how ALTER changes them."""

from __future__ import annotations

from dataclasses import dataclass, field
from uuid import UUID

from lark import Token, Tree

from bulk_io.schema.names import TableName
from bulk_io.schema.statements import Syntax, constant, fault, identifier

ALWAYS = 2**63 - 1
"""The drop time of a column that was dropped at an unknown time and never came back."""


@dataclass
class Field:
    """A column or a field of a user type. Its type is resolved late, as user types change."""

    token: Token
    type: Syntax
    static: bool = False


@dataclass
class Definition:
    """A table, a view or a user type; the last has only `fields`."""

    name: TableName
    token: Token
    fields: dict[str, Field] = field(default_factory=dict)
    partition_key: list[str] = field(default_factory=list)
    clustering: list[str] = field(default_factory=list)
    descending: dict[str, bool] = field(default_factory=dict)
    dropped: dict[str, int] = field(default_factory=dict)
    options: dict[str, str | dict[str, str]] = field(default_factory=dict)
    indexes: dict[str, str] = field(default_factory=dict)
    """Each index's column, by the name of the index."""
    id: UUID | None = None
    compact: bool = False
    base: TableName | None = None
    """For a view: its base table."""
    selected: list[str] = field(default_factory=list)
    """For a view: its columns, or none for all."""

    @property
    def primary_key(self) -> list[str]:
        return self.partition_key + self.clustering

    def add_column(self, column: Syntax, if_not_exists: bool = False) -> None:
        token, cql_type, static, is_key = column.children
        assert isinstance(token, Token) and isinstance(cql_type, Tree)
        name = identifier(token)
        if name in self.fields:
            if if_not_exists:
                return
            raise fault(token, f"{self.name} has {name} twice. Remove one")
        if self.dropped.get(name) == ALWAYS:
            raise fault(
                token,
                f"{name} is added again, and its old values cannot be told from its new ones. "
                "Give its DROP the time that system_schema.dropped_columns holds: "
                f"DROP {token} USING TIMESTAMP <microseconds>",
            )
        self.fields[name] = Field(token, cql_type, static is not None)
        if is_key is not None:
            self._set_key([token], [])

    def set_primary_key(self, key: Syntax) -> None:
        partition_key, *clustering = key.children
        self._set_key(_tokens(partition_key), _tokens(Tree("", clustering)))

    def set_options(self, options: Syntax) -> None:
        for option in options.children:
            if option.data == "compact_storage":
                self.compact = True
            elif option.data == "clustering_order":
                for ordering in option.children:
                    self._set_order(*ordering.children)
            else:
                self._set_option(*option.children)

    def alter(self, change: Syntax) -> None:
        parts = change.children
        match change.data:
            case "add":
                for column in parts[1:]:
                    self.add_column(column, if_not_exists=bool(parts[0].children))
            case "drop_columns":
                for token in _tokens(parts[1]):
                    if identifier(token) in self.fields or not parts[0].children:
                        self._drop(token, parts[2])
            case "rename":
                for old, new in map(_tokens, parts[1:]):
                    if identifier(old) in self.fields or not parts[0].children:
                        self._rename(old, new)
            case "retype":
                self.fields[self._existing(parts[1])].type = parts[2]
            case "set_options":
                self.set_options(change)
            case "drop_compact_storage":
                self._show_hidden_columns()

    def _existing(self, token: Token) -> str:
        if identifier(token) not in self.fields:
            raise fault(token, f"{self.name} has no column {token}. Check its spelling and quotes")
        return identifier(token)

    def _set_key(self, partition_key: list[Token], clustering: list[Token]) -> None:
        if self.partition_key:
            raise fault(partition_key[0], f"{self.name} has two primary keys. Remove one")
        named = identifier if self.base else self._existing
        self.partition_key = [named(token) for token in partition_key]
        self.clustering = [named(token) for token in clustering]
        if len(set(self.primary_key)) < len(self.primary_key):
            raise fault(partition_key[0], "the primary key names a column twice. Remove one")

    def _set_order(self, token: Token, direction: Token | None) -> None:
        if identifier(token) in self.clustering:
            self.descending[identifier(token)] = (direction or "").upper() == "DESC"
        elif self.clustering or not self.compact:  # Else it is a compact table's hidden column.
            raise fault(token, f"{token} is not a clustering column. Take it out of the order")

    def _set_option(self, token: Token, value: Token | Syntax) -> None:
        name = identifier(token)
        if not isinstance(value, Token):
            texts = [constant(each) for each in value.children]
            self.options[name] = dict(zip(texts[::2], texts[1::2], strict=True))
        elif name == "id":
            try:
                self.id = UUID(constant(value))
            except ValueError:
                raise fault(value, f"the table id {value} is not a UUID") from None
        else:
            self.options[name] = constant(value)

    def _drop(self, token: Token, timestamp: Token | None) -> None:
        name = self._existing(token)
        if name in self.primary_key:
            raise fault(token, f"{name} is in the primary key, which cannot be dropped")
        digits = (timestamp or "0").removeprefix("-")
        if not (digits.isdecimal() and len(digits) < 20 and int(digits) <= ALWAYS):
            raise fault(token, f"the drop time {timestamp} is not a number of microseconds")
        del self.fields[name]
        self.dropped[name] = ALWAYS if timestamp is None else int(timestamp)

    def _rename(self, old_token: Token, new_token: Token) -> None:
        old, new = self._existing(old_token), identifier(new_token)
        if new in self.fields:
            raise fault(new_token, f"{self.name} already has {new}")
        names = {name: new if name == old else name for name in self.fields}
        self.fields = {names[name]: each for name, each in self.fields.items()}
        self.partition_key = [names[name] for name in self.partition_key]
        self.clustering = [names[name] for name in self.clustering]
        self.descending = {names[name]: order for name, order in self.descending.items()}

    def _show_hidden_columns(self) -> None:
        if self.compact and not self.clustering:
            for name in self.fields.keys() - self.primary_key:
                self.fields[name].static = True
            self.clustering = [self._add_hidden("column", 1, "text")]
            self._add_hidden("value", 0, "blob")
        elif self.compact and len(self.fields) == len(self.primary_key):
            self._add_hidden("value", 0, "empty")
        self.compact = False

    def _add_hidden(self, stem: str, number: int, type_name: str) -> str:
        while (name := f"{stem}{number or ''}") in self.fields:
            number += 1
        cql_type = Tree("named_type", [self.token.update(value=type_name)])
        self.fields[name] = Field(self.token, cql_type)
        return name


def _tokens(tree: Syntax) -> list[Token]:
    return [child for child in tree.children if isinstance(child, Token)]
