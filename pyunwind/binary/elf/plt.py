"""Names for PLT stubs, which no symbol table has: `name@plt`, from the relocation of the stub's slot."""

from __future__ import annotations

from itertools import chain, islice
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.binary.elf.demangle import demangle
from pyunwind.binary.elf.file import Elf
from pyunwind.binary.elf.relocations import targets
from pyunwind.binary.elf.symbols import code_offsets, code_table, symbol_section
from pyunwind.binary.symbol_table import SymbolTable
from pyunwind.columnar.arrays import unsigned

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Ints, Unsigned

MAX_STUBS = 1 << 20


def _stubs(elf: Elf) -> Unsigned:
    """Return the addresses, the sizes and the slots of the stubs."""
    arch, found = elf.arch, [np.zeros((3, 0), np.uint64)]
    if arch:
        got = next((section.address for section in map(elf.section, arch.got_sections) if section), 0)
        for section in filter(None, map(elf.section, arch.plt_sections)):
            stubs = arch.plt_stubs(elf.read(section.address, section.size), section.address, got)
            starts, ends, slots = (
                unsigned(list(chain.from_iterable(islice(stubs, MAX_STUBS)))).reshape(-1, 3).T
            )
            found.append(np.stack([starts + np.uint64(section.address), ends - starts, slots]))
    return np.hstack(found)


def plt_tables(elf: Elf, functions: SymbolTable) -> list[SymbolTable]:
    """Return the file's stubs. `functions` names the resolvers of indirect functions."""
    addresses, sizes, slots = _stubs(elf)
    dynamic = next(iter(symbol_section(elf, ".dynsym")), None)

    def name(number: int, addend: int) -> str:
        if dynamic and 0 < number < len(dynamic.entries):
            return demangle(dynamic.names(np.array([number]))[0]) + "@plt"
        offset, room = code_offsets(elf, unsigned([addend]))
        row = functions.find(offset)
        resolver = functions.describe(row)[0] if room.any() and row[0] >= 0 else None
        return (resolver.name if resolver else f"*ABS*+{addend:#x}") + "@plt"

    def names(rows: Ints) -> list[str]:
        found = targets(elf, slots[rows])
        return [name(*found[slot]) if slot in found else "" for slot in slots[rows].tolist()]

    tables = [code_table(elf, addresses, sizes, names)]
    # As in perf, the code that all stubs share is called ".plt".
    if (shared := elf.section(".plt")) and shared.address not in addresses:
        bounds = unsigned([shared.address]), unsigned([shared.size])
        tables.append(code_table(elf, *bounds, lambda _: [".plt"]))
    return tables
