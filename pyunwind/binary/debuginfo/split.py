"""Split DWARF: a unit's entries lie in a .dwo file, or with all others in a .dwp package.

DWARF 5, sections 7.3.2 and 7.3.5; for DWARF 4, https://gcc.gnu.org/wiki/DebugFission
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.binary.debuginfo.entries import SplitFiles, debug_section
from pyunwind.columnar.byte_order import STRUCT_ORDER
from pyunwind.errors import FormatError

if TYPE_CHECKING:
    from pyunwind.binary.elf.file import Elf

Sections = dict[str, memoryview]
"""By their names after ".debug_"."""

UNIT_SECTIONS = {1: "info", 3: "abbrev", 6: "str_offsets", 8: "rnglists"}
"""By DW_SECT number. Before DWARF 5 the last is macros, which no entry that we read refers to."""


class _Package:
    def __init__(self, elf: Elf) -> None:
        self._section = cache(lambda name: debug_section(elf, f"{name}.dwo"))
        index, order = debug_section(elf, "cu_index"), STRUCT_ORDER[elf.byte_order]
        try:
            columns, units, slots = struct.unpack_from(order + "4xIII", index)
            ids = np.frombuffer(index, order + "u8", slots, 16)
            words = np.frombuffer(index, order + "u4", slots + columns * (2 * units + 1), 16 + 8 * slots)
        except (struct.error, ValueError, OverflowError):
            raise FormatError("the index of a DWARF package is cut short") from None
        rows = zip(ids.tolist(), words[:slots].tolist(), strict=True)
        self._rows = {unit_id: row - 1 for unit_id, row in rows if 0 < row <= units}
        self._kinds = words[slots : slots + columns].tolist()
        self._offsets, self._sizes = words[slots + columns :].reshape(2, units, columns)

    def sections(self, unit_id: int) -> Sections | None:
        if (row := self._rows.get(unit_id)) is None:
            return None
        found = {"str": self._section("str")}
        parts = zip(self._kinds, self._offsets[row].tolist(), self._sizes[row].tolist(), strict=True)
        for kind, offset, size in parts:
            if name := UNIT_SECTIONS.get(kind):
                found[name] = self._section(name)[offset : offset + size]
        return found


class SplitUnits:
    """Lists what may hold the entries of a skeleton unit. The caller compares the unit's id."""

    def __init__(self, files: SplitFiles) -> None:
        self._files = files

    @cached_property
    def _packages(self) -> list[_Package]:
        packages = []
        for elf in self._files(""):
            with suppress(FormatError):
                packages.append(_Package(elf))
        return packages

    def candidates(self, unit_id: int, path: str) -> Iterator[Sections]:
        for package in self._packages:
            with suppress(FormatError):
                if sections := package.sections(unit_id):
                    yield sections
        for elf in self._files(path) if path else ():
            with suppress(FormatError):
                shared = {
                    name: debug_section(elf, f"{name}.dwo") for name in ("str", *UNIT_SECTIONS.values())
                }
                # With -fdebug-types-section, each type has a section of this name too.
                for section in reversed(elf.sections):
                    if section.name == ".debug_info.dwo":
                        yield shared | {"info": elf.contents(section)}
