"""Cuts CQL text into statements, and parses those that shape tables."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from typing import Any, Protocol

from lark import Lark, Token, UnexpectedCharacters, UnexpectedInput, UnexpectedToken

from bulk_io.errors import SchemaError

MAX_NESTING = 100


class Syntax(Protocol):
    """A node of Lark's tree. Its rule in cql.lark says what each child is."""

    data: str
    children: list[Any]


_PIECE = re.compile(
    r"""
      (?P<quoted> '[^']*' | "[^"]*" | \$\$.*?\$\$ )
    # Cassandra and its drivers print a compact table's definition inside such a comment.
    | (?P<blank> /\*\s*Warning:\ Table\ [^*]*?to\ reproduce\ this\ schema\)
               | /\*.*?\*/ | \*/ | (?:--|//)[^\n]* | \ufeff | ^cqlsh(?::\w+)?> )
    | (?P<unclosed> ['"] | \$\$ | /\* )
    | (?P<end> ; | \Z )
    """,
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
_SHAPING = (
    r"(?:CREATE|ALTER|DROP)\s+"
    r"(?:KEYSPACE|SCHEMA|TABLE|COLUMNFAMILY|TYPE|MATERIALIZED|(?:CUSTOM\s+)?INDEX)\b"
)
_PARSED = re.compile(rf"\s*(?:USE\b|{_SHAPING})", re.IGNORECASE)
_SWALLOWED = re.compile(rf"^[ \t]*{_SHAPING}", re.IGNORECASE | re.MULTILINE)
_IGNORED = re.compile(
    r"""\s*(?:\Z
      | (?:CREATE|ALTER|DROP)\s+(?:OR|FUNCTION|AGGREGATE|TRIGGER|ROLE|USER|IDENTITY)\b
      | (?:GRANT|REVOKE|LIST|ADD|INSERT|UPDATE|DELETE|SELECT|TRUNCATE|BEGIN|APPLY
          |DESCRIBE|DESC|COPY|SOURCE|CONSISTENCY|TRACING|PAGING|EXPAND|EXIT|QUIT)\b)""",
    re.IGNORECASE | re.VERBOSE,
)
_EXPECTED = {"NAME": "a name", "STRING": "a string", "LITERAL": "a value", "$END": "';'"}


class LineError(SchemaError):
    """A fault at one line. The catalog adds which file it is in."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(line, problem)
        self.line, self.problem = line, problem


def parse_statements(text: str) -> Iterator[Syntax]:
    """Names in the trees are tokens that know their line in `text`."""
    for line, statement, code in _split(re.sub(r"\r\n?", "\n", text)):
        if _PARSED.match(statement):
            _check_nesting(code, line)
            yield _parse(statement, line)
        elif not _IGNORED.match(statement):
            start = len(statement) - len(statement.lstrip())
            shown = statement[start : start + 40].partition("\n")[0]
            raise LineError(
                line + statement.count("\n", 0, start),
                f"{shown!r} does not begin a CQL statement. Correct it, or put -- before it",
            )
        elif swallowed := _SWALLOWED.search(code):
            raise LineError(
                line + code.count("\n", 0, swallowed.start()),
                "the statement before this one does not end. Add its ';'",
            )


def identifier(token: str) -> str:
    """The name that a NAME token stands for."""
    return token[1:-1].replace('""', '"') if token.startswith('"') else token.lower()


def constant(token: str) -> str:
    """The text of a string or of another literal."""
    if token.startswith("'"):
        return token[1:-1].replace("''", "'")
    return token[2:-2] if token.startswith("$$") else str(token)


def fault(token: Token, problem: str) -> LineError:
    return LineError(token.line or 1, problem)


def _split(text: str) -> Iterator[tuple[int, str, str]]:
    """Each statement's first line, its text without comments, and that without strings too."""
    line, position = 1, 0
    kept: list[str] = []
    code: list[str] = []
    for piece in _PIECE.finditer(text):
        between, position = text[position : piece.start()], piece.end()
        blank = " " + "\n" * piece[0].count("\n")
        if piece.lastgroup == "unclosed":
            at = text.count("\n", 0, piece.start()) + 1
            raise LineError(at, f"this {piece[0]} is never closed. Close it here or above")
        kept += [between, piece[0] if piece.lastgroup == "quoted" else blank]
        code += [between, blank]
        if piece.lastgroup == "end":
            statement = "".join(kept)
            yield line, statement, "".join(code)
            line += statement.count("\n")
            kept, code = [], []


def _check_nesting(code: str, line: int) -> None:
    """Before parsing, whose tree takes far more memory than the text."""
    depth = 0
    for bracket in re.finditer(r"[<(]|([>)])", code):
        depth = max(depth - 1, 0) if bracket[1] else depth + 1
        if depth > 2 * MAX_NESTING:
            at = line + code.count("\n", 0, bracket.start())
            raise LineError(at, f"types nest more than {MAX_NESTING} deep")


def _parse(statement: str, first_line: int) -> Syntax:
    try:
        tree = _parser().parse(statement)
    except UnexpectedInput as error:
        raise LineError(first_line + error.line - 1, _explain(error, statement)) from None
    for subtree in tree.iter_subtrees():
        for child in subtree.children:
            if isinstance(child, Token):
                child.line = (child.line or 1) + first_line - 1
    return tree


def _explain(error: UnexpectedInput, statement: str) -> str:
    if isinstance(error, UnexpectedToken) and error.token.type == "$END":
        found = "the statement ends too early"
    else:
        word = re.compile(r"\w{1,40}|.", re.DOTALL).match(statement, error.pos_in_stream or 0)
        found = f"{word[0] if word else ''!r} does not belong here"
    names: set[str] = set()
    if isinstance(error, UnexpectedToken | UnexpectedCharacters) and error.interactive_parser:
        names = error.interactive_parser.accepts()  # type: ignore[no-untyped-call]
    patterns = {each.name: each.pattern for each in _parser().terminals}
    expected = sorted(
        _EXPECTED.get(name) or repr(patterns[name].value)
        for name in names
        if name in _EXPECTED or patterns[name].type == "str"
    )
    return f"{found}. Expected {' or '.join(expected)}" if expected else found


@cache
def _parser() -> Lark:
    return Lark.open("cql.lark", rel_to=__file__, parser="lalr", start="statement")
