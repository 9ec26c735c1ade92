"""Where functions start that no symbol names: as the unwind tables say, or else as the code shows."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.columnar.arrays import distinct
from pyunwind.errors import FormatError
from pyunwind.tables.cfi import CfiTable
from pyunwind.tables.cfi_batch import CfiFunctions
from pyunwind.tables.search import Tables

if TYPE_CHECKING:
    from pyunwind.binary.module import Module
    from pyunwind.columnar.arrays import Ints, Unsigned
    from pyunwind.tables.entry import Table

MOST_SWEPT_BYTES = 4 << 20
"""Of a file's code. Sweeping a browser's would take minutes."""
_UNKNOWN = -1
_HIGHEST = (1 << 62) - 1
"""The sums below are signed. Code above this is the kernel's, which has symbols."""


def function_starts(module: Module, offsets: Unsigned, *, read_code: bool) -> Unsigned:
    """Return the offset at which each one's function starts. Where nothing tells, an offset stays."""
    elf = module.elf
    if elf is None or elf.arch is None:
        return offsets
    rows, own = elf.code_addresses(offsets)
    rows, addresses = rows[own <= _HIGHEST], own[own <= _HIGHEST].astype(np.int64)
    starts = np.full(len(rows), _UNKNOWN)
    gaps = np.array([[0], [_HIGHEST]]).repeat(len(rows), 1)
    """Around each address, the stretch that no FDE covers."""
    tables, index, left = Tables(module, elf, elf.arch, {}), 0, np.arange(len(rows))
    while len(left) and (table := tables.opened(index)):
        if not isinstance(table, CfiTable):
            starts[left] = _entry_starts(table, addresses.take(left))
        elif len(table.starts) and table.starts[-1] <= _HIGHEST:
            starts[left], gaps[:, left] = _fde_starts(CfiFunctions(table), addresses.take(left))
        index, left = index + 1, (starts == _UNKNOWN).nonzero()[0]
    starts[left] = addresses.take(left)
    if read_code and len(left) and sum(segment.size for segment in elf.code_segments) <= MOST_SWEPT_BYTES:
        from pyunwind.profiles.sweep import swept_starts

        starts[left] = swept_starts(elf.arch, module, addresses.take(left), gaps[:, left])
    moved = offsets.copy()
    moved[rows] -= (addresses - starts).view(np.uint64)
    return moved


def _fde_starts(table: CfiFunctions, addresses: Ints) -> tuple[Ints, tuple[Ints, Ints]]:
    """Also return where the entry before each address ends, and where the next one starts."""
    following = table.starts.searchsorted(addresses, "right")
    before, ends = following - 1, np.zeros(len(table.starts) + 1, np.int64)
    hit = distinct(before[before >= 0])
    ends[hit] = table.starts.take(hit) + table.sizes(hit)
    starts = np.where(addresses < ends[before], table.starts[before], _UNKNOWN)
    return starts, (ends[before], np.append(table.starts, _HIGHEST).take(following))


def _entry_starts(table: Table, addresses: Ints) -> list[int]:
    starts = [_UNKNOWN] * len(addresses)
    for index, address in enumerate(addresses.tolist()):
        with suppress(FormatError):
            if entry := table.find(address):
                starts[index] = entry.start
    return starts
