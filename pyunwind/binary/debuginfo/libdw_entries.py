"""Reading DWARF entries with libdw."""

from __future__ import annotations

import os
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from ctypes import (
    byref,
    c_int,
    c_size_t,
    c_ssize_t,
    c_uint16,
    c_uint64,
    c_void_p,
    create_string_buffer,
    sizeof,
)
from functools import cached_property, partial
from typing import NamedTuple

from pyunwind.binary.debuginfo.entries import (
    ENTRY_SECTIONS,
    MAX_RANGES,
    FileAndLine,
    Ranges,
    SplitFiles,
    debug_section,
)
from pyunwind.binary.debuginfo.split import Sections, SplitUnits
from pyunwind.binary.elf.file import Elf
from pyunwind.binary.elf.image import FIRST_SECTION, made_up_headers
from pyunwind.binary.finding.files import address_of
from pyunwind.errors import FormatError
from pyunwind.native import libdw_abi as libdw

AT_NAME, AT_COMP_DIR, AT_ABSTRACT_ORIGIN, AT_CALL_FILE, AT_CALL_LINE = 0x03, 0x1B, 0x31, 0x58, 0x59
AT_LOW_PC, AT_RANGES, AT_LINKAGE_NAME, AT_MIPS_LINKAGE_NAME = 0x11, 0x55, 0x6E, 0x2007
AT_ADDR_BASE, AT_DWO_NAME = 0x73, 0x76
AT_GNU_DWO_NAME, AT_GNU_DWO_ID, AT_GNU_RANGES_BASE, AT_GNU_ADDR_BASE = range(0x2130, 0x2134)
DIE_UNIT = slice(sizeof(c_void_p), 2 * sizeof(c_void_p))
"""offsetof(Dwarf_Die, cu)"""
SECTIONS = (*ENTRY_SECTIONS, "line")


class _Header(NamedTuple):
    """A unit's: the offsets of its first entry and of the next unit, and its DWARF version."""

    root: int
    following: int
    version: int


def _end(library: libdw.Library, handles: list[int], buffers: list[object]) -> None:
    elf, *dwarf = handles
    for handle in dwarf:
        library.dwarf_end(handle)
    library.elf_end(elf)
    buffers.clear()


class _Dwarf:
    """A libdw handle over sections that we give it."""

    def __init__(self, library: libdw.Library, elf: Elf, section: Callable[[str], memoryview]) -> None:
        self._lib, self._section = library, section
        # Given the real file, libdw would unpack every compressed section, with no limit and no zstd, and
        # follow the file's links to others.
        names = [f".debug_{name}" for name in SECTIONS]
        skeleton = create_string_buffer(made_up_headers(elf.machine, elf.word_size, elf.byte_order, names, 1))
        self._buffers: list[object] = [skeleton]
        self._handles = [library.elf_memory(skeleton, len(skeleton))]
        weakref.finalize(self, _end, library, self._handles, self._buffers)
        self.sections: Sections = {}
        for name in ENTRY_SECTIONS:
            self.attach(name)
        self.handle = library.dwarf_begin_elf(self._handles[0], libdw.DWARF_C_READ, None)
        if not self.handle:
            raise FormatError("libdw does not accept the debug information")
        self._handles.append(self.handle)

    def supplement_with(self, shared: _Dwarf) -> None:
        self._buffers.append(shared)
        self._lib.dwarf_setalt(self.handle, shared.handle)

    def attach(self, name: str) -> None:
        contents = self._section(name)
        if name.endswith("str") and bytes(contents[-1:]) != b"\0":
            # Old versions of libdw would read on past the end.
            contents = memoryview(bytes(contents) + b"\0")
        section = self._lib.elf_getscn(self._handles[0], FIRST_SECTION + SECTIONS.index(name))
        # Which of the two libdw asks for depends on its version.
        for data in (self._lib.elf_rawdata(section, None), self._lib.elf_getdata(section, None)):
            if not data:
                raise FormatError("libelf does not accept the file's header")
            data.contents.buffer, data.contents.size = address_of(contents), len(contents)
        self._buffers.append(contents)
        self.sections[name] = contents

    def header(self, offset: int) -> _Header | None:
        size, following, version = c_size_t(), c_uint64(), c_uint16()
        results = byref(following), byref(size), byref(version)
        failed = self._lib.dwarf_next_unit(self.handle, offset, *results, *[None] * 5)
        if failed or following.value <= offset:
            return None
        return _Header(offset + size.value, following.value, version.value)

    def headers(self) -> Iterator[tuple[int, _Header]]:
        offset = 0
        while header := self.header(offset):
            yield offset, header
            offset = header.following

    def root(self, header: _Header) -> bytes | None:
        die = libdw.DieBytes()
        # Asking for the tag fills in the abbreviation, so libdw never writes to the copy.
        found = self._lib.dwarf_offdie(self.handle, header.root, die) and self._lib.dwarf_tag(die)
        return die.raw if found else None


