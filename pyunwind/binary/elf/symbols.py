"""The functions that ELF symbol tables name."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import repeat
from typing import TYPE_CHECKING, cast

import numpy as np

from pyunwind.binary.elf.demangle import demangle
from pyunwind.binary.elf.dynamic import dynamic_tables
from pyunwind.binary.elf.file import SHF_EXECINSTR, Elf, Section
from pyunwind.binary.elf.labels import TableWithLabels, infer_sizes, next_above
from pyunwind.binary.module import Function
from pyunwind.binary.symbol_table import GLOBAL, LOCAL, SymbolTable
from pyunwind.columnar.arrays import ADDRESS_MASK, unsigned, word_view
from pyunwind.errors import FormatError

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Flags, Integers, Ints, Unsigned

ET_REL = 1
STT_NOTYPE, STT_OBJECT, STT_FUNC, STT_GNU_IFUNC = 0, 1, 2, 10
STV_INTERNAL, STV_HIDDEN = 1, 2
MAX_NAME_BYTES = 1 << 16
FIELDS = {
    4: (("name", "u4"), ("value", "u4"), ("size", "u4"), ("info", "u1"), ("other", "u1"), ("section", "u2")),
    8: (("name", "u4"), ("info", "u1"), ("other", "u1"), ("section", "u2"), ("value", "u8"), ("size", "u8")),
}


def code_offsets(elf: Elf, addresses: Unsigned) -> tuple[Unsigned, Unsigned]:
    """Return the offset of each address and how much code follows it, which is 0 outside the code."""
    offsets, room = np.zeros((2, len(addresses)), np.uint64)
    for segment in elf.code_segments:
        into = addresses - np.uint64(segment.address)
        within = into < np.uint64(segment.size)
        np.copyto(offsets, into + np.uint64(segment.offset), where=within)
        np.copyto(room, np.uint64(segment.size) - into, where=within)
    return offsets, room


def code_table(
    elf: Elf, addresses: Unsigned, sizes: Unsigned, names: Callable[[Ints], list[str]]
) -> SymbolTable:
    """Make a table of functions that are known otherwise than by symbols."""
    starts, room = code_offsets(elf, addresses)
    return SymbolTable(
        starts, starts + np.minimum(sizes, room), lambda rows: (names(rows), [GLOBAL] * len(rows))
    )


class SymbolSection:
    """A .symtab or .dynsym, with its strings."""

    def __init__(self, elf: Elf, section: Section, strings: Section) -> None:
        self.elf = elf
        self.entries = elf.records(section, FIELDS[elf.word_size])
        self.strings = Strings(elf, strings)

    def names(self, rows: Ints) -> list[str]:
        return self.strings.at(self.entries["name"][rows])

    def first_named(self, name: str, rows: Ints | slice = slice(None)) -> int | None:
        """Return the index into `rows` of a symbol of that name."""
        names = self.entries["name"][rows]
        found = (np.flatnonzero(names == position) for position in self.strings.positions(name))
        return next((int(indices[0]) for indices in found if len(indices)), None)

    def functions(self, program: Elf) -> tuple[Ints, Unsigned, Unsigned, Unsigned]:
        """Return the row, value and size of each function, and the next variable or end of section."""
        sections, arch, names = self.elf.sections, program.arch, self.entries["name"]
        kind = self.entries["info"] & 15
        homes = np.minimum(self.entries["section"].astype(np.intp), len(sections))
        is_code = np.array([bool(s.flags & SHF_EXECINSTR) for s in sections] + [False])
        # Hidden labels are annobin's notes and the like, never functions.
        visibility = self.entries["other"] & 3
        is_label = (kind == STT_NOTYPE) & (visibility != STV_HIDDEN) & (visibility != STV_INTERNAL)
        is_function = ((kind == STT_FUNC) | (kind == STT_GNU_IFUNC)) & (self.entries["section"] != 0)
        if arch and arch.marker_symbols:
            labels = np.flatnonzero(is_label)
            is_label[labels] = ~self.strings.start_with(names[labels], arch.marker_symbols)
        chosen = (is_function | (is_label & is_code[homes])) & (names != 0) & (names < len(self.strings))
        if program.type == ET_REL:
            # Each section of a kernel module counts from 0, and only .text lies at a known place.
            chosen &= np.array([s.name == ".text" for s in sections] + [False])[homes]
        rows = np.flatnonzero(chosen)
        values, sizes = (self.entries[field][rows].astype(np.uint64) for field in ("value", "size"))
        section_ends = unsigned([s.address + s.size for s in sections] + [0])
        limits = section_ends[homes[rows]]
        if len(variables := self.entries["value"][(kind == STT_OBJECT) & is_code[homes]]):
            # Poly/ML declares its code as a variable, which must not pass for the rest of `frame_dummy`.
            limits = np.minimum(limits, next_above(np.sort(variables).astype(np.uint64), values))
        if arch and arch.descriptor_section and (descriptors := program.section(arch.descriptor_section)):
            # The symbol names a descriptor, whose first word is the code's address.
            words = word_view(program.read(descriptors.address, descriptors.size), "u8", program.byte_order)
            into = values - np.uint64(descriptors.address)
            described = into < len(words)
            values[described], limits[described] = words[into[described]], ADDRESS_MASK
        return rows, values, sizes, limits


def symbol_section(elf: Elf | None, name: str) -> list[SymbolSection]:
    """Return the file's table of that name, or nothing if it has none that can be read."""
    with suppress(FormatError):
        if elf and (section := elf.section(name)) and section.link < len(elf.sections):
            return [SymbolSection(elf, section, elf.sections[section.link])]
        if elf and name == ".dynsym" and (tables := dynamic_tables(elf)):
            return [SymbolSection(elf, *tables)]
    return []


