"""The feature in which simpleperf lists the files that were hit, each with the functions that were.

record_file_format.h describes its first form, and `FileFeature` in record_file.proto its second.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pyunwind.binary.elf.demangle import demangle
from pyunwind.binary.symbol_table import GLOBAL, SymbolTable
from pyunwind.columnar.arrays import ADDRESS_MASK, unsigned
from pyunwind.columnar.strings import c_string
from pyunwind.perfdata.constants import Feature

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Ints
    from pyunwind.perfdata.header import Header

# The field numbers of FileFeature, of its Symbol, and of the one field of its ElfFile and KernelModule.
_PATH, _TYPE, _MIN_VADDR, _SYMBOL, _ELF_FILE, _KERNEL_MODULE = 1, 2, 3, 4, 6, 7
_VADDR, _LENGTH, _NAME = 1, 2, 3
_OFFSET = 1


class FileType(IntEnum):
    """enum DsoType"""

    KERNEL = 0
    KERNEL_MODULE = 1
    ELF = 2
    DEX = 3


class ListedFile(NamedTuple):
    path: str
    type: int
    min_vaddr: int
    """The address that the file gives to its first code."""
    min_offset: int | None
    """Where that lies in the file, or in a kernel module's memory. None before 2019."""
    symbols: list[tuple[int, int, bytes]]
    """The address, size and name of each function."""

    def table(self, shift: int) -> SymbolTable:
        """Return the functions, with their addresses moved by `shift`."""
        starts = unsigned([(address + shift) & ADDRESS_MASK for address, _, _ in self.symbols])
        ends = starts + np.minimum(unsigned([size for _, size, _ in self.symbols]), ~starts)

        def names(rows: Ints) -> tuple[list[str], list[int]]:
            return [demangle(c_string(self.symbols[row][2])) for row in rows.tolist()], [GLOBAL] * len(rows)

        return SymbolTable(starts, ends, names)


def listed_files(header: Header) -> tuple[dict[str, ListedFile], bool]:
    """Return the files by their path, and whether all entries could be read."""
    is_second_form = Feature.SIMPLEPERF_FILE not in header.features
    section = header.features.get(
        Feature.SIMPLEPERF_FILE2 if is_second_form else Feature.SIMPLEPERF_FILE, b""
    )
    files, whole = {}, True
    for entry in _entries(section, header):
        try:
            file = _from_message(entry) if is_second_form else _from_struct(entry, header.order)
            files[file.path] = file
        except (ValueError, struct.error):
            whole = False
    return files, whole


def _entries(section: bytes, header: Header) -> Iterator[bytes]:
    """Each is preceded by its size. A size that cannot be right ends them with an empty one."""
    at = 0
    while at < len(section):
        size = int.from_bytes(section[at : at + 4], header.byte_order)
        at += 4 + size
        if not size or at > len(section):
            yield b""
            return
        yield section[at - size : at]


def _from_struct(entry: bytes, order: str) -> ListedFile:
    at = entry.index(0) + 1
    file_type, min_vaddr, count = struct.unpack_from(order + "IQI", entry, at)
    at += 16
    symbols = []
    for _ in range(count):
        address, size = struct.unpack_from(order + "QI", entry, at)
        end = entry.index(0, at + 12)
        symbols.append((address, size, entry[at + 12 : end]))
        at = end + 1
    has_offset = file_type in (FileType.ELF, FileType.KERNEL_MODULE) and at < len(entry)
    offset = struct.unpack_from(order + "Q", entry, at)[0] if has_offset else ADDRESS_MASK
    return ListedFile(
        c_string(entry), file_type, min_vaddr, None if offset == ADDRESS_MASK else offset, symbols
    )


def _from_message(entry: bytes) -> ListedFile:
    fields = _fields(entry)
    details = _fields(_last(fields, _ELF_FILE, b"") or _last(fields, _KERNEL_MODULE, b""))
    symbols = [
        (_last(symbol, _VADDR, 0), _last(symbol, _LENGTH, 0), _last(symbol, _NAME, b""))
        for symbol in map(_fields, fields.get(_SYMBOL, ()))
    ]
    path, offset = c_string(_last(fields, _PATH, b"")), _last(details, _OFFSET, 0)
    if not path:
        raise ValueError("an entry without a path")
    numbers = _last(fields, _TYPE, 0), _last(fields, _MIN_VADDR, 0)
    return ListedFile(path, *numbers, None if offset == ADDRESS_MASK else offset, symbols)


def _fields(message: object) -> dict[int, list[Any]]:
    """Return the values of a protobuf message by their field number."""
    from google.protobuf import empty_pb2, unknown_fields
    from google.protobuf.message import DecodeError

    if not isinstance(message, bytes):
        raise ValueError("a number in place of a message")
    try:
        parsed = empty_pb2.Empty.FromString(message)
    except DecodeError as error:
        raise ValueError(error) from None
    fields: dict[int, list[Any]] = {}
    found: Any = unknown_fields.UnknownFieldSet(parsed)
    for field in found:
        fields.setdefault(field.field_number, []).append(field.data)
    return fields


def _last(fields: dict[int, list[Any]], number: int, default: int | bytes) -> Any:
    value = fields.get(number, [default])[-1]
    if not isinstance(value, type(default)):
        raise ValueError(f"field {number} has the wrong type")
    return value
