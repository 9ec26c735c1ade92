"""Reading V8's builtins, which lie in its executable and have no tables.

Unlike the ABI's functions, they add and drop arguments under their return address.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from functools import cache, cached_property, lru_cache
from itertools import islice
from typing import TYPE_CHECKING

from pyunwind.arch.steps import CALL, GO, RETURN, TARGET, Step, lose, move
from pyunwind.tables.terms import Term, distance, shifted
from pyunwind.walk.inference.code import Code
from pyunwind.walk.inference.frame_reader import FrameReader
from pyunwind.walk.inference.from_entry import FunctionFrames
from pyunwind.walk.inference.skimming.v8 import Lookahead
from pyunwind.walk.inference.state import State, SymbolicCaller
from pyunwind.walk.inference.to_return import ReturnFinder

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.binary.module import Symbol
    from pyunwind.rule import Rule
    from pyunwind.walk.inference.blocks import Block
    from pyunwind.walk.inference.skimming.paths import Paths

PREFIX = "Builtins_"
PLAIN_CALLEES = ("RecordWrite", "EphemeronKeyBarrier", "IndirectPointerBarrier", "DoubleToI", "Abort")
"""These leave the arguments alone and never walk the stack, so their callers need no frame."""
IRREGULAR = rf"{PREFIX}(Baseline|CallFunction|CompileLazy|Deoptimization|Interpreter|Wasm|JS\w*(Entry|Wasm))"
"""These are written by hand. They move arguments, build frames for others, or are called from C."""
SHORTEST_REGULAR = 256
"""In bytes. Shorter builtins are often written by hand too, and cost little to read whole."""
DROPPING_INSTRUCTIONS = 3
"""pop; lea; push."""
PAGE = 4096
LONGEST_STRETCH = 1 << 18
"""Among builtins, hardly more bytes than this lie between two epilogues."""


def _lowest_sp(arch: Arch, registers: Mapping[int, Term]) -> Term:
    """Take a caller's sp to be just above the return address, which is enough if it has a frame pointer."""
    target = registers[TARGET]
    return shifted(target[:-1], arch.word_size) if len(target) > 2 else (arch.sp, 0)


@lru_cache(1024)
def _is_regular(symbol: Symbol) -> bool:
    """Whether it is a builtin that V8's own compiler made."""
    name = symbol.name
    may_be_compiled = symbol.end - symbol.start >= SHORTEST_REGULAR or name.endswith("Handler")
    return name.startswith(PREFIX) and may_be_compiled and not re.match(IRREGULAR, name)


