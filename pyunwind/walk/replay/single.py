"""Replaying rules over one sample."""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.backends.base import STACK_REACH, FrameState
from pyunwind.backends.python import apply
from pyunwind.columnar.byte_order import STRUCT_ORDER
from pyunwind.rule import STOPS, Rule, StackEnds, Stop
from pyunwind.walk.arrival import ARRIVALS, Arrival
from pyunwind.walk.node import (
    NOWHERE,
    rule_of,
)
from pyunwind.walk.plan import LARGEST_SIGNAL_FRAME
from pyunwind.walk.replay.rulebook import CHOSEN, LOST, ON_REGISTER, ON_SP, UNCHANGED, UNDECIDED, WALK_AGAIN
from pyunwind.walk.stepper import Trace

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.binary.mappings import Mappings
    from pyunwind.walk.replay.locator import Locator
    from pyunwind.walk.replay.rulebook import Rulebook


class SingleReplay:
    """Remembers the nodes of the mappings that it was last given."""

    def __init__(self, arch: Arch, rulebook: Rulebook, locator: Locator, max_depth: int) -> None:
        self._arch = arch
        self._rulebook = rulebook
        self._locator = locator
        self._max_depth = max_depth
        self._read = struct.Struct(STRUCT_ORDER[arch.byte_order] + "IQ"[arch.word_size // 8]).unpack_from
        self._mappings: Mappings | None = None

    def walk(
        self, mappings: Mappings, pc: int, leaf: FrameState, arrival: Arrival = Arrival.EXACT, depth: int = 0
    ) -> Trace | None:
        """Return None if the sample needs a walk with all registers. `leaf` may be the frame at a `depth`."""
        arch, rulebook, read = self._arch, self._rulebook, self._read
        if mappings is not self._mappings:
            self._mappings, self._mask = mappings, arch.address_mask(mappings.end)
            self._nodes: list[dict[int, int]] = [{} for _ in range(ARRIVALS)]
        known, shapes, followed, word_size = (
            self._nodes,
            rulebook.shapes,
            arch.frame_registers,
            arch.word_size,
        )
        dump, start = leaf.dump, leaf.dump_start
        last_word = len(dump) - word_size
        sp = leaf.registers[arch.sp] - start
        if not 0 <= sp <= len(dump):  # A signal frame has led to another stack.
            return None
        registers = {number: leaf.registers[number] for number in followed if number in leaf.registers}
        interrupted: dict[int, int] | None = leaf.registers if arrival == Arrival.EXACT else None

        node = known[arrival].get(pc) or self._learn(mappings, pc, arrival)
        pcs, nodes, room = [pc], [node], self._max_depth - depth
        while True:
            if shapes[rule := rule_of(node)].kind == CHOSEN:
                from pyunwind.walk.runtimes.clues import Clues

                clues = Clues.of_frame(
                    pc, leaf.with_registers(interrupted or registers | {arch.sp: sp + start}), mappings
                )
                nodes[-1] = rulebook.settle(np.array([node]), clues, exact=interrupted is not None).item()
                rule = rule_of(nodes[-1])
            kind, base, top, return_at, least_rise, arrival, stop, if_zero, if_refused, slots = shapes[rule]
            if stop != UNDECIDED:
                break
            if kind in (ON_SP, ON_REGISTER):
                top += sp if kind == ON_SP else registers.get(followed[base], LOST) - start
                return_at += top
                if return_at < sp or return_at > last_word + STACK_REACH:
                    return None
                if return_at > last_word:
                    if leaf.with_registers({arch.sp: start + return_at}).is_in_memory():
                        return None  # A user's function can read more than the dump has.
                    stop = STOPS.index(Stop.DUMP_EXHAUSTED)
                    break
                (pc,) = read(dump, return_at)
                for number, slot in zip(followed, slots):  # noqa: B905
                    if slot != UNCHANGED:
                        slot += top
                        if sp <= slot <= last_word:
                            (registers[number],) = read(dump, slot)
                        elif slot >= sp or arch.saves_below_sp:
                            registers.pop(number, None)
                interrupted = None
            else:
                way = rulebook.ways[rule]
                assert isinstance(way, Rule)
                stepped = self._apply(way, pc, sp + start, interrupted or registers, leaf)
                if stepped is None or (interrupted is None and sp > last_word):
                    return None
                pc, caller = stepped
                top = caller[arch.sp] - start
                if way.signal and top - sp > LARGEST_SIGNAL_FRAME:
                    return None
                registers = {number: caller[number] for number in followed if number in caller}
                interrupted = caller if way.signal else None
            if top - sp < least_rise or (top - sp) % word_size:
                return None
            pc &= self._mask
            node = known[arrival].get(pc) or self._learn(mappings, pc, arrival)
            if node == NOWHERE:
                stop = if_refused if pc else if_zero
                break
            if len(pcs) == room:
                stop = STOPS.index(Stop.DEPTH_LIMIT)
                break
            pcs.append(pc)
            nodes.append(node)
            sp = top
        return None if stop == WALK_AGAIN else Trace(pcs, nodes, STOPS[stop], sp + start)

    def _apply(
        self, rule: Rule, pc: int, sp: int, known: dict[int, int], leaf: FrameState
    ) -> tuple[int, dict[int, int]] | None:
        arch = self._arch
        registers = known | {arch.sp: sp}
        if arch.pc is not None:
            registers[arch.pc] = pc
        try:
            return apply(rule, leaf.with_registers(registers))
        except StackEnds:
            return None

    def _learn(self, mappings: Mappings, address: int, arrival: Arrival) -> int:
        node = self._locator.node(mappings, address, arrival)
        if node != NOWHERE:
            self._nodes[arrival][address] = node
        return node