class NativeReader:
    """An entry is the bytes of its Dwarf_Die."""

    def __init__(
        self, library: libdw.Library, elf: Elf, supplement: Elf | None, split_files: SplitFiles = lambda _: ()
    ) -> None:
        self._lib, self._elf = library, elf
        self._dwarf = _Dwarf(library, elf, partial(debug_section, elf))
        if supplement:
            self._dwarf.supplement_with(_Dwarf(library, supplement, partial(debug_section, supplement)))
        self._split_units = SplitUnits(split_files)
        self._split_roots: dict[bytes, bytes] = {}
        self._split_extents: dict[bytes, tuple[_Dwarf, int, int]] = {}
        """By libdw's handle of a split unit: its owner, and its skeleton's base and end address."""
        self._die, self._attribute = libdw.DieBytes(), libdw.DieBytes()
        self._base, self._start, self._end, self._value = (c_uint64() for _ in range(4))
        self._position, self._row, self._number = c_ssize_t(), c_void_p(), c_int()
        # Of all arguments, ctypes converts references fastest.
        self._die_at, self._attribute_at, self._value_at = map(
            byref, (self._die, self._attribute, self._value)
        )
        self._range_at = byref(self._base), byref(self._start), byref(self._end)
        self._number_at = byref(self._number)
        self._headers: dict[bytes, _Header] = {}
        self._has_code: dict[bytes, bool] = {}
        self._callees: dict[bytes, str] = {}
        self._paths: dict[tuple[bytes, bytes | int | None], str | None] = {}
        """By unit, and a file's name or number in its line table."""

    def unit(self, offset: int) -> bytes | None:
        header = self._dwarf.header(offset)
        if header and (root := self._dwarf.root(header)):
            self._headers[root] = header
            return root
        return None

    def unit_offsets(self) -> Iterator[int]:
        return (offset for offset, _ in self._dwarf.headers())

    def _split_id(self, dwarf: _Dwarf, header: _Header, root: bytes) -> int | None:
        if header.version < 5:
            return self._constant(root, AT_GNU_DWO_ID)
        return int.from_bytes(dwarf.sections["info"][header.root - 8 : header.root], self._elf.byte_order)

    def _split_root(self, unit: bytes) -> bytes:
        """Return the root that has a unit's entries. libdw would open whatever path a skeleton names."""
        name = self._text(unit, AT_DWO_NAME) or self._text(unit, AT_GNU_DWO_NAME)
        if not name or (wanted := self._split_id(self._dwarf, self._headers[unit], unit)) is None:
            return unit
        path = os.fsdecode(os.path.join(self._text(unit, AT_COMP_DIR) or b"", name))
        own = self._dwarf.sections
        addresses = self._constant(unit, AT_ADDR_BASE) or self._constant(unit, AT_GNU_ADDR_BASE) or 0
        lent = defaultdict(
            lambda: memoryview(b""),
            addr=own["addr"][addresses:],
            ranges=own["ranges"][self._constant(unit, AT_GNU_RANGES_BASE) or 0 :],
        )
        is_one_piece = not self._lib.dwarf_hasattr(unit, AT_RANGES)
        start, end = next(iter(self.ranges(unit) if is_one_piece else ()), (0, 0))
        for sections in self._split_units.candidates(wanted, path):
            with suppress(FormatError):
                dwarf = _Dwarf(self._lib, self._elf, (lent | sections).__getitem__)
                for _, header in dwarf.headers():
                    if (root := dwarf.root(header)) and self._split_id(dwarf, header, root) == wanted:
                        self._split_extents[root[DIE_UNIT]] = dwarf, start, end
                        return root
        return unit

    def children(self, parent: bytes, tags: frozenset[int]) -> list[tuple[bytes, int]]:
        # dwarf_getfuncs and dwarf_getscopes would save calls, but recurse as deep as a damaged file says.
        die, at, tag_of, sibling = self._die, self._die_at, self._lib.dwarf_tag, self._lib.dwarf_siblingof
        if parent in self._headers:
            if parent not in self._split_roots:
                self._split_roots[parent] = self._split_root(parent)
            parent = self._split_roots[parent]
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
                if self._split_extents and following != 1 and not self._base.value:
                    found[-1] = self._from_skeleton(die, *found[-1])
                if following == 1:  # It was a pair of low and high addresses, not a list.
                    break
                position.value = following
        return found

    def _from_skeleton(self, die: bytes, start: int, end: int) -> tuple[int, int]:
        """A split unit's lists count from its skeleton's first address, which libdw does not know."""
        _, base, limit = self._split_extents.get(die[DIE_UNIT], (None, 0, 0))
        return (base + start, base + end) if base + end <= limit else (start, end)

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
        self._dwarf.attach("line")
        return self._lib

    def _path(self, unit: bytes, name: bytes | None) -> str | None:
        if not name:
            return None
        folder = self._text(unit, AT_COMP_DIR) or b""
        # Before DWARF 5 the unit's folder is not listed, and libdw has put it before its files already.
        is_whole = self._headers[unit].version < 5 and name.startswith(folder + b"/")
        return (name if is_whole else os.path.join(folder, name)).decode(errors="backslashreplace")

    def call_site(self, unit: bytes, call: bytes) -> FileAndLine:
        key = unit, self._constant(call, AT_CALL_FILE)
        if key not in self._paths:
            library, files, name = self._line_library, c_void_p(), None
            if key[1] is not None and not library.dwarf_getsrcfiles(unit, byref(files), None):
                name = library.dwarf_filesrc(files, key[1], None, None)
            self._paths[key] = self._path(unit, name)
        return self._paths[key], self._constant(call, AT_CALL_LINE) or None

    def line(self, unit: bytes, address: int) -> FileAndLine:
        library, row = self._line_library, self._row
        self._value.value = address
        row.value = library.dwarf_getsrc_die(unit, self._value)
        if library.dwarf_lineno(row, self._number_at):
            return None, None
        key = unit, library.dwarf_linesrc(row, None, None)
        if key not in self._paths:
            self._paths[key] = self._path(*key)
        return self._paths[key], self._number.value or None
