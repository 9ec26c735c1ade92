"""Reading DWARF entries with libdw."""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterator
from ctypes import (
    byref,
    c_int,
    c_size_t,
    c_ssize_t,
    c_uint16,
    c_uint64,
    c_void_p,
    create_string_buffer,
)
from functools import cached_property

from pyunwind.binary.debuginfo.entries import ENTRY_SECTIONS, MAX_RANGES, Place, Ranges, debug_section
from pyunwind.binary.elf.file import SECTION_HEADER, Elf
from pyunwind.binary.finding.files import address_of
from pyunwind.errors import FormatError
from pyunwind.native import libdw_abi as libdw

AT_NAME, AT_COMP_DIR, AT_ABSTRACT_ORIGIN, AT_CALL_FILE, AT_CALL_LINE = 0x03, 0x1B, 0x31, 0x58, 0x59
AT_LOW_PC, AT_RANGES, AT_LINKAGE_NAME, AT_MIPS_LINKAGE_NAME = 0x11, 0x55, 0x6E, 0x2007
SECTIONS = (*ENTRY_SECTIONS, "line")
SHT_PROGBITS, SHT_STRTAB = 1, 3


def _skeleton(elf: Elf) -> bytes:
    """Build an ELF file with the header of `elf` and one byte in each of SECTIONS.

    libdw gets this, with its sections pointed at ours. Given the real file it would unpack every
    compressed section, with no limit and no zstd, and follow the file's links to others.
    """
    header, row = elf.layout("6s10sHHIWWWIHHHHHH"), elf.layout(SECTION_HEADER)
    names = b"".join(f"\0.debug_{name}".encode() for name in SECTIONS).ljust(256, b"\0")
    rows = [bytes(row.size), row.pack(0, SHT_STRTAB, 0, 0, header.size, len(names), 0, 0, 1, 0)]
    for name in SECTIONS:
        name_at = names.index(f".debug_{name}\0".encode())
        rows.append(row.pack(name_at, SHT_PROGBITS, 0, 0, header.size, 1, 0, 0, 1, 0))
    machine = header.unpack_from(elf.data)[3]
    layout = (0, 0, header.size + len(names), 0, header.size, 0, 0, row.size, len(rows), 1)
    return header.pack(bytes(elf.data[:6]), b"\1", 3, machine, 1, *layout) + names + b"".join(rows)


def _end(library: libdw.Library, handles: list[int], buffers: list[object]) -> None:
    elf, *dwarf = handles
    for handle in dwarf:
        library.dwarf_end(handle)
    library.elf_end(elf)
    buffers.clear()


