"""Deciding, once per address, how a frame there is left. Every driver follows the same plan."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from pyunwind.binary.jit.process import is_generated
from pyunwind.binary.module import Module
from pyunwind.errors import FormatError
from pyunwind.rule import TABLE_METHODS, Method, Rule, StackEnds, Stop
from pyunwind.tables.cfi import CfiEntry, Interpreters
from pyunwind.tables.search import Tables
from pyunwind.walk import handlers, starts, switches
from pyunwind.walk.arrival import Arrival
from pyunwind.walk.inference import tableless
from pyunwind.walk.inference.system_calls import AfterTrampoline
from pyunwind.walk.runtimes import ghc

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.binary.elf.file import Elf
    from pyunwind.tables.entry import Entry
    from pyunwind.walk.runtimes.choosing import Chooser

    Way = Rule | Chooser | AfterTrampoline | Stop

PROBE_PAGE = "[uprobes]"
"""Where a return probe sends a function's return. Only the kernel has the true address."""
LARGEST_SIGNAL_FRAME = 16 << 10
"""x86-64's is 11 KiB with AMX. An interrupted sp that is further from the handler's is on another stack."""
FEWEST_SIGNAL_REGISTERS = 8
"""Some kernels mark the vdso's trampoline as a signal frame, yet do not say where the registers are."""


class Plan(NamedTuple):
    """How a frame at one address is left, or why it cannot be."""

    back: int
    """How far before the found address the frame's instruction is: a return address lies after its call."""
    way: Way
    entry: Entry | None = None
    """The table entry that `way` was read from, and that the backend gets to step."""
    address: int = 0
    """The file's own address of the frame's instruction."""


UNMAPPED = Plan(0, Stop.NO_UNWIND_INFO)


def is_frameless(arch: Arch, rule: Rule) -> bool:
    """PowerPC keeps a return address in the caller's frame, so glibc calls the vdso without making one."""
    stored = rule.return_address is not None and rule.return_address.load
    return rule.cfa == (arch.sp, arch.cfa_bias, False) and stored and rule.method in TABLE_METHODS


def least_rise(arch: Arch, rule: Rule, exact: bool) -> int:
    """How far sp must rise for a step to be believed."""
    return int(rule.signal or not (exact or is_frameless(arch, rule)))


def arrival_after(arch: Arch, rule: Rule, exact: bool) -> Arrival:
    if rule.signal:
        return Arrival.EXACT
    if rule.method not in TABLE_METHODS:
        return Arrival.GUESSED
    return Arrival.LEVEL if not exact and is_frameless(arch, rule) else Arrival.RETURNED


def refusal(rule: Rule, return_address: int | None = None) -> Stop:
    """Why a stack ends when `rule` leads to no believable caller."""
    if rule.method not in TABLE_METHODS:
        return Stop.NO_UNWIND_INFO
    return Stop.COMPLETE if return_address == 0 and not rule.signal else Stop.BAD_UNWIND_INFO