class Strings:
    """A string table."""

    def __init__(self, elf: Elf, section: Section) -> None:
        # Slices of the mapped file itself are bytes, and it can be searched in place.
        self._data = cast("bytes", elf.data.obj)
        self._start = min(section.offset, len(elf.data))
        self._end = min(section.offset + section.size, len(elf.data))
        if len(self._data) != len(elf.data):  # The file is a part of another, as in an APK.
            self._data = bytes(elf.data[self._start : self._end])
            self._start, self._end = 0, len(self._data)

    def __len__(self) -> int:
        return self._end - self._start

    def at(self, positions: Integers) -> list[str]:
        """Decode the strings that start at `positions`. One that does not end in time is empty."""
        data, starts = self._data, positions.astype(np.int64) + self._start
        ends = map(data.find, repeat(b"\0"), starts.tolist(), (starts + MAX_NAME_BYTES).tolist())
        return [
            data[start:end].decode(errors="backslashreplace") if end > 0 else ""
            for start, end in zip(starts.tolist(), ends, strict=True)
        ]

    def positions(self, text: str) -> Iterator[int]:
        position = self._start - 1
        while (position := self._data.find(text.encode() + b"\0", position + 1, self._end)) >= 0:
            yield position - self._start

    def start_with(self, positions: Integers, prefixes: Sequence[bytes]) -> Flags:
        found = np.zeros(len(positions), bool)
        for prefix in prefixes:
            heads = word_view(memoryview(self._data)[self._start : self._end], f"S{len(prefix)}", "little")
            within = positions < len(heads)
            found[within] |= heads[positions[within]] == prefix
        return found


def _names(tables: Sequence[tuple[SymbolSection, Ints]], rows: Ints) -> tuple[list[str], list[int]]:
    """Name `rows`, which count on through the chosen entries of each table."""
    names, bindings = np.empty(len(rows), object), np.empty(len(rows), np.uint8)
    for table, chosen in tables:
        own = (rows >= 0) & (rows < len(chosen))
        entries = chosen[rows[own]]
        names[own] = table.names(entries)
        bindings[own] = table.entries["info"][entries] >> 4
        rows = rows - len(chosen)
    mangled = names.tolist()  # An exported function is in both tables.
    readable = {name: demangle(name) for name in set(mangled)}
    return list(map(readable.__getitem__, mangled)), bindings.tolist()


def data_table(elf: Elf, debug_elf: Elf | None) -> SymbolTable:
    """Make a table of variables and functions by their addresses, not their offsets."""
    sources = (symbol_section(elf, ".symtab") or symbol_section(debug_elf, ".symtab")) + symbol_section(
        elf, ".dynsym"
    )
    tables, columns = [], [np.zeros((2, 0), np.uint64)]
    for source in sources:
        entries = source.entries
        is_placed = np.isin(entries["info"] & 15, (STT_NOTYPE, STT_OBJECT, STT_FUNC, STT_GNU_IFUNC))
        tables.append((source, rows := np.flatnonzero(is_placed & (entries["section"] != 0))))
        columns.append(np.array([entries["value"][rows], entries["size"][rows]], np.uint64))
    starts, sizes = np.hstack(columns)
    return SymbolTable(starts, starts + np.maximum(sizes, np.uint64(1)), partial(_names, tables))


class ElfSymbols:
    """The functions of `program`, from its own tables or its debug files'.

    Offsets are those in the file, or if a `bias` is given, its addresses plus that.
    """

    def __init__(self, program: Elf, sources: Sequence[SymbolSection], bias: int | None = None) -> None:
        parts = [source.functions(program) for source in sources]
        self._tables = [(source, part[0]) for source, part in zip(sources, parts, strict=True)]
        self._offsets: dict[str, int | None] = {}
        columns = zip(np.zeros((3, 0), np.uint64), *(part[1:] for part in parts), strict=True)
        self._values, sizes, limits = map(np.concatenate, columns)
        self._mode_bits = program.arch.mode_bits if program.arch else 0
        addresses = self._values & ~np.uint64(self._mode_bits)
        order = addresses.argsort()
        if bias is None:
            self._starts, room = code_offsets(program, addresses)
        else:
            self._starts = addresses + np.uint64(bias & ADDRESS_MASK)
            room = ~self._starts
        make_table: Callable[..., SymbolTable] = SymbolTable
        if not sizes.all():
            # `strip` takes all local symbols, and `strip -x` too, though it leaves a .symtab.
            has_locals = any(
                (source.entries["info"][rows] >> 4 == LOCAL).any() for source, rows in self._tables
            )
            is_stripped = not has_locals and (sizes.any() or not program.section(".symtab"))
            doubtful = infer_sizes(program, self._values, sizes, limits, order)
            if is_stripped and bias is None and len(doubtful := doubtful[room.take(doubtful) > 0]):
                labels = zip(self._starts[doubtful].tolist(), self._values[doubtful].tolist(), strict=True)
                make_table = partial(TableWithLabels, program, dict(labels))
        self.table = make_table(
            self._starts, self._starts + np.minimum(sizes, room), partial(_names, self._tables), order
        )

    def function(self, offset: int) -> Function | None:
        table = self.table
        if (index := table.find_one(offset & ADDRESS_MASK)) < 0:
            return None
        mode = self._mode_bits and self._values.item(table.row(index)) & self._mode_bits
        return Function(table.starts.item(index), table.ends.item(index), mode)

    def offset_of(self, name: str) -> int | None:
        if name not in self._offsets:
            self._offsets[name] = self._search(name)
        return self._offsets[name]

    def _search(self, name: str) -> int | None:
        first = 0
        for table, chosen in self._tables:
            if (index := table.first_named(name, chosen)) is not None:
                return int(self._starts[first + index])
            first += len(chosen)
        return None
