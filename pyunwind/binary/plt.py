"""Names for PLT stubs, which no symbol table has: `name@plt`, from the relocation of the stub's slot."""

from __future__ import annotations

from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.binary.demangle import demangle
from pyunwind.binary.elf import Elf
from pyunwind.binary.elf_symbols import code_offsets, records, symbol_section
from pyunwind.binary.symbols import GLOBAL, SymbolTable, unsigned

if TYPE_CHECKING:
    from pyunwind.arrays import Ints

RELOCATION_SECTIONS = (".rela.plt", ".rel.plt", ".rela.iplt", ".rel.iplt", ".rela.dyn", ".rel.dyn")
MAX_STUBS = 1 << 20


def _stubs(elf: Elf) -> list[tuple[int, int, int]]:
    """Return the address, the size and the slot of each stub."""
    arch, found = elf.arch, []
    if arch:
        got = next((section.address for section in map(elf.section, arch.got_sections) if section), 0)
        for section in filter(None, map(elf.section, arch.plt_sections)):
            stubs = arch.plt_stubs(elf.read(section.address, section.size), section.address, got)
            found += [
                (section.address + start, end - start, slot) for start, end, slot in islice(stubs, MAX_STUBS)
            ]
    return found


def _relocations(elf: Elf, slots: Ints) -> dict[int, tuple[int, int]]:
    """Return the symbol's number and the addend for each of the sorted `slots` that is relocated."""
    found, word = {}, f"u{elf.word_size}"
    for section in filter(None, map(elf.section, RELOCATION_SECTIONS)):
        has_addend = section.name.startswith(".rela")
        rows = records(elf, section, [("slot", word), ("info", word), ("addend", word)][: 2 + has_addend])
        # Nearly all of a large file's relocations are for data, far from the slots.
        rows = rows[(rows["slot"] >= slots[0]) & (rows["slot"] <= slots[-1])] if len(slots) else rows[:0]
        places = rows["slot"].astype(np.uint64)
        for slot, info, *addend in rows[
            slots.searchsorted(places, "right") > slots.searchsorted(places)
        ].tolist():
            value = addend[0] if addend else int.from_bytes(elf.read(slot, elf.word_size), elf.byte_order)
            found[slot] = (info >> (8 if elf.word_size == 4 else 32), value)
    return found


def plt_table(elf: Elf, functions: SymbolTable) -> SymbolTable:
    """Return the file's stubs. `functions` names the resolvers of indirect functions."""
    stubs = _stubs(elf)
    targets = _relocations(elf, np.sort(unsigned([slot for _, _, slot in stubs])))
    stubs = [stub for stub in stubs if stub[2] in targets]
    # As in perf, the code that all stubs share is called ".plt".
    shared = elf.section(".plt")
    if shared and all(address != shared.address for address, _, _ in stubs):
        stubs.append((shared.address, shared.size, -1))
    dynamic = next(iter(symbol_section(elf, ".dynsym")), None)

    def name(slot: int) -> str:
        if slot not in targets:
            return ".plt"
        number, addend = targets[slot]
        if dynamic and 0 < number < len(dynamic.entries):
            return demangle(dynamic.names(np.array([number]))[0]) + "@plt"
        offset, room = code_offsets(elf, unsigned([addend]))
        resolver = functions.symbols(offset.tolist())[0] if room.any() else None
        return (resolver.name if resolver else f"*ABS*+{addend:#x}") + "@plt"

    def names(rows: Ints) -> tuple[list[str], list[int]]:
        return [name(stubs[row][2]) for row in rows.tolist()], [GLOBAL] * len(rows)

    starts, room = code_offsets(elf, unsigned([address for address, _, _ in stubs]))
    return SymbolTable(starts, starts + np.minimum(unsigned([size for _, size, _ in stubs]), room), names)
