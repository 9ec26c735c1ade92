"""Telling which of many addresses have equal plans, so that few plans need be made."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pyunwind.binary.jit.process import is_generated
from pyunwind.binary.module import Module
from pyunwind.tables.cfi import CfiTable
from pyunwind.tables.cfi_batch import CfiFunctions
from pyunwind.tables.rows import Decoded, RowFinder
from pyunwind.walk import handlers, switches
from pyunwind.walk.arrival import Arrival
from pyunwind.walk.inference import tableless
from pyunwind.walk.inference.system_calls import follow_system_calls
from pyunwind.walk.runtimes import ghc

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.binary.elf.file import Elf
    from pyunwind.columnar.arrays import Ints
    from pyunwind.tables.cfi_program import Rows
    from pyunwind.walk.plan import Planner


class Likeness(NamedTuple):
    """What some offsets of a module have in common."""

    decided: Ints
    """The indices at which `Planner.plan` goes by a row alone, signal frames aside."""
    rows: list[Hashable]
    """Those rows. Where no table has one, a skimmed rule stands for it."""
    stand_ins: Ints
    """For each offset, one that has the same plan."""


def _needs_plans(arch: Arch, doubts: Callable[[Rows], bool] | None, may_switch: bool, rows: Rows) -> bool:
    if may_switch and switches.may_resume(arch, rows):
        return True
    return (
        handlers.may_install(arch, rows) or tableless.is_blanket(arch, rows) or bool(doubts and doubts(rows))
    )


class Bulk:
    """Leaves out every place that `Planner.plan` treats specially."""

    def __init__(self, planner: Planner) -> None:
        self._planner, self._arch = planner, planner.arch
        self._row_finders: dict[tuple[Module, int, object], RowFinder | None] = {}

    def likeness(self, module: Module, offsets: Ints, arrival: Arrival) -> Likeness:
        """`offsets` are in ascending order."""
        arch, exact, elf = self._arch, arrival == Arrival.EXACT, module.elf
        decided, rows = offsets[:0], list[Hashable]()
        if is_generated(module):
            from pyunwind.walk.runtimes.jit import stand_ins

            return Likeness(decided, rows, stand_ins(arch, module, offsets, exact))
        if elf is None or elf.arch is not arch:
            return Likeness(decided, rows, offsets)
        left, addresses = elf.code_addresses((offsets - arrival.step_back(arch, offsets)).view(np.uint64))
        places = addresses.view(np.int64).clip(-1)
        if function := switches.swapper(module):
            is_outside = (offsets.take(left) < function.start) | (offsets.take(left) >= function.stop)
            left, places = left[is_outside], places[is_outside]
        if exact and arch.has_false_cfi:  # A sample in a system call may not be where its pc is.
            is_plain = ~follow_system_calls(arch, elf, offsets.take(left))
            left, places = left[is_plain], places[is_plain]
        index = 0
        while len(left) and (finder := self._row_finder(module, elf, index, exact)):
            covered, found, outside = finder.rows(places, margin=not exact)
            if arrival != Arrival.GUESSED:
                decided, rows = np.concatenate([decided, left.take(covered)]), rows + found
            left, places, index = left.take(outside), places.take(outside), index + 1
        if not len(left) or self._planner.tables(module, elf).opened(index):
            return Likeness(decided, rows, offsets)
        bare, alike = self._without_table(module, elf, offsets.take(left), places, arrival), offsets.copy()
        alike[left] = bare.stand_ins
        return Likeness(np.concatenate([decided, left.take(bare.decided)]), rows + bare.rows, alike)

    def _without_table(
        self, module: Module, elf: Elf, offsets: Ints, places: Ints, arrival: Arrival
    ) -> Likeness:
        arch, exact = self._arch, arrival == Arrival.EXACT
        asked = (~follow_system_calls(arch, elf, offsets)).nonzero()[0]
        found = (places + arrival.step_back(arch, offsets)).take(asked)
        rules = tableless.skimmed_rules(arch, module, found.tolist(), exact)
        is_skimmed, alike = np.array([rule is not None for rule in rules], np.bool_), offsets.copy()
        if exact and len(pcs := found[~is_skimmed]):
            unread = asked[~is_skimmed]
            alike[unread] += tableless.firsts_of_runs(arch, module, pcs.tolist()) - pcs
            haskell = unread[[ghc.is_haskell(arch, elf, pc) for pc in pcs.tolist()]]
            alike[haskell] = offsets.take(haskell[:1])
        return Likeness(asked[is_skimmed], list(filter(None, rules)), alike)

    def _row_finder(self, module: Module, elf: Elf, index: int, exact: bool) -> RowFinder | None:
        key = (module, index, doubts := tableless.doubts(self._arch, module, exact))
        if key not in self._row_finders:
            table, finder = self._planner.tables(module, elf).opened(index), None
            if isinstance(table, CfiTable):
                if len(table.starts) and not table.starts[-1] >> 62:
                    needs_plans = partial(_needs_plans, self._arch, doubts, switches.has_c_library(module))
                    finder = RowFinder(CfiFunctions(table), needs_plans)
            elif isinstance(table, Decoded) and len(table.starts):
                finder = RowFinder(table, None)
            self._row_finders[key] = finder
        return self._row_finders[key]
