"""Reading DWARF entries with libdw."""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterator
from ctypes import addressof, byref, c_int, c_size_t, c_uint16, c_uint64, c_void_p, create_string_buffer
from functools import cached_property

from pyunwind.binary import libdw
from pyunwind.binary.dwarf.reader import ENTRY_SECTIONS, MAX_RANGES, Ranges, debug_section
from pyunwind.binary.elf import SECTION_HEADER, Elf
from pyunwind.binary.files import address_of
from pyunwind.errors import FormatError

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
        self._words = (c_uint64 * 3)()
        self._word_addresses = [addressof(self._words) + 8 * index for index in range(3)]
        self._versions: dict[bytes, int] = {}
        self._has_code: dict[bytes, bool] = {}
        self._callees: dict[bytes, str] = {}
        self._paths: dict[tuple[bytes, bytes], str] = {}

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
        die, tag_of, sibling = self._die, self._lib.dwarf_tag, self._lib.dwarf_siblingof
        found = []
        ended = self._lib.dwarf_child(parent, die)
        while not ended:
            if (tag := tag_of(die)) in tags:
                found.append((die.raw, tag))
            ended = sibling(die, die)
        return found

    def ranges(self, die: bytes) -> Ranges:
        # Most functions are only declared or inlined. An entry's abbreviation says which attributes it has.
        has_code = self._has_code.get(abbreviation := die[libdw.DIE_ABBREVIATION])
        if has_code is None:
            has_code = any(self._lib.dwarf_hasattr(die, attribute) for attribute in (AT_LOW_PC, AT_RANGES))
            self._has_code[abbreviation] = has_code
        if not has_code:
            return []
        words, (base, start, end), next_range = self._words, self._word_addresses, self._lib.dwarf_ranges
        found: Ranges = []
        position = 0
        while (position := next_range(die, position, base, start, end)) > 0 and len(found) < MAX_RANGES:
            found.append((words[1], words[2]))
            if position == 1:  # It was a pair of low and high addresses, not a list.
                break
        return found

    def _text(self, die: object, attribute: int) -> bytes | None:
        found = self._lib.dwarf_attr_integrate(die, attribute, self._attribute)
        return self._lib.dwarf_formstring(found) if found else None

    def _number(self, die: bytes, attribute: int) -> int | None:
        found = self._lib.dwarf_attr(die, attribute, self._attribute)
        return None if self._lib.dwarf_formudata(found, self._words) else int(self._words[0])

    def callee(self, call: bytes) -> str:
        reference = self._lib.dwarf_attr(call, AT_ABSTRACT_ORIGIN, self._attribute)
        origin = self._die.raw if self._lib.dwarf_formref_die(reference, self._die) else call
        if origin not in self._callees:
            self._die.raw = origin
            names = (self._text(self._die, at) for at in (AT_LINKAGE_NAME, AT_MIPS_LINKAGE_NAME, AT_NAME))
            self._callees[origin] = next(filter(None, names), b"").decode(errors="backslashreplace")
        return self._callees[origin]

    @cached_property
    def _line_library(self) -> libdw.Library:
        """The library, once it can read line tables."""
        self._attach("line")
        return self._lib

    def _path(self, unit: bytes, name: bytes | None) -> str | None:
        if name and (unit, name) not in self._paths:
            folder = self._text(unit, AT_COMP_DIR) or b""
            # Before DWARF 5 the unit's folder is not listed, and libdw has put it before its files already.
            is_whole = self._versions[unit] < 5 and name.startswith(folder + b"/")
            path = name if is_whole else os.path.join(folder, name)
            self._paths[unit, name] = path.decode(errors="backslashreplace")
        return self._paths[unit, name] if name else None

    def call_site(self, unit: bytes, call: bytes) -> tuple[str | None, int]:
        library, files, name = self._line_library, c_void_p(), None
        index = self._number(call, AT_CALL_FILE)
        if index is not None and not library.dwarf_getsrcfiles(unit, byref(files), None):
            name = library.dwarf_filesrc(files, index, None, None)
        return self._path(unit, name), self._number(call, AT_CALL_LINE) or 0

    def line(self, unit: bytes, address: int) -> tuple[str | None, int]:
        library, number = self._line_library, c_int()
        row = library.dwarf_getsrc_die(unit, address)
        if not row or library.dwarf_lineno(row, byref(number)):
            return None, 0
        return self._path(unit, library.dwarf_linesrc(row, None, None)), number.value
