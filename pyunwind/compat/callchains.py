"""A batch's callchains, made of whatever object an interface has for a frame."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from pyunwind.columnar.arrays import pick
from pyunwind.engine.naming import FrameMemo, Names

if TYPE_CHECKING:
    from pyunwind.binary.module import Module, Symbol
    from pyunwind.columnar.arrays import Flags, Ints
    from pyunwind.perfdata.batch import Batch
    from pyunwind.perfdata.event import Event
    from pyunwind.walk.stacks import Stacks

MakeFrames = Callable[[Names, "Ints", "Ints"], Iterable[Any]]
"""Takes the scopes and addresses of some distinct frames."""


def frame_rows(
    names: Names, scopes: Ints, addresses: Ints
) -> Iterator[tuple[int, Module, int, Symbol | None, str | None]]:
    """List each frame's address, module, offset, symbol and name."""
    site, _, function = names.describe(scopes)
    symbols, functions = pick(names.symbols, names.symbol.take(site)), pick(names.functions, function)
    modules, offsets = names.sites.listed(site)
    return zip(addresses.tolist(), modules, offsets, symbols, functions, strict=True)


@dataclass
class FrameLists:
    """Iterating gives each sample's frames, leaf first; None if it was recorded with no call graph."""

    frames: list[Any]
    bounds: Ints
    recorded: Flags

    def __iter__(self) -> Iterator[list[Any] | None]:
        frames, bounds = self.frames, self.bounds.tolist()
        for recorded, start, end in zip(self.recorded.tolist(), bounds, bounds[1:], strict=False):
            yield frames[start:end] if recorded else None


class Callchains:
    def __init__(self, names: Names, events: list[Event], make: MakeFrames) -> None:
        self._names = names
        self._memo = FrameMemo(partial(make, names))
        self._has_chain = [event.has_stacks for event in events]

    def of(self, batch: Batch, stacks: Stacks) -> FrameLists:
        scopes = self._names.expand(stacks.sites, stacks.bounds)
        frames = self._memo.objects(scopes.scopes, scopes.spread(stacks.addresses))
        return FrameLists(frames.tolist(), scopes.bounds, np.take(self._has_chain, batch.writer))
