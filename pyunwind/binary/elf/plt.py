"""Names for PLT stubs, which no symbol table has: `name@plt`, from the relocation of the stub's slot."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.binary.elf.demangle import demangle
from pyunwind.binary.elf.file import Elf
from pyunwind.binary.elf.symbols import code_offsets, code_table, records, symbol_section
from pyunwind.binary.symbol_table import SymbolTable
from pyunwind.columnar.arrays import unsigned
from pyunwind.errors import FormatError

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Ints

RELOCATION_SECTIONS = (".rela.plt", ".rel.plt", ".rela.iplt", ".rel.iplt", ".rela.dyn", ".rel.dyn")
MAX_STUBS = 1 << 20
RELOCATIONS_PER_PIECE = 1 << 15


def _relocations(elf: Elf) -> Iterator[Ints]:
    """List them in pieces, the likeliest first: a large file's begin with very many for its data."""
    word = f"u{elf.word_size}"
    for section in filter(None, map(elf.section, RELOCATION_SECTIONS)):
        has_addend = section.name.startswith(".rela")
        with suppress(FormatError):
            rows = records(elf, section, [("slot", word), ("info", word), ("addend", word)][: 2 + has_addend])
            for end in range(len(rows), 0, -RELOCATIONS_PER_PIECE):
                yield rows[max(end - RELOCATIONS_PER_PIECE, 0) : end]


def _targets(elf: Elf, slots: Ints) -> dict[int, tuple[int, int]]:
    """Return the symbol's number and the addend for each of the `slots` that is relocated."""
    found, wanted, slots = {}, set(slots.tolist()), np.sort(slots)
    for rows in _relocations(elf):
        places = rows["slot"].astype(np.uint64)
        near = ((places >= slots[0]) & (places <= slots[-1])).nonzero()[0]
        places = places.take(near)
        for slot, info, *addend in rows[near[slots.take(slots.searchsorted(places)) == places]].tolist():
            value = addend[0] if addend else int.from_bytes(elf.read(slot, elf.word_size), elf.byte_order)
            found[slot] = (info >> (8 if elf.word_size == 4 else 32), value)
        if len(found) == len(wanted):
            break
    return found


def _stubs(elf: Elf) -> Ints:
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
        targets = _targets(elf, slots[rows])
        return [name(*targets[slot]) if slot in targets else "" for slot in slots[rows].tolist()]

    tables = [code_table(elf, addresses, sizes, names)]
    # As in perf, the code that all stubs share is called ".plt".
    if (shared := elf.section(".plt")) and shared.address not in addresses:
        bounds = unsigned([shared.address]), unsigned([shared.size])
        tables.append(code_table(elf, *bounds, lambda _: [".plt"]))
    return tables
