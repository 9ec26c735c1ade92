"""Walking one sample with all its registers, each table frame through the backend's step.

This is the definition of a walk. The replaying drivers give the same stacks faster, and hand over
to this one whenever they meet something that they cannot decide.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from pyunwind.backends.base import Backend, Caller, FrameState, RegisterUnknown
from pyunwind.backends.python import apply
from pyunwind.rule import TABLE_METHODS, Place, Rule, StackEnds, Stop
from pyunwind.tables.expression import evaluate
from pyunwind.walk import tableless
from pyunwind.walk.locator import locate
from pyunwind.walk.plan import EXACT, UNMAPPED, Plan, Planner, arrival_after, least_rise, refusal
from pyunwind.walk.sites import HOW, HOW_SHIFT, NOWHERE, SITE_SHIFT, Sites

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.binary.mappings import Mappings
    from pyunwind.binary.module import Module
    from pyunwind.walk.jit import Chooser


class Trace(NamedTuple):
    """One walked stack, leaf first."""

    pcs: Sequence[int]
    """The pc, then return addresses."""
    nodes: Sequence[int]
    stop: Stop
    last_sp: int


def address_mask(arch: Arch, mappings: Mappings) -> int:
    return arch.address_mask(mappings.items[-1].end - 1 if mappings.items else 0)


def choose(chooser: Chooser, frame: FrameState, mappings: Mappings) -> Rule | None:
    """Let generated code's rule be picked by a look at the stack."""

    def value(place: Place) -> int | None:
        try:
            return int(evaluate(place, frame))
        except StackEnds:
            return None

    mask = address_mask(frame.arch, mappings)
    return chooser(value, lambda address: mappings.locate(address & mask) is not None)


class Stepper:
    def __init__(self, planner: Planner, backend: Backend, sites: Sites, max_depth: int) -> None:
        self._planner = planner
        self._backend = backend
        self._sites = sites
        self._max_depth = max_depth
        self._plans: dict[tuple[Module, int, int], tuple[Plan, int] | None] = {}

    def walk(self, mappings: Mappings, pc: int, frame: FrameState) -> Trace:
        arch = frame.arch
        mask = address_mask(arch, mappings)
        dump_end = frame.dump_start + len(frame.dump)
        plan, site = self._plan(mappings, pc, EXACT) or (UNMAPPED, NOWHERE)
        pcs, nodes = [], []
        exact, switched_stacks = True, False
        try:
            while True:
                pcs.append(pc)
                nodes.append(site << SITE_SHIFT | plan.back)
                if arch.pc is not None:
                    frame.registers[arch.pc] = pc
                rule, backend, caller = self._step(plan, site, exact, frame, mappings)
                nodes[-1] |= HOW[rule.method, backend] << HOW_SHIFT
                pc = caller.return_address & mask
                found = self._plan(mappings, pc, arrival_after(arch, rule, exact))
                if found is None:
                    raise StackEnds(refusal(rule, pc))
                sp = frame.registers[arch.sp]
                rise = caller.registers[arch.sp] - sp
                if rule.signal and rise <= 0 and not switched_stacks:
                    switched_stacks = True
                elif rise < least_rise(arch, rule, exact) or (
                    rise % arch.word_size and rule.method not in TABLE_METHODS
                ):
                    raise StackEnds(refusal(rule))
                if not exact and sp > dump_end:
                    raise StackEnds(Stop.DUMP_EXHAUSTED)
                if len(pcs) == self._max_depth:
                    raise StackEnds(Stop.DEPTH_LIMIT)
                (plan, site), exact = found, rule.signal
                frame = FrameState(arch, caller.registers, frame.dump, frame.dump_start)
                if not exact and arch.link is not None:
                    frame.registers.pop(arch.link, None)  # The call overwrote it.
        except StackEnds as end:
            return Trace(pcs, nodes, end.stop, frame.registers[arch.sp])

    def _plan(self, mappings: Mappings, address: int, arrival: int) -> tuple[Plan, int] | None:
        found = locate(mappings, address, arrival)
        if found is None:
            return None
        key = (*found, arrival)
        if key not in self._plans:
            plan = self._planner.plan(*key)
            self._plans[key] = plan and (plan, self._sites.add(key[0], max(key[1] - plan.back, 0)))
        return self._plans[key]

    def _step(
        self, plan: Plan, site: int, exact: bool, frame: FrameState, mappings: Mappings
    ) -> tuple[Rule, str, Caller]:
        way = plan.way
        if isinstance(way, Stop):
            raise StackEnds(way)
        rule = way if isinstance(way, Rule) else choose(way, frame, mappings)
        if rule is None:
            raise StackEnds(Stop.NO_UNWIND_INFO)
        if rule.return_address is None:
            raise StackEnds(Stop.COMPLETE)
        if plan.entry:
            try:
                if caller := self._backend.step(plan.entry, plan.address, frame):
                    return rule, self._backend.name, caller
                return rule, "python", apply(rule, frame)
            except RegisterUnknown:
                module = self._sites.modules[site]
                rule = tableless.rule_without_table(frame.arch, module, plan.address + plan.back, exact)
                if rule is None:
                    raise
        try:
            return rule, "python", apply(rule, frame)
        except StackEnds as end:
            raise StackEnds(end.stop if end.stop is Stop.DUMP_EXHAUSTED else refusal(rule)) from None
