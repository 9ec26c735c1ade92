"""Frames as integers.

A site is an instruction of a module. It is the same in every process that maps the module, so all that
takes Python to work out (a rule, a name) is worked out once per site. A node is a site together with
how a frame there is left, packed in one integer so that one cache lookup gives both:

    site << 32 | rule << 10 | how << 2 | back
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.backends import NAMES
from pyunwind.binary.module import Module
from pyunwind.rule import Method

if TYPE_CHECKING:
    from pyunwind.arrays import Ints

SITE_SHIFT = 32
RULE_SHIFT, RULE_MASK = 10, (1 << 22) - 1
HOW_SHIFT, HOW_MASK = 2, (1 << 8) - 1
BACK_MASK = 3

NOWHERE = 0
"""The site, and the node, of every address outside executable memory."""
UNKNOWN = Module("[unknown]")
"""The module of that site."""

HOWS = tuple((method, backend) for method in Method for backend in (None, *NAMES))
"""How a frame was found, and by which backend."""
HOW = {pair: index for index, pair in enumerate(HOWS)}


class Sites:
    """Site i is `offsets[i]` in `modules[i]`."""

    def __init__(self) -> None:
        self.modules = [UNKNOWN]
        self.offsets = [0]
        self.after_call: set[int] = set()
        """The sites that are return addresses, as recorded chains have them, not instructions."""

    def instructions(self, sites: Iterable[int]) -> list[int]:
        """Return the offset that names each site."""
        if self.after_call:
            return [self.offsets[site] - (site in self.after_call) for site in sites]
        return list(map(self.offsets.__getitem__, sites))

    def add(self, module: Module, offset: int) -> int:
        self.modules.append(module)
        self.offsets.append(offset)
        return len(self.offsets) - 1

    def add_many(self, module: Module, offsets: Ints) -> Ints:
        self.modules += [module] * len(offsets)
        self.offsets += offsets.view(np.uint64).tolist()
        return np.arange(len(self.offsets) - len(offsets), len(self.offsets))
