"""Generated functions that do not overlap, as one module.

A walk works out a rule and a name once per module and offset. So the functions that one address has held
go into different modules. Only functions that are hit get a place, and most runs need a single layer.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pyunwind.binary.module import Function, Functions, Kind, Line, Module, Symbol
from pyunwind.columnar.arrays import SparseZeros

if TYPE_CHECKING:
    from pyunwind.binary.jit.listing import Listing
    from pyunwind.columnar.arrays import Ints, Unsigned


class Tenant(NamedTuple):
    """A range of a layer, and the rows of the listing of which one was there."""

    start: int
    end: int
    rows: tuple[int, ...]


class _Tenants(Functions):
    """A tenant's row in this table is its start, which stays the same as others move in."""

    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        self._starts, self._tenants = [0], [Tenant(0, 0, ())]
        self._bounds = np.zeros((2, 1), np.uint64)

    def __len__(self) -> int:
        return len(self._starts) - 1

    def zeros(self) -> SparseZeros:
        return SparseZeros()

    def admit(self, tenant: Tenant) -> bool:
        index = bisect_right(self._starts, tenant.end - 1)
        if self._tenants[index - 1].end > tenant.start:
            return False
        self._starts.insert(index, tenant.start)
        self._tenants.insert(index, tenant)
        return True

    def at(self, offset: int) -> Tenant | None:
        tenant = self._tenants[bisect_right(self._starts, offset) - 1]
        return tenant if tenant.start <= offset < tenant.end else None

    def find_one(self, offset: int) -> int:
        return tenant.start if (tenant := self.at(offset)) else -1

    def find(self, offsets: Unsigned) -> Ints:
        if self._bounds.shape[1] < len(self._starts):
            self._bounds = np.array([self._starts, [tenant.end for tenant in self._tenants]], np.uint64)
        starts, ends = self._bounds.take(self._bounds[0].searchsorted(offsets, "right") - 1, axis=1)
        return np.where(offsets < ends, starts.view(np.int64), -1)

    def describe(self, rows: Ints) -> list[Symbol | None]:
        return [self._symbol(tenant) if (tenant := self.at(start)) else None for start in rows.tolist()]

    def _symbol(self, tenant: Tenant) -> Symbol | None:
        last = self._listing.symbol(tenant.rows[-1])
        is_agreed = all(self._listing.name(row) == last.name for row in tenant.rows[:-1])
        return last if last.name and is_agreed else None


class Layer(Module):
    """Its offsets are runtime addresses. Where the candidates differ in name, it has no symbol."""

    kind = Kind.JIT

    def __init__(self, listing: Listing) -> None:
        super().__init__(listing.path)
        self.listing = listing
        self.attempts = listing.attempts
        self.tenants = _Tenants(listing)

    def symbol_tables(self) -> list[Functions]:
        return [self.tenants]

    def candidates(self, offset: int) -> tuple[int, ...]:
        """Return the rows of the listing that may have been at an address."""
        return tenant.rows if (tenant := self.tenants.at(offset)) else ()

    def function(self, offset: int) -> Function | None:
        symbol = self.symbol(offset)
        return Function(symbol.start, symbol.end) if symbol else None

    @property
    def debug_size(self) -> int:
        return self.listing.debug_size

    def lines(self, offsets: Sequence[int]) -> list[tuple[Line, ...]]:
        found = [{self.listing.line(row, offset) for row in self.candidates(offset)} for offset in offsets]
        return [(line,) if len(lines) == 1 and (line := lines.pop()) else () for lines in found]
