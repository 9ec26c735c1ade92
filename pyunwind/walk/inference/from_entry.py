"""Reading a function from its entry: at each instruction, what holds on every path that leads there."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from heapq import heappop, heappush
from itertools import islice
from typing import TYPE_CHECKING

from pyunwind.arch.steps import CALL, COMPUTED, RETURN, TARGET, Step
from pyunwind.tables.terms import Term, distance
from pyunwind.walk.inference.blocks import Block, blocks_of
from pyunwind.walk.inference.state import State, SymbolicCaller

if TYPE_CHECKING:
    from pyunwind.walk.inference.code import Code

MAX_VISITS = 30_000
"""How many instructions are read for one function, counting those read again."""
LONGEST_OPENING = 3
"""In instructions: a landing pad, the push of the frame pointer, and its new value."""
RECORD_SIZE = 16
"""How far above its saved value a frame pointer may point."""


class FunctionFrames:
    """Keeps the state at the top of each block, and reads on from there when asked."""

    def __init__(self, code: Code, entry: int, end: int) -> None:
        self.code = code
        self.arch = arch = code.arch
        self.preserved = code.decoder.preserved
        start = State.initial(arch.sp, (*self.preserved, *filter(None, [arch.link])))
        returned = start.copy()
        returned.apply(code.decoder.returning()[0].effects, entry)
        self.callers_sp, self.target = returned.registers[arch.sp], returned.registers[TARGET]
        if len(self.target) > 2:
            start.memory[self.target[:-1]] = self.target
        self._states = {entry: start}
        self._tops: dict[int, int] = {}
        """For each instruction, the address of its block."""
        self.calls: dict[int, tuple[State, int | None]] = {}
        """By return address: the state in which it returns, and the callee."""
        self.extent = range(entry, end)
        self._dispatches: dict[int, State] = {}
        """By address, the state at each computed jump."""
        blocks = blocks_of(code, entry, end, MAX_VISITS, self._goes_on)
        if blocks and self._read(blocks) and self._is_function(blocks):
            self._tops = {at: top for top, block in blocks.items() for at, _ in block.instructions}
        else:
            self._states, self.calls, self._dispatches = {}, {}, {}

    def __len__(self) -> int:
        return len(self._tops)

    @property
    def _is_whole(self) -> bool:
        """Whether all code that may move sp has been read. Where calls push, a frame pointer has a record."""
        return self.arch.pushes_return_address or not self._dispatches

    def _goes_on(self, step: Step) -> bool:
        return self.code.goes_on(step)

    def reaches(self, address: int) -> bool:
        return address in self._tops

    @cached_property
    def opens_with_record(self) -> bool:
        """Whether its first instructions set up a frame pointer, which shows that it was called."""
        opening = islice(self.code.run_from(self.extent.start), LONGEST_OPENING)
        ends = [step.next for _, step in opening if self.reaches(step.next)]
        states = (state for end in ends for state in self._through(self._tops[end], end))
        return any(self._record(state) is not None for state in states)

    def at_join(self, address: int) -> SymbolicCaller | None:
        """Like `at_pc`, but only at the top of a block, where it costs little."""
        return self._caller(self._states[address]) if address in self._states else None

    @cached_property
    def at_dispatch(self) -> SymbolicCaller | None:
        """The frame at all of the function's computed jumps, if it is built: they are no tail calls."""
        caller = SymbolicCaller.agreed(
            self.arch, [self._caller(state) for state in self._dispatches.values()]
        )
        return caller if caller and len(caller.registers[TARGET]) > 2 else None

    def _is_function(self, blocks: dict[int, Block]) -> bool:
        """A symbol may name a piece of one (f.cold), which is entered with the frame already built."""
        calls = self.calls.values()
        if any(self._record(state) is not None for state, _ in calls):
            return True
        # Where paths disagree on sp, a callee may have popped its arguments, or may never return.
        states = (
            state for top, block in blocks.items() for state in self._through(top, block.instructions[-1][0])
        )
        if self.arch.pushes_return_address and any(state.registers[state.sp][0] < 0 for state in states):
            return False
        return all(self._is_aligned(state) or self.code.callees.is_plain(callee) for state, callee in calls)

    def _read(self, blocks: dict[int, Block]) -> bool:
        tops = list(blocks)
        ranks = {top: rank for rank, top in enumerate(tops)}
        waiting, queued, visits = [0], {tops[0]}, 0
        while waiting and visits < MAX_VISITS:
            top = tops[heappop(waiting)]
            queued.remove(top)
            (*straight, (last, steps)), successors = blocks[top]
            visits += len(straight) + 1
            before = self._states[top].copy()
            for address, (step,) in straight:
                before.apply(step.effects, address)
            for step in steps:
                state = before if step is steps[-1] else before.copy()
                state.apply(step.effects, last)
                if step.flow == RETURN and not self._can_return(state):
                    return False
                if step.flow == COMPUTED:
                    self._dispatches[last] = state
                if step.flow == CALL:
                    state.keep(self.preserved)
                    self.calls[step.next] = state.copy(), step.callee
                    self.code.return_from(step, state)
                if step.next in successors and self._goes_on(step):
                    known = self._states.setdefault(step.next, state)
                    if (known is state or known.merge(state, step.next)) and step.next not in queued:
                        queued.add(step.next)
                        heappush(waiting, ranks[step.next])
        return not waiting

    def _through(self, address: int, last: int) -> Iterator[State]:
        """Yield one state as it changes, from the top of a block to its instruction at `last`."""
        state = self._states[address].copy()
        yield state
        while address != last:
            (step,) = self.code.steps(address)
            state.apply(step.effects, address)
            address = step.next
            yield state

    def _can_return(self, state: State) -> bool:
        excess = distance(state.registers[state.sp], self.callers_sp) or 0
        # Some code moves its return address up the stack, to pop its arguments.
        moved = excess > 0 and self.arch.pushes_return_address and state.registers.get(TARGET) == self.target
        return excess == 0 or moved

    def _is_aligned(self, state: State) -> bool:
        return (
            distance(self.callers_sp, state.registers[state.sp]) or 0
        ) % self.code.decoder.call_alignment == 0

    def at_pc(self, pc: int) -> SymbolicCaller | None:
        if pc not in self._tops:
            return None
        *_, state = self._through(self._tops[pc], pc)
        return self._caller(state)

    def at_return_address(self, address: int) -> SymbolicCaller | None:
        if address in self.calls:
            return self._caller(self.calls[address][0])
        # Only a computed jump or an exception leads here. Any call needs the frame that the others have.
        callers = [self._caller(state) for state, _ in self.calls.values()]
        if callers and (first := callers[0]) and callers.count(first) == len(callers):
            return first if first.registers[self.arch.sp][0] in self.arch.frame_registers else None
        return None

    def _record(self, state: State) -> int | None:
        """Return the frame pointer, if the function has saved the caller's and set up its own."""
        for register in self.arch.frame_registers:
            slot = self._slot(state, (register, 0), register)
            if slot and -RECORD_SIZE <= slot[1] <= 0:
                return register
        return None

    def _slot(self, state: State, value: Term, base: int) -> Term | None:
        """Find the word on the stack that holds `value`, as a term about `base`."""
        origin, sp = state.registers.get(base), state.registers[state.sp]
        for slot in (slot for slot, held in state.memory.items() if held == value):
            offset = distance(slot, origin)
            if offset is not None and (distance(slot, sp) or 0) >= 0:
                return base, offset, 0
        return None

    def _caller(self, state: State) -> SymbolicCaller | None:
        # The frame pointer goes first: some callees pop their arguments, which leaves sp in doubt.
        base = self._record(state)
        if base is None:
            # Code that was not read may call alloca. A register that still points into the frame is safe.
            is_sp_in_doubt = state.registers[state.sp][0] < 0 or not self._is_whole
            bases = (r for r in self.arch.frame_registers if is_sp_in_doubt)
            base = next((r for r in bases if distance(self.callers_sp, state.registers.get(r))), state.sp)
        size = distance(self.callers_sp, state.registers.get(base))
        registers: dict[int, Term] = {} if size is None else {state.sp: (base, size)}
        for register, value in ((TARGET, self.target), *((r, (r, 0)) for r in self.preserved)):
            holders = ((r, 0) for r in (value[0], *state.registers) if state.registers.get(r) == value)
            if term := self._slot(state, value, base) or next(holders, None):
                registers[register] = term
        return self._completed(registers, base)

    def _completed(self, registers: dict[int, Term], base: int) -> SymbolicCaller | None:
        """Make a caller of the registers that were found, in terms of `base`, if they are enough."""
        return SymbolicCaller(registers) if self.arch.sp in registers and TARGET in registers else None
