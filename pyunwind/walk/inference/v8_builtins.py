"""Reading V8's builtins, which lie in its executable and have no tables.

Unlike the ABI's functions, they add and drop arguments under their return address.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from functools import cache, cached_property
from typing import TYPE_CHECKING

from pyunwind.arch.steps import CALL, GO, RETURN, STORE, TARGET, Step, load, lose, move, store, writes
from pyunwind.tables.terms import Term, distance, shifted
from pyunwind.walk.inference.code import Code
from pyunwind.walk.inference.frame_reader import FrameReader
from pyunwind.walk.inference.from_entry import FunctionFrames
from pyunwind.walk.inference.state import Caller, State
from pyunwind.walk.inference.to_return import ReturnFinder

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.rule import Rule
    from pyunwind.walk.inference.blocks import Block

PREFIX = "Builtins_"
PLAIN_CALLEES = ("RecordWrite", "EphemeronKeyBarrier", "IndirectPointerBarrier", "DoubleToI", "Abort")
"""These leave the arguments alone and never walk the stack, so their callers need no frame."""
IRREGULAR = rf"{PREFIX}(Baseline|CallFunction|CompileLazy|Deoptimization|Interpreter|Wasm|JS\w*(Entry|Wasm))"
"""These are written by hand. They move arguments, build frames for others, or are called from C."""
SHORTEST_REGULAR = 256
"""In bytes. Shorter builtins are often written by hand too, and cost little to read whole."""
FURTHEST_LOOK = 1000
"""In instructions."""
PAGE = 4096
LONGEST_STRETCH = 4 * PAGE
"""Among builtins, hardly more bytes than this lie between two epilogues."""


def _lowest_sp(arch: Arch, registers: Mapping[int, Term]) -> Term:
    """Take a caller's sp to be just above the return address, which is enough if it has a frame pointer."""
    target = registers[TARGET]
    return shifted(target[:-1], arch.word_size) if len(target) > 2 else (arch.sp, 0)


class V8Code(Code):
    """Code that may hold builtins."""

    def is_builtin(self, address: int) -> bool:
        """In a stripped file they are known by their epilogues, for they all lie together."""
        if symbol := self.symbol(address):
            return symbol.name.startswith(PREFIX)
        return self._is_among_builtins(address - address % PAGE)

    @cached_property
    def _is_among_builtins(self) -> Callable[[int], bool]:
        assert self.arch.v8
        epilogue, read = bytes.fromhex(self.arch.v8.epilogue), self.elf.read
        return cache(
            lambda page: all(
                epilogue in bytes(read(start, LONGEST_STRETCH)) for start in (page - LONGEST_STRETCH, page + PAGE)
            )
        )

    def is_tail_call(self, jump: Step, address: int) -> bool:
        """V8 has one register for the address of the code that it calls, and another for a switch."""
        v8 = self.arch.v8
        enters = v8 and move(TARGET, v8.code_start) in jump.effects and self.is_builtin(address)
        return bool(enters) or super().is_tail_call(jump, address)

    def return_from(self, call: Step, state: State) -> None:
        super().return_from(call, state)
        if self.is_builtin(call.next - 1) and not self.is_plain(call):
            state.apply([lose(state.sp)], call.next)

    def is_plain(self, call: Step) -> bool:
        """Whether the caller may lack a frame. Without names, any callee may be a plain one."""
        if self.symbol(call.next - 1) is None:
            return True
        symbol = self.symbol(call.callee) if call.callee else None
        return symbol is not None and symbol.name.removeprefix(PREFIX).startswith(PLAIN_CALLEES)


