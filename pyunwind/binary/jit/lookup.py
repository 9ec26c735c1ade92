"""Which generated function lay at an address, in an address space at its moment."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from pyunwind.binary.jit.process import JitModule
from pyunwind.columnar.arrays import Numbering, groups

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from pyunwind.binary.jit.builtins import Builtins
    from pyunwind.binary.mappings import Mappings, Page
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
    """Fits samples' address spaces to what their runtimes have listed."""

    def __init__(self) -> None:
        self._builtins: Builtins | None = None
        self._named: dict[Mappings, Mappings] = {}
        self._made: dict[tuple[Mappings, int], Mappings] = {}
        """Both have those of the last batch, as walks remember what they found in each."""

    def split(
        self, spaces: list[Mappings], space: Ints, times: Ints, pcs: Ints
    ) -> tuple[list[Mappings], Ints]:
        """Return the spaces and indices anew. Samples are parted where generated code changed between them."""
        seen: dict[Page, bool] = {}
        runtimes = {
            one: one.jit
            for one in spaces
            if isinstance(one.jit, JitModule) and (one.jit.jitdump or _has_anonymous(one.root, seen))
        }
        if not runtimes:
            return spaces, space
        timed = Numbering(None)
        process = timed.of([jit if (jit := runtimes.get(one)) and jit.has_times else None for one in spaces])
        self._named = {
            one: self._named.get(one) or self._with_builtins(one, runtimes[one]) for one in runtimes
        }
        spaces = [self._named.get(one, one) for one in spaces]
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

    def _with_builtins(self, space: Mappings, jit: JitModule) -> Mappings:
        if (
            not (listing := jit.listing)
            or not len(listing.ranges)
            or not listing.name(0).startswith("Builtin:")
        ):
            return space
        from pyunwind.binary.jit.builtins import Builtins

        self._builtins = self._builtins or Builtins()
        return self._builtins.named(space, listing)


def _has_anonymous(page: Page, seen: dict[Page, bool]) -> bool:
    """Whether there is executable memory that no file backs. Address spaces share most of their pages."""
    if page not in seen:
        entries = page.entries
        seen[page] = any(_has_anonymous(one, seen) if page.level else not one.module for one in entries)
    return seen[page]
