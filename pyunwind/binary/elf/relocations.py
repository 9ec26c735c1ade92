"""What the loader would write into a file's data."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.binary.elf.file import PF_W
from pyunwind.columnar.arrays import word_view
from pyunwind.errors import FormatError

if TYPE_CHECKING:
    from pyunwind.binary.elf.file import Elf
    from pyunwind.columnar.arrays import Structs, Unsigned

RELOCATION_SECTIONS = (".rela.plt", ".rel.plt", ".rela.iplt", ".rel.iplt", ".rela.dyn", ".rel.dyn")
RELOCATIONS_PER_PIECE = 1 << 15


def _relocations(elf: Elf) -> Iterator[Structs]:
    """List them in pieces, the likeliest first: a large file's begin with very many for its data."""
    word = f"u{elf.word_size}"
    for section in filter(None, map(elf.section, RELOCATION_SECTIONS)):
        has_addend = section.name.startswith(".rela")
        with suppress(FormatError):
            rows = elf.records(section, [("slot", word), ("info", word), ("addend", word)][: 2 + has_addend])
            for end in range(len(rows), 0, -RELOCATIONS_PER_PIECE):
                yield rows[max(end - RELOCATIONS_PER_PIECE, 0) : end]


def targets(elf: Elf, slots: Unsigned) -> dict[int, tuple[int, int]]:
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


def pointer_at(elf: Elf, address: int) -> int:
    """Read a pointer to the file's own contents. lld and Go's linker leave it to the relocation alone."""
    if value := int.from_bytes(elf.read(address, elf.word_size), elf.byte_order):
        return value
    return targets(elf, np.array([address], np.uint64)).get(address, (0, 0))[1]


def slots_pointing_at(elf: Elf, address: int) -> Iterator[int]:
    """List the addresses of the writable words that hold `address` once the file is loaded at 0."""
    for rows in _relocations(elf):
        if "addend" in (rows.dtype.names or ()):
            yield from rows["slot"][rows["addend"] == address].tolist()
    for segment in elf.loads:
        if segment.flags & PF_W:
            skipped = -segment.address % elf.word_size
            words = word_view(elf.contents(segment)[skipped:], f"u{elf.word_size}", elf.byte_order)
            for index in np.flatnonzero(words[:: elf.word_size] == address).tolist():
                yield segment.address + skipped + index * elf.word_size