class _Lookahead:
    """Tells whether a builtin has its frame from what it does next, which is far less than all of it.

    V8 walks its stacks by frame pointer, so a builtin builds a frame before any call but a plain one.
    """

    def __init__(self, code: V8Code) -> None:
        self._code = code
        arch, word = code.arch, code.arch.word_size
        self._sp, self._fp = sp, fp = arch.sp, arch.frame_registers[0]
        self._pushing, self._popping = store(fp, sp, -word), load(fp, sp, -word)
        self._leaving = {move(sp, fp), load(fp, fp, 0)}
        """How it begins to take its frame down: for a return, and for a tail call."""
        self._pushed = Caller({sp: (sp, 2 * word), TARGET: (sp, word, 0), fp: (sp, 0, 0)}).rule(arch)
        self._entered = Caller({sp: (sp, word), TARGET: (sp, 0, 0), fp: (fp, 0)}).rule(arch)
        self.framed = Caller({sp: (fp, 2 * word), TARGET: (fp, word, 0), fp: (fp, 0, 0)}).rule(arch)

    def rule(self, pc: int) -> Rule | None:
        """Follow all paths as far as they leave the frame pointer alone."""
        if self._sets_frame_pointer(pc) or any(
            self._popping in step.effects for step in self._code.steps(pc)
        ):
            return self._pushed
        has_moved, waiting = {pc: False}, [pc]
        """For each instruction, whether the top of the stack changes on the way to it."""
        while waiting and len(has_moved) < FURTHEST_LOOK:
            address = waiting.pop()
            steps = self._code.steps(address)
            rule = self._shown_by(steps[0]) if steps else None
            if rule is self.framed or (rule and not has_moved[address]):
                return rule
            for step in reversed(steps) if rule is None else ():
                if step.flow in (GO, CALL) and step.next not in has_moved and not writes(step, self._fp):
                    has_moved[step.next] = has_moved[address] or self._changes_top(step)
                    waiting.append(step.next)
        return None

    def _shown_by(self, step: Step) -> Rule | None:
        if self._leaving.intersection(step.effects) or (step.flow == CALL and not self._code.is_plain(step)):
            return self.framed
        is_prologue = self._pushing in step.effects and self._sets_frame_pointer(step.next)
        return self._entered if is_prologue or step.flow == RETURN else None

    def _sets_frame_pointer(self, address: int) -> bool:
        return any(move(self._fp, self._sp) in step.effects for step in self._code.steps(address))

    def _changes_top(self, step: Step) -> bool:
        return any((base if kind == STORE else target) == self._sp for kind, target, base, _ in step.effects)


class _BuiltinFrames(FunctionFrames):
    def _is_function(self, blocks: dict[int, Block]) -> bool:
        return True

    def _can_return(self, state: State) -> bool:
        """Some are jumped to, to take down the frame of a function."""
        target = state.registers.get(TARGET)
        return target is None or target[0] < 0 or target == self.target

    def _caller(self, state: State) -> Caller | None:
        """One that makes room for more arguments keeps the old sp in a register until it has copied them."""
        if state.registers[state.sp][0] < 0 and self._record(state) is None:
            for base, term in state.registers.items():
                if (size := distance(self.callers_sp, term)) == self.arch.word_size:
                    kept = {r: (r, 0) for r in self.preserved if state.registers.get(r) == (r, 0)}
                    return Caller({**kept, state.sp: (base, size), TARGET: (base, 0, 0)})
        return super()._caller(state)

    def _completed(self, registers: dict[int, Term], base: int) -> Caller | None:
        arch = self.arch
        if TARGET not in registers:
            if base == arch.sp:
                return None
            # It has dropped its return address, and so stands in for the function that called it.
            registers[TARGET] = (base, arch.word_size, 0)
        elif arch.sp in registers and registers[arch.sp][-1] >= 0:
            return Caller(registers)
        return Caller({**registers, arch.sp: _lowest_sp(arch, registers)})


class _V8Returns(ReturnFinder):
    code: V8Code

    def _callers_sp(self, state: State, address: int) -> Term:
        sp, target = state.registers[state.sp], state.registers.get(TARGET)
        if sp[0] < 0 and target and len(target) <= 3 and self.code.is_builtin(address):
            return _lowest_sp(self.arch, state.registers)
        return sp


class V8Reader(FrameReader):
    """Reads a builtin from its entry where looking ahead does not tell, and other functions as usual."""

    return_finder = _V8Returns
    code: V8Code

    @cached_property
    def _lookahead(self) -> _Lookahead:
        return _Lookahead(self.code)

    def at_pc(self, pc: int) -> Rule | None:
        return (self._is_regular(pc) and self._lookahead.rule(pc)) or super().at_pc(pc)

    def at_return_address(self, address: int) -> Rule | None:
        call = self.code.call_before(address) if self._is_regular(address - 1) else None
        if call and not self.code.is_plain(call):
            return self._lookahead.framed
        return (call and self._lookahead.rule(address)) or super().at_return_address(address)

    def _is_regular(self, address: int) -> bool:
        symbol = self.code.symbol(address)
        if symbol is None or not symbol.name.startswith(PREFIX):
            return self.code.is_builtin(address)
        may_be_compiled = symbol.end - symbol.start >= SHORTEST_REGULAR or symbol.name.endswith("Handler")
        return may_be_compiled and not re.match(IRREGULAR, symbol.name)

    def _reads_from_entry_first(self, entry: int, end: int) -> bool:
        return self.code.is_builtin(entry) or super()._reads_from_entry_first(entry, end)

    def _read_function(self, entry: int, end: int) -> FunctionFrames:
        frames = _BuiltinFrames if self.code.is_builtin(entry) else FunctionFrames
        return frames(self.code, entry, end)
