"""A batch's callchains, made of whatever object an interface has for a frame."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from pyunwind.naming import FrameMemo, Names
from pyunwind.perfdata.constants import Sample

if TYPE_CHECKING:
    from pyunwind.arrays import Ints
    from pyunwind.perfdata.batch import Batch
    from pyunwind.perfdata.event import Event
    from pyunwind.walk.stacks import Stacks

MakeFrames = Callable[[Names, list[int], list[int], list[int]], Iterable[Any]]
"""Takes the sites, levels and addresses of some distinct frames."""


class Callchains:
    def __init__(self, names: Names, events: list[Event], make: MakeFrames) -> None:
        def make_new(scopes: Ints, addresses: Ints) -> Iterable[Any]:
            return make(names, *names.split(scopes), addresses.tolist())

        self._names = names
        self._memo = FrameMemo(make_new)
        self._has_chain = [
            bool(event.sample_type & (Sample.CALLCHAIN | Sample.STACK_USER)) for event in events
        ]

    def of(self, batch: Batch, stacks: Stacks) -> Iterable[list[Any] | None]:
        """Return each sample's frames, leaf first; None if it was recorded with no call graph."""
        scopes = self._names.expand(stacks.sites, stacks.bounds)
        frames = self._memo.objects(scopes.scopes, scopes.spread(stacks.addresses)).tolist()
        bounds = scopes.bounds.tolist()
        for event, start, end in zip(batch.writer.tolist(), bounds, bounds[1:], strict=False):
            yield frames[start:end] if self._has_chain[event] else None
