"""One architecture's unwinder: a planner, an ops table, and the drivers over them."""

from __future__ import annotations

from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from pyunwind import backends
from pyunwind.errors import Error
from pyunwind.rule import STOPS
from pyunwind.walk.endings import BLAMING_TABLES
from pyunwind.walk.node import site_of
from pyunwind.walk.plan import Planner
from pyunwind.walk.replay.lacking import Lacking
from pyunwind.walk.replay.locator import Locator
from pyunwind.walk.replay.lockstep import Lockstep
from pyunwind.walk.replay.rulebook import WALK_AGAIN, Rulebook
from pyunwind.walk.replay.single import SingleReplay
from pyunwind.walk.sites import Sites
from pyunwind.walk.stacks import Chains, Walked
from pyunwind.walk.stepper import Stepper, Trace

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.backends.base import FrameState
    from pyunwind.binary.mappings import Mappings
    from pyunwind.columnar.arrays import Ints
    from pyunwind.walk.snapshots import Snapshots

MAX_DEPTH = 1 << 20
"""Without `max_stack`. perf's largest dump, 64 KiB, cannot hold a sixteenth of it."""

_MOST_FALSE_FRAMES = 3
"""Replay takes a new thread for its creator. On its empty stack, that goes no deeper than this."""


def depth_limit(max_stack: int | None) -> int:
    if max_stack is not None and max_stack < 1:
        raise Error(f"a stack needs room for at least one frame, not {max_stack}")
    return min(max_stack or MAX_DEPTH, MAX_DEPTH)


class Walker:
    """Replays what it can, and steps the rest."""

    def __init__(
        self,
        arch: Arch,
        sites: Sites,
        *,
        backend: backends.Choice,
        replay: bool,
        max_depth: int,
        vector_length: int | None = None,
    ) -> None:
        self.backend = backends.load(backend, arch)
        self._replay = replay and self.backend.tells_rules
        self._max_depth = max_depth
        self._is_length_given = vector_length is not None
        self._planner = Planner(arch)
        self._rulebook = Rulebook(self._planner, self.backend, sites)
        self._locator = Locator(self._rulebook)
        # A library is slower than Python at the few steps that replay leaves, for its callbacks.
        steps = backends.load("python", arch) if replay and backend == "auto" else self.backend
        self._stepper = Stepper(self._planner, steps, sites, max_depth, vector_length=vector_length)
        self._single = SingleReplay(arch, self._rulebook, self._locator, max_depth)

    def walk_one(self, mappings: Mappings, pc: int, leaf: FrameState) -> Trace:
        trace = self._single.walk(mappings, pc, leaf) if self._replay else None
        is_shallow = trace and len(trace.pcs) <= _MOST_FALSE_FRAMES
        if trace is None or (is_shallow and self._stepper.is_new_thread(site_of(trace.nodes[0]), leaf)):
            trace = self._stepper.walk(mappings, pc, leaf)
        if trace.stop not in BLAMING_TABLES:
            return trace
        site, is_leaf = site_of(trace.nodes[-1]), len(trace.nodes) == 1
        return trace._replace(stop=self._stepper.final_stop(trace.stop, site, is_leaf=is_leaf))

    def walk_many(self, snapshots: Snapshots, *, keeps_sps: bool = False) -> Walked:
        walk = Lockstep(snapshots, self._rulebook, self._locator)
        if self._replay:
            lacking = Lacking(walk, self._rulebook, self._stepper)
            walk.run(self._max_depth, lacking.replace_leaves, keeps_sps=keeps_sps)
            lacking.explain_red_zone()
            if not self._is_length_given:
                lacking.explain_vector_length()
            walk.stop[self._new_threads(walk)] = WALK_AGAIN
        else:
            walk.stop[:] = WALK_AGAIN
        stepped = (walk.stop == WALK_AGAIN).nonzero()[0]
        # Only the frames up to the one where replay stalled need all registers.
        resume = None if keeps_sps or self._is_length_given else self._single.walk
        sps: list[int] | None = [] if keeps_sps else None
        traces = [
            self._stepper.walk(*snapshots.unpack(sample), resume, depth, sps)
            for sample, depth in zip(stepped.tolist(), walk.depth.take(stepped).tolist(), strict=True)
        ]
        walk.depth[stepped] = [len(trace.pcs) for trace in traces]
        walk.stop[stepped] = [STOPS.index(trace.stop) for trace in traces]
        walk.last_sp[stepped] = _wrapped([trace.last_sp for trace in traces])
        walk.last_node[stepped] = [trace.nodes[-1] for trace in traces]
        nodes = _wrapped(list(chain.from_iterable(trace.nodes for trace in traces)))
        pcs = _wrapped(list(chain.from_iterable(trace.pcs for trace in traces)))

        self._find_true_stops(walk)
        rows = Chains(walk.depth.take(stepped), nodes, pcs, sp=None if sps is None else _wrapped(sps))
        return Walked(walk.depth, walk.stop, walk.sp, walk.last_sp, stepped, rows, walk.levels)

    def _new_threads(self, walk: Lockstep) -> Ints:
        """Return the samples of threads that have not yet returned from clone."""
        snapshots, shallow = walk.snapshots, (walk.depth <= _MOST_FALSE_FRAMES).nonzero()[0]
        slot = snapshots.layout.slots.get(snapshots.arch.result_register)
        if slot is None or not len(shallow):
            return shallow[:0]
        shallow = shallow[walk.words[snapshots.register_at(slot).take(shallow)] == 0]
        sites, inverse = np.unique(site_of(walk.levels[0].node.take(shallow)), return_inverse=True)
        is_new = np.array([self._stepper.endings.is_after_clone(site) for site in sites.tolist()], np.bool_)
        new: Ints = shallow[is_new.take(inverse)]
        return new

    def _find_true_stops(self, walk: Lockstep) -> None:
        for stop in BLAMING_TABLES:
            failed = (walk.stop == STOPS.index(stop)).nonzero()[0]
            sites = self._stepper.endings.stand_ins(site_of(walk.last_node.take(failed)))
            keys = 2 * sites + (walk.depth.take(failed) == 1)
            keys, inverse = np.unique(keys, return_inverse=True)
            final = (self._stepper.final_stop(stop, key // 2, is_leaf=key % 2 == 1) for key in keys.tolist())
            walk.stop[failed] = np.fromiter(map(STOPS.index, final), np.int64).take(inverse)


def _wrapped(words: list[int]) -> Ints:
    return np.array(words, np.uint64).view(np.int64)
