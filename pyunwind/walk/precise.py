"""Precise samples, whose address is not where the thread stood when its registers were taken.

Intel's PEBS gives the address of an instruction with the registers from after it (`real_ip` in
arch/x86/events/intel/ds.c), and the instruction tells what changed. AMD's IBS gives it with the registers
of the interrupt, any number of instructions later (perf_ibs_handle_irq in arch/x86/events/amd/ibs.c), so
a caller can only be checked. POWER changes the sample's ip alone, and its registers agree with each other.
"""

from __future__ import annotations

from enum import IntEnum, auto
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pyunwind.arch.steps import CALL, GO
from pyunwind.binary.module import Kind
from pyunwind.columnar.arrays import Column
from pyunwind.rule import STOPS, Stop
from pyunwind.walk.arrival import Arrival
from pyunwind.walk.inference.tableless import reader_of
from pyunwind.walk.node import NOWHERE
from pyunwind.walk.plan import Planner
from pyunwind.walk.replay.locator import Locator

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.binary.module import Module
    from pyunwind.columnar.arrays import Flags, Ints
    from pyunwind.walk.sites import Sites
    from pyunwind.walk.snapshots import Snapshots
    from pyunwind.walk.stacks import Stacks

_CALL_SIZES = range(2, 9)
"""In bytes, on x86."""


class Action(IntEnum):
    """What an instruction has done to the frame."""

    NOTHING = 0
    CHANGED = auto()
    """The registers are as the next instruction finds them."""
    CALLED = auto()
    RETURNED = auto()
    UNSEEN = auto()
    """It is generated code, whose bytes we lack."""
    UNSEEN_FIRST = auto()
    """The first instruction of such a function."""


class Corrections(NamedTuple):
    """What is left to do after the walk. `sites` and `pcs` have an item per snapshot that `moved`."""

    moved: Flags
    sites: Ints
    pcs: Ints
    returned: Flags
    skidded: Flags
    undone: Ints
    """The bytes by which sp was raised."""

    def apply(self, stacks: Stacks, samples: Ints) -> None:
        """Put the sampled addresses back as the leaves. `samples` says which stack each snapshot gave."""
        stacks.replace_leaves(samples[self.moved], self.sites, self.pcs)
        stacks.sp[samples] -= self.undone
        stacks.stop[samples[self.returned]] = STOPS.index(Stop.RETURN_ADDRESS_POPPED)
        stacks.stop[samples[self.skidded]] = STOPS.index(Stop.REGISTERS_SKIDDED)


