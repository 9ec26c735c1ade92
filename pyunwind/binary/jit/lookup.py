"""Which generated function lay at an address, in an address space at its moment."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast
from weakref import WeakSet

import numpy as np

from pyunwind.binary.jit.process import JitModule
from pyunwind.binary.jit.sightings import Sightings
from pyunwind.columnar.arrays import Numbering, groups

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence

    from pyunwind.binary.jit.builtins import Builtins
    from pyunwind.binary.jit.listing import Listing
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
    """Fits samples' address spaces to what their runtimes have listed.

    `survey` looks through the whole recording. Without it that can be read only once, and the samples may
    come while the runtimes still add to their lists.
    """

    def __init__(self, survey: Callable[[], Sightings] | None) -> None:
        self._survey = survey
        self._so_far, self._reviewed = Sightings(), WeakSet["Module"]()
        self._renewed: dict[Mappings, Mappings] = {}
        self._builtins: Builtins | None = None
        self._named: dict[Mappings, Mappings] = {}
        self._made: dict[tuple[Mappings, int], Mappings] = {}
        """All three have those of the last batch, as walks remember what they found in each."""

    def split(
        self, spaces: list[Mappings], space: Ints, pids: Ints, times: Ints, pcs: Ints
    ) -> tuple[list[Mappings], Ints]:
        """Return the spaces and indices anew. Samples part where generated code changed between them."""
        seen: dict[Page, bool] = {}
        if not self._survey:
            spaces = self._caught_up(spaces, seen)
        listings = {
            one: listing for one in spaces if (jit := _runtime(one, seen)) and (listing := jit.listing)
        }
        if not listings:
            return spaces, space
        if snapshots := {cast("JitModule", one.jit): own for one, own in listings.items() if own.is_snapshot}:
            self._review(snapshots, pids, times, pcs)
        numbers, moments = Numbering(None), np.zeros(len(space), np.int64)
        process = numbers.of([listings.get(one) for one in spaces])
        for number, rows in groups(process.take(space) * (times > 0)):
            listing = numbers.items_seen[number]
            if listing and (found := listing.moments(times.take(rows), pcs.take(rows))) is not None:
                moments[rows] = found
        self._named = {
            one: self._named.get(one) or self._with_builtins(one, listings[one]) for one in listings
        }
        spaces = [self._named.get(one, one) for one in spaces]
        if not moments.any():
            return spaces, space
        moments, moment = np.unique(moments, return_inverse=True)
        pairs, space = np.unique(space * len(moments) + moment, return_inverse=True)
        keys = [(spaces[pair // len(moments)], moments.item(pair % len(moments))) for pair in pairs.tolist()]
        self._made = {key: self._made.get(key) or key[0].at(key[1]) for key in keys}
        return [self._made[key] for key in keys], space

    def _review(self, snapshots: dict[JitModule, Listing], pids: Ints, times: Ints, pcs: Ints) -> None:
        if not self._survey:
            self._so_far.add(pids, pcs, times)
            self._reviewed.clear()
        for jit, listing in snapshots.items():
            if jit not in self._reviewed:
                self._reviewed.add(jit)
                listing.review(*(self._survey() if self._survey else self._so_far).of(jit.pid))

    def _caught_up(self, spaces: list[Mappings], seen: dict[Page, bool]) -> list[Mappings]:
        """Read on in the lists. Where one has grown, the space is replaced by one that no walk knows."""
        running = {one: jit for one in spaces if (jit := _runtime(one, seen)) and jit.is_being_listed}
        grown = {jit for jit in set(running.values()) if jit.refresh()}
        kept = {one: self._renewed.get(one) for one, jit in running.items() if jit not in grown}
        self._renewed = {one: kept.get(one) or one.at(one.moment) for one in running}
        return [self._renewed.get(one, one) for one in spaces]

    def _with_builtins(self, space: Mappings, listing: Listing) -> Mappings:
        if not listing.is_from_v8:
            return space
        from pyunwind.binary.jit.builtins import Builtins

        self._builtins = self._builtins or Builtins()
        return self._builtins.named(space, listing)


def _runtime(space: Mappings, seen: dict[Page, bool]) -> JitModule | None:
    """Most processes generate no code, and their files need not be looked for."""
    if isinstance(jit := space.jit, JitModule) and (jit.jitdump or _has_anonymous(space.root, seen)):
        return jit
    return None


def _has_anonymous(page: Page, seen: dict[Page, bool]) -> bool:
    """Whether there is executable memory that no file backs. Address spaces share most of their pages."""
    if page not in seen:
        entries = page.entries
        seen[page] = any(_has_anonymous(one, seen) if page.level else not one.module for one in entries)
    return seen[page]
