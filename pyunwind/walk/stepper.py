"""Walking one sample with all its registers, each table frame through the backend's step.

This is the definition of a walk. The replaying drivers give the same stacks faster, and hand over
to this one whenever they meet something that they cannot decide.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from pyunwind.backends.base import Backend, Caller, FrameState, RegisterUnknown
from pyunwind.backends.python import apply
from pyunwind.rule import TABLE_METHODS, Method, Rule, StackEnds, Stop
from pyunwind.tables.expression import loads_below
from pyunwind.walk.arrival import Arrival
from pyunwind.walk.endings import BLAMING_TABLES, Endings
from pyunwind.walk.inference import tableless
from pyunwind.walk.node import (
    NOWHERE,
    how_number,
    make_node,
    with_how,
)
from pyunwind.walk.plan import (
    LARGEST_SIGNAL_FRAME,
    UNMAPPED,
    Plan,
    Planner,
    arrival_after,
    least_rise,
    refusal,
)
from pyunwind.walk.regions import locate
from pyunwind.walk.sites import Sites

if TYPE_CHECKING:
    from pyunwind.binary.mappings import Mappings
    from pyunwind.binary.module import Module

_FOR_WANT_OF_MEMORY = (Stop.DUMP_EXHAUSTED, *BLAMING_TABLES)


class Trace(NamedTuple):
    """One walked stack, leaf first."""

    pcs: Sequence[int]
    """The pc, then return addresses."""
    nodes: Sequence[int]
    stop: Stop
    last_sp: int


Resume = Callable[["Mappings", int, FrameState, Arrival, int], Trace | None]
"""Goes on from a pc, its frame, its arrival and its depth to the end of the stack, if it can."""


class Visit(NamedTuple):
    """A frame that the walk has reached."""

    pc: int
    plan: Plan
    site: int
    arrival: Arrival
    frame: FrameState
    switched_stacks: bool = False
    """Whether a signal frame has led off an alternate stack, which can happen only once."""

    @property
    def is_on_other_stack(self) -> bool:
        """Whether a signal frame has led to one that is not in memory."""
        return self.switched_stacks and not self.frame.is_in_memory()


class Stepper:
    """Keeps each address's plan, but no rule: the backend reads the table at every step."""

    def __init__(
        self,
        planner: Planner,
        backend: Backend,
        sites: Sites,
        max_depth: int,
        apply: Callable[[Rule, FrameState], Caller] = apply,
        *,
        vector_length: int | None = None,
    ) -> None:
        """`vector_length`, in bits, is for samples that lack it."""
        self._apply, self._vector_length = apply, vector_length
        self.endings = Endings(planner.arch, sites)
        self._planner = planner
        self._backend = backend
        self._sites = sites
        self._max_depth = max_depth
        self._plans: dict[tuple[Module, int, Arrival], tuple[Plan, int] | None] = {}
        self.second_say = cache(self._read_instructions)

    def walk(
        self,
        mappings: Mappings,
        pc: int,
        leaf: FrameState,
        resume: Resume | None = None,
        steps: int = 0,
        sps: list[int] | None = None,
    ) -> Trace:
        """After so many `steps`, the rest is left to `resume`. Each stepped frame adds its sp to `sps`."""
        visit = self.start(mappings, pc, leaf)
        pcs, nodes, sp = [], [], leaf.arch.sp
        try:
            while True:
                pcs.append(visit.pc)
                if sps is not None:
                    sps.append(visit.frame.registers[sp])
                nodes.append(make_node(visit.site, back=visit.plan.back))
                how, caller = self.leave(visit, mappings)
                nodes[-1] = with_how(nodes[-1], how)
                if len(pcs) == self._max_depth:
                    raise StackEnds(Stop.DEPTH_LIMIT)
                visit = caller
                if (
                    resume
                    and len(pcs) == steps
                    and (rest := resume(mappings, visit.pc, visit.frame, visit.arrival, steps))
                ):
                    return rest._replace(pcs=[*pcs, *rest.pcs], nodes=[*nodes, *rest.nodes])
        except StackEnds as end:
            return Trace(pcs, nodes, end.stop, visit.frame.registers[sp])

    def start(self, mappings: Mappings, pc: int, leaf: FrameState) -> Visit:
        if (vector := leaf.arch.vector_length) and self._vector_length:
            leaf.registers.setdefault(vector.register, self._vector_length // vector.unit)
        plan, site = self._plan(mappings, pc, Arrival.EXACT) or (UNMAPPED, NOWHERE)
        return Visit(pc, plan, site, Arrival.EXACT, leaf)

    def final_stop(self, stop: Stop, site: int, *, is_leaf: bool = False) -> Stop:
        """Return why a stack really ends at `site`, where a step failed with `stop`."""
        return self.endings.final_stop(stop, site, is_leaf=is_leaf)

    def is_new_thread(self, site: int, frame: FrameState) -> bool:
        return frame.registers.get(frame.arch.result_register) == 0 and self.endings.is_after_clone(site)

    def _plan(self, mappings: Mappings, address: int, arrival: Arrival) -> tuple[Plan, int] | None:
        found = locate(mappings, address, arrival)
        if found is None:
            return None
        key = (*found, arrival)
        if key not in self._plans:
            plan = self._planner.plan(*key)
            self._plans[key] = plan and (plan, self._sites.add(key[0], max(key[1] - plan.back, 0)))
        return self._plans[key]

    def leave(self, visit: Visit, mappings: Mappings) -> tuple[int, Visit]:
        """Return how the caller was found, and the caller. Raises StackEnds."""
        try:
            return self._step(visit, mappings)
        except StackEnds as end:
            if visit.is_on_other_stack and end.stop in _FOR_WANT_OF_MEMORY:
                raise StackEnds(Stop.SIGNAL_STACK) from None
            raise

    def _step(self, visit: Visit, mappings: Mappings) -> tuple[int, Visit]:
        pc, (back, way, entry, address), site, arrival, frame, _ = visit
        exact = arrival == Arrival.EXACT
        if frame.arch.pc is not None:
            frame.registers[frame.arch.pc] = pc
        if exact and self.is_new_thread(site, frame):
            raise StackEnds(Stop.COMPLETE)
        if isinstance(way, Stop):
            raise StackEnds(way)
        if entry is None or not isinstance(way, Rule):
            return self._without_table(
                way if isinstance(way, Rule) else way.rule_for(pc, frame, mappings), visit, mappings
            )
        if way.return_address is None:
            raise StackEnds(Stop.COMPLETE)
        try:
            caller = self._backend.step(entry, address, frame)
            how = how_number(way.method, self._backend.name if caller else "python")
            return how, self._checked(way, caller or self._apply(way, frame), visit, mappings)
        except StackEnds as end:
            # Hand-written assembly often has a table that is true only at its first instruction.
            may_be_false = exact and end.stop is not Stop.DUMP_EXHAUSTED and not visit.is_on_other_stack
            if isinstance(end, RegisterUnknown) or may_be_false:
                rule = self.second_say(way.method, site, back, exact)
                try:
                    return self._without_table(rule, visit, mappings)
                except StackEnds as second_end:
                    if second_end.stop is Stop.DUMP_EXHAUSTED:
                        raise
            if isinstance(end, RegisterUnknown) and _lacks_vector_length(way, frame):
                raise StackEnds(Stop.VECTOR_LENGTH_UNKNOWN) from None
            if exact and _lacks_red_zone(way, frame):
                raise StackEnds(Stop.RED_ZONE) from None
            raise

    def _read_instructions(self, method: Method, site: int, back: int, exact: bool) -> Rule | None:
        """Return what they show where a table's rule has failed."""
        module, offset = self._sites[site]
        if (address := module.elf.code_address(offset) if module.elf else None) is None:
            return None
        place = self._planner.arch, module, address + back
        rule = tableless.signal_trampoline(*place)
        # Go's assembler has worked its table out from the instructions.
        return rule if rule or method is Method.GO_TABLE else tableless.rule_without_table(*place, exact)

    def _without_table(self, rule: Rule | None, visit: Visit, mappings: Mappings) -> tuple[int, Visit]:
        if rule is None:
            raise StackEnds(Stop.NO_UNWIND_INFO)
        if rule.return_address is None:
            raise StackEnds(Stop.COMPLETE)
        try:
            caller = self._apply(rule, visit.frame)
        except StackEnds as end:
            raise StackEnds(end.stop if end.stop is Stop.DUMP_EXHAUSTED else refusal(rule)) from None
        return how_number(rule.method, "python"), self._checked(rule, caller, visit, mappings)

    def _checked(self, rule: Rule, caller: Caller, visit: Visit, mappings: Mappings) -> Visit:
        """Believe a caller only in executable memory, and further up the stack."""
        frame, arch, exact = visit.frame, visit.frame.arch, visit.arrival == Arrival.EXACT
        pc = caller.return_address & arch.address_mask(mappings.end)
        arrival = arrival_after(arch, rule, exact)
        found = self._plan(mappings, pc, arrival)
        if found is None:
            # A vector length that was given may be wrong, and then a zero is no root.
            raise StackEnds(refusal(rule, None if self._vector_length else pc))
        sp = frame.registers[arch.sp]
        rise = caller.registers[arch.sp] - sp
        switches = rule.signal and not 0 < rise <= LARGEST_SIGNAL_FRAME and not visit.switched_stacks
        misaligned = rise % arch.word_size and rule.method not in TABLE_METHODS
        if not switches and (rise < least_rise(arch, rule, exact) or misaligned):
            raise StackEnds(refusal(rule))
        if not exact and frame.is_past_memory():
            raise StackEnds(Stop.DUMP_EXHAUSTED)
        if not rule.signal and arch.link is not None:
            caller.registers.pop(arch.link, None)  # The call overwrote it.
        if (vector := arch.vector_length) and vector.register in frame.registers:
            caller.registers.setdefault(vector.register, frame.registers[vector.register])
        state = frame.with_registers(caller.registers)
        return Visit(pc, *found, arrival, state, switches or visit.switched_stacks)


def _lacks_red_zone(rule: Rule, frame: FrameState) -> bool:
    sp = frame.arch.sp
    return (
        loads_below(rule.cfa, sp) and not frame.with_registers({sp: frame.registers[sp] - 1}).is_in_memory()
    )


def _lacks_vector_length(rule: Rule, frame: FrameState) -> bool:
    """Whether that is the one register without which the rule fails."""
    vector = frame.arch.vector_length
    if vector is None or vector.register in frame.registers:
        return False
    try:
        apply(rule, frame.with_registers(frame.registers | {vector.register: 0}))
    except StackEnds as end:
        return not isinstance(end, RegisterUnknown)
    return True
