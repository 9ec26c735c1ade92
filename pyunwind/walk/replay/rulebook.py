"""The distinct rules met so far, numbered, and reduced to the few integers that replay needs."""

from __future__ import annotations

from collections.abc import Hashable
from itertools import repeat
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from pyunwind.backends.base import STACK_REACH, Backend
from pyunwind.columnar.arrays import pick
from pyunwind.columnar.ranking import in_use
from pyunwind.rule import CFA, STOPS, TABLE_METHODS, Place, Rule, Stop, Value
from pyunwind.tables.expression import is_straight
from pyunwind.walk.arrival import ARRIVALS, Arrival
from pyunwind.walk.bulk import Bulk
from pyunwind.walk.inference.system_calls import AfterTrampoline
from pyunwind.walk.inference.tableless import saved_through_itself
from pyunwind.walk.node import (
    LAST_RULE,
    NOWHERE,
    back_of,
    how_number,
    make_node,
    rule_of,
    site_of,
    with_back,
    with_site,
)
from pyunwind.walk.plan import Plan, Planner, arrival_after, least_rise, refusal
from pyunwind.walk.sites import Sites

if TYPE_CHECKING:
    from pyunwind.binary.module import Module
    from pyunwind.columnar.arrays import Ints
    from pyunwind.walk.plan import Way
    from pyunwind.walk.runtimes.choosing import Chooser
    from pyunwind.walk.runtimes.clues import Clues

# The kinds of shape. `top` is the caller's sp. Each has a bit, so that a set of them is one number.
ON_SP = 0  # top = sp + offset, return address at top + offset
IN_LINK = 1  # top = sp + offset, return address in the link register
ON_REGISTER = 2  # top = frame register + offset, return address at top + offset
COMPUTED = 4  # any other rule without branches: realigned frames, signal frames, the PLT
CHOSEN = 8  # the rule depends on what is on the stack

LOST = 1 << 60
"""As a slot's offset: past every dump, so that reading the register fails."""
UNCHANGED = -LOST
"""As a slot's offset: below sp, where a slot means that the register still holds its value."""
WALK_AGAIN = len(STOPS)
"""As a stop: only a walk with all registers can tell."""
UNDECIDED = WALK_AGAIN + 1
_NO_CALLER = -1


class Shape(NamedTuple):
    """A rule as replay sees it. The defaults end a stack."""

    kind: int = ON_SP
    base: int = 0
    """With ON_REGISTER, an index into `Arch.frame_registers`."""
    top: int = 0
    return_slot: int = LOST
    least_rise: int = 1
    arrival: Arrival = Arrival.EXACT
    stop: int = UNDECIDED
    """Why every stack ends here, if it does."""
    if_zero: int = WALK_AGAIN
    if_refused: int = WALK_AGAIN
    slots: tuple[int, ...] = ()
    """Where each frame register is saved."""


class Shapes(NamedTuple):
    """`Shape`, with an array per field."""

    kind: Ints
    base: Ints
    top: Ints
    return_slot: Ints
    least_rise: Ints
    arrival: Ints
    stop: Ints
    if_zero: Ints
    if_refused: Ints
    slots: Ints