class NativeReader:
    """An entry is the bytes of its Dwarf_Die."""

    def __init__(self, library: libdw.Library, elf: Elf, supplement: Elf | None) -> None:
        self._lib, self._elf = library, elf
        skeleton = create_string_buffer(_skeleton(elf))
        self._buffers: list[object] = [skeleton]
        self._handles = [library.elf_memory(skeleton, len(skeleton))]
        weakref.finalize(self, _end, library, self._handles, self._buffers)
        for name in ENTRY_SECTIONS:
            self._attach(name)
        self.dwarf = library.dwarf_begin_elf(self._handles[0], libdw.DWARF_C_READ, None)
        if not self.dwarf:
            raise FormatError("libdw does not accept the debug information")
        self._handles.append(self.dwarf)
        if supplement:
            shared = NativeReader(library, supplement, None)
            self._buffers.append(shared)
            library.dwarf_setalt(self.dwarf, shared.dwarf)
        self._die, self._attribute = libdw.DieBytes(), libdw.DieBytes()
        self._base, self._start, self._end, self._value = (c_uint64() for _ in range(4))
        self._position, self._row, self._number = c_ssize_t(), c_void_p(), c_int()
        # Of all arguments, ctypes converts references fastest.
        self._die_at, self._attribute_at, self._value_at = map(
            byref, (self._die, self._attribute, self._value)
        )
        self._range_at = byref(self._base), byref(self._start), byref(self._end)
        self._number_at = byref(self._number)
        self._versions: dict[bytes, int] = {}
        self._has_code: dict[bytes, bool] = {}
        self._callees: dict[bytes, str] = {}
        self._paths: dict[tuple[bytes, bytes | int | None], str | None] = {}
        """By unit, and a file's name or number in its line table."""

    def _attach(self, name: str) -> None:
        contents = debug_section(self._elf, name)
        if name.endswith("str") and bytes(contents[-1:]) != b"\0":
            # Old versions of libdw would read on past the end.
            contents = memoryview(bytes(contents) + b"\0")
        section = self._lib.elf_getscn(self._handles[0], SECTIONS.index(name) + 2)
        # Which of the two libdw asks for depends on its version.
        for data in (self._lib.elf_rawdata(section, None), self._lib.elf_getdata(section, None)):
            if not data:
                raise FormatError("libelf does not accept the file's header")
            data.contents.buffer, data.contents.size = address_of(contents), len(contents)
        self._buffers.append(contents)

    def _next_unit(self, offset: int) -> tuple[int, int, int] | None:
        """Return the size of a unit's header, the offset of the next, and its DWARF version."""
        size, following, version = c_size_t(), c_uint64(), c_uint16()
        results = byref(following), byref(size), byref(version)
        failed = self._lib.dwarf_next_unit(self.dwarf, offset, *results, *[None] * 5)
        return None if failed or following.value <= offset else (size.value, following.value, version.value)

    def unit(self, offset: int) -> bytes | None:
        header = self._next_unit(offset)
        if not header or not self._lib.dwarf_offdie(self.dwarf, offset + header[0], self._die):
            return None
        # Asking for the tag fills in the abbreviation, so libdw never writes to the copy.
        if not self._lib.dwarf_tag(self._die):
            return None
        self._versions[self._die.raw] = header[2]
        return self._die.raw

    def unit_offsets(self) -> Iterator[int]:
        offset = 0
        while header := self._next_unit(offset):
            yield offset
            offset = header[1]

    def children(self, parent: bytes, tags: frozenset[int]) -> list[tuple[bytes, int]]:
        # dwarf_getfuncs and dwarf_getscopes would save calls, but recurse as deep as a damaged file says.
        die, at, tag_of, sibling = self._die, self._die_at, self._lib.dwarf_tag, self._lib.dwarf_siblingof
        found = []
        ended = self._lib.dwarf_child(parent, at)
        while not ended:
            if (tag := tag_of(at)) in tags:
                found.append((die.raw, tag))
            ended = sibling(at, at)
        return found

    def ranges(self, die: bytes) -> Ranges:
        # Most functions are only declared or inlined. An entry's abbreviation says which attributes it has.
        has_code = self._has_code.get(abbreviation := die[libdw.DIE_ABBREVIATION])
        if has_code is None:
            has = self._lib.dwarf_hasattr
            has_code = self._has_code[abbreviation] = bool(has(die, AT_LOW_PC) or has(die, AT_RANGES))
        found: Ranges = []
        if has_code:
            position, (base, start, end), next_range = self._position, self._range_at, self._lib.dwarf_ranges
            position.value = 0
            while (following := next_range(die, position, base, start, end)) > 0 and len(found) < MAX_RANGES:
                found.append((self._start.value, self._end.value))
                if following == 1:  # It was a pair of low and high addresses, not a list.
                    break
                position.value = following
        return found

    def _text(self, die: object, attribute: int) -> bytes | None:
        library, at = self._lib, self._attribute_at
        return library.dwarf_formstring(at) if library.dwarf_attr_integrate(die, attribute, at) else None

    def _constant(self, die: bytes, attribute: int) -> int | None:
        library, at = self._lib, self._attribute_at
        if library.dwarf_attr(die, attribute, at) and not library.dwarf_formudata(at, self._value_at):
            return self._value.value
        return None

    def callee(self, call: bytes) -> str:
        library, at, origin = self._lib, self._attribute_at, call
        if library.dwarf_attr(call, AT_ABSTRACT_ORIGIN, at) and library.dwarf_formref_die(at, self._die_at):
            origin = self._die.raw
        if origin not in self._callees:
            self._die.raw, die = origin, self._die_at  # libdw writes to it.
            name = self._text(die, AT_LINKAGE_NAME) or self._text(die, AT_MIPS_LINKAGE_NAME)
            self._callees[origin] = (name or self._text(die, AT_NAME) or b"").decode(
                errors="backslashreplace"
            )
        return self._callees[origin]

    @cached_property
    def _line_library(self) -> libdw.Library:
        """The library, once it can read line tables."""
        self._attach("line")
        return self._lib

    def _path(self, unit: bytes, name: bytes | None) -> str | None:
        if not name:
            return None
        folder = self._text(unit, AT_COMP_DIR) or b""
        # Before DWARF 5 the unit's folder is not listed, and libdw has put it before its files already.
        is_whole = self._versions[unit] < 5 and name.startswith(folder + b"/")
        return (name if is_whole else os.path.join(folder, name)).decode(errors="backslashreplace")

    def call_site(self, unit: bytes, call: bytes) -> Place:
        key = unit, self._constant(call, AT_CALL_FILE)
        if key not in self._paths:
            library, files, name = self._line_library, c_void_p(), None
            if key[1] is not None and not library.dwarf_getsrcfiles(unit, byref(files), None):
                name = library.dwarf_filesrc(files, key[1], None, None)
            self._paths[key] = self._path(unit, name)
        return self._paths[key], self._constant(call, AT_CALL_LINE) or None

    def line(self, unit: bytes, address: int) -> Place:
        library, row = self._line_library, self._row
        self._value.value = address
        row.value = library.dwarf_getsrc_die(unit, self._value)
        if library.dwarf_lineno(row, self._number_at):
            return None, None
        key = unit, library.dwarf_linesrc(row, None, None)
        if key not in self._paths:
            self._paths[key] = self._path(*key)
        return self._paths[key], self._number.value or None
