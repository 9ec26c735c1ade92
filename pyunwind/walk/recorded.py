"""Nodes for the frames of a recorded callchain, which need names but are never left."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from pyunwind.walk.arrival import Arrival
from pyunwind.walk.inference import tableless
from pyunwind.walk.node import (
    make_node,
)
from pyunwind.walk.sites import Sites

if TYPE_CHECKING:
    from pyunwind.binary.module import Module
    from pyunwind.columnar.arrays import Ints


class RecordedFrames:
    """A caller keeps its recorded address, as in perf, but is named from the byte before.

    An address that starts a function is a return address only if a call ends there. Otherwise it is a
    signal trampoline, or where a signal struck.
    """

    def __init__(self, sites: Sites) -> None:
        self._sites = sites

    def node(self, module: Module, offset: int, arrival: Arrival) -> int:
        return int(self.nodes(module, np.array([offset], np.uint64).view(np.int64), arrival)[0])

    def nodes(self, module: Module, offsets: Ints, arrival: Arrival) -> Ints:
        after_call = np.zeros(len(offsets), np.bool_)
        if arrival != Arrival.EXACT:
            own = offsets.view(np.uint64)
            before, at = np.split(module.symbol_numbers(np.append(own - np.uint64(1), own)), 2)
            after_call = own != 0
            for index in (after_call & (before != at)).nonzero()[0].tolist():
                symbol, offset = module.known_symbols[at[index]], own.item(index)
                after_call[index] = not symbol or symbol.start != offset or _follows_call(module, offset)
        nodes: Ints = make_node(self._sites.add_many(module, offsets, after_call))
        return nodes


def _follows_call(module: Module, offset: int) -> bool:
    elf = module.elf
    before = elf.code_address(offset - 1) if elf else None
    return bool(
        elf and elf.arch and before is not None and tableless.follows_call(elf.arch, module, before + 1)
    )
