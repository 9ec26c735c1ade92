"""A file's code as steps, with what the file says about it beyond the instructions."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import islice
from typing import TYPE_CHECKING

from pyunwind.arch.steps import CALL, COMPUTED, GO, MOVE, Step, Steps, go, lose
from pyunwind.binary.elf.file import SHF_EXECINSTR
from pyunwind.binary.elf.symbols import code_offsets
from pyunwind.binary.module import Symbol
from pyunwind.columnar.arrays import FEWEST_FOR_NUMPY, pick, unsigned
from pyunwind.walk.inference.callees import Callees
from pyunwind.walk.inference.skimming.paths import Paths
from pyunwind.walk.inference.state import State

if TYPE_CHECKING:
    from pyunwind.arch.steps import Decoder
    from pyunwind.binary.elf.file import Elf, Segment
    from pyunwind.binary.module import Module

LONGEST_PROBE_LOOP = 32
"""In bytes. -fstack-clash-protection lowers sp in a loop, a page at a time."""
LONGEST_PLT_HEADER = 32
LONGEST_INSTRUCTION = 15
MAX_CACHED_INSTRUCTIONS = 200_000
KEPT_SYMBOLS = 4096
MOST_WITH_ALL_TABLES = 12
"""Bytes of code for each byte of .eh_frame. Files that describe all their functions have 5 to 10."""


class Code:
    """Addresses are the file's own, with their mode bits."""

    def __init__(self, module: Module, elf: Elf, decoder: Decoder) -> None:
        self.module = module
        self.elf = elf
        self.decoder = decoder
        self.arch = decoder.arch
        self._steps: dict[int, Steps] = {}
        self.symbol = lru_cache(KEPT_SYMBOLS)(self._symbol)
        self.callees = Callees(self)

    def steps(self, address: int) -> Steps:
        """Return the ways through an instruction, or the one way through a run of idle ones."""
        steps = self._steps.get(address)
        if steps is None:
            if len(self._steps) > MAX_CACHED_INSTRUCTIONS:
                self._steps.clear()
            end = self.decoder.past_idle(address)
            steps = self.decoder.decode(address) if end == address else go(end)
            is_plain = len(steps) == 1 and steps[0].flow != COMPUTED
            steps = self._steps[address] = steps if is_plain else self._refined(address, steps)
        return steps

    def resume(self, address: int) -> Steps:
        return self._refined(address, self.decoder.resume(address))

    def _refined(self, address: int, steps: Steps) -> Steps:
        for step in steps:
            if step.flow == COMPUTED and self.in_plt(address):
                (returning,) = self.decoder.returning()
                passed = self.decoder.resolver_arguments if address in self._plt_header else ()
                return (returning._replace(effects=(*passed, *returning.effects)),)
            if step.flow == COMPUTED and self.is_tail_call(step, address):
                (returning,) = self.decoder.returning()
                return (returning._replace(effects=(*step.effects, *returning.effects)),)
            if step.flow == GO and len(steps) > 1 and self._moves_sp(step.next, address):
                return tuple(way._replace(effects=(*way.effects, lose(self.arch.sp))) for way in steps)
        return steps

    def run_before(self, address: int) -> Iterator[tuple[int, Step]]:
        """Go back through the instructions before `address`, as far as a branch, if the decoder can."""
        while self.decoder.reads_backwards and (size := self._size_before(address)):
            steps = self.decoder.decode(address - size)
            if len(steps) != 1 or steps[0].flow != GO or steps[0].next != address:
                return
            address -= size
            yield address, steps[0]

    def _size_before(self, address: int) -> int | None:
        size = self.decoder.size
        fitting = [length for length in self.decoder.sizes if size(address - length) == length]
        if len(fitting) < 2:
            return fitting[0] if fitting else None
        last = self.decoder.last_before(address)
        return len(last) if last.stop == address else None

    def is_instruction(self, address: int) -> bool:
        """Whether one starts here, as far as the code before shows: not a constant, nor half of another."""
        decoder = self.decoder
        is_aligned = decoder.alignment(address) == 4 or decoder.is_in_step(address)
        return not decoder.is_data(address) and (is_aligned or decoder.is_data(address - 4))

    def run_from(self, address: int) -> Iterator[tuple[int, Step]]:
        """Go on through the instructions from `address`, as far as a branch."""
        while len(steps := self.decoder.decode(address)) == 1 and steps[0].flow == GO:
            if not 0 < steps[0].next - address <= LONGEST_INSTRUCTION:
                return
            yield address, steps[0]
            address = steps[0].next

    def is_tail_call(self, jump: Step, address: int) -> bool:
        """Whether a computed jump is seen to leave its function: it comes just after sp was raised."""
        effects = (effect for _, step in islice(self.run_before(address), 2) for effect in step.effects)
        return any(effect[:3] == (MOVE, self.arch.sp, self.arch.sp) and effect[3] > 0 for effect in effects)

    def _moves_sp(self, start: int, end: int, longest: int = LONGEST_PROBE_LOOP) -> bool:
        """Whether straight code leads from `start` to `end`, and changes sp."""
        if not 0 < end - start <= longest:
            return False
        sp = self.arch.sp
        state = State.initial(sp, ())
        for address, step in self.run_from(start):
            state.apply(step.effects, address)
            if step.next >= end:
                return step.next == end and state.registers[sp] != (sp, 0)
        return False

    @cached_property
    def bytes_per_table_byte(self) -> float:
        """Tells a file without tables from one that lacks them for a little start-up code or assembly."""
        table = self.elf.section(".eh_frame")
        return sum(segment.size for segment in self.elf.code_segments) / max(table.size if table else 0, 1)

    @cached_property
    def paths(self) -> list[Paths]:
        """Those of each segment, if this CPU's code can be skimmed."""
        skimmers = ((part, self.decoder.skimmer(self.elf.contents(part))) for part in self.elf.code_segments)
        return [Paths(self, segment, skimmer) for segment, skimmer in skimmers if skimmer]

    @cached_property
    def worth_skimming(self) -> list[Paths]:
        """Skimming takes 20 ms to set up, which a few functions without tables do not repay."""
        lacks_tables = self.bytes_per_table_byte > MOST_WITH_ALL_TABLES
        return [paths for paths in self.paths if paths.skimmer.has_records()] if lacks_tables else []

    @cached_property
    def _plts(self) -> list[range]:
        sections = filter(None, map(self.elf.section, self.decoder.stub_sections))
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

    def _symbol(self, address: int) -> Symbol | None:
        """Return the function around `address`, with addresses for its bounds."""
        address &= ~self.arch.mode_bits
        offset = self._offset(address)
        if offset is None or (symbol := self.module.symbol(offset)) is None:
            return None
        name, start, end, binding = symbol
        return Symbol(name, start + address - offset, end + address - offset, binding)

    def symbols(self, addresses: list[int]) -> list[Symbol | None]:
        """Return the function around each address, at far less cost. Only its name and size are meant."""
        if len(addresses) < FEWEST_FOR_NUMPY:
            return list(map(self.symbol, addresses))
        offsets, room = code_offsets(self.elf, unsigned(addresses))
        return pick(self.module.known_symbols, self.module.symbol_numbers(offsets) * (room > 0))

    def goes_on(self, step: Step) -> bool:
        """Whether a step leads to the instruction at its `next`."""
        return step.flow == GO or (step.flow == CALL and self.callees.may_return(step))

    def return_from(self, call: Step, state: State) -> None:
        """Forget what a call may have changed."""
        state.keep(self.decoder.kept_by(call))

    def ends_function(self, address: int) -> bool:
        """Whether a symbol ends just before `address`."""
        offset = self._offset((address & ~self.arch.mode_bits) - 1)
        function = None if offset is None else self.module.function(offset)
        return function is not None and function.end - 1 == offset

    def segment_at(self, address: int) -> Segment | None:
        for segment in self.elf.code_segments:
            if 0 <= address - segment.address < segment.size:
                return segment
        return None

    def _offset(self, address: int) -> int | None:
        segment = self.segment_at(address)
        return address - segment.address + segment.offset if segment else None

    def with_mode(self, pc: int) -> int | None:
        """Add to a sampled pc the mode bits that it lacks."""
        if not self.arch.mode_bits or pc & self.arch.mode_bits:
            return pc
        offset = None if self.in_plt(pc) else self._offset(pc)
        function = None if offset is None else self.module.function(offset)
        return pc | function.mode if function else self.decoder.with_mode(pc)

    def call_before(self, address: int) -> Step | None:
        """Return the call that returns to `address`."""
        for size in self.decoder.sizes:
            for step in self.decoder.decode(address - size):
                if step.flow == CALL and step.next == address:
                    return step
        return None
