"""What the library hands to its users: samples, stacks and frames."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain, repeat
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pyunwind.columnar.arrays import pick, row_bounds
from pyunwind.columnar.portions import portions
from pyunwind.engine.naming import FrameMemo
from pyunwind.engine.sample_fields import with_fields
from pyunwind.rule import STOPS
from pyunwind.walk.node import HOWS

if TYPE_CHECKING:
    from pyunwind.binary.module import Kind, Line, Module
    from pyunwind.columnar.arrays import Ints, Unsigned
    from pyunwind.engine.naming import Names
    from pyunwind.perfdata.batch import Batch
    from pyunwind.perfdata.event import Event
    from pyunwind.rule import Method, Stop
    from pyunwind.walk.stacks import Stacks

_FIELDS = ("address", "module", "name", "inlined", "method", "backend", "kind", "offset")
_FRAMES_AT_ONCE = 40_000
"""Their columns stay in the CPU's cache, and what one portion has made the next finds ready."""


class Frame:
    """One call in a stack. Samples share their equal frames, so do not change one."""

    __slots__ = (*_FIELDS, "_module", "_scope", "_source")
    address: int
    """The runtime address: the pc, or in an unwound caller the return address minus one."""
    module: str
    """The path of the mapped file, as recorded."""
    name: str | None
    """The function, demangled; None outside any symbol."""
    inlined: bool
    """Whether the function was inlined into the next frame, which has the same address."""
    method: Method
    """How the frame was found."""
    backend: str | None
    """Who stepped to it from its callee; None for a sampled or recorded frame."""
    kind: Kind
    offset: int
    """Of `address` in the module's file."""
    _source: Names | Line

    def __init__(
        self,
        address: int,
        module: Module,
        offset: int,
        name: str | None,
        inlined: bool,
        how: int,
        names: Names,
        scope: int,
    ) -> None:
        self.address = address
        self.module = module.path
        self._module = module
        self.kind = module.kind
        self.offset = offset
        self.name = name
        self.inlined = inlined
        self.method, self.backend = HOWS[how]
        self._source = names
        self._scope = scope

    @property
    def file(self) -> str | None:
        """The source file, if there is debug information. It is read when first asked for."""
        return self._line().file

    @property
    def line(self) -> int | None:
        """The line in `file`."""
        return self._line().line

    def _line(self) -> Line:
        if not isinstance(self._source, tuple):
            self._source = self._source.line(self._scope)
        return self._source

    def _values(self) -> tuple[Any, ...]:
        return tuple(getattr(self, field) for field in _FIELDS)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Frame) and self._values() == other._values()

    def __hash__(self) -> int:
        return hash((self.address, self.name))

    def __getstate__(self) -> tuple[None, dict[str, Any]]:
        return None, dict(zip(_FIELDS, self._values(), strict=True), _source=self._line())

    def __repr__(self) -> str:
        return f"<Frame {self.address:#x} {self.name!r} in {self.module!r}{', inlined' * self.inlined}>"


def module_of(frame: Frame) -> Module | None:
    """For the layers above this one; not for users. An unpickled frame has none."""
    return getattr(frame, "_module", None)


def make_frames(names: Names, scopes: Ints, addresses: Unsigned, hows: Ints) -> Iterator[Frame]:
    """Make a frame for each scope."""
    site, inlined, function = names.describe(scopes)
    return map(
        Frame,
        addresses.tolist(),
        *names.sites.listed(site),
        pick(names.functions, function),
        inlined.tolist(),
        hows.tolist(),
        repeat(names),
        scopes.tolist(),
    )


class Stack(NamedTuple):
    """The result of `Unwinder.unwind`."""

    frames: tuple[Frame, ...]
    """Leaf first."""
    stop: Stop
    """Why it ends there."""


class _SampleFields(NamedTuple):
    pid: int
    tid: int
    comm: str
    time: int
    """In nanoseconds of the recording's clock."""
    cpu: int | None
    """None unless it was recorded."""
    event: str
    period: int
    frames: tuple[Frame, ...]
    """Leaf first: the kernel's frames, then the process's."""
    stop: Stop
    """Why the stack ends where it does."""


class Sample(_SampleFields):
    """One sample of a recording. It unpacks into nine fields; what only some events have are attributes."""

    data_address: int | None = None
    """The address that the event was about, if it has one and that was recorded (`perf record -d`)."""
    fields: Mapping[str, int | str | bytes] = MappingProxyType({})
    """A tracepoint's or probe's."""


class SampleMaker:
    """Makes the samples of one pass."""

    def __init__(self, names: Names, events: list[Event]) -> None:
        self._names, self._events = names, events
        self._memo = FrameMemo(partial(make_frames, names))

    def samples(self, batch: Batch, stacks: Stacks) -> Iterator[Sample]:
        frames = (self._frames(stacks, *some) for some in portions(stacks.lengths, _FRAMES_AT_ONCE))
        rows = zip(
            batch.pid.tolist(),
            batch.tid.tolist(),
            pick(batch.comms, batch.comm),
            batch.time.tolist(),
            np.where(batch.cpu < 0, np.array(None), batch.cpu).tolist(),
            pick([event.name for event in self._events], batch.event),
            batch.period.tolist(),
            chain.from_iterable(frames),
            pick(STOPS, stacks.stop),
            strict=True,
        )
        return with_fields(map(partial(tuple.__new__, Sample), rows), batch, self._events)

    def _frames(self, stacks: Stacks, samples: slice, own: slice) -> Iterator[tuple[Frame, ...]]:
        """Return the frames of each of some samples, whose machine frames are `own`."""
        scopes = self._names.expand(stacks.sites[own], row_bounds(stacks.lengths[samples]))
        details = scopes.spread(stacks.addresses[own]), scopes.spread(stacks.hows[own])
        frames, bounds = tuple(self._memo.objects(scopes.scopes, *details).tolist()), scopes.bounds.tolist()
        return map(frames.__getitem__, map(slice, bounds, bounds[1:]))
