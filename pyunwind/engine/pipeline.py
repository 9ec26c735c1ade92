"""From a batch of samples to its stacks: picking each thread's ops table, and adding recorded chains."""

from __future__ import annotations

import warnings
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from pyunwind import arch as architectures
from pyunwind import backends
from pyunwind.columnar.ranking import rank_columns
from pyunwind.engine.chains import ChainReader, LinkRegisters
from pyunwind.engine.execs import in_exec
from pyunwind.engine.trial import Trial
from pyunwind.errors import RecordingWarning
from pyunwind.perfdata.constants import Abi, Misc
from pyunwind.perfdata.event import SOFTWARE
from pyunwind.perfdata.losses import UNCERTAIN
from pyunwind.rule import STOPS, Stop
from pyunwind.walk.node import admit_backend, back_of, with_site
from pyunwind.walk.sites import Sites
from pyunwind.walk.snapshots import Snapshots, is_narrow_mask, register_layout
from pyunwind.walk.stacks import Stacks
from pyunwind.walk.walker import Walker

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator

    from pyunwind.arch import Arch
    from pyunwind.binary.mappings import Mappings
    from pyunwind.columnar.arrays import Flags, Ints
    from pyunwind.perfdata.batch import Batch
    from pyunwind.perfdata.header import Header
    from pyunwind.perfdata.stored import Legend, StoredStacks
    from pyunwind.walk.precise import Executed, Skidded
    from pyunwind.walk.stacks import Walked