class Rulebook:
    """Makes nodes, and keeps the shape of each rule that they refer to."""

    def __init__(self, planner: Planner, backend: Backend, sites: Sites) -> None:
        self._planner, self._bulk = planner, Bulk(planner)
        self._arch = planner.arch
        self._backend = backend
        self._sites = sites
        self.ways: list[Way] = []
        self.shapes: list[Shape] = []
        self.has_choosers = False
        self._bits: dict[tuple[Way, bool], int] = {}
        self._told: dict[Way, Way] = {}
        self._row_bits: list[dict[Hashable, int]] = [{} for _ in range(ARRIVALS)]
        self._ending = Shape(slots=(UNCHANGED,) * len(self._arch.frame_registers))
        self._table = np.zeros((len(Shape._fields) - 1 + len(self._ending.slots), 0), np.int64)
        self._filled = 0
        self.bits(Stop.NO_UNWIND_INFO, exact=True)  # Rule 0, of the node NOWHERE.

    def node(self, module: Module, offset: int, arrival: Arrival) -> int:
        """Make the node for an address."""
        fields = self._fields(module, offset, arrival)
        if fields == _NO_CALLER:
            return NOWHERE
        return with_site(fields, self._sites.add(module, max(offset - back_of(fields), 0)))

    def nodes(self, module: Module, offsets: Ints, arrival: Arrival) -> Ints:
        """Make the nodes for many ascending addresses, with one plan for all those that one row decides."""
        fields, unsigned = np.zeros(len(offsets), np.int64), offsets.view(np.uint64)
        decided, rows, stand_ins = self._bulk.likeness(module, offsets, arrival)
        if rows:
            bits = self._row_fields(module, own := offsets.take(decided), rows, arrival)
            fields[decided] = with_back(bits, arrival.step_back(self._arch, own)) * (bits != 0)
        if len(others := (fields == 0).nonzero()[0]):
            alike = stand_ins.take(others).view(np.uint64).tolist()
            planned = {at: self._fields(module, at, arrival) for at in dict.fromkeys(alike)}
            fields[others] = list(map(planned.__getitem__, alike))
        nodes, kept = np.full(len(offsets), NOWHERE), (fields != _NO_CALLER).nonzero()[0]
        fields, unsigned = fields.take(kept), unsigned.take(kept)
        instructions = unsigned - np.minimum(back_of(fields).view(np.uint64), unsigned)
        nodes[kept] = with_site(fields, self._sites.add_many(module, instructions))
        return nodes

    def _fields(self, module: Module, offset: int, arrival: Arrival) -> int:
        """Return all of a node but its site."""
        plan = self._planner.plan(module, offset, arrival)
        return (
            _NO_CALLER
            if plan is None
            else with_back(self._bits_for(plan, arrival == Arrival.EXACT), plan.back)
        )

    def _row_fields(self, module: Module, offsets: Ints, rows: list[Hashable], arrival: Arrival) -> Ints:
        """Return `bits` for each row, or 0 if its addresses need plans of their own."""
        known = self._row_bits[arrival]
        bits = np.fromiter(map(known.get, rows, repeat(-1)), np.int64, len(rows))
        for index in (bits < 0).nonzero()[0].tolist():
            if isinstance(row := rows[index], Rule):
                known[row] = self.bits(row, arrival == Arrival.EXACT)
            elif row not in known:
                plan = self._planner.plan(module, offsets.item(index), arrival)
                rule = plan.way if plan and plan.entry and isinstance(plan.way, Rule) else None
                ordinary = rule and not rule.signal
                if rule and arrival == Arrival.EXACT and saved_through_itself(self._arch, rule) is not None:
                    ordinary = False
                known[row] = self._bits_for(plan, arrival == Arrival.EXACT) if plan and ordinary else 0
            bits[index] = known[row]
        return bits

    def _bits_for(self, plan: Plan, exact: bool) -> int:
        _, way, entry, address = plan
        if entry is None:
            return self.bits(way, exact)
        told = self._told.get(way)
        if told is None:  # The backend is asked once for all rows that are equal.
            told = self._told[way] = self._backend.rule(entry, address) or way
        return self.bits(told, exact)

    def bits(self, way: Way, exact: bool) -> int:
        """Return the rule and how fields of a node."""
        bits = self._bits.get((way, exact))
        if bits is None:
            how = how_number(way.method, way.backend) if isinstance(way, Rule) else 0
            bits = self._bits[way, exact] = make_node(rule=min(len(self.ways), LAST_RULE), how=how)
            self.shapes.append(self._shape(way, exact) if len(self.ways) < LAST_RULE else self._again())
            self.ways.append(way)
        return bits

    def settle(self, nodes: Ints, clues: Clues, exact: bool) -> Ints:
        """Replace rules of the kind CHOSEN by those that the frames' stacks call for."""
        from pyunwind.walk.runtimes.choosing import choose
        from pyunwind.walk.runtimes.phases import phases_of

        rules = in_use(own := rule_of(nodes), len(self.ways))
        chooser = rules.searchsorted(own)
        phase = choose(cast("list[Chooser]", pick(self.ways, rules)), chooser, clues)
        phases, bits = phases_of(self._arch), np.bincount(phase)
        for number in bits.nonzero()[0].tolist():
            bits[number] = self.bits(phases[number] or Stop.NO_UNWIND_INFO, exact)
        return with_back(with_site(bits.take(phase), site_of(nodes)), back_of(nodes))

    def columns(self) -> Shapes:
        count = len(self.shapes)
        if self._filled < count:
            if count > self._table.shape[1]:
                grown = np.zeros((len(self._table), 4 * count), np.int64)
                grown[:, : self._filled] = self._table[:, : self._filled]
                self._table = grown
            rows = [shape[:-1] + shape.slots for shape in self.shapes[self._filled :]]
            self._table.T[self._filled : count] = rows
            self._filled = count
            fixed = len(Shape._fields) - 1
            self._columns = Shapes._make((*self._table[:fixed], self._table[fixed:]))
        return self._columns

    def _again(self) -> Shape:
        return self._ending._replace(stop=WALK_AGAIN)

    def _shape(self, way: Way, exact: bool) -> Shape:
        if isinstance(way, Stop):
            return self._ending._replace(stop=STOPS.index(way))
        if isinstance(way, AfterTrampoline):
            return self._again()
        if not isinstance(way, Rule):
            self.has_choosers = True
            return self._again()._replace(kind=CHOSEN, least_rise=int(not exact))
        if way.return_address is None:
            return self._shape(Stop.COMPLETE, exact)
        arch, cfa, saved = self._arch, way.cfa, dict(way.saved)
        if arch.vector_length and arch.vector_length.register in saved:  # Replay takes it for a constant.
            return self._again()
        rise = least_rise(arch, way, exact)
        return_slot = self._slot(way.return_address)
        kind, base, top = COMPUTED, 0, 0
        plain = not way.signal and arch.sp not in saved
        if plain and isinstance(cfa, Place) and not cfa.load and abs(cfa.offset) < STACK_REACH:
            top = cfa.offset - arch.cfa_bias
            if cfa.base in arch.frame_registers and return_slot != LOST:
                kind, base = ON_REGISTER, arch.frame_registers.index(cfa.base)
            elif cfa.base == arch.sp and top >= rise and top % arch.word_size == 0:
                if return_slot != LOST and top + return_slot >= 0:
                    kind = ON_SP
                elif exact and arch.link is not None and way.return_address == Place(arch.link):
                    kind = IN_LINK
        if kind == COMPUTED and not all(
            is_straight(v) for v in (cfa, way.return_address, *saved.values()) if v
        ):
            return self._again()
        unlisted = UNCHANGED if way.keeps_others else LOST
        slots = tuple([self._slot(saved[n], n) if n in saved else unlisted for n in arch.frame_registers])
        if_zero, if_refused = STOPS.index(refusal(way, 0)), STOPS.index(refusal(way))
        if exact and way.method in TABLE_METHODS:
            if_zero = if_refused = WALK_AGAIN  # The instructions get a second say.
        arrival = arrival_after(arch, way, exact)
        return Shape(kind, base, top, return_slot, rise, arrival, UNDECIDED, if_zero, if_refused, slots)

    def _slot(self, value: Value | None, register: int | None = None) -> int:
        """Return how far from the caller's sp a value is stored, if it is so simple."""
        if value == (register, 0, False):
            return UNCHANGED
        if isinstance(value, Place) and value.base == CFA and value.load and abs(value.offset) < STACK_REACH:
            return value.offset + self._arch.cfa_bias
        return LOST
