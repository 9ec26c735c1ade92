"""Every ctypes declaration of libunwind. https://www.nongnu.org/libunwind/

There is one library per target. The names in the comments are those of libunwind-common.h and
libunwind-dynamic.h.
"""

from __future__ import annotations

import os
import sys
from ctypes import CDLL, PyDLL, Structure, byref, c_int, c_uint32, c_uint64, c_void_p
from functools import cache
from typing import TYPE_CHECKING, Any

from pyunwind.errors import BackendError
from pyunwind.native.loading import bundled

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.columnar.byte_order import ByteOrder

BYTE_ORDERS = {"little": 1234, "big": 4321}  # UNW_LITTLE_ENDIAN, UNW_BIG_ENDIAN
STOP_UNWIND, NO_INFO = -5, -10  # -UNW_ESTOPUNWIND, -UNW_ENOINFO
"""Accessors fail with the first. After any other error, libunwind guesses a caller and reports success."""
REMOTE_TABLE, ARM_EXIDX = 2, 3  # UNW_INFO_FORMAT_*
IN_MEMORY, IN_REGISTER = 1, 2  # UNW_SLT_MEMORY, UNW_SLT_REG
CACHE_GLOBAL = 1  # UNW_CACHE_GLOBAL
"""That is, in the address space. The per-thread cache would be shared by all address spaces."""

CursorBytes = c_uint64 * 4096
"""Room for an unw_cursor_t: twice the largest target's, which is ARM's."""

REQUIRED_ACCESSORS = (
    "find_proc_info",
    "put_unwind_info",
    "get_dyn_info_list_addr",
    "access_mem",
    "access_reg",
    "access_fpreg",
    "resume",
    "get_proc_name",
)
"""The manual calls some of them optional, but they are called regardless."""


class AccessorTable(Structure):
    """unw_accessors_t. Newer versions add optional accessors at the end."""

    _fields_ = (*[(name, c_void_p) for name in REQUIRED_ACCESSORS], ("newer", c_void_p * 8))


class Library:
    """One target's functions and structures."""

    def __init__(self, path: str, target: str, word_size: int) -> None:
        # Holding the GIL is quicker, and no thread then has one of the library's locks at a fork.
        handle = PyDLL(path)
        self.word = word = c_uint32 if word_size == 4 else c_uint64

        def bind(name: str, result: Any, *arguments: Any, handle: CDLL = handle) -> Any:
            function = handle[f"_U{target}_{name}"]
            function.restype, function.argtypes = result, arguments
            return function

        self.create_addr_space = bind("create_addr_space", c_void_p, c_void_p, c_int)
        self.destroy_addr_space = bind("destroy_addr_space", None, c_void_p)
        self.set_caching_policy = bind("set_caching_policy", c_int, c_void_p, c_int)
        # Distributions' builds block signals during a step, so a Ctrl-C may go to another thread.
        # Python 3.11 notices that only when it next takes the GIL.
        self.init_remote = bind("init_remote", c_int, c_void_p, c_void_p, c_void_p, handle=CDLL(path))
        self.step = bind("step", c_int, c_void_p)
        self.get_reg = bind("get_reg", c_int, c_void_p, c_int, c_void_p)
        self.get_save_loc = bind("get_save_loc", c_int, c_void_p, c_int, c_void_p)
        self.has_exidx = hasattr(handle, f"_U{target}_search_unwind_table")
        search = "search_unwind_table" if self.has_exidx else "dwarf_search_unwind_table"
        self.search = bind(search, c_int, c_void_p, word, c_void_p, c_void_p, c_int, c_void_p)

        class DynInfo(Structure):
            """unw_dyn_info_t, with the `rti` member of its union."""

            _fields_ = (
                *[(name, c_void_p) for name in ("next", "prev")],
                *[(name, word) for name in ("start_ip", "end_ip", "gp")],
                *[(name, c_int) for name in ("format", "pad")],
                ("load_offset", word),
                ("union", c_void_p * 0),
                *[(name, word) for name in ("name_ptr", "segbase", "table_len", "table_data")],
            )

        class SaveLoc(Structure):
            """unw_save_loc_t."""

            _fields_ = (("type", c_int), ("where", word), ("extra", word * 4))

        self.DynInfo, self.SaveLoc = DynInfo, SaveLoc
        self.find_proc_info_arguments = (c_void_p, word, c_void_p, c_int)
        self.access_mem_arguments = (c_void_p, word, c_void_p)
        self.access_reg_arguments = (c_void_p, c_int, c_void_p)

    def new_address_space(self, accessors: AccessorTable, byte_order: ByteOrder) -> int | None:
        """On aarch64, 1.6.2 refuses every byte order but 0, which stands for the host's."""
        space: int | None = self.create_addr_space(byref(accessors), BYTE_ORDERS[byte_order])
        if not space and byte_order == sys.byteorder:
            space = self.create_addr_space(byref(accessors), 0)
        return space


def load(arch: Arch) -> Library:
    """Look in PYUNWIND_LIBUNWIND_DIR, in the package, then among the system's libraries."""
    if arch.libunwind is None:
        raise BackendError(f"the libunwind backend does not have {arch.name}; use libdw or python")
    name = f"libunwind-{arch.libunwind.name}.so"
    sources = [(_open_bundled, name), (_open, f"{name}.8")]
    if folder := os.environ.get("PYUNWIND_LIBUNWIND_DIR"):
        sources[:0] = [(_open, os.path.join(folder, file)) for file in (name, f"{name}.8")]
    problems = ["PYUNWIND_LIBUNWIND_DIR is none"] if folder == "none" else []
    for open_library, path in () if problems else sources:
        try:
            return open_library(path, arch.libunwind.name, arch.word_size)
        except (OSError, AttributeError) as error:
            problems.append(str(error))
    raise BackendError(
        f"cannot load libunwind for {arch.name} ({problems[0]}); install pyunwind's binary wheel, "
        "or for this machine's own architecture libunwind8 (Debian, Ubuntu) or libunwind (Fedora), "
        f"or set PYUNWIND_LIBUNWIND_DIR to a folder that has {name}"
    )


@cache
def _open(path: str, target: str, word_size: int) -> Library:
    return Library(path, target, word_size)


@cache
def _open_bundled(name: str, target: str, word_size: int) -> Library:
    with bundled(name) as path:
        return Library(path, target, word_size)
