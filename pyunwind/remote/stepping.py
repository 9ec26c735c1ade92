"""What is behind a cursor: a walk that waits between frames, in which a library takes every step."""

from __future__ import annotations

from collections import defaultdict, deque
from typing import TYPE_CHECKING

from pyunwind import backends
from pyunwind.backends.sandbox.restating import Restater
from pyunwind.errors import Error
from pyunwind.remote.memory import ReadFrame
from pyunwind.remote.registers import Registers
from pyunwind.rule import Rule, StackEnds, Stop
from pyunwind.walk.plan import Planner
from pyunwind.walk.sites import Sites
from pyunwind.walk.stepper import Stepper
from pyunwind.walk.walker import MAX_DEPTH

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.backends.base import Caller, FrameState
    from pyunwind.binary.mappings import Mappings
    from pyunwind.native.cursor import Accessors

MAX_IDLE = 8


class _LibraryStepper:
    """A library's objects, and all that is known of the addresses that it has stepped."""

    def __init__(self, library: str, arch: Arch) -> None:
        self.backend, self.sites = backends.load_library(library, arch), Sites()
        restater = Restater(self.backend)

        def follow(rule: Rule, frame: FrameState) -> Caller:
            if caller := restater.step(rule, frame):
                return caller
            # The library does not say why it fails. Python finds the cause, but never a frame.
            if (caller := backends.apply(rule, frame)).return_address:
                raise StackEnds(Stop.NO_UNWIND_INFO)
            return caller

        self.stepper = Stepper(Planner(arch), self.backend, self.sites, MAX_DEPTH, follow)


class Steppers:
    """An address space's steppers. Each walk has one to itself, so cursors can be nested or in threads."""

    def __init__(self, arch: Arch) -> None:
        self._arch = arch
        self._idle: defaultdict[str, deque[_LibraryStepper]] = defaultdict(lambda: deque(maxlen=MAX_IDLE))

    def start(self, library: str, mappings: Mappings, accessors: Accessors) -> LibraryWalk:
        arch, idle = self._arch, self._idle[library]
        told = {number: accessors.register(number) for number in arch.perf_registers.values()}
        registers = Registers(arch.name, accessors.pc(), {n: v for n, v in told.items() if v is not None})
        if registers.pc is None or (sp := registers.values.get(arch.sp)) is None:
            raise Error(f"a cursor needs the pc and sp, which is register {arch.sp} on {arch}")
        leaf = ReadFrame(arch, registers.values, memoryview(b""), sp, accessors.read)
        try:
            stepper = idle.pop()
        except IndexError:
            stepper = _LibraryStepper(library, arch)
        return LibraryWalk(stepper, idle, mappings, registers.pc, leaf)

    def close(self) -> None:
        while self._idle:
            for stepper in self._idle.popitem()[1]:
                stepper.backend.close()


class LibraryWalk:
    """Hands its stepper back to `idle` when the stack ends or it is closed."""

    def __init__(
        self,
        own: _LibraryStepper,
        idle: deque[_LibraryStepper],
        mappings: Mappings,
        pc: int,
        leaf: FrameState,
    ) -> None:
        self._own: _LibraryStepper | None = own
        self._idle, self._mappings, self._depth = idle, mappings, 1
        self.visit = own.stepper.start(mappings, pc, leaf)
        self.module, self.offset = own.sites[self.visit.site]
        self.stop: Stop | None = None

    def step(self) -> bool:
        if self.stop:
            return False
        if (own := self._own) is None:
            raise Error("the cursor is closed")
        try:
            _, caller = own.stepper.leave(self.visit, self._mappings)
            if self._depth == MAX_DEPTH:
                raise StackEnds(Stop.DEPTH_LIMIT)
        except StackEnds as end:
            self.stop = own.stepper.final_stop(end.stop, self.visit.site, is_leaf=self._depth == 1)
            self.close()
            return False
        self.visit, self._depth = caller, self._depth + 1
        self.module, self.offset = own.sites[caller.site]
        return True

    def registers(self) -> Registers:
        frame = self.visit.frame
        values = {number: value for number, value in frame.registers.items() if number != frame.arch.pc}
        return Registers(frame.arch.name, self.visit.pc, values)

    def close(self) -> None:
        own, self._own = self._own, None
        if own:
            self._idle.append(own)
