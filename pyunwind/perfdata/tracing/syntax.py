"""Parsing the C expressions of a print format."""

from __future__ import annotations

import re
from typing import Any

from pyunwind.errors import FormatError

Node = tuple[Any, ...]
"""Its kind, then its parts: ("number", 3), ("text", "a"), ("name", "x"), ("field", "pid"), ("list", *items),
("call", name, *arguments), ("cast", type, value), ("?", test, yes, no), or an operator and its operands."""

MAX_PRINT_FORMAT = 1 << 20
_TOKEN = re.compile(r""""(?:[^"\\]|\\.)*"?|'(?:[^'\\]|\\.)'|\w+|->|<<|>>|[<>=!]=|&&|\|\||\S""", re.DOTALL)
"""A string may lack its end, or each quote within it would begin another search for that."""
_LEVELS = ("||", "&&", "|", "^", "&", "== !=", "< > <= >=", "<< >>", "+ -", "* / %")
_PRECEDENCE = {operator: level for level, names in enumerate(_LEVELS, 1) for operator in names.split()}
_TYPE_WORD = re.compile(r"\*|void|bool|char|short|int|long|(un)?signed|const|struct|enum|_*[us]\d+|\w+_t")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "0": "\0"}


def parse(print_format: str) -> list[Node]:
    """Return the format string and its arguments. Raises FormatError."""
    if len(print_format) > MAX_PRINT_FORMAT:
        raise FormatError("a print format is too long")
    try:
        return _Parser(print_format).items("")
    except (IndexError, ValueError, RecursionError):
        raise FormatError("a print format is not a list of C expressions") from None


def _unquoted(token: str) -> str:
    if len(token) < 2 or token[-1] != token[0]:
        raise ValueError(token)
    return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), token[1:-1])


class _Parser:
    def __init__(self, text: str) -> None:
        self._ahead = ["", *reversed(_TOKEN.findall(text))]

    def _takes(self, token: str) -> bool:
        if found := self._ahead[-1] == token:
            self._ahead.pop()
        return found

    def _expect(self, token: str) -> None:
        if not self._takes(token):
            raise ValueError(token)

    def items(self, end: str) -> list[Node]:
        found = []
        while not self._takes(end):
            found.append(self._choice())
            if self._ahead[-1] != end:
                self._expect(",")
        return found

    def _choice(self) -> Node:
        test = self._binary(1)
        if not self._takes("?"):
            return test
        yes = test if self._ahead[-1] == ":" else self._choice()
        self._expect(":")
        return "?", test, yes, self._choice()

    def _binary(self, lowest: int) -> Node:
        left = self._unary()
        while (level := _PRECEDENCE.get(self._ahead[-1], 0)) >= lowest:
            left = self._ahead.pop(), left, self._binary(level + 1)
        return left

    def _unary(self) -> Node:
        token = self._ahead.pop()
        if token in ("-", "~", "!"):
            return token, self._unary()
        if token in ("+", "&"):
            return self._unary()
        if token == "(" and (words := self._type()):
            return "cast", words, self._unary()
        value = self._primary(token)
        while self._takes("["):
            value = "[]", value, *self.items("]")
        return value

    def _type(self) -> str:
        """Take the rest of a type in parentheses, if that is what follows."""
        count = 0
        while re.fullmatch(r"[A-Za-z_]\w*|\*", self._ahead[-1 - count]):
            count += 1
        words = self._ahead[: -1 - count : -1]
        if not words or self._ahead[-1 - count] != ")":
            return ""
        # Without the kernel's headers, a typedef shows only by the operand that follows it.
        if not (_TYPE_WORD.fullmatch(words[0]) or re.match(r"[\w(~]", self._ahead[-2 - count])):
            return ""
        del self._ahead[-1 - count :]
        return " ".join(words)

    def _primary(self, token: str) -> Node:
        if token == "(":
            value = self._choice()
            self._expect(")")
            return self._member() if value == ("name", "REC") else value
        if token == "{":
            return "list", *self.items("}")
        if token[0] == '"':
            text = _unquoted(token)
            while self._ahead[-1].startswith('"'):
                text += _unquoted(self._ahead.pop())
            return "text", text
        if token[0] == "'":
            return "number", ord(_unquoted(token)[0])
        if token[0].isdigit():
            digits = token.rstrip("uUlL")
            return "number", int(digits, 8 if re.match(r"0\d", digits) else 0)
        if not token.isidentifier():
            raise ValueError(token)
        if token == "REC" and self._ahead[-1] == "->":
            return self._member()
        if not self._takes("("):
            return "name", token
        if token == "sizeof" and (words := self._type()):
            return "call", token, ("name", words)
        return "call", token, *self.items(")")

    def _member(self) -> Node:
        self._expect("->")
        return "field", self._ahead.pop()
