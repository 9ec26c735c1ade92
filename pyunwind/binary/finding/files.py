"""Opening files whose names come from a recording."""

from __future__ import annotations

import ctypes
import errno
import mmap
import os
import stat
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Buffer

MAX_SYMLINKS = 40
MAP_FIXED = 0x10


def inside(root: str, path: str) -> str:
    """Resolve `path` as if `root` were "/": neither ".." nor a symbolic link leads out of it."""
    done: list[str] = []
    left = path.split("/")[::-1]
    links = 0
    while left:
        part = left.pop()
        if part == "..":
            del done[-1:]
        elif part not in ("", "."):
            here = os.path.join(root, *done, part)
            if not os.path.islink(here):
                done.append(part)
                if not os.path.isdir(here) and left:
                    # Nothing lies below a missing folder, and a long path should not cost a call per part.
                    return os.path.join(here, *(name for name in reversed(left) if name != ".."))
                continue
            links += 1
            if links > MAX_SYMLINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
            target = os.readlink(here)
            if target.startswith("/"):
                done.clear()
            left += target.split("/")[::-1]
    return os.path.join(root, *done)


def open_regular(path: str) -> int:
    """Open a file for reading. Opening a device can act on it and a FIFO blocks, so those are refused."""
    if "\0" in path or not stat.S_ISREG(os.stat(path).st_mode):
        raise OSError(errno.EINVAL, "Not a regular file")
    return os.open(path, os.O_RDONLY | os.O_NONBLOCK)


def read_file(path: str, limit: int) -> bytes:
    """Read a regular file of at most `limit` bytes."""
    with open(open_regular(path), "rb") as file:
        if os.fstat(file.fileno()).st_size > limit:
            raise OSError(errno.EFBIG, f"Larger than the limit of {limit >> 20} MiB")
        return file.read()


def map_file(path: str) -> bytes | mmap.mmap:
    """Map a file until the last view of it is dropped.

    Before Python 3.13 an mmap object keeps a descriptor, and a recording can name more files than a
    process may have open. So the file is mapped over an anonymous one.
    """
    descriptor = open_regular(path)
    try:
        size = os.fstat(descriptor).st_size
        if size == 0:
            return b""
        memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE, mmap.PROT_READ)
        address = address_of(memory)
        if _mmap()(address, size, mmap.PROT_READ, mmap.MAP_PRIVATE | MAP_FIXED, descriptor, 0) != address:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return memory
    finally:
        os.close(descriptor)


def address_of(data: Buffer) -> int:
    """Return where a buffer lies in memory. The caller keeps it alive."""
    return int(np.frombuffer(data, np.uint8).__array_interface__["data"][0])


@cache
def _mmap() -> Any:
    function = ctypes.CDLL(None, use_errno=True).mmap
    function.restype = ctypes.c_void_p
    function.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long)
    return function
