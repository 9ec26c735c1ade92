"""Replaying rules over one sample."""

from __future__ import annotations

import struct
from functools import cache, partial
from typing import TYPE_CHECKING, Any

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


_PLAIN_KINDS = frozenset({ON_SP, ON_REGISTER})
_Saves = list[tuple[int, int]]
"""The frame registers that a rule changes, each with its slot."""
_Known = tuple[int, tuple[Any, ...], _Saves]
"""A node, with its shape."""


class SingleReplay:
    """Remembers the nodes of the mappings that it was last given."""

    def __init__(self, arch: Arch, rulebook: Rulebook, locator: Locator, max_depth: int) -> None:
        self._arch = arch
        self._rulebook = rulebook
        self._locator = locator
        self._max_depth = max_depth
        self._read = struct.Struct(STRUCT_ORDER[arch.byte_order] + "IQ"[arch.word_size // 8]).unpack_from
        self._unpacked = cache(partial(_unpacked, rulebook, arch.frame_registers))
        self._mappings: Mappings | None = None

    def walk(
        self, mappings: Mappings, pc: int, leaf: FrameState, arrival: Arrival = Arrival.EXACT, depth: int = 0
    ) -> Trace | None:
        """Return None if the sample needs a walk with all registers. `leaf` may be the frame at a `depth`."""
        arch, rulebook, read = self._arch, self._rulebook, self._read
        if mappings is not self._mappings:
            self._mappings, self._mask = mappings, arch.address_mask(mappings.end)
            self._known: list[dict[int, _Known]] = [{} for _ in range(ARRIVALS)]
        known, mask, followed, word_size = self._known, self._mask, arch.frame_registers, arch.word_size
        dump, start = leaf.dump, leaf.dump_start
        last_word = len(dump) - word_size
        sp = leaf.registers[arch.sp] - start
        if not 0 <= sp <= len(dump):  # A signal frame has led to another stack.
            return None
        registers = {number: leaf.registers[number] for number in followed if number in leaf.registers}
        interrupted: dict[int, int] | None = leaf.registers if arrival == Arrival.EXACT else None

        node, shape, saves = known[arrival].get(pc) or self._learn(mappings, pc, arrival)
        pcs, nodes, room = [pc], [node], self._max_depth - depth
        while True:
            kind, base, top, return_at, least_rise, arrival, stop, if_zero, if_refused, _ = shape
            if kind == CHOSEN:
                from pyunwind.walk.runtimes.clues import Clues

                clues = Clues.of_frame(
                    pc, leaf.with_registers(interrupted or registers | {arch.sp: sp + start}), mappings
                )
                nodes[-1] = node = rulebook.settle(np.array([node]), clues, interrupted is not None).item()
                shape, saves = self._unpacked(rule_of(node))
                continue
            if stop != UNDECIDED:
                break
            if kind in _PLAIN_KINDS:
                top += sp if kind == ON_SP else registers.get(followed[base], LOST) - start
                return_at += top
                if not sp <= return_at <= last_word:
                    if return_at < sp or return_at > last_word + STACK_REACH:
                        return None
                    if leaf.with_registers({arch.sp: start + return_at}).is_in_memory():
                        return None  # A user's function can read more than the dump has.
                    stop = STOPS.index(Stop.DUMP_EXHAUSTED)
                    break
                (pc,) = read(dump, return_at)
                for number, slot in saves:
                    slot += top
                    if sp <= slot <= last_word:
                        (registers[number],) = read(dump, slot)
                    elif slot >= sp or arch.saves_below_sp:
                        registers.pop(number, None)
                interrupted = None
            else:
                way = rulebook.ways[rule_of(node)]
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
            pc &= mask
            node, shape, saves = known[arrival].get(pc) or self._learn(mappings, pc, arrival)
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

    def _learn(self, mappings: Mappings, address: int, arrival: Arrival) -> _Known:
        node = self._locator.node(mappings, address, arrival)
        known = node, *self._unpacked(rule_of(node))
        if node != NOWHERE:
            self._known[arrival][address] = known
        return known


def _unpacked(rulebook: Rulebook, followed: tuple[int, ...], rule: int) -> tuple[tuple[Any, ...], _Saves]:
    """A plain tuple is taken apart twice as fast as a named one."""
    shape = rulebook.shapes[rule]
    return tuple(shape), [pair for pair in zip(followed, shape.slots, strict=True) if pair[1] != UNCHANGED]