class Executed:
    """For PEBS. As a locator's resolver it numbers the instructions that matter, and 0 is all others."""

    def __init__(self, arch: Arch, sites: Sites) -> None:
        self._arch = arch
        self._sites = sites
        self._locator = Locator(self)
        self._action, self._size, self._site = (Column(np.int64, [0]) for _ in range(3))

    def settle(self, snapshots: Snapshots, precise: Flags) -> tuple[Snapshots, Corrections]:
        """Return the snapshots with each pc, sp and dump as they were together at one instant."""
        word, pcs, words = self._arch.word_size, snapshots.pcs(), snapshots.words()
        contexts = self._locator.enter(snapshots.spaces).take(snapshots.space)
        numbers = np.zeros(len(pcs), np.int64)
        numbers[precise] = self._locator.lookup(contexts[precise], pcs[precise])
        action, size = self._action.values.take(numbers), self._size.values.take(numbers)
        top, has_top = words[snapshots.stack_at], snapshots.stack_size >= word
        # The callee of a call may be anywhere, so the call is undone instead.
        called = (action == Action.CALLED) & has_top
        skidded = called & (top != pcs + size)
        pushed = (called & ~skidded) | ((action >= Action.UNSEEN) & np.isin(top - pcs, _CALL_SIZES))
        if (slot := snapshots.layout.slots.get(self._arch.jit_frame_pointer or 0)) is not None:
            pushed |= (action == Action.UNSEEN_FIRST) & (top == words[snapshots.register_at(slot)])
        undone = word * (pushed & has_top)
        moved, returned = action == Action.CHANGED, action == Action.RETURNED
        settled = snapshots._replace(
            stack_at=snapshots.stack_at + undone,
            # Without a dump, the walk ends at the leaf.
            stack_size=(snapshots.stack_size - undone) * ~(returned | skidded),
            pc_change=size * moved,
            sp_change=undone,
        )
        return settled, Corrections(
            moved, self._site.values[numbers[moved]], pcs[moved], returned, skidded, undone
        )

    def node(self, module: Module, offset: int, arrival: Arrival) -> int:
        action, size = self._examine(module, offset)
        if action is Action.NOTHING:
            return 0
        self._action.append(action)
        self._size.append(size)
        self._site.append(self._sites.add(module, offset) if action is Action.CHANGED else NOWHERE)
        return len(self._action) - 1

    def nodes(self, module: Module, offsets: Ints, arrival: Arrival) -> Ints:
        return np.array([self.node(module, at, arrival) for at in offsets.view(np.uint64).tolist()], np.int64)

    def _examine(self, module: Module, offset: int) -> tuple[Action, int]:
        elf = module.elf
        if elf is None:
            symbol = module.symbol(offset) if module.kind is Kind.JIT else None
            if symbol is None:
                return Action.NOTHING, 0
            if offset == symbol.end - 1:  # Only `ret` ends a function and has one byte.
                return Action.RETURNED, 0
            return Action.UNSEEN_FIRST if offset == symbol.start else Action.UNSEEN, 0
        address = elf.code_address(offset) if elf.arch is self._arch else None
        if address is None or (reader := reader_of(self._arch, module)) is None:
            return Action.NOTHING, 0
        if reader.code.decoder.pops_return_address(address):
            return Action.RETURNED, 0
        # A jump changes nothing but the pc, so its own rule still holds.
        for step in reader.code.decoder.decode(address):
            if step.flow == CALL:
                return Action.CALLED, step.next - address
            if step.flow == GO and step.effects:
                return Action.CHANGED, step.next - address
        return Action.NOTHING, 0


class Skidded:
    """For IBS. The registers may be another function's, so a caller must be seen to call the sampled one."""

    def __init__(self, arch: Arch, sites: Sites) -> None:
        self._arch = arch
        self._sites = sites
        self._planner = Planner(arch)
        self._calls = cache(self._is_called_from)

    def check(self, stacks: Stacks, samples: Ints) -> None:
        """Cut the stacks that fail down to their leaves."""
        first = stacks.bounds.take(samples) + stacks.recorded.take(samples)
        has_caller = stacks.bounds.take(samples + 1) - first > 1
        ends_well = [STOPS.index(Stop.COMPLETE), STOPS.index(Stop.BAD_UNWIND_INFO)]
        refused = np.isin(stacks.stop.take(samples), ends_well)
        refused |= stacks.sp.take(samples) < 0  # The interrupt came after the thread had entered the kernel.
        pairs = stacks.sites[first[has_caller, None] + np.arange(2)]
        distinct, inverse = np.unique(pairs, axis=0, return_inverse=True)
        confirmed = np.array([self._calls(*pair) for pair in distinct.tolist()], np.bool_)
        refused[has_caller] = ~confirmed.take(inverse.ravel())
        stacks.cut_to_leaves(samples[refused], Stop.REGISTERS_SKIDDED)

    def _is_called_from(self, leaf: int, caller: int) -> bool:
        (module, offset), (home, call_offset) = self._sites[leaf], self._sites[caller]
        last_byte = home.elf.code_address(call_offset) if home.elf else None
        if last_byte is None or (reader := reader_of(self._arch, home)) is None:
            return False
        call = reader.code.call_before(last_byte + 1)
        if call is None or call.callee is None:
            return False
        if function := module.symbol(offset):
            callee = reader.code.symbol(call.callee)
            names = (function.name, function.name + "@plt") if module is home else (function.name + "@plt",)
            return callee is not None and callee.name in names
        plan = self._planner.plan(module, offset, Arrival.EXACT) if module is home else None
        return bool(plan and plan.entry and plan.entry.start == call.callee)