class Planner:
    """Plans the frames of one architecture."""

    def __init__(self, arch: Arch) -> None:
        self.arch = arch
        self._interpreters: Interpreters = {}
        self._tables: dict[Module, Tables] = {}
        self._installing: dict[tuple[Module, int], frozenset[int]] = {}
        self._swapped: dict[tuple[Module, int], set[int]] = {}

    def plan(self, module: Module, offset: int, arrival: Arrival) -> Plan | None:
        """Return None if no caller can be at `offset`."""
        arch, exact, elf = self.arch, arrival == Arrival.EXACT, module.elf
        mode, back = offset & arch.mode_bits, arrival.step_back(arch, offset)
        if module.path == PROBE_PAGE:
            return Plan(0, Stop.RETURN_PROBE)
        if is_generated(module):
            from pyunwind.walk.runtimes.jit import jit_rule, may_be_caller

            if arrival == Arrival.GUESSED and not may_be_caller(arch, module, offset):
                return None
            return Plan(back, jit_rule(arch, module, offset, exact) or Stop.NO_UNWIND_INFO)
        if elf is None:
            return Plan(back, module.problem)
        address = elf.code_address(offset - back)
        if address is None and (first := elf.code_address(offset)) is not None:
            address = first - back
        if exact and elf.arch is None:
            return Plan(back, Stop.UNSUPPORTED_ARCHITECTURE)
        if address is None and arrival == Arrival.RETURNED and elf.is_appended(offset):
            return Plan(back, Stop.NO_UNWIND_INFO)
        if address is None or elf.arch is not arch:
            return UNMAPPED if exact else None
        found = address + back
        if exact and (way := tableless.after_trampoline(arch, module, found)):
            return Plan(back, way)

        rule = entry = None
        stop = Stop.NO_UNWIND_INFO
        try:
            if entry := self.tables(module, elf).find(address):
                rule = entry.rule(address)
        except FormatError:
            stop = Stop.BAD_UNWIND_INFO
        except StackEnds as end:
            return Plan(back, end.stop)

        if entry is None and (skimmed := tableless.skimmed_rules(arch, module, [found], exact)[0]):
            return Plan(back, skimmed)
        if entry is None and ghc.is_haskell(arch, elf, address):
            is_refuted = arrival == Arrival.GUESSED and not tableless.follows_call(arch, module, found)
            return None if is_refuted else Plan(back, Stop.STACK_SWITCH)
        # A handler returns to the trampoline's first instruction, which follows no call.
        if rule and rule.signal and len(rule.saved) >= FEWEST_SIGNAL_REGISTERS:
            return Plan(mode, rule, entry, address)
        if rule is None or rule.signal or (entry and found - mode >= entry.end):
            if trampoline := tableless.signal_trampoline(arch, module, found):
                return Plan(mode, trampoline)
            if not exact and starts.is_fiber_start(arch, module, found):
                return Plan(mode, Stop.COMPLETE)
        if arrival == Arrival.GUESSED and not tableless.follows_call(arch, module, found):
            return None

        if rule is None or entry is None:
            if starts.is_outermost(arch, module, address, exact):
                return Plan(back, Stop.COMPLETE)
            return Plan(back, tableless.rule_without_table(arch, module, found, exact) or stop)
        if self._is_installing(module, entry, found):
            return Plan(back, Stop.HANDLER_INSTALL)
        is_resuming = exact and switches.is_resuming(arch, module, rule)
        if is_resuming or (offset in switches.swapper(module) and self._has_swapped(module, entry, found)):
            return Plan(back, Stop.STACK_SWITCH)
        if arrival == Arrival.LEVEL and is_frameless(arch, rule):
            return Plan(back, Stop.BAD_UNWIND_INFO)  # Two in a row would share one slot, and could loop.
        if exact and rule.method is Method.EXIDX:
            corrected = tableless.correct_exidx(arch, module, found, rule)
            if corrected is not rule:
                return Plan(back, corrected or stop)
        elif rule.method is Method.CFI:
            true = tableless.correct_cfi(arch, module, found, exact, entry, rule)
            if true is not rule:
                return Plan(back, true)
        return Plan(back, rule, entry, address)

    def tables(self, module: Module, elf: Elf) -> Tables:
        if module not in self._tables:
            self._tables[module] = Tables(module, elf, self.arch, self._interpreters)
        return self._tables[module]

    def _is_installing(self, module: Module, entry: Entry, found: int) -> bool:
        if not (isinstance(entry, CfiEntry) and handlers.may_install(self.arch, entry.rows())):
            return False
        if (module, entry.start) not in self._installing:
            self._installing[module, entry.start] = handlers.installing(self.arch, module, entry)
        return found in self._installing[module, entry.start]

    def _has_swapped(self, module: Module, entry: Entry, found: int) -> bool:
        if (module, entry.start) not in self._swapped:
            self._swapped[module, entry.start] = switches.swapped(self.arch, module, entry)
        return found in self._swapped[module, entry.start]
