"""Cutting code that has neither symbols nor unwind tables into functions, by its flow of control.

A piece is a run of instructions that each lead on to the next. A branch joins two pieces, unless it is a tail
call: a jump to the start of one, or a branch past code that is called. What this leaves apart, such as a case
of a switch that returns at once, counts as a function of its own.
"""

from __future__ import annotations

from bisect import bisect_right
from functools import cache
from typing import TYPE_CHECKING

from pyunwind.arch.steps import CALL, GO, lowers, move, writes
from pyunwind.binary.elf.file import SHF_EXECINSTR
from pyunwind.walk.inference.tableless import reader_of

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.arch.steps import Step
    from pyunwind.binary.module import Module
    from pyunwind.columnar.arrays import Ints
    from pyunwind.walk.inference.code import Code

WINDOW = 16 << 10
"""Code is read in aligned windows, so that an answer does not depend on what else was sampled."""
FUNCTION_ALIGNMENT = 8
SECOND_ENTRY = 8
"""POWER's ELFv2 enters a function this far in, from code that has the same TOC."""
INSTRUCTIONS_AFTER_CALL = 100


def swept_starts(arch: Arch, module: Module, addresses: Ints, gaps: Ints) -> list[int]:
    """Return the start of each address's function, or the address. `gaps` has a row of each bound."""
    if (reader := reader_of(arch, module)) is None:
        return list(addresses.tolist())
    code, sweep = reader.code, cache(_Sweep)
    extents = [(s.address, s.address + s.size) for s in code.elf.sections if s.flags & SHF_EXECINSTR]
    extents += [(s.address, s.address + s.size) for s in code.elf.code_segments]

    def start_of(address: int, low: int, high: int) -> int:
        extent = next((extent for extent in extents if extent[0] <= address < extent[1]), None)
        if not extent or (with_mode := code.with_mode(address)) is None or code.in_plt(address):
            return address
        first, end = extent
        window, mode = address - address % WINDOW, with_mode & arch.mode_bits
        found = sweep(code, max(low, first, window) | mode, min(high, end, window + WINDOW))
        return found.start_of(with_mode) & ~arch.mode_bits

    return list(map(start_of, addresses.tolist(), *gaps.tolist()))


class _Sweep:
    """Addresses carry their mode bits."""

    def __init__(self, code: Code, start: int, end: int) -> None:
        self._code, self._end = code, end
        self._pieces: list[int] = []
        """Where each starts."""
        self._called: list[int] = []
        self._branches: list[tuple[int, int, bool]] = []
        """From where, to where, and whether it is always taken."""
        at = code.decoder.last_before(start).stop if start % WINDOW <= code.arch.mode_bits else start
        while (at := self._past_padding(at)) < end:
            self._pieces.append(at)
            at = self._past_piece(at)
        self._called = sorted({self._landing(callee) for callee in self._called if start <= callee < end})
        branches = [(at, self._landing(to), always) for at, to, always in self._branches if start <= to < end]
        self._pieces = sorted({*self._pieces, *self._called})
        self._earlier: dict[int, int] = {}
        """For a piece, an earlier one of its function."""
        for branch in branches:
            self._join(*branch)

    def start_of(self, address: int) -> int:
        piece = self._piece_of(address)
        while piece in self._earlier:
            piece = self._earlier[piece]
        return piece

    def _piece_of(self, address: int) -> int:
        place = bisect_right(self._pieces, address)
        return self._pieces[place - 1] if place else address

    def _past_piece(self, at: int) -> int:
        code, leads_on = self._code, True
        while leads_on and at < self._end:
            steps, following, leads_on = code.steps(at), at + code.decoder.size(at), False
            for step in steps:
                if step.flow == GO and step.next != following:
                    self._branches.append((at, step.next, len(steps) == 1))
                elif step.flow == CALL and step.callee is not None and step.callee != step.next:
                    self._called.append(step.callee)
                leads_on |= step.next == following and (step.flow == GO or self._returns(step))
            at = following
        return at

    def _landing(self, address: int) -> int:
        """Return the start of the piece that an address enters at its top, or else the address."""
        piece = self._piece_of(self._past_padding(address))
        return piece if address - piece <= SECOND_ENTRY else address

    def _join(self, source: int, target: int, is_jump: bool) -> None:
        if is_jump and self._piece_of(target) == target:
            return
        first, second = sorted(map(self.start_of, (source, target)))
        if first != second and bisect_right(self._called, first) == bisect_right(self._called, second):
            self._earlier[second] = first

    def _past_padding(self, start: int) -> int:
        """Padding is constants or does nothing, and it ends at an aligned address."""
        code, at = self._code, start
        while at < self._end and (following := self._past_filler(at)):
            if code.decoder.is_data(at) or following % FUNCTION_ALIGNMENT <= code.arch.mode_bits:
                start = following
            at = following
        return start

    def _past_filler(self, at: int) -> int | None:
        """Assemblers also fill with traps, and with instructions that move a register to itself."""
        code = self._code
        if code.decoder.is_data(at):
            return (at & ~3) + 4 + (at & code.arch.mode_bits)
        steps, following = code.steps(at), at + code.decoder.size(at)
        is_idle = all(
            step.flow == GO and step.next == following and all(e == move(e[1], e[1]) for e in step.effects)
            for step in steps
        )
        return following if is_idle else None

    def _returns(self, call: Step) -> bool:
        """After a call that never returns comes another function, whose frame is not built yet."""
        code, sp, step = self._code, self._code.arch.sp, call
        if not code.goes_on(call) or code.arch.pushes_return_address:
            return code.goes_on(call)
        for _ in range(INSTRUCTIONS_AFTER_CALL):
            if not (steps := code.steps(step.next)):
                return False
            step = min(steps, key=lambda way: way.flow != GO)
            if writes(step, sp):
                return not lowers(step, sp)
            if step.flow != GO:
                return step.flow == CALL
        return False
