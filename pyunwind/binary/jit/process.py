"""The generated code of one process."""

from __future__ import annotations

import re
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.binary.module import Kind, Module

if TYPE_CHECKING:
    from collections.abc import Iterator

    from pyunwind.binary.finding.search import Search
    from pyunwind.binary.jit.listing import Listing
    from pyunwind.binary.jit.sources import ListingFiles
    from pyunwind.columnar.arrays import Ints

ANY_TIME = 0
"""The moment at which every function may have been listed, and none is sure to have been."""


def is_injected(path: str) -> bool:
    """Whether this is one of the files that `perf inject --jit` makes, of one function each."""
    return "jitted-" in path and bool(re.search(r"(^|/)jitted-\d+-\d+\.so$", path))


def is_generated(module: Module) -> bool:
    """Whether a runtime made a module's code, so that it need not follow the ABI."""
    return module.kind is Kind.JIT or module.raw is not None or bool(is_injected(module.path) and module.elf)


class JitModule(Module):
    """As a module it stands for the code that no runtime has listed. The rest is in its listings' layers."""

    kind = Kind.JIT

    def __init__(self, pid: int, parent: Module | None, search: Search, started: int = 0) -> None:
        """`started` is the time of its fork or exec, or 0. A child still runs what its `parent` generated."""
        super().__init__(f"/tmp/perf-{pid}.map" if pid >= 0 else "//anon")
        self.pid = pid
        self.parent = parent if isinstance(parent, JitModule) else None
        self.started = started
        self.jitdump: tuple[str, int] | None = None
        """Its path, and when the runtime mapped it."""
        self._search = search

    def announce(self, path: str, time: int) -> None:
        """Note that the process has mapped a jit-PID.dump, which is how runtimes tell perf of one."""
        if self.jitdump is None:
            self.jitdump = path, time
            self.close()

    @cached_property
    def _sources(self) -> ListingFiles:
        from pyunwind.binary.jit.sources import ListingFiles

        return ListingFiles(self, self._search)

    @cached_property
    def listing(self) -> Listing | None:
        """Its own, without what it has inherited."""
        return self._sources.read() if self.pid >= 0 else None

    @cached_property
    def _inherited(self) -> list[tuple[Listing, int]]:
        """Its ancestors' listings, nearest first, each with the moment of the fork."""
        # Oldest first, so that a long line of forks does not recurse.
        unread, ancestor = [], self.parent
        while ancestor and "_inherited" not in vars(ancestor):
            unread.append(ancestor)
            ancestor = ancestor.parent
        for ancestor in reversed(unread):
            _ = ancestor._inherited
        if not self.parent:
            return []
        if not (listing := self.parent.listing):
            return self.parent._inherited
        moments = listing.moments(np.array([self.started]), np.zeros(1, np.int64)) if self.started else None
        return [(listing, ANY_TIME if moments is None else moments.item()), *self.parent._inherited]

    @property
    def is_being_listed(self) -> bool:
        """Whether its runtime may list more than it has so far."""
        return self.pid >= 0 and self._sources.is_being_written

    def refresh(self) -> bool:
        """Take in what the runtime has listed since, and tell whether there was anything."""
        if self.pid < 0:
            return False
        listing = vars(self).get("listing")
        rows = len(listing.ranges) if listing else 0
        self.listing = latest = self._sources.follow()
        return latest is not listing or bool(latest and len(latest.ranges) > rows)

    def holders(self, addresses: Ints, moments: Ints) -> Iterator[tuple[Module, Ints]]:
        """Yield each module that has some of the addresses, and the indices of those."""
        left = np.arange(len(addresses))
        for listing, fixed in ([(self.listing, None)] if self.listing else []) + self._inherited:
            own = moments.take(left) if fixed is None else np.full(len(left), fixed)
            asked, left = left, left[:0]
            for layer, rows in listing.holders(addresses.take(asked), own):
                if layer:
                    yield layer, asked.take(rows)
                else:
                    left = asked.take(rows)
            if not len(left):
                break

    def may_hold(self, address: int) -> bool:
        """A quick test, without the cost of arrays."""
        listings = (self.listing, *(listing for listing, _ in self._inherited))
        return any(one and one.ranges.lowest <= address < one.ranges.highest for one in listings)
