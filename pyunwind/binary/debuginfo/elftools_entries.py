"""Reading DWARF entries with pyelftools, where libdw is missing."""

from __future__ import annotations

import inspect
import os
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from typing import Any

from elftools.dwarf.dwarfinfo import DebugSectionDescriptor, DwarfConfig, DWARFInfo
from elftools.dwarf.enums import ENUM_DW_TAG

from pyunwind.binary.debuginfo.entries import ENTRY_SECTIONS, FileAndLine, Ranges, debug_section
from pyunwind.binary.elf.file import Elf
from pyunwind.errors import FormatError

MAX_REFERENCES = 16
"""From an inlined call to the entry that has its name."""


@contextmanager
def _reading() -> Iterator[None]:
    """On damaged input pyelftools raises whatever its code runs into."""
    try:
        yield
    except Exception as error:
        raise FormatError(f"damaged debug information: {error!r}") from None


def _open(elf: Elf) -> Any:
    # Each release has more sections among its parameters, and none has a default.
    arguments: dict[str, Any] = dict.fromkeys(inspect.signature(DWARFInfo).parameters)
    arguments["config"] = DwarfConfig(elf.byte_order == "little", "", elf.word_size)
    for name in (*ENTRY_SECTIONS, "line", "loclists"):
        if data := debug_section(elf, name):
            arguments[f"debug_{name}_sec"] = DebugSectionDescriptor(BytesIO(data), name, 0, len(data), 0)
    return DWARFInfo(**arguments)


def _value(die: Any, name: str, default: Any = None) -> Any:
    attribute = die.attributes.get(f"DW_AT_{name}")
    return attribute.value if attribute else default


class LineTable:
    """One unit's line program, run."""

    def __init__(self, unit: Any) -> None:
        program = unit.dwarfinfo.line_program_for_CU(unit.cu)
        rows = [entry.state for entry in program.get_entries() if entry.state] if program else []
        # Where one sequence ends and another starts, the start counts. Sorting keeps the order of the rest.
        rows.sort(key=lambda row: (row.address, not row.end_sequence))
        self._addresses = [row.address for row in rows]
        self._rows = rows
        self.paths = self._paths(program.header, _value(unit, "comp_dir", b"")) if program else {}

    @staticmethod
    def _paths(header: Any, home: bytes) -> dict[int, str]:
        # DWARF 5 lists the unit's own folder and file first; before, number 0 stood for them.
        first = 0 if header.version >= 5 else 1
        folders = [home] * first + [os.path.join(home, folder) for folder in header.include_directory]
        paths = (os.path.join(folders[file.dir_index], file.name) for file in header.file_entry)
        return {index: path.decode(errors="backslashreplace") for index, path in enumerate(paths, first)}

    def at(self, address: int) -> FileAndLine:
        index = bisect_right(self._addresses, address) - 1
        if index < 0 or (row := self._rows[index]).end_sequence:
            return None, None
        return self.paths.get(row.file), row.line or None


class PythonReader:
    """An entry is pyelftools' DIE."""

    def __init__(self, elf: Elf, supplement: Elf | None) -> None:
        with _reading():
            self._info = _open(elf)
            self._info.supplementary_dwarfinfo = _open(supplement) if supplement else None
        self._line_tables: dict[int, LineTable] = {}

    @_reading()
    def unit(self, offset: int) -> Any:
        return self._info.get_CU_at(offset).get_top_DIE()

    def unit_offsets(self) -> Iterator[int]:
        with _reading():
            yield from [unit.cu_offset for unit in self._info.iter_CUs()]

    @_reading()
    def children(self, parent: Any, tags: frozenset[int]) -> list[tuple[Any, int]]:
        found, previous = [], parent
        for die in parent.iter_children():
            if die.offset <= previous.offset:
                raise FormatError("an entry's sibling lies before it")
            if (tag := ENUM_DW_TAG.get(die.tag)) in tags:
                found.append((die, tag))
            previous = die
        return found

    @_reading()
    def ranges(self, die: Any) -> Ranges:
        low, high = _value(die, "low_pc"), die.attributes.get("DW_AT_high_pc")
        if low is not None and high:
            return [(int(low), int(high.value if "addr" in high.form else low + high.value))]
        if (offset := _value(die, "ranges")) is None:
            return []
        base, found = _value(die.cu.get_top_DIE(), "low_pc", 0), []
        for entry in self._info.range_lists().get_range_list_at_offset(offset, die.cu):
            if hasattr(entry, "base_address"):
                base = entry.base_address
            else:
                start = 0 if entry.is_absolute else base
                found.append((int(start + entry.begin_offset), int(start + entry.end_offset)))
        return found

    @_reading()
    def callee(self, call: Any) -> str:
        die, name = call, None
        for _ in range(MAX_REFERENCES):
            linkage = _value(die, "linkage_name") or _value(die, "MIPS_linkage_name")
            name = linkage or name or _value(die, "name")
            references = [
                at for at in ("DW_AT_abstract_origin", "DW_AT_specification") if at in die.attributes
            ]
            if linkage or not references:
                break
            die = die.get_DIE_from_attribute(references[0])
        return name.decode(errors="backslashreplace") if isinstance(name, bytes) else ""

    def _line_table(self, unit: Any) -> LineTable:
        if unit.offset not in self._line_tables:
            self._line_tables[unit.offset] = LineTable(unit)
        return self._line_tables[unit.offset]

    @_reading()
    def call_site(self, unit: Any, call: Any) -> FileAndLine:
        file, line = _value(call, "call_file"), int(_value(call, "call_line", 0))
        return self._line_table(unit).paths.get(file), line or None

    @_reading()
    def line(self, unit: Any, address: int) -> FileAndLine:
        return self._line_table(unit).at(address)
