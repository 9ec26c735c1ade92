"""perf's --symbols and --dsos, which choose samples by where their leaf is."""

from __future__ import annotations

from collections.abc import Collection
from os.path import basename
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Flags
    from pyunwind.engine.naming import Names
    from pyunwind.walk.stacks import Stacks


def leaves_in(
    names: Names, symbols: Collection[str] | None, files: Collection[str] | None, stacks: Stacks
) -> Flags:
    """A file goes by its path or its last part."""
    names.update()
    leaves = stacks.sites.take(stacks.bounds[:-1])
    chosen = np.ones(len(leaves), np.bool_)
    if symbols is not None:
        chosen &= np.array([bool(one and one.name in symbols) for one in names.symbols]).take(
            names.symbol.take(leaves)
        )
    if files is not None:
        paths = (module.path for module in names.sites.modules)
        chosen &= np.array([path in files or basename(path) in files for path in paths]).take(
            names.sites.module.take(leaves)
        )
    return chosen
