"""Instructions as integers.

A site is an instruction of a module. It is the same in every process that maps the module, so all that
takes Python to work out (a rule, a name) is worked out once per site.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from pyunwind.binary.module import UNKNOWN_NAME, Kind, Module
from pyunwind.columnar.arrays import ADDRESS_MASK, Column, Numbering, pick

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Flags, Ints, Unsigned


class _UnknownKernelCode(Module):
    kind = Kind.KERNEL


UNKNOWN = Module(UNKNOWN_NAME)
"""The module of the site NOWHERE."""
UNKNOWN_IN_KERNEL = _UnknownKernelCode(UNKNOWN_NAME)
SOMEWHERE_IN_KERNEL = 1
"""The site of a kernel frame that no mapping holds. All higher sites have an offset."""


class Sites:
    """Site i is `offset[i]` in `modules[module[i]]`."""

    def __init__(self) -> None:
        self._modules = Numbering(UNKNOWN, UNKNOWN_IN_KERNEL)
        self._module, self._offset = Column(np.int64, [0, 1]), Column(np.uint64, [0, 0])
        self._after_call = Column(np.bool_, [False, False])

    def __len__(self) -> int:
        return len(self._offset)

    def __getitem__(self, site: int) -> tuple[Module, int]:
        return self.modules[self.module.item(site)], self.offset.item(site)

    @property
    def modules(self) -> list[Module]:
        return self._modules.items_seen

    @property
    def module(self) -> Ints:
        return self._module.values

    @property
    def offset(self) -> Unsigned:
        return self._offset.values

    @property
    def after_call(self) -> Flags:
        return self._after_call.values

    def listed(self, sites: Ints) -> tuple[list[Module], list[int]]:
        """Return each site's module and offset."""
        return pick(self.modules, self.module.take(sites)), self.offset.take(sites).tolist()

    def instructions(self, sites: Ints) -> Unsigned:
        """Return the offset that names each site."""
        offsets: Unsigned = self.offset.take(sites) - self.after_call.take(sites)
        return offsets

    def add(self, module: Module, offset: int) -> int:
        self._module.append(self._modules[module])
        self._offset.append(offset & ADDRESS_MASK)
        self._after_call.append(False)
        return len(self) - 1

    def add_many(self, module: Module, offsets: Ints, after_call: Flags | bool = False) -> Ints:
        """Sites `after_call` are return addresses, as recorded chains have them, not instructions."""
        self._module.grow(len(offsets))[:] = self._modules[module]
        self._offset.extend(offsets.view(np.uint64))
        self._after_call.grow(len(offsets))[:] = after_call
        return np.arange(len(self) - len(offsets), len(self))