IBS_VENDORS = ("AuthenticAMD", "HygonGenuine")
"""As a recording's CPU id begins."""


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
        join_stacks: bool = False,
    ) -> None:
        if backend != "auto":
            admit_backend(backends.name_of(backend))  # Before there are workers, which must agree on it.
        self._vector_length = vector_length
        self.sites = Sites()
        self._trial = Trial(self.sites)
        self.joins = join_stacks
        """Whether stacks are joined, for which one process must see them all."""
        self._header = header
        self._backend, self._replay, self._max_depth = backend, replay, max_depth
        self._walkers: dict[Arch, Walker] = {}
        self._machine = architectures.for_machine(header.machine, header.byte_order)
        self._chains = ChainReader(self.sites, max_depth, callers_are_calls=header.callers_are_calls)
        self._executed: dict[Arch, Executed] = {}
        self._skidded: dict[Arch, Skidded] = {}
        self._is_ibs = np.array(
            [event.type != SOFTWARE and header.cpu_id.startswith(IBS_VENDORS) for event in header.events]
        )
        self._has_registers_alone = any(e.registers_mask and not e.stack_request for e in header.events)
        self.legend: Legend | None = None
        """How to read the stacks that `inject` or `record` stored."""
        if header.legend:
            from pyunwind.perfdata import stored

            self.legend = stored.Legend.of(header)
        self._dumps = np.array(
            [bool(event.stack_request and event.registers_mask) for event in header.events]
        )
        if self._dumps.any() and header.machine and not self._machine:
            text = f"stacks from {header.machine} cannot be unwound: that architecture is not supported"
            warnings.warn(text, RecordingWarning, stacklevel=2)

    def close(self) -> None:
        while self._walkers:
            self._walkers.popitem()[1].backend.close()

    def unwound(
        self, batches: Iterable[Batch], at_once: Callable[[Batch, Stacks], None] | None = None
    ) -> Iterator[tuple[Batch, Stacks]]:
        """Yield each batch with its stacks. `at_once` is shown them before they wait to be joined."""

        def paired(batch: Batch) -> tuple[Batch, Stacks]:
            stacks = self.stacks(batch)
            if at_once:
                at_once(batch, stacks)
            return batch, stacks

        pairs = map(paired, batches)
        if not self.joins:
            return pairs
        from pyunwind.engine.joiner import joined

        return joined(pairs, self._max_depth)

    def stacks(self, batch: Batch) -> Stacks:
        """Unwind a batch, and again if its stacks show that a file is not the one that ran."""
        while self._trial.refutes(batch, stacks := self._unwind(batch)):
            pass
        return stacks

    def _unwind(self, batch: Batch) -> Stacks:
        dumped = self._dumps.take(batch.writer)
        stop = np.where(dumped, STOPS.index(Stop.NO_USER_REGISTERS), STOPS.index(Stop.RECORDED))
        unwound = np.zeros(len(stop), np.bool_)
        walks: list[tuple[Ints, Walked]] = []
        afterwards: list[Callable[[Stacks], None]] = []
        for (arch, mask), samples in self.by_registers(batch, dumped).items():
            if arch is None:
                stop[samples] = STOPS.index(
                    Stop.UNSUPPORTED_ARCHITECTURE if self._header.machine else Stop.BINARY_MISSING
                )
                continue
            snapshots = _snapshots(batch, samples, arch, mask)
            if snapshots.layout.can_walk:
                if len(stale := in_exec(batch, samples, snapshots)):
                    samples = np.delete(samples, stale)
                    if not len(samples):
                        continue
                    snapshots = _snapshots(batch, samples, arch, mask)
                snapshots = self._allow_for_precision(batch, samples, snapshots, afterwards)
                walks.append((samples, self._walker(arch).walk_many(snapshots, keeps_sps=self.joins)))
                unwound[samples] = True
            elif is_narrow_mask(arch, mask):
                stop[samples] = STOPS.index(Stop.PERF_TOO_NARROW)
        stored = self.legend.read(batch) if self.legend else None
        recorded = self._chains.read(batch, unwound, stored, self._link_registers(batch, ~dumped))
        stop[recorded.has_user_frames & (batch.abi == 0)] = STOPS.index(Stop.RECORDED)
        stacks = Stacks(recorded.chains, stop, walks)
        for correct in afterwards:
            correct(stacks)
        if stored:
            _restore(stored, batch, stacks, recorded.full_length)
        stacks.stop[recorded.full_length > self._max_depth] = STOPS.index(Stop.DEPTH_LIMIT)
        if stored:
            self._forget_doubtful(stacks)
        return stacks

    def _forget_doubtful(self, stacks: Stacks) -> None:
        """A stored stack that ended for a lost mapping has its last frame in no known file."""
        ends = stacks.bounds[1:][(stacks.stop == STOPS.index(Stop.MAPPING_LOST)) & (stacks.lengths > 0)] - 1
        if len(ends):
            nodes = stacks.nodes.take(ends)
            addresses, places = np.unique(stacks.pcs.take(ends) - back_of(nodes), return_inverse=True)
            stacks.nodes[ends] = with_site(nodes, self.sites.add_many(UNCERTAIN, addresses).take(places))

    def _allow_for_precision(
        self, batch: Batch, samples: Ints, snapshots: Snapshots, afterwards: list[Callable[[Stacks], None]]
    ) -> Snapshots:
        """Return what to walk, and add to `afterwards` what the stacks then need."""
        precise = (batch.misc.take(samples) & Misc.EXACT_IP) != 0
        if not precise.any():
            return snapshots
        from pyunwind.walk.precise import Executed, Skidded

        arch, is_ibs = snapshots.arch, self._is_ibs.take(batch.writer.take(samples))
        # Registers with a pc of their own, as when the sample is the kernel's, are as good as any.
        precise &= snapshots.pcs() == batch.ip.take(samples)
        if arch not in self._executed:
            self._executed[arch], self._skidded[arch] = Executed(arch, self.sites), Skidded(arch, self.sites)
        snapshots, corrections = self._executed[arch].settle(snapshots, precise & ~is_ibs)
        afterwards.append(partial(corrections.apply, samples=samples))
        if (skidded := precise & is_ibs).any():
            afterwards.append(partial(self._skidded[arch].check, samples=samples[skidded]))
        return snapshots

    def _link_registers(self, batch: Batch, undumped: Flags) -> list[LinkRegisters]:
        links = []
        groups = self.by_registers(batch, undumped) if self._has_registers_alone else {}
        for (arch, mask), samples in groups.items():
            if arch and arch.link in (slots := register_layout(arch, mask).slots):
                snapshots = _snapshots(batch, samples, arch, mask)
                values = snapshots.words()[snapshots.register_at(slots[arch.link])]
                links.append(LinkRegisters(arch, samples, values))
        return links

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
        # Where the header names the machine, any address space gives the same answer.
        spaces = np.zeros_like(samples) if self._header.machine else batch.space.take(samples)
        writers, abis = batch.writer.take(samples), batch.abi.take(samples)
        kinds = rank_columns(spaces, writers, abis)
        groups: dict[tuple[Arch | None, int], int] = {}
        numbers = []
        for at in kinds.examples.tolist():
            arch = self._architecture(batch.spaces[spaces.item(at)], narrow=abis.item(at) == Abi.BITS_32)
            mask = self._header.events[writers.item(at)].registers_mask
            numbers.append(groups.setdefault((arch, mask), len(groups)))
        group = np.array(numbers, np.int64).take(kinds.ranks)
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


def _snapshots(batch: Batch, samples: Ints, arch: Arch, mask: int) -> Snapshots:
    columns = (batch.registers_at, batch.stack_at, batch.stack_size, batch.space)
    registers_at, stack_at, stack_size, space = (column.take(samples) for column in columns)
    layout = register_layout(arch, mask)
    return Snapshots(arch, layout, batch.data, registers_at, stack_at, stack_size, space, batch.spaces)


def _restore(stored: StoredStacks, batch: Batch, stacks: Stacks, full_length: Ints) -> None:
    """Make stored stacks say what they did when they were unwound."""
    for column, kept in (
        (stacks.stop, stored.stop),
        (stacks.sp, stored.sp),
        (stacks.last_sp, stored.last_sp),
        (batch.stack_size, stored.stack_size),
    ):
        column[stored.present] = kept[stored.present]
    stacks.recorded = np.minimum(stacks.recorded, (full_length - stored.depth).clip(0))
