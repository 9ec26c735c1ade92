"""Julia keeps frame pointers on Linux since 1.9 (JuliaLang/julia#48660).

Its jitdump has no tables, and may have zeros for code. Only the name of its library tells the version.
"""

from __future__ import annotations

import re
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.walk.runtimes import frame_pointer
from pyunwind.walk.runtimes.phases import BODY

if TYPE_CHECKING:
    from pyunwind.binary.mappings import Page
    from pyunwind.columnar.arrays import Ints
    from pyunwind.walk.runtimes.clues import Clues

PREFIXES = ("julia_", "japi1_", "japi3_", "jfptr_", "jlcapi_")
FIRST_WITH_FRAME_POINTERS = (1, 9)
_LIBRARY = re.compile(r"/libjulia-internal\.so\.(\d+)\.(\d+)")


@lru_cache(64)
def _keeps_frame_pointers(root: Page) -> bool:
    names = (_LIBRARY.search(item.module.path) for item in root.overlapping(0, root.end) if item.module)
    return any(name and (int(name[1]), int(name[2])) >= FIRST_WITH_FRAME_POINTERS for name in names)


def in_caller(clues: Clues) -> Ints:
    return np.where(clues.of_mappings(_keeps_frame_pointers), BODY, frame_pointer.in_caller(clues))


def in_leaf(clues: Clues) -> Ints:
    is_kept = clues.of_mappings(_keeps_frame_pointers)
    return np.where(is_kept, frame_pointer.in_framed_leaf(clues), frame_pointer.in_leaf(clues))
