"""The frames that a recording holds ready: the kernel's, those of `--call-graph fp`, and stored stacks."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pyunwind.binary.mappings import Mappings
from pyunwind.columnar.arrays import differs_from_previous, row_bounds, runs
from pyunwind.engine.kernel_chains import KernelChains
from pyunwind.perfdata.constants import CONTEXT_KERNEL, CONTEXT_USER, Misc
from pyunwind.rule import Method, Place, Rule
from pyunwind.walk.arrival import Arrival
from pyunwind.walk.node import NOWHERE, how_number, site_of
from pyunwind.walk.plan import Planner
from pyunwind.walk.recorded import RecordedFrames
from pyunwind.walk.replay.locator import Locator
from pyunwind.walk.sites import UNKNOWN
from pyunwind.walk.stacks import Chains

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.columnar.arrays import Flags, Ints
    from pyunwind.perfdata.batch import Batch
    from pyunwind.perfdata.stored import StoredStacks
    from pyunwind.walk.sites import Sites

LOWEST_CONTEXT = -4095
"""In a callchain, the values from here to -1 say whose addresses follow."""


class LinkRegisters(NamedTuple):
    """The link register of some samples that have no dump."""

    arch: Arch
    samples: Ints
    values: Ints


class Recorded(NamedTuple):
    """All but `chains` have an item per sample."""

    chains: Chains
    full_length: Ints
    """Before the depth limit."""
    has_user_frames: Flags


class ChainReader:
    """With `callers_are_calls`, a chain's callers are addresses inside their calls, not return addresses."""

    def __init__(self, sites: Sites, max_depth: int, *, callers_are_calls: bool) -> None:
        self._sites = sites
        self._max_depth = max_depth
        self._caller = Arrival.EXACT if callers_are_calls else Arrival.RETURNED
        self._locator = Locator(frames := RecordedFrames(sites))
        self._kernel = KernelChains(sites, frames)
        self._elsewhere = Mappings(UNKNOWN)
        self._planner = cache(Planner)
        self._returns_by_link = cache(self._is_unsaved)

    def read(
        self, batch: Batch, unwound: Flags, stored: StoredStacks | None, links: list[LinkRegisters]
    ) -> Recorded:
        """An `unwound` stack replaces the recorded user frames."""
        sample, context, starts, lengths = _stretches(batch)
        leading = differs_from_previous(sample).nonzero()[0]
        wanted = ~((context == CONTEXT_USER) & unwound.take(sample))
        lengths *= wanted
        has_user_frames = np.logical_or.reduceat((context == CONTEXT_USER) & (lengths > 0), leading)
        totals = np.add.reduceat(lengths, leading)
        # The sampled ip stands in for an empty chain.
        bare = ((totals == 0) & wanted.take(leading)).nonzero()[0]
        totals[bare] = lengths[leading[bare]] = 1
        starts[leading[bare]] = len(batch.chain) + bare
        sample, context, starts, lengths = (each[lengths > 0] for each in (sample, context, starts, lengths))

        in_user, in_kernel = context == CONTEXT_USER, context == CONTEXT_KERNEL
        spaces = [self._elsewhere, *batch.kernel_spaces, *(batch.spaces if in_user.any() else ())]
        space = np.where(
            in_user,
            1 + len(batch.kernel_spaces) + batch.space.take(sample),
            (1 + batch.kernel_space.take(sample)) * in_kernel,
        )
        exact = np.repeat(self._locator.enter(spaces).take(space), lengths)
        is_first = differs_from_previous(sample) | differs_from_previous(context)
        is_caller = np.ones(len(exact), np.bool_)
        is_caller[row_bounds(lengths)[:-1][is_first]] = False
        contexts = exact + is_caller * int(self._caller)
        hows = None
        if stored or links:
            hows = np.full(len(contexts), how_number(Method.RECORDED))
        if stored and hows is not None:
            depth = np.minimum(stored.depth, totals)
            own = runs(row_bounds(totals)[1:] - depth, depth)
            contexts[own] = exact.take(own)  # They were stored already stepped back.
            hows[own] = stored.hows.take(runs(row_bounds(stored.depth)[:-1], depth))
        pcs = np.append(batch.chain, batch.ip).take(runs(starts, lengths))
        chains = Chains(totals, self._locator.lookup(contexts, pcs), pcs, hows)
        if in_kernel.any():
            is_caller &= self._caller is Arrival.RETURNED
            self._kernel.correct(
                chains.node, pcs, np.repeat(in_kernel, lengths), is_caller, batch.kernel_spaces[-1]
            )
        if links and self._caller is Arrival.RETURNED:
            leaf_of, is_leaf = np.full(len(batch), -1), is_first & in_user
            leaf_of[sample[is_leaf]] = row_bounds(lengths)[:-1][is_leaf]
            chains = self._with_callers(chains, batch, links, leaf_of, exact)
        return Recorded(self._limited(chains), chains.lengths, has_user_frames)

    def _with_callers(
        self, chains: Chains, batch: Batch, links: list[LinkRegisters], leaf_of: Ints, exact: Ints
    ) -> Chains:
        """Frame pointers skip the caller of a function that has not saved its return address.

        So on aarch64 perf records the link register too, and the tables tell when it holds that caller.
        """
        ends, found = row_bounds(chains.lengths)[1:], []
        for arch, samples, values in links:
            masks = np.array([arch.address_mask(space.end) for space in batch.spaces], np.uint64)
            callers = values & masks.view(np.int64).take(batch.space.take(samples))
            leaves = leaf_of.take(samples)
            # Some kernels put the link register into the chain themselves.
            is_there = (leaves + 1 < ends.take(samples)) & (
                chains.pc.take(leaves + 1, mode="clip") == callers
            )
            lacking = ((leaves >= 0) & ~is_there).nonzero()[0]
            sites, inverse = np.unique(site_of(chains.node.take(leaves.take(lacking))), return_inverse=True)
            unsaved = np.array([self._returns_by_link(arch, site) for site in sites.tolist()], np.bool_)
            found.append(np.array([samples, leaves, callers])[:, lacking[unsaved.take(inverse)]])
        samples, leaves, callers = np.hstack(found)
        contexts: Ints = exact[leaves] + int(Arrival.RETURNED)
        nodes = self._locator.lookup(contexts, callers)
        samples, leaves, callers, nodes = (
            each[nodes != NOWHERE] for each in (samples, leaves, callers, nodes)
        )
        lengths = chains.lengths + np.bincount(samples, minlength=len(batch))
        assert chains.how is not None
        columns = (chains.node, nodes), (chains.pc, callers), (chains.how, how_number(Method.LINK_REGISTER))
        return Chains(lengths, *(np.insert(old, leaves + 1, new) for old, new in columns))

    def _is_unsaved(self, arch: Arch, site: int) -> bool:
        plan = self._planner(arch).plan(*self._sites[site], Arrival.EXACT)
        rule = plan.way if plan and isinstance(plan.way, Rule) else None
        return rule is not None and arch.link is not None and rule.return_address == Place(arch.link)

    def _limited(self, chains: Chains) -> Chains:
        if chains.lengths.max(initial=0) <= self._max_depth:
            return chains
        lengths = np.minimum(chains.lengths, self._max_depth)
        kept = runs(row_bounds(chains.lengths)[:-1], lengths)
        hows = None if chains.how is None else chains.how.take(kept)
        return Chains(lengths, chains.node.take(kept), chains.pc.take(kept), hows)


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
