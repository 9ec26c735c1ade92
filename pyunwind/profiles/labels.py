"""What a profile calls modules, and code that no symbol names."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from pyunwind.binary.module import UNKNOWN_NAME
from pyunwind.columnar.arrays import groups
from pyunwind.columnar.ranking import Coded
from pyunwind.profiles.functions import function_starts
from pyunwind.profiles.locations import ModuleName

if TYPE_CHECKING:
    from pyunwind.binary.module import Module
    from pyunwind.columnar.arrays import Ints, Unsigned
    from pyunwind.engine.naming import Names


def scope_names(names: Names, scopes: Ints, *, read_code: bool) -> Coded[str]:
    """Name each scope, whether or not it has a symbol."""
    sites = names.sites
    site, _, function = names.describe(scopes)
    texts = [name or UNKNOWN_NAME for name in names.functions]
    nameless = (function == 0).nonzero()[0]
    for number, own in groups(sites.module.take(site.take(nameless))):
        module, chosen = sites.modules[number], nameless.take(own)
        starts = function_starts(module, sites.instructions(site.take(chosen)), read_code=read_code)
        offsets, places = np.unique(starts, return_inverse=True)
        function[chosen] = len(texts) + places
        texts += [offset_name(module.path, offset) for offset in offsets.tolist()]
    return Coded(texts, function)


def offset_name(path: str, offset: int) -> str:
    return path if path == UNKNOWN_NAME else f"{path.rpartition('/')[2]}+{offset:#x}"


def is_offset_name(name: str, path: str) -> bool:
    return name.startswith(path.rpartition("/")[2] + "+0x")


def module_names(module: Module, offsets: Unsigned) -> Coded[ModuleName]:
    """Name the module once for each of its executable segments, and tell which one each offset is in."""
    elf = module.elf
    build_id = module.build_id or (elf.build_id if elf else "")
    addresses = {0: 0} | {segment.offset: segment.address for segment in (elf.code_segments if elf else ())}
    starts = sorted(addresses)
    named = [ModuleName(module.path, module.kind, build_id, start, addresses[start]) for start in starts]
    return Coded(named, np.array(starts, np.uint64).searchsorted(offsets, "right") - 1)
