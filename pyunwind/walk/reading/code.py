"""A file's code as steps, with what the file says about it beyond the instructions."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from pyunwind.arch.code.steps import CALL, COMPUTED, GO, Step, Steps, lose
from pyunwind.binary.module import Symbol
from pyunwind.walk.reading.state import State

if TYPE_CHECKING:
    from pyunwind.arch.code.steps import Decoder
    from pyunwind.binary.elf import Elf
    from pyunwind.binary.module import Module

PLT_SECTIONS = (".plt", ".plt.got", ".plt.sec", ".iplt")
SHF_EXECINSTR = 4
LONGEST_PROBE_LOOP = 32
"""In bytes. -fstack-clash-protection lowers sp in a loop, a page at a time."""
LONGEST_PLT_HEADER = 32
MAX_CACHED_INSTRUCTIONS = 50_000

NEVER_RETURN = frozenset(
    """abort exit _exit _Exit quick_exit pthread_exit thrd_exit err errx verr verrx longjmp _longjmp siglongjmp
    __longjmp_chk __assert_fail __assert_perror_fail __assert2 __stack_chk_fail __stack_chk_fail_local __chk_fail
    __fortify_fail __libc_fatal __libc_start_main _Unwind_Resume __cxa_throw __cxa_rethrow __cxa_end_cleanup
    __cxa_bad_cast __cxa_bad_typeid __cxa_call_unexpected __cxa_throw_bad_array_new_length std::terminate
    """.split()  # noqa: SIM905
)


class Code:
    """Addresses are the file's own, with their mode bits."""

    def __init__(self, module: Module, elf: Elf, decoder: Decoder) -> None:
        self.module = module
        self.elf = elf
        self.decoder = decoder
        self.arch = decoder.arch
        self._steps: dict[int, Steps] = {}
        self._returns: dict[tuple[int, int | None], bool] = {}

    def steps(self, address: int) -> Steps:
        steps = self._steps.get(address)
        if steps is None:
            if len(self._steps) > MAX_CACHED_INSTRUCTIONS:
                self._steps.clear()
            steps = self._steps[address] = self._refined(address, self.decoder.decode(address))
        return steps

    def resume(self, address: int) -> Steps:
        return self._refined(address, self.decoder.resume(address))

    def _refined(self, address: int, steps: Steps) -> Steps:
        for step in steps:
            if step.flow == COMPUTED and self.in_plt(address):
                (returning,) = self.decoder.returning()
                passed = self.decoder.resolver_arguments if address in self._plt_header else ()
                return (returning._replace(effects=(*passed, *returning.effects)),)
            if step.flow == GO and len(steps) > 1 and self._moves_sp(step.next, address):
                return tuple(way._replace(effects=(*way.effects, lose(self.arch.sp))) for way in steps)
        return steps

    def _moves_sp(self, start: int, end: int, longest: int = LONGEST_PROBE_LOOP) -> bool:
        """Whether straight code leads from `start` to `end`, and changes sp."""
        if not 0 < end - start <= longest:
            return False
        sp = self.arch.sp
        state = State.initial(sp, ())
        while start < end:
            steps = self.decoder.decode(start)
            if len(steps) != 1 or steps[0].flow != GO or steps[0].next <= start:
                return False
            state.apply(steps[0].effects, start)
            start = steps[0].next
        return start == end and state.registers[sp] != (sp, 0)

    @cached_property
    def _plts(self) -> list[range]:
        sections = filter(None, map(self.elf.section, PLT_SECTIONS))
        return [range(s.address, s.address + s.size) for s in sections if s.flags & SHF_EXECINSTR]

    def in_plt(self, address: int) -> bool:
        return any(address in plt for plt in self._plts)

    @cached_property
    def _plt_header(self) -> list[int]:
        """The jump to the resolver, if the PLT starts with code that pushes something for it."""
        start = self._plts[0].start
        ends = range(start, start + LONGEST_PLT_HEADER)
        pushed = (end for end in ends if self._moves_sp(start, end, LONGEST_PLT_HEADER))
        return list(pushed)[-1:]

    def symbol(self, address: int) -> Symbol | None:
        """Return the function around `address`, with addresses for its bounds."""
        address &= ~self.arch.mode_bits
        for segment in self.elf.code_segments:
            if 0 <= address - segment.address < segment.size:
                shift = segment.address - segment.offset
                (symbol,) = self.module.symbols([address - shift])
                return symbol and symbol._replace(start=symbol.start + shift, end=symbol.end + shift)
        return None

    def with_mode(self, pc: int) -> int | None:
        """Add to a sampled pc the mode bits that it lacks."""
        if not self.arch.mode_bits or pc & self.arch.mode_bits:
            return pc
        for segment in self.elf.code_segments:
            if 0 <= pc - segment.address < segment.size and not self.in_plt(pc):
                if function := self.module.function(pc - segment.address + segment.offset):
                    return pc | function.mode
        return self.decoder.with_mode(pc)

    def call_before(self, address: int) -> Step | None:
        """Return the call that returns to `address`."""
        for size in self.decoder.call_sizes:
            for step in self.decoder.decode(address - size):
                if step.flow == CALL and step.next == address:
                    return step
        return None

    def may_return(self, call: Step) -> bool:
        """Whether what follows the call can be its continuation, as far as symbols tell."""
        key = call.next, call.callee
        if key not in self._returns:
            caller = self.symbol(call.next - self.arch.mode_bits - 1)
            callee = None if call.callee is None else self.symbol(call.callee)
            name = callee.name.partition("@")[0].partition("(")[0] if callee else ""
            ends_function = caller is not None and call.next >= caller.end
            self._returns[key] = not (
                ends_function or name in NEVER_RETURN or name.startswith("std::__throw_")
            )
        return self._returns[key]
