"""Replaying rules over thousands of samples at once, one depth per NumPy pass.

Stack addresses are kept as positions in the samples' buffer. A frame register is kept as the position
where its value lies, in the sampled registers or in a save slot, and is read only if a frame hangs on it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pyunwind.arch.bits import signed
from pyunwind.backends.base import STACK_REACH
from pyunwind.rule import CFA, STOPS, Place, Rule, StackEnds, Stop, Value
from pyunwind.tables.expression import evaluate, locate
from pyunwind.walk.node import NOWHERE, rule_of
from pyunwind.walk.plan import LARGEST_SIGNAL_FRAME
from pyunwind.walk.replay.rulebook import CHOSEN, COMPUTED, IN_LINK, LOST, ON_REGISTER, UNDECIDED, WALK_AGAIN

if TYPE_CHECKING:
    from collections.abc import Callable

    from pyunwind.columnar.arrays import Flags, Ints
    from pyunwind.walk.replay.locator import Locator
    from pyunwind.walk.replay.rulebook import Rulebook, Shapes
    from pyunwind.walk.snapshots import Snapshots

# The rows of the state, which has a column per unfinished sample. One row per followed register comes after.
SAMPLE, CONTEXT, SP, LAST_WORD, REGISTERS = range(5)


class Level(NamedTuple):
    """The frames at one depth."""

    sample: Ints
    node: Ints
    pc: Ints
    sp: Ints | None = None
    """Only if it was asked for."""


class Lockstep:
    """Walks a batch. Afterwards `levels` has the frames, and the other results an item per sample."""

    def __init__(self, snapshots: Snapshots, rulebook: Rulebook, locator: Locator) -> None:
        self.snapshots = snapshots
        self.arch = arch = snapshots.arch
        self._rulebook = rulebook
        self._locator = locator
        self.followed = arch.frame_registers + (() if arch.link is None else (arch.link,))
        self.words = snapshots.words()
        self.sp = snapshots.sps()
        self.shift = snapshots.stack_at - self.sp
        """position = address + shift"""
        self.levels: list[Level] = []
        self.depth, self.stop, self.last_sp, self.last_node = np.zeros((4, len(self.sp)), np.int64)

    def run(self, max_depth: int, replace_leaves: Callable[[Ints], None], *, keeps_sps: bool = False) -> None:
        snapshots, arch = self.snapshots, self.arch
        state = np.full((REGISTERS + len(self.followed), len(self.sp)), LOST)
        state[SAMPLE] = np.arange(len(self.sp))
        state[CONTEXT] = self._locator.enter(snapshots.spaces).take(snapshots.space)
        state[SP] = snapshots.stack_at
        state[LAST_WORD] = snapshots.stack_at + snapshots.stack_size - arch.word_size
        for row, number in enumerate(self.followed, REGISTERS):
            if number in snapshots.layout.slots:
                state[row] = snapshots.register_at(snapshots.layout.slots[number])
        unsigned = None
        if arch.address_widths:
            masks = np.array([arch.address_mask(space.end) for space in snapshots.spaces], np.uint64)
            unsigned = masks.view(np.int64).take(snapshots.space)

        pc = snapshots.pcs()
        node = self._locator.lookup(state[CONTEXT], pc)
        replace_leaves(node)
        endings = []
        while len(node):
            rule = rule_of(node)
            kind = self._rulebook.columns().kind.take(rule)
            if self._rulebook.has_choosers and len(chosen := (kind == CHOSEN).nonzero()[0]):
                self._choose_rules(state, node, pc, chosen)
                kind = self._rulebook.columns().kind.take(rule := rule_of(node))
            sample = state[SAMPLE].copy()
            self.levels.append(
                Level(sample, node, pc, state[SP] - self.shift.take(sample) if keeps_sps else None)
            )
            shapes = self._rulebook.columns()
            top, return_at = self._step(state, shapes, rule, kind, pc)
            overrun = return_at - state[LAST_WORD]
            pc = self.words[return_at]
            pc *= overrun <= 0
            if unsigned is not None:
                pc &= unsigned.take(sample)
            node = self._locator.lookup(state[CONTEXT] + shapes.arrival.take(rule), pc)
            has_ended = (node == NOWHERE) | (overrun > 0) | (len(self.levels) >= max_depth)
            if not len(ended := has_ended.nonzero()[0]):
                state[SP] = top
                continue
            columns = (sample, state[SP], self.levels[-1].node, overrun, pc, node)
            endings.append((len(self.levels), [column.take(ended) for column in columns]))
            state[SP], kept = top, (~has_ended).nonzero()[0]
            state, node, pc = state.take(kept, axis=1), node.take(kept), pc.take(kept)
        self._explain(endings)

    def _step(self, state: Ints, shapes: Shapes, rule: Ints, kind: Ints, pc: Ints) -> tuple[Ints, Ints]:
        """Move the registers on to the callers. Return their sp, and where their return addresses are."""
        sp = state[SP]
        top = shapes.top.take(rule)
        top += sp
        return_at = shapes.return_slot.take(rule)
        return_at += top
        computed = []
        if present := np.bitwise_or.reduce(kind).item():
            if present & IN_LINK:
                chosen = (kind == IN_LINK).nonzero()[0]
                link_at = state[-1].take(chosen)
                return_at[chosen] = _or_lost(link_at, link_at <= state[LAST_WORD].take(chosen))
            if present & ON_REGISTER:
                chosen = (kind == ON_REGISTER).nonzero()[0]
                top[chosen], return_at[chosen] = self._on_register(state, shapes, chosen, rule.take(chosen))
            if present & COMPUTED:
                computed_rule = np.where(kind == COMPUTED, rule, 0)
                for number in set(computed_rule[kind == COMPUTED].tolist()):
                    chosen = (computed_rule == number).nonzero()[0]
                    frames = _Frames(
                        self, state.take(chosen, axis=1), pc.take(chosen), shapes.least_rise[number]
                    )
                    way = self._rulebook.ways[number]
                    assert isinstance(way, Rule)
                    top[chosen], return_at[chosen], registers = frames.step(way)
                    computed.append((chosen, registers))
        for row, offsets in enumerate(shapes.slots, REGISTERS):
            slot = offsets.take(rule)
            slot += top
            state[row] = self.saved_at(slot, sp, state[row])
        for chosen, registers in computed:
            state[REGISTERS:, chosen] = registers
        return top, return_at

    def saved_at(self, slot: Ints, sp: Ints, current: Ints) -> Ints:
        if self.arch.saves_below_sp:
            current = np.where(slot < -LOST // 2, current, LOST)
        return np.where(slot >= sp, slot, current)

    def _on_register(self, state: Ints, shapes: Shapes, chosen: Ints, rule: Ints) -> tuple[Ints, Ints]:
        sample, sp, last_word = (state[row].take(chosen) for row in (SAMPLE, SP, LAST_WORD))
        position = state[REGISTERS:].take(shapes.base.take(rule) * state.shape[1] + chosen)
        top = self.words[position] + self.shift.take(sample) + shapes.top.take(rule)
        return_at = top + shapes.return_slot.take(rule)
        sound = (position <= last_word) & (return_at >= sp)
        return self.checked(top, return_at, sound, sp, shapes.least_rise.take(rule))

    def checked(
        self, top: Ints, return_at: Ints, sound: Flags, sp: Ints, least_rise: Any
    ) -> tuple[Ints, Ints]:
        """Leave to the full walk all steps but those to an aligned frame further up the same stack."""
        rise = top - sp
        sound &= (rise >= least_rise) & (rise <= STACK_REACH) & (rise & (self.arch.word_size - 1) == 0)
        return (top, return_at) if sound.all() else (np.where(sound, top, sp), _or_lost(return_at, sound))

    def _choose_rules(self, state: Ints, node: Ints, pc: Ints, chosen: Ints) -> None:
        from pyunwind.walk.runtimes.clues import Clues

        is_leaf = not self.levels
        frame_at = state[REGISTERS + self.followed.index(self.arch.jit_frame_pointer or 0)]
        can_tell = frame_at.take(chosen) <= state[LAST_WORD].take(chosen)
        # A frame that a signal interrupted is judged by all its registers, which only the stepper has.
        if not is_leaf:
            can_tell &= self._rulebook.columns().least_rise.take(rule_of(node.take(chosen))) > 0
        if len(chosen := chosen[can_tell]):
            sample = state[SAMPLE].take(chosen)
            sp, fp = state[SP].take(chosen) - self.shift.take(sample), self.words[frame_at.take(chosen)]
            clues = Clues.of_batch(self.snapshots, self.words, self.shift, sample, pc.take(chosen), sp, fp)
            node[chosen] = self._rulebook.settle(node.take(chosen), clues, exact=is_leaf)

    def _explain(self, endings: list[tuple[int, list[Ints]]]) -> None:
        sample, sp, last, overrun, pc, node = map(np.concatenate, zip(*(e[1] for e in endings), strict=True))
        rule = rule_of(last)
        shapes = self._rulebook.columns()
        certain = shapes.stop.take(rule)
        self.stop[sample] = np.select(
            [certain != UNDECIDED, overrun > STACK_REACH, overrun > 0, node != NOWHERE, pc == 0],
            [
                certain,
                WALK_AGAIN,
                STOPS.index(Stop.DUMP_EXHAUSTED),
                STOPS.index(Stop.DEPTH_LIMIT),
                shapes.if_zero.take(rule),
            ],
            shapes.if_refused.take(rule),
        )
        self.depth[sample] = np.repeat([e[0] for e in endings], [len(e[1][0]) for e in endings])
        self.last_node[sample] = last
        self.last_sp[sample] = sp - self.shift.take(sample)
        # Positions do not wrap round the end of memory, as the addresses after a wild sp do.
        reach = self.snapshots.stack_size.take(sample) + overrun.clip(0) * (overrun <= STACK_REACH)
        reach = np.maximum(reach, sp - self.snapshots.stack_at.take(sample))
        room = ~self.sp.take(sample).view(np.uint64) & np.uint64(self.arch.word_mask)
        self.stop[sample[reach.view(np.uint64) > room]] = WALK_AGAIN


def _or_lost(positions: Ints, sound: Flags) -> Ints:
    return np.where(sound, positions, LOST)


class _Frames:
    """The frames that share one computed rule, as a machine for its expressions."""

    def __init__(self, walk: Lockstep, state: Ints, pc: Ints, least_rise: int) -> None:
        self.arch = walk.arch
        self._walk = walk
        self._state = state
        self._pc = pc
        self._least_rise = least_rise
        self._shift = walk.shift.take(state[SAMPLE])
        self._sound = np.ones(len(pc), np.bool_)
        self._missed = np.zeros(len(pc), np.int64)
        """The position past the dump that was to be loaded, if nothing had failed before."""

    def register(self, number: int) -> Ints:
        if number == self.arch.sp:
            address: Ints = self._state[SP] - self._shift
            return address
        return self._pc if number == self.arch.pc else self._read(self._register_at(number))

    def load(self, address: Any, size: int) -> Ints:
        position = self._position(address)
        self._missed = np.where(self._sound & (position > self._state[LAST_WORD]), position, self._missed)
        return self._read(_or_lost(position, position >= self._state[SP]))

    def signed(self, value: Any) -> Any:
        words = np.asarray(value, np.int64)
        if self.arch.word_size == 4:
            words = signed(words, 32)
        return words if words.ndim else int(words)

    def step(self, rule: Rule) -> tuple[Ints, Ints, Ints]:
        """Return the callers' sp, and the positions of their return addresses and registers."""
        arch, sp, saved = self.arch, self._state[SP], dict(rule.saved)
        registers = self._state[REGISTERS:].copy()
        try:
            cfa, missed = evaluate(rule.cfa, self), self._missed
            top = self._position(evaluate(saved.get(arch.sp) or Place(CFA, -arch.cfa_bias), self, cfa))
            return_at = self._value_at(rule.return_address, cfa, popped=LOST)
            # A caller whose own return address is in a register could repeat without end.
            sound = self._sound & ((return_at >= sp) | (self._least_rise == 0))
            if rule.signal:
                sound &= top - sp <= LARGEST_SIGNAL_FRAME
            for row, number in enumerate(self._walk.followed):
                if number in saved:
                    self._sound = np.ones(len(sp), np.bool_)
                    registers[row] = self._value_at(saved[number], cfa, popped=self._register_at(number))
                else:
                    registers[row] = self._register_at(number) if rule.keeps_others else LOST
        except StackEnds:
            return sp, np.full(len(sp), LOST), registers
        top, return_at = self._walk.checked(top, return_at, sound, sp, self._least_rise)
        return top, np.where(missed > 0, missed, return_at), registers

    def _value_at(self, value: Value | None, cfa: Any, popped: Any) -> Any:
        if value and value.load:
            slot = self._position(locate(value, self, cfa)).clip(0, LOST)
            return _or_lost(self._walk.saved_at(slot, self._state[SP], popped), self._sound)
        if isinstance(value, Place) and value.base != CFA and value.offset == 0:
            position = self._register_at(value.base)
            return _or_lost(position, position <= self._state[LAST_WORD])
        return np.full(len(self._pc), LOST)

    def _register_at(self, number: int) -> Ints:
        walk, slots = self._walk, self._walk.snapshots.layout.slots
        if number in walk.followed and (number != self.arch.link or self._least_rise == 0):
            followed: Ints = self._state[REGISTERS + walk.followed.index(number)]
            return followed
        is_constant = self.arch.vector_length and number == self.arch.vector_length.register
        if (len(walk.levels) == 1 or is_constant) and number in slots:
            sampled: Ints = walk.snapshots.register_at(slots[number]).take(self._state[SAMPLE])
            return sampled
        return np.full(len(self._pc), LOST)

    def _position(self, address: Any) -> Ints:
        return np.asarray((address & 0xFFFFFFFF if self.arch.word_size == 4 else address) + self._shift)

    def _read(self, position: Ints) -> Ints:
        self._sound &= position <= self._state[LAST_WORD]
        return self._walk.words[position]
