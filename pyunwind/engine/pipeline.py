"""From a batch of samples to its stacks: picking each thread's ops table, and adding recorded chains."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING

import numpy as np

from pyunwind import arch as architectures
from pyunwind import backends
from pyunwind.binary.mappings import Mappings
from pyunwind.columnar.arrays import differs_from_previous, row_bounds, runs
from pyunwind.errors import RecordingWarning
from pyunwind.perfdata.constants import CONTEXT_KERNEL, CONTEXT_USER, Misc
from pyunwind.rule import STOPS, Stop
from pyunwind.walk.arrival import Arrival
from pyunwind.walk.node import admit_backend
from pyunwind.walk.recorded import RecordedFrames
from pyunwind.walk.replay.locator import Locator
from pyunwind.walk.sites import UNKNOWN, Sites
from pyunwind.walk.snapshots import Snapshots, register_layout
from pyunwind.walk.stacks import Chains, Stacks
from pyunwind.walk.walker import Walker

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.columnar.arrays import Flags, Ints
    from pyunwind.perfdata.batch import Batch
    from pyunwind.perfdata.header import Header

LOWEST_CONTEXT = -4095
"""In a callchain, the values from here to -1 say whose addresses follow."""
ABI_32 = 1


class Pipeline:
    """Keeps a walker per architecture, and their caches, from batch to batch."""

    def __init__(
        self,
        header: Header,
        *,
        backend: backends.Choice,
        replay: bool,
        max_depth: int,
        vector_length: int | None = None,
    ) -> None:
        if backend != "auto":
            admit_backend(backends.name_of(backend))  # Before there are workers, which must agree on it.
        self._vector_length = vector_length
        self.sites = Sites()
        self._header = header
        self._backend, self._replay, self._max_depth = backend, replay, max_depth
        self._walkers: dict[Arch, Walker] = {}
        self._machine = architectures.for_machine(header.machine, header.byte_order)
        self._recorded = Locator(RecordedFrames(self.sites))
        self._elsewhere = Mappings(UNKNOWN)
        self._dumps = np.array(
            [bool(event.stack_request and event.registers_mask) for event in header.events]
        )
        if self._dumps.any() and header.machine and not self._machine:
            text = f"stacks from {header.machine} cannot be unwound: that architecture is not supported"
            warnings.warn(text, RecordingWarning, stacklevel=2)

    def close(self) -> None:
        while self._walkers:
            self._walkers.popitem()[1].backend.close()

    def stacks(self, batch: Batch) -> Stacks:
        dumped = self._dumps.take(batch.writer)
        stop = np.where(dumped, STOPS.index(Stop.NO_USER_REGISTERS), STOPS.index(Stop.RECORDED))
        unwound = np.zeros(len(stop), np.bool_)
        walks = []
        for (arch, mask), samples in self.by_registers(batch, dumped).items():
            if arch is None:
                stop[samples] = STOPS.index(
                    Stop.UNSUPPORTED_ARCHITECTURE if self._header.machine else Stop.BINARY_MISSING
                )
                continue
            layout = register_layout(arch, mask)
            if layout.pc is not None and arch.sp in layout.slots:
                columns = (batch.registers_at, batch.stack_at, batch.stack_size, batch.space)
                registers_at, stack_at, stack_size, space = (column.take(samples) for column in columns)
                snapshots = Snapshots(
                    arch, layout, batch.data, registers_at, stack_at, stack_size, space, batch.spaces
                )
                walks.append((samples, self._walker(arch).walk_many(snapshots)))
                unwound[samples] = True
            elif arch.compat and not mask >> len(architectures.named(arch.compat).perf_names.split()):
                stop[samples] = STOPS.index(Stop.PERF_TOO_NARROW)
        recorded, cut = self._recorded_frames(batch, unwound)
        stacks = Stacks(recorded, stop, walks)
        stacks.stop[cut] = STOPS.index(Stop.DEPTH_LIMIT)
        return stacks

    def _walker(self, arch: Arch) -> Walker:
        if arch not in self._walkers:
            self._walkers[arch] = Walker(
                arch,
                self.sites,
                backend=self._backend,
                replay=self._replay,
                max_depth=self._max_depth,
                vector_length=self._vector_length,
            )
        return self._walkers[arch]

    def by_registers(self, batch: Batch, wanted: Flags | bool = True) -> dict[tuple[Arch | None, int], Ints]:
        """Group the samples that have user registers by architecture and register mask."""
        samples = (wanted & (batch.abi != 0)).nonzero()[0]
        space = 0 if self._header.machine else batch.space.take(samples)
        keys = space << 20 | batch.writer.take(samples) << 2 | batch.abi.take(samples)
        distinct, inverse = np.unique(keys, return_inverse=True)
        groups: dict[tuple[Arch | None, int], int] = {}
        numbers = []
        for key in distinct.tolist():
            arch = self._architecture(batch.spaces[key >> 20], narrow=key & 3 == ABI_32)
            mask = self._header.events[key >> 2 & 0x3FFFF].registers_mask
            numbers.append(groups.setdefault((arch, mask), len(groups)))
        group = np.array(numbers, np.int64).take(inverse)
        return {pair: samples[group == number] for pair, number in groups.items()}

    def _architecture(self, space: Mappings, *, narrow: bool) -> Arch | None:
        """The header's architecture, else that of the mapped files, in the sample's word size."""
        arch = self._machine
        if not self._header.machine:
            files = (item.module.elf for item in space.items if item.module)
            arch = next((elf.arch for elf in files if elf), None)
        if arch and narrow != (arch.word_size == 4):
            relatives = (
                a for a in architectures.architectures() if arch.compat == a.name or a.compat == arch.name
            )
            arch = next(relatives, None)
        return arch if arch and arch.byte_order == self._header.byte_order else None

    def _recorded_frames(self, batch: Batch, unwound: Flags) -> tuple[Chains, Flags]:
        """Return the frames that the kernel recorded, and which samples had more than there is room for."""
        sample, context, starts, lengths = _stretches(batch)
        leading = differs_from_previous(sample).nonzero()[0]
        # An unwound stack replaces the recorded user frames. The sampled ip stands in for an empty chain.
        wanted = ~((context == CONTEXT_USER) & unwound.take(sample))
        lengths *= wanted
        totals = np.add.reduceat(lengths, leading)
        bare = ((totals == 0) & wanted.take(leading)).nonzero()[0]
        totals[bare] = lengths[leading[bare]] = 1
        starts[leading[bare]] = len(batch.chain) + bare
        before = row_bounds(lengths)[:-1] - row_bounds(totals).take(sample)
        lengths = np.minimum(lengths, self._max_depth - before)
        sample, context, starts, lengths = (each[lengths > 0] for each in (sample, context, starts, lengths))

        in_user = context == CONTEXT_USER
        spaces = [self._elsewhere, *batch.kernel_spaces, *(batch.spaces if in_user.any() else ())]
        space = np.where(
            in_user,
            1 + len(batch.kernel_spaces) + batch.space.take(sample),
            (1 + batch.kernel_space.take(sample)) * (context == CONTEXT_KERNEL),
        )
        # The kernel's chains mix return addresses with interrupted pcs, so only a process's are told apart.
        contexts = np.repeat(self._recorded.enter(spaces).take(space) + in_user * Arrival.RETURNED, lengths)
        is_leaf = in_user & (differs_from_previous(sample) | differs_from_previous(in_user))
        contexts[row_bounds(lengths)[:-1][is_leaf]] -= Arrival.RETURNED
        chain = np.append(batch.chain, batch.ip).take(runs(starts, lengths))
        nodes = self._recorded.lookup(contexts, chain)
        return Chains(np.minimum(totals, self._max_depth), nodes, chain), totals > self._max_depth


def _stretches(batch: Batch) -> tuple[Ints, Ints, Ints, Ints]:
    """Cut the chains at their context markers. Return each stretch's sample, context, start and length.

    Every sample has a first stretch, often empty, in the mode that it was taken in.
    """
    modes = [batch.cpumode == Misc.KERNEL, batch.cpumode == Misc.USER]
    markers = ((batch.chain < 0) & (batch.chain >= LOWEST_CONTEXT)).nonzero()[0]
    contexts = np.append(np.select(modes, [CONTEXT_KERNEL, CONTEXT_USER], -1), batch.chain.take(markers))
    cuts = np.append(row_bounds(batch.chain_length)[:-1], markers)
    order = cuts.argsort(kind="stable")
    cuts, is_marker = cuts.take(order), order >= len(batch)
    lengths = np.diff(cuts, append=len(batch.chain)) - is_marker
    return (~is_marker).cumsum() - 1, contexts.take(order), cuts + is_marker, lengths
