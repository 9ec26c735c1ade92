"""Every ctypes declaration of elfutils' libdw. https://sourceware.org/elfutils/

libdw needs libelf, so the `elf_*` functions are found through the same handle.
"""

from __future__ import annotations

import os
from ctypes import CDLL, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from functools import cache
from typing import Any

from pyunwind.errors import BackendError

SONAME = "libdw.so.1"
EV_CURRENT = 1
DWARF_C_READ = 0

PROTOTYPES: dict[str, tuple[Any, ...]] = {
    # name: (result, arguments...)
    "elf_version": (c_uint, c_uint),
    "elf_memory": (c_void_p, c_void_p, c_size_t),
    "elf_end": (c_int, c_void_p),
    "dwarf_begin_elf": (c_void_p, c_void_p, c_int, c_void_p),
    "dwarf_end": (c_int, c_void_p),
    "dwarf_offdie": (c_void_p, c_void_p, c_uint64, c_void_p),
    "dwarf_formstring": (c_char_p, c_void_p),
}


class Library:
    """The functions in PROTOTYPES, each bound when it is first used."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._handle = CDLL(path)
        self.elf_version(EV_CURRENT)

    def __getattr__(self, name: str) -> Any:
        if name not in PROTOTYPES:
            raise AttributeError(name)
        function = self._handle[name]
        function.restype, *function.argtypes = PROTOTYPES[name]
        setattr(self, name, function)
        return function


def load() -> Library:
    """Return the library that PYUNWIND_LIBDW names, or else the system's. Raises BackendError."""
    library = _load(os.environ.get("PYUNWIND_LIBDW") or SONAME)
    if isinstance(library, str):
        raise BackendError(
            f"cannot load libdw ({library}); install libdw1 (Debian, Ubuntu) or elfutils-libs (Fedora), "
            "or set PYUNWIND_LIBDW to its path"
        )
    return library


@cache
def _load(path: str) -> Library | str:
    try:
        return Library(path)
    except (OSError, AttributeError) as error:
        return str(error)
