"""Files that are only in memory, for forked processes to share."""

import ctypes
import os

_MFD_CLOEXEC = 1


def memory_file(name: str) -> int:
    """Return a descriptor. Builds of Python for an old glibc, such as conda's, lack `os.memfd_create`."""
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor
