"""Reading on from an address to a return: an epilogue says how to leave a frame.

All paths from one address leave the same frame, so one is enough. The danger is a call that never
returns, after which other code follows. Paths with fewer calls go first. Beyond a call, the link
register is unknown, and on x86 the stack is misaligned, so another function's return is not believed.
"""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING, NamedTuple

from pyunwind.arch.steps import CALL, COMPUTED, GO, RETURN, STORE, TARGET, Step, Steps
from pyunwind.tables.terms import Term, distance
from pyunwind.walk.inference.state import State, SymbolicCaller

if TYPE_CHECKING:
    from pyunwind.walk.inference.code import Code

MAX_INSTRUCTIONS = 4000
"""How many are read in one search."""
LONGEST_RUN = 30_000
"""Of instructions that share a search. x265 unrolls loops to more than one search may read."""

Calls = tuple[tuple[Term, int | None], ...]
"""For each call on a path, sp and the callee."""


class Path(NamedTuple):
    address: int
    state: State
    calls: Calls


def _is_quiet(step: Step, sp: int) -> bool:
    effects = step.effects
    return step.flow == GO and not (effects and any(one[0] == STORE or one[1] == sp for one in effects))


class ReturnFinder:
    def __init__(self, code: Code) -> None:
        self.code = code
        self.arch = code.arch
        self.preserved = code.decoder.preserved
        self._ahead: dict[int, tuple[SymbolicCaller | None, int]] = {}
        """By address: what was found from the end of its run, if that holds here, and the distance."""

    def _steps(self, address: int) -> Steps:
        return self.code.steps(address)

    def _first_steps(self, pc: int) -> Steps:
        return self.code.resume(pc)

    def from_pc(self, pc: int) -> SymbolicCaller | None:
        """Find the caller of a frame that was interrupted at `pc`."""
        steps = self._first_steps(pc)
        if steps != self._steps(pc):
            return self._search_from(pc, steps)
        caller, length = self._at_end_of_run(pc, steps)
        return caller or (self._search_from(pc, steps) if length else None)

    def _search_from(self, pc: int, steps: Steps) -> SymbolicCaller | None:
        start = Path(pc, State.initial(self.arch.sp, self.arch.perf_registers.values()), ())
        if len(steps) == 1 or not any(step.effects for step in steps):
            return self._search(start, steps)
        # Whether a conditional instruction will run is unknown, and an earlier one may have run with it.
        callers = [self._search(start._replace(state=start.state.copy()), (s,)) for s in steps]
        return SymbolicCaller.agreed(self.arch, callers)

    def _at_end_of_run(self, address: int, steps: Steps) -> tuple[SymbolicCaller | None, int]:
        """In unrolled code, hundreds of instructions leave the frame alone, and can share one search."""
        run: list[tuple[int, Step]] = []
        sp, ahead = self.arch.sp, self._ahead
        while address not in ahead and len(steps) == 1 and _is_quiet(steps[0], sp):
            if len(run) == 2 * LONGEST_RUN:
                ahead.update((at, (None, LONGEST_RUN)) for at, _ in run[:LONGEST_RUN])
                return None, LONGEST_RUN
            run.append((address, steps[0]))
            steps = self._steps(address := steps[0].next)
        if address not in ahead:
            ahead[address] = self._search_from(address, steps), 0
        caller, length = ahead[address]
        needed = {term[0] for term in caller.registers.values()} if caller and run else set()
        for address, step in reversed(run):
            length += 1
            if length > LONGEST_RUN or (step.effects and any(one[1] in needed for one in step.effects)):
                caller = None
            ahead[address] = caller, length
        return caller, length

    def from_call(self, call: Step) -> SymbolicCaller | None:
        """Find the caller of a frame that waits for `call` to return."""
        start = Path(call.next, State.initial(self.arch.sp, self.preserved), ())
        return self._search(start, (call._replace(effects=()),))

    def _search(self, start: Path, steps: tuple[Step, ...]) -> SymbolicCaller | None:
        paths: deque[Path] = deque()
        seen: set[int] = set()
        address, state, calls = start
        while len(seen) < MAX_INSTRUCTIONS:
            for step in steps:
                after = state if step is steps[-1] else state.copy()
                after.apply(step.effects, address)
                if step.flow == GO:
                    paths.appendleft(Path(step.next, after, calls))
                elif step.flow == RETURN:
                    if caller := self._checked(after, calls, address):
                        return caller
                elif step.flow == COMPUTED and (case := self.code.decoder.case_of_switch(address)):
                    paths.append(Path(case, after, calls))
                elif step.flow == CALL and self.code.callees.may_return(step):
                    self.code.return_from(step, after)
                    paths.append(Path(step.next, after, (*calls, (after.registers[after.sp], step.callee))))
            while paths and paths[0].address in seen:
                paths.popleft()
            if not paths:
                break
            address, state, calls = paths.popleft()
            seen.add(address)
            steps = self._steps(address)
            # Most instructions lead to just one other, which need not queue.
            while len(steps) == 1 and (step := steps[0]).flow == GO and step.next not in seen:
                if step.effects:
                    state.apply(step.effects, address)
                seen.add(address := step.next)
                if len(seen) >= MAX_INSTRUCTIONS:
                    return None
                steps = self._steps(address)
        return None

    def _callers_sp(self, state: State, address: int) -> Term:
        """Return sp after the return at `address`."""
        return state.registers[state.sp]

    def _checked(self, state: State, calls: Calls, address: int) -> SymbolicCaller | None:
        """Believe a return only if it takes down a frame: longjmp and a switch of stacks do not."""
        arch, registers = self.arch, state.registers
        sp, target = self._callers_sp(state, address), registers.get(TARGET)
        if target is None or min(sp[0], target[0]) < 0 or target[-1]:
            return None
        on_stack = (arch.sp, *arch.frame_registers)
        if len(sp) > 3 or (len(sp) > 2 and sp[0] not in on_stack):
            return None
        if len(target) > 2 and target[0] not in (sp[0], *on_stack):
            return None
        if (growth := distance(sp, (arch.sp, 0))) is not None and growth < 0:
            return None
        if not all(self._is_aligned(sp, *call) for call in calls):
            return None
        # Late in a prologue, a register may be stored by way of one base and reloaded by way of another.
        stored = {term[0]: slot[:-1] for slot, term in state.memory.items() if term and term[1:] == (0,)}

        def is_stale(term: Term, register: int | None) -> bool:
            return len(term) > 2 and register in stored and stored[register] != term[:-2]

        if any(is_stale(target, register) for register in (arch.link, *self.code.decoder.link_copies)):
            return None
        kept = {arch.sp: sp, TARGET: target}
        for register in self.preserved:
            term = registers.get(register)
            if term and term[0] >= 0 and (register == sp[0] or not is_stale(term, register)):
                kept[register] = term
        return SymbolicCaller(kept)

    def _is_aligned(self, callers_sp: Term, sp: Term, callee: int | None) -> bool:
        size = distance(callers_sp, sp)
        return (
            size is None or size % self.code.decoder.call_alignment == 0 or self.code.callees.is_plain(callee)
        )
