"""The formats of tracepoints, from the header's tracing data: they name the bytes of a sample's raw field."""

from __future__ import annotations

import io
import re
from contextlib import suppress
from typing import NamedTuple

from pyunwind.columnar.byte_order import ByteOrder
from pyunwind.columnar.strings import c_string

_MAGIC = b"\x17\x08Dtracing"
_FIELD = r"\tfield:([^;\t\n]*);\s*offset:(\d{1,9});\s*size:(\d{1,9});(?:\s*signed:(\d);)?"


class TraceField(NamedTuple):
    name: str
    declaration: str
    """As in C, such as "char comm[16]" or "__data_loc char[] path"."""
    offset: int
    size: int
    signed: bool

    def value(self, raw: bytes, byte_order: ByteOrder) -> int | str | bytes:
        """Return a number, the text of an array of characters, or the bytes of another array."""
        data = raw[self.offset : self.offset + self.size]
        if self.declaration.startswith(("__data_loc", "__rel_loc")):
            length, at = divmod(int.from_bytes(data[:4], byte_order), 1 << 16)
            at += self.offset + self.size if self.declaration.startswith("__rel_loc") else 0
            data = raw[at : at + length]
        elif not self.size:
            data = raw[self.offset :]
        elif "[" not in self.declaration:
            return int.from_bytes(data, byte_order, signed=self.signed)
        if "char" in self.declaration.replace("[", " ").split() and "unsigned" not in self.declaration:
            return c_string(data)
        return data


class Tracepoint(NamedTuple):
    system: str
    name: str
    fields: tuple[TraceField, ...]
    """In order, starting with those named `common_*`."""
    print_format: str
    byte_order: ByteOrder

    def decode(self, raw: bytes) -> dict[str, int | str | bytes]:
        """Return the value of each field."""
        return {field.name: field.value(raw, self.byte_order) for field in self.fields}


class _Reader(io.BytesIO):
    byte_order: ByteOrder = "little"

    def exactly(self, size: int) -> bytes:
        data = self.read(min(size, 1 << 30))
        if len(data) < size:
            raise EOFError
        return data

    def number(self, size: int) -> int:
        return int.from_bytes(self.exactly(size), self.byte_order)

    def text(self, size: int | None = None) -> str:
        """Read so many bytes, or up to a NUL."""
        data = b"".join(iter(lambda: self.exactly(1), b"\0")) if size is None else self.exactly(size)
        return data.decode(errors="backslashreplace")


def parse_tracepoints(tracing_data: bytes) -> dict[int, Tracepoint]:
    """Return the tracepoints by their id, which is their event's `config`. Damage ends the list early."""
    found: dict[int, Tracepoint] = {}
    reader = _Reader(tracing_data)

    def read_system(system: str) -> None:
        for _ in range(reader.number(4)):
            text = reader.text(reader.number(8))
            if head := re.match(r"name: (\S+)\nID: (\d{1,9})\n", text):
                fields = tuple(_field(*match) for match in re.findall(_FIELD, text))
                print_format = text.partition("\nprint fmt: ")[2].strip()
                found[int(head[2])] = Tracepoint(system, head[1], fields, print_format, reader.byte_order)

    with suppress(EOFError):
        if reader.exactly(len(_MAGIC)) == _MAGIC:
            reader.text()  # The version.
            reader.byte_order = "big" if reader.number(1) else "little"
            reader.exactly(5)  # The sizes of a long and of a page.
            for _ in ("header_page", "header_event"):
                reader.text()
                reader.exactly(reader.number(8))
            read_system("ftrace")
            for _ in range(reader.number(4)):
                read_system(reader.text())
    return found


def _field(declaration: str, offset: str, size: str, signed: str) -> TraceField:
    declaration = declaration.strip()
    bare = declaration.partition("[")[0] if declaration.endswith("]") else declaration
    name = bare.replace("*", " ").strip().rpartition(" ")[2]
    return TraceField(name, declaration, int(offset), int(size), signed == "1")
