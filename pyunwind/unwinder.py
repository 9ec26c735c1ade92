"""Unwinding without perf.data: registers, memory and a list of mappings are enough."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise, starmap
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.backends.base import FrameState
from pyunwind.engine.naming import Names
from pyunwind.errors import Error
from pyunwind.frames import Frame, Stack, make_frames
from pyunwind.remote.memory import ReadFrame, ReadMemory, read_some
from pyunwind.remote.registers import Registers
from pyunwind.remote.space import AddressSpace
from pyunwind.rule import Method, Stop
from pyunwind.walk.node import back_of, how_number, how_of, site_of
from pyunwind.walk.sites import Sites
from pyunwind.walk.walker import Walker, depth_limit

if TYPE_CHECKING:
    from pyunwind import backends
    from pyunwind.binary.mappings import Mappings
    from pyunwind.columnar.arrays import Buffer
    from pyunwind.walk.stepper import Trace


MAX_CACHED_FRAMES = 1 << 18
LEAST_READ_AHEAD, MOST_READ_AHEAD = 1 << 12, 1 << 20
_SAMPLED = how_number(Method.SAMPLED)

_FrameKey = tuple[int, int, int]
"""A pc, its node, and the node of its callee, which tells how it was found. The leaf has no callee."""
_NO_CALLEE = -1


class Unwinder:
    """Unwinds samples of one address space, faster as it gets to know it. Use one per thread."""

    def __init__(
        self,
        space: AddressSpace,
        *,
        backend: backends.Choice = "auto",
        replay: bool = True,
        inline: bool = True,
        max_stack: int | None = None,
    ) -> None:
        self._space = space
        self._names = Names(Sites(), inline=inline)
        self._walker = Walker(
            space._arch, self._names.sites, backend=backend, replay=replay, max_depth=depth_limit(max_stack)
        )
        self.backend = self._walker.backend.name
        """The name of the backend that was loaded."""
        self._replays = replay and self._walker.backend.tells_rules
        self._depth = 0
        """The bytes that the deepest of the recent stacks took."""
        self._frames: dict[_FrameKey, tuple[Frame, ...]] = {}

    def unwind(
        self, registers: Registers, data: Buffer | ReadMemory, *, space: AddressSpace | None = None
    ) -> Stack:
        """Return the stack of a thread with these registers.

        `data` is its memory from sp upwards, or a function `read(address, size)` that returns bytes, fewer
        where memory ends. `space` stands in for the unwinder's own, for another of a recording's.
        """
        space, arch = space or self._space, self._space._arch
        if not registers.arch == space.arch == arch.name:
            other = space.arch if registers.arch == arch.name else registers.arch
            raise Error(f"{other} registers cannot be unwound in an {arch.name} address space")
        if registers.pc is None or arch.sp not in registers.values:
            return Stack((), Stop.NO_USER_REGISTERS)
        if callable(data):
            trace = self._walk_reading(space._current(), registers.pc, registers.values, data)
        else:
            values = registers.values.copy()
            leaf = FrameState(arch, values, memoryview(data).cast("B"), values[arch.sp])
            trace = self._walker.walk_one(space._current(), registers.pc, leaf)
        keys = list(zip(trace.pcs, trace.nodes, [_NO_CALLEE, *trace.nodes], strict=False))
        frames: list[Frame] = []
        known = self._frames
        for key in keys:
            frames += known.get(key) or self._describe(keys)[key]
        return Stack(tuple(frames), trace.stop)

    def _walk_reading(self, mappings: Mappings, pc: int, values: dict[int, int], read: ReadMemory) -> Trace:
        """Replay needs a dump, so read ahead. A stack that goes on beyond it is stepped."""
        arch, sp = self._space._arch, values[self._space._arch.sp]
        dump = read_some(read, arch, sp, LEAST_READ_AHEAD + self._depth) if self._replays else b""
        trace = self._walker.walk_one(
            mappings, pc, ReadFrame(arch, values.copy(), memoryview(dump), sp, read)
        )
        # A step costs as much as reading tens of kilobytes, so a deep stack is forgotten slowly.
        depth = trace.last_sp - sp
        self._depth = max(self._depth - self._depth // 64, depth if depth <= MOST_READ_AHEAD else 0)
        return trace

    def _describe(self, keys: Sequence[_FrameKey]) -> dict[_FrameKey, tuple[Frame, ...]]:
        """Make all of a stack's new frames, which takes little longer than one."""
        known = self._frames
        if len(known) >= MAX_CACHED_FRAMES:
            known.clear()
        new = [key for key in keys if key not in known]
        rows = [(pc, node, _SAMPLED if callee == _NO_CALLEE else how_of(callee)) for pc, node, callee in new]
        pcs, nodes, hows = np.array(rows, np.uint64).view(np.int64).T
        scopes = self._names.scopes_of(site_of(nodes))
        addresses = scopes.spread(pcs - back_of(nodes)).view(np.uint64)
        frames = tuple(make_frames(self._names, scopes.scopes, addresses, scopes.spread(hows)))
        known.update(
            zip(new, map(frames.__getitem__, starmap(slice, pairwise(scopes.bounds.tolist()))), strict=True)
        )
        return known

    def close(self) -> None:
        """Free the backend's native objects now rather than at garbage collection."""
        self._walker.backend.close()

    def __enter__(self) -> Unwinder:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
