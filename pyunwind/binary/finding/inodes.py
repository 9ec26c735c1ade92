"""What this machine's file systems can tell about a file's past."""

from __future__ import annotations

import ctypes
import os
import struct

from pyunwind.binary.finding.files import address_of, map_file, open_regular
from pyunwind.binary.finding.wanted import Inode

FS_IOC_GETVERSION = 0x80007601 | (struct.calcsize("l") << 16)
"""_IOR('v', 1, long) in linux/fs.h. The kernel writes an int."""
AT_FDCWD = -100
STATX_BTIME = 0x800
STATX = struct.Struct("=I76xqI164x")
"""stx_mask, and stx_btime's seconds and nanoseconds, in the 256 bytes of linux/stat.h's struct statx."""


def is_inode(path: str, inode: Inode, *, by_generation: bool = False) -> bool:
    """Tell whether `path` is the very file that the kernel recorded.

    Devices are not compared: their numbers change from boot to boot, and on overlayfs and btrfs stat gives
    another one than perf gets. A rebuilt program often gets its predecessor's number, never its generation.
    With `by_generation`, the answer is no where that is unknown.
    """
    import fcntl

    try:
        with open(open_regular(path), "rb") as file:
            status = os.fstat(file.fileno())
            if status.st_ino != inode[2] and (
                os.major(status.st_dev) or mapped_inode(path)[2:] != inode[2:3]
            ):
                return False
            try:
                (generation,) = struct.unpack_from("I", fcntl.ioctl(file, FS_IOC_GETVERSION, bytes(8)))
            except OSError:  # Not every file system tells.
                generation = 0
            return generation == inode[3] if generation and any(inode[3:]) else not by_generation
    except OSError:
        return False


def mapped_inode(path: str) -> Inode:
    """Return the device and number of a mapping of a file. On overlayfs and btrfs, stat gives others."""
    memory = map_file(path)
    start = b"%08x-" % address_of(memory)
    with open("/proc/self/maps", "rb") as lines:
        for device, number in (line.split()[3:5] for line in lines if memory and line.startswith(start)):
            return (*(int(part, 16) for part in device.split(b":")), int(number))
    return ()


def is_on_device(status: os.stat_result, inode: Inode) -> bool:
    return (os.major(status.st_dev), os.minor(status.st_dev)) == inode[:2]


def birth_time(path: str) -> float | None:
    """Return when a file was created, if its file system and the C library tell."""
    statx = getattr(ctypes.CDLL(None), "statx", None)
    result = ctypes.create_string_buffer(STATX.size)
    if not statx or statx(AT_FDCWD, os.fsencode(path), 0, STATX_BTIME, result):
        return None
    mask, seconds, nanoseconds = STATX.unpack(result.raw)
    return float(seconds + nanoseconds / 1e9) if mask & STATX_BTIME else None
