"""Every ctypes declaration of elfutils' libdw. https://sourceware.org/elfutils/

libdw needs libelf, so the `elf_*` functions are found through the same handle.
"""

from __future__ import annotations

import os
from ctypes import (
    CDLL,
    POINTER,
    PyDLL,
    Structure,
    addressof,
    c_bool,
    c_char,
    c_char_p,
    c_int,
    c_int64,
    c_size_t,
    c_ssize_t,
    c_uint,
    c_uint8,
    c_uint64,
    c_void_p,
    sizeof,
)
from functools import cache
from typing import Any

from pyunwind.errors import BackendError

SONAME = "libdw.so.1"
EV_CURRENT = 1
DWARF_C_READ = 0
DWARF_CB_OK, DWARF_CB_ABORT = 0, 1

DieBytes = c_char * (4 * sizeof(c_void_p))
"""A Dwarf_Die: entry, unit, abbreviation, padding. A Dwarf_Attribute fits in one too."""
DIE_ABBREVIATION = slice(2 * sizeof(c_void_p), 3 * sizeof(c_void_p))


class ElfData(Structure):
    _fields_ = (("buffer", c_void_p), ("type", c_int), ("version", c_uint), ("size", c_size_t))


PROTOTYPES: dict[str, tuple[Any, ...]] = {
    # name: (result, arguments...)
    "elf_version": (c_uint, c_uint),
    "elf_memory": (c_void_p, c_void_p, c_size_t),
    "elf_end": (c_int, c_void_p),
    "dwarf_begin_elf": (c_void_p, c_void_p, c_int, c_void_p),
    "dwarf_end": (c_int, c_void_p),
    "dwarf_offdie": (c_void_p, c_void_p, c_uint64, c_void_p),
    "elf_getscn": (c_void_p, c_void_p, c_size_t),
    "elf_rawdata": (POINTER(ElfData), c_void_p, c_void_p),
    "elf_getdata": (POINTER(ElfData), c_void_p, c_void_p),
    "dwarf_setalt": (None, c_void_p, c_void_p),
    "dwarf_next_unit": (c_int, c_void_p, c_uint64, *[c_void_p] * 8),
    "dwarf_getsrcfiles": (c_int, c_void_p, c_void_p, c_void_p),
    "dwarf_filesrc": (c_char_p, c_void_p, c_size_t, c_void_p, c_void_p),
    # These run per entry or address, and declared arguments double their cost. Pass each as bytes or as a
    # ctypes object, unless it is a C int.
    "dwarf_tag": (c_int,),  # die
    "dwarf_siblingof": (c_int,),  # die, result
    "dwarf_child": (c_int,),  # die, result
    "dwarf_ranges": (c_ssize_t,),  # die, ptrdiff_t position, &base, &start, &end
    "dwarf_hasattr": (c_int,),  # die, name
    "dwarf_attr": (c_void_p,),  # die, name, result
    "dwarf_attr_integrate": (c_void_p,),  # die, name, result
    "dwarf_formstring": (c_char_p,),  # attribute
    "dwarf_formudata": (c_int,),  # attribute, &uint64_t
    "dwarf_formref_die": (c_void_p,),  # attribute, result
    "dwarf_getsrc_die": (c_void_p,),  # unit, uint64_t address
    "dwarf_lineno": (c_int,),  # row, &int
    "dwarf_linesrc": (c_char_p,),  # row, NULL, NULL
    "dwarf_getcfi_elf": (c_void_p, c_void_p),
    "dwarf_cfi_end": (c_int, c_void_p),
    "dwarf_cfi_addrframe": (c_int, c_void_p, c_uint64, c_void_p),
    "dwarf_frame_cfa": (c_int, c_void_p, c_void_p, c_void_p),
    "dwarf_frame_register": (c_int, c_void_p, c_int, c_void_p, c_void_p, c_void_p),
    "dwfl_begin": (c_void_p, c_void_p),
    "dwfl_end": (None, c_void_p),
    "dwfl_report_module": (c_void_p, c_void_p, c_char_p, c_uint64, c_uint64),
    "dwfl_report_end": (c_int, c_void_p, c_void_p, c_void_p),
    "dwfl_attach_state": (c_bool, c_void_p, c_void_p, c_int, c_void_p, c_void_p),
    "dwfl_getthread_frames": (c_int, c_void_p, c_int, c_void_p, c_void_p),
    "dwfl_thread_state_registers": (c_bool, c_void_p, c_int, c_uint, c_void_p),
    "dwfl_thread_state_register_pc": (None, c_void_p, c_uint64),
    "dwfl_frame_reg": (c_int, c_void_p, c_uint, c_void_p),
}


FIND_ELF_ARGUMENTS = (c_void_p, c_void_p, c_void_p, c_uint64, c_void_p, c_void_p)
MEMORY_READ_ARGUMENTS = (c_void_p, c_uint64, c_void_p)


class DwarfOp(Structure):
    _fields_ = (("atom", c_uint8), ("number", c_int64), ("number2", c_int64), ("offset", c_uint64))


class DwflCallbacks(Structure):
    _fields_ = tuple(
        (name, c_void_p) for name in ("find_elf", "find_debuginfo", "section_address", "debuginfo_path")
    )


class DwflThreadCallbacks(Structure):
    _fields_ = tuple(
        (name, c_void_p)
        for name in (
            "next_thread",
            "get_thread",
            "memory_read",
            "set_initial_registers",
            "detach",
            "thread_detach",
        )
    )


class RuleAnswer:
    """Where the `dwarf_frame_*` functions write. Plain addresses are the quickest through ctypes."""

    def __init__(self) -> None:
        self.frame, self.ops, self.count = c_void_p(), c_void_p(), c_size_t()
        room = (DwarfOp * 3)()  # The `ops_mem` of dwarf_frame_register.
        self.room = tuple(room)
        self.frame_at, self.ops_at, self.count_at, self.room_at = map(
            addressof, (self.frame, self.ops, self.count, room)
        )


class Library:
    """The functions in PROTOTYPES, each bound when it is first used."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._handle = PyDLL(path)  # Its calls are too short to let go of the GIL for.
        if not self.elf_version(EV_CURRENT):
            raise OSError(f"{path} does not know the current version of ELF")
        self.free = CDLL(None).free  # The process's own, which may not be the C library's.
        self.free.restype, self.free.argtypes = None, [c_void_p]

    def __getattr__(self, name: str) -> Any:
        if name not in PROTOTYPES:
            raise AttributeError(name)
        function = self._handle[name]
        function.restype, *arguments = PROTOTYPES[name]
        if arguments:
            function.argtypes = arguments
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
