"""The symbol table of a file that has lost its section headers, as `sstrip` leaves OpenWrt's."""

from __future__ import annotations

from itertools import takewhile

import numpy as np

from pyunwind.binary.elf.file import PT_DYNAMIC, Elf, Section
from pyunwind.columnar.byte_order import STRUCT_ORDER

DT_HASH, DT_STRTAB, DT_SYMTAB, DT_STRSZ, DT_SYMENT, DT_GNU_HASH = 4, 5, 6, 10, 11, 0x6FFFFEF5


def dynamic_tables(elf: Elf) -> tuple[Section, Section] | None:
    """Return where the dynamic segment has its symbols and their strings."""
    segment = elf.segment(PT_DYNAMIC)
    entry = elf.layout("WW")
    data = elf.contents(segment) if segment else elf.data[:0]
    tags = dict(takewhile(lambda tag: tag[0], entry.iter_unpack(data[: len(data) - len(data) % entry.size])))
    if not tags.keys() >= {DT_STRTAB, DT_SYMTAB, DT_STRSZ, DT_SYMENT}:
        return None

    def section(name: str, address: int, size: int) -> Section:
        for load in elf.loads:
            if 0 <= (start := address - load.address) < load.size:
                return Section(name, 0, 0, address, load.offset + start, min(size, load.size - start), 0, 0)
        return Section(name, 0, 0, address, 0, 0, 0, 0)

    size = _symbol_count(elf, tags) * tags[DT_SYMENT]
    return section(".dynsym", tags[DT_SYMTAB], size), section(".dynstr", tags[DT_STRTAB], tags[DT_STRSZ])


def _symbol_count(elf: Elf, tags: dict[int, int]) -> int:
    """Only the hash tables tell. In GNU's, the last symbol ends the chain that starts last."""
    address = tags.get(DT_GNU_HASH, tags.get(DT_HASH))
    data = elf.data[:0] if address is None else elf.read(address, len(elf.data))
    words = np.frombuffer(data, STRUCT_ORDER[elf.byte_order] + "u4", len(data) // 4)
    if len(words) < 4:
        return 0
    if DT_GNU_HASH not in tags:
        return int(words[1])
    bucket_count, first_hashed, filter_size = words[:3].tolist()
    buckets_at = 4 + filter_size * elf.word_size // 4
    last = int(words[buckets_at : buckets_at + bucket_count].max(initial=0))
    chain = words[buckets_at + bucket_count + last - first_hashed :]
    return last + int((chain & 1).argmax()) + 1 if last >= first_hashed and len(chain) else 0
