"""Unwinding without perf.data: registers, stack bytes and a list of mappings are enough."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise, starmap
from typing import TYPE_CHECKING

import numpy as np

from pyunwind import arch as architectures
from pyunwind.backends.base import FrameState
from pyunwind.binary.finding.finder import FileFinder, Origin
from pyunwind.binary.mappings import NO_CODE, Mapping, Mappings
from pyunwind.engine.naming import Names
from pyunwind.errors import Error
from pyunwind.frames import Frame, Stack, make_frames
from pyunwind.rule import Method, Stop
from pyunwind.walk.sites import BACK_MASK, HOW, HOW_MASK, HOW_SHIFT, SITE_SHIFT, Sites
from pyunwind.walk.snapshots import register_layout
from pyunwind.walk.walker import Walker, depth_limit

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Buffer

    StrPath = str | os.PathLike[str]

MAX_CACHED_FRAMES = 1 << 18


@dataclass(frozen=True)
class Registers:
    """A thread's registers at one instant. One that is not listed is unknown, never zero."""

    arch: str
    pc: int | None
    values: dict[int, int]
    """By DWARF register number."""

    @classmethod
    def from_perf(cls, arch: str, mask: int, values: Sequence[int]) -> Registers:
        """Take registers as perf samples them: a value for each bit set in `mask`, lowest bit first."""
        target = architectures.named(arch)
        layout, word = register_layout(target, mask), target.word_mask
        if len(values) != layout.size:
            raise Error(f"the mask {mask:#x} has {layout.size} registers, but {len(values)} were given")
        pc = None if layout.pc is None else int(values[layout.pc]) & word
        return cls(
            target.name, pc, {number: int(values[slot]) & word for number, slot in layout.slots.items()}
        )


class AddressSpace:
    """The code that a process has mapped.

    `symfs`, `buildid_dir` and `binaries` say where its files are, as for `open`. With `pid`, generated
    code is named from that process's perf-PID.map; if it is our own, "[vdso]" is this machine's.
    """

    def __init__(
        self,
        arch: str,
        *,
        symfs: StrPath | None = None,
        buildid_dir: StrPath | None = None,
        binaries: Iterable[StrPath] = (),
        pid: int = -1,
    ) -> None:
        self._arch = architectures.named(arch)
        self.arch = self._arch.name
        self._files = FileFinder(symfs, buildid_dir, binaries)
        self._files.describe(Origin.here() if pid == os.getpid() else Origin(self.arch))
        self._mappings = Mappings(self._files.jit(pid))

    def map(self, start: int, end: int, offset: int, path: StrPath, *, build_id: str = "") -> None:
        """Add an executable mapping of `path` from its byte `offset`, in place of what was there.

        With `build_id` (hexadecimal), a file that has another is not used. "//anon" is anonymous memory.
        """
        name = os.fspath(path)
        module = None
        if name != "//anon":
            module = self._files.module(name, start=start, end=end, offset=offset, build_id=build_id.lower())
        self._change(Mapping(start, end, offset, module))

    def unmap(self, start: int, end: int) -> None:
        """Remove what is mapped from `start` up to `end`."""
        self._change(Mapping(start, end, 0, NO_CODE))

    def _change(self, change: Mapping) -> None:
        start, end = change[:2]
        if not 0 <= start < end <= self._arch.word_mask + 1:
            raise Error(f"{start:#x}-{end:#x} is not a range of {self.arch} addresses")
        self._mappings = self._mappings.after([change])


class Unwinder:
    """Unwinds samples of one address space, faster as it gets to know it. Use one per thread."""

    def __init__(
        self,
        space: AddressSpace,
        *,
        backend: str = "auto",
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
        """The backend that was loaded."""
        self._frames: dict[tuple[int, int, int], tuple[Frame, ...]] = {}

    def unwind(self, registers: Registers, data: Buffer) -> Stack:
        """Return the stack of a thread with these registers, whose memory from its sp upwards is `data`."""
        space, arch = self._space, self._space._arch
        if registers.arch != arch.name and architectures.named(registers.arch) is not arch:
            raise Error(f"{registers.arch} registers cannot be unwound in an {arch.name} address space")
        if registers.pc is None or arch.sp not in registers.values:
            return Stack((), Stop.NO_USER_REGISTERS)
        leaf = FrameState(
            arch, registers.values.copy(), memoryview(data).cast("B"), registers.values[arch.sp]
        )
        pcs, nodes, stop, _ = self._walker.walk_one(space._mappings, registers.pc, leaf)
        frames: list[Frame] = []
        how, known = HOW[Method.SAMPLED, None], self._frames
        for pc, node in zip(pcs, nodes, strict=True):
            frames += known.get((pc, node, how)) or self._describe(pcs, nodes)[pc, node, how]
            how = node >> HOW_SHIFT & HOW_MASK
        return Stack(tuple(frames), stop)

    def _describe(
        self, pcs: Sequence[int], nodes: Sequence[int]
    ) -> dict[tuple[int, int, int], tuple[Frame, ...]]:
        """Make all of a stack's new frames, which takes little longer than one."""
        known = self._frames
        if len(known) >= MAX_CACHED_FRAMES:
            known.clear()
        hows = [HOW[Method.SAMPLED, None], *(node >> HOW_SHIFT & HOW_MASK for node in nodes)]
        new = [key for key in zip(pcs, nodes, hows, strict=False) if key not in known]
        pc, node, how = np.array(new, np.uint64).view(np.int64).T
        scopes = self._names.scopes_of(node >> SITE_SHIFT)
        addresses = scopes.spread(pc - (node & BACK_MASK)).view(np.uint64)
        frames = tuple(make_frames(self._names, scopes.scopes, addresses, scopes.spread(how)))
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
