"""Choosing what `script` shows by the names of functions and files."""

from __future__ import annotations

from collections.abc import Collection
from os.path import basename
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.engine.naming import Names, Scopes
from pyunwind.profiles.filters import ScopeFilter, StackFilter

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Flags, Ints
    from pyunwind.walk.stacks import Stacks


class NameFilter:
    """As in perf, `symbols` and `files` go by a sample's leaf. A file goes by its path or its last part."""

    def __init__(
        self,
        names: Names,
        symbols: Collection[str] | None,
        files: Collection[str] | None,
        by_name: StackFilter,
    ) -> None:
        self._names, self._symbols, self._files = names, symbols, files
        self._filter = ScopeFilter(by_name, names)

    def samples(self, stacks: Stacks) -> Flags:
        names, leaves = self._names, stacks.sites.take(stacks.bounds[:-1])
        chosen, _ = self._filter.apply(names.expand(stacks.sites, stacks.bounds))
        if self._symbols is not None:
            is_named = [bool(symbol and _is_among(symbol.name, self._symbols)) for symbol in names.symbols]
            chosen &= np.array(is_named).take(names.symbol.take(leaves))
        if self._files is not None:
            paths = (module.path for module in names.sites.modules)
            is_named = [path in self._files or basename(path) in self._files for path in paths]
            chosen &= np.array(is_named).take(names.sites.module.take(leaves))
        return chosen

    def scopes(self, scopes: Ints) -> Flags:
        return self._filter.apply(Scopes(scopes, np.array([0, len(scopes)]), None))[1]


def _is_among(name: str, wanted: Collection[str]) -> bool:
    """A C++ function may be named without its parameters, whose commas would split it."""
    return name in wanted or name.rpartition("(")[0] in wanted