class V8Code(Code):
    """Code that may hold builtins."""

    def is_builtin(self, address: int) -> bool:
        symbol = self.symbol(address)
        return symbol.name.startswith(PREFIX) if symbol else self.is_among_builtins(address)

    def is_among_builtins(self, address: int) -> bool:
        """In a stripped file they are known by their epilogues, for they all lie together."""
        return self._has_epilogues_around(address - address % PAGE)

    @cached_property
    def _has_epilogues_around(self) -> Callable[[int], bool]:
        assert self.arch.v8
        epilogue, read = bytes.fromhex(self.arch.v8.epilogue), self.elf.read
        has_one = cache(lambda page: epilogue in bytes(read(page, PAGE + len(epilogue) - 1)))
        return cache(
            lambda page: all(
                any(map(has_one, range(start, start + LONGEST_STRETCH, PAGE)))
                for start in (page - LONGEST_STRETCH, page + PAGE)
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
        symbol = self.symbol(call.callee) if call.callee else None
        return symbol is not None and symbol.name.removeprefix(PREFIX).startswith(PLAIN_CALLEES)

    def needs_frame(self, return_address: int) -> bool:
        """Whether a builtin must have its frame for this call. Without names, any callee may be plain."""
        call = self.call_before(return_address)
        return call is not None and self.symbol(return_address - 1) is not None and not self.is_plain(call)


class _BuiltinFrames(FunctionFrames):
    def _is_function(self, blocks: dict[int, Block]) -> bool:
        return True

    def _goes_on(self, step: Step) -> bool:
        """A trap follows nearly every call that does not return, so the callees need not be read."""
        return step.flow in (GO, CALL)

    def _can_return(self, state: State) -> bool:
        """Some are jumped to, to take down the frame of a function."""
        target = state.registers.get(TARGET)
        return target is None or target[0] < 0 or target == self.target

    def _caller(self, state: State) -> SymbolicCaller | None:
        """One that makes room for more arguments keeps the old sp in a register until it has copied them."""
        if state.registers[state.sp][0] < 0 and self._record(state) is None:
            for base, term in state.registers.items():
                if (size := distance(self.callers_sp, term)) == self.arch.word_size:
                    kept = {r: (r, 0) for r in self.preserved if state.registers.get(r) == (r, 0)}
                    return SymbolicCaller({**kept, state.sp: (base, size), TARGET: (base, 0, 0)})
        return super()._caller(state)

    def _completed(self, registers: dict[int, Term], base: int) -> SymbolicCaller | None:
        arch = self.arch
        if TARGET not in registers:
            if base == arch.sp:
                return None
            # It has dropped its return address, and so stands in for the function that called it.
            registers[TARGET] = (base, arch.word_size, 0)
        elif arch.sp in registers and registers[arch.sp][-1] >= 0:
            return SymbolicCaller(registers)
        return SymbolicCaller({**registers, arch.sp: _lowest_sp(arch, registers)})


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
    def _lookaheads(self) -> list[tuple[Paths, Lookahead]]:
        return [(paths, Lookahead(paths, self.code.needs_frame)) for paths in self.code.paths]

    def skimmed(self, addresses: list[int], exact: bool) -> list[Rule | None]:
        rules = super().skimmed(addresses, exact)
        symbols = self.code.symbols([address - (not exact) for address in addresses])
        for index, (address, symbol) in enumerate(zip(addresses, symbols, strict=True)):
            # The ABI's rules fail in a builtin that is moving its return address.
            if not rules[index] or (symbol and symbol.name.startswith(PREFIX)):
                is_regular = _is_regular(symbol) if symbol else self.code.is_among_builtins(address)
                rules[index] = self._looked_ahead(address, exact) if is_regular else None
        return rules

    def at_pc(self, pc: int) -> Rule | None:
        is_regular = self._is_regular(pc)
        rule = (self._looked_ahead(pc, exact=True) or self._dropping_arguments(pc)) if is_regular else None
        return rule or super().at_pc(pc)

    def _dropping_arguments(self, pc: int) -> Rule | None:
        """Just before it returns, a builtin has its return address in a register."""
        run = [pc, *(step.next for _, step in islice(self.code.run_from(pc), DROPPING_INSTRUCTIONS))]
        is_returning = any(step.flow == RETURN for step in self.code.steps(run[-1]))
        caller = self._returns.from_pc(pc) if is_returning else None
        return caller.rule(self.arch) if caller else None

    def at_return_address(self, address: int) -> Rule | None:
        rule = self._looked_ahead(address, exact=False) if self._is_regular(address - 1) else None
        return rule or super().at_return_address(address)

    def _looked_ahead(self, address: int, exact: bool) -> Rule | None:
        if exact or self.code.call_before(address):
            for paths, lookahead in self._lookaheads:
                if paths.origin <= address < paths.end:
                    return lookahead.rule(address, exact)
        return None

    def _is_regular(self, address: int) -> bool:
        symbol = self.code.symbol(address)
        return _is_regular(symbol) if symbol else self.code.is_among_builtins(address)

    def _is_enough(self, caller: SymbolicCaller, address: int) -> bool:
        """A builtin keeps no register but the frame pointer."""
        has_frame_pointer = self.arch.frame_registers[0] in caller.registers
        return super()._is_enough(caller, address) or (has_frame_pointer and self.code.is_builtin(address))

    def _reads_from_entry_first(self, entry: int, end: int) -> bool:
        return self.code.is_builtin(entry) or super()._reads_from_entry_first(entry, end)

    def _read_function(self, entry: int, end: int) -> FunctionFrames:
        frames = _BuiltinFrames if self.code.is_builtin(entry) else FunctionFrames
        return frames(self.code, entry, end)
