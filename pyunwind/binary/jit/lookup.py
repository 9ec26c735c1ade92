"""Which generated function lay at an address, in an address space at its moment."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from pyunwind.binary.jit.process import JitModule
from pyunwind.columnar.arrays import Numbering, groups

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from pyunwind.binary.mappings import Mappings
    from pyunwind.binary.module import Module
    from pyunwind.columnar.arrays import Ints


def listed(space: Mappings, address: int) -> Module | None:
    """Return the module that has the function at an address. Its offsets are runtime addresses."""
    if not isinstance(space.jit, JitModule):
        return space.jit if space.jit.symbol(address) else None
    if space.jit.may_hold(address):
        for module, _ in space.jit.holders(np.array([address]), np.array([space.moment])):
            return module
    return None


def listed_many(spaces: Sequence[Mappings], space: Ints, addresses: Ints) -> Iterator[tuple[Module, Ints]]:
    """Like `listed`: yield each module, and the indices of its addresses. `space` indexes `spaces`."""
    used, places = np.unique(space, return_inverse=True)
    processes = Numbering()
    process = processes.of([spaces[index].jit for index in used.tolist()]).take(places)
    moments = np.array([spaces[index].moment for index in used.tolist()], np.int64).take(places)
    for number, rows in groups(process):
        jit, own = processes.items_seen[number], addresses.take(rows)
        if isinstance(jit, JitModule):
            yield from ((module, rows.take(held)) for module, held in jit.holders(own, moments.take(rows)))
        elif len(held := jit.symbol_numbers(own.view(np.uint64)).nonzero()[0]):
            yield jit, rows.take(held)


class Moments:
    """Gives samples address spaces of their own where generated code changed between them."""

    def __init__(self) -> None:
        self._made: dict[tuple[Mappings, int], Mappings] = {}
        """Those of the last batch, as walks remember what they found in each."""

    def split(
        self, spaces: list[Mappings], space: Ints, times: Ints, pcs: Ints
    ) -> tuple[list[Mappings], Ints]:
        """Return the samples' spaces and indices anew."""
        timed = Numbering(None)
        jits = (one.jit for one in spaces)
        process = timed.of([jit if isinstance(jit, JitModule) and jit.has_times else None for jit in jits])
        if len(timed) == 1:
            return spaces, space
        moments = np.zeros(len(space), np.int64)
        for number, rows in groups(process.take(space) * (times > 0)):
            jit = timed.items_seen[number]
            if jit and (found := jit.moments(times.take(rows), pcs.take(rows))) is not None:
                moments[rows] = found
        moments, moment = np.unique(moments, return_inverse=True)
        pairs, space = np.unique(space * len(moments) + moment, return_inverse=True)
        keys = [(spaces[pair // len(moments)], moments.item(pair % len(moments))) for pair in pairs.tolist()]
        self._made = {key: self._made.get(key) or key[0].at(key[1]) for key in keys}
        return list(self._made.values()), space
