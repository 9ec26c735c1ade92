"""Reaching the files of processes that still run, also those in containers. See proc(5)."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import suppress

from pyunwind.binary.finding.inodes import mapped_inode
from pyunwind.binary.finding.locations import Location
from pyunwind.binary.finding.wanted import DELETED, MEMFD, Wanted

START_TIME_FIELD = 19
"""In /proc/PID/stat, counted from the field after the command's name."""


def root_of(pid: int) -> Location | None:
    """Return the "/" of a process, if it runs and we may look."""
    root = f"/proc/{pid}/root"
    return Location("/", root) if os.path.isdir(root) else None


def container_of(pid: int, found: str) -> str:
    """Return the "/" of the process that led to a file, or else of `pid`, unless it is ours."""
    root = f"/proc/{found.split('/')[2] if found.startswith('/proc/') else pid}/root"
    with suppress(OSError):
        return "" if os.path.samefile(root, "/") else root
    return ""


def inner_pid(pid: int) -> int | None:
    """Return the number by which a process knows itself."""
    with suppress(OSError), open(f"/proc/{pid}/status", "rb") as lines:
        return next((int(line.split()[-1]) for line in lines if line.startswith(b"NSpid:")), pid)
    return None


def started(pid: int) -> float | None:
    """Return the time of day at which the process that now has a number began."""
    with suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as file:
        ticks = int(file.read().rpartition(b")")[2].split()[START_TIME_FIELD])
        return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + ticks / os.sysconf("SC_CLK_TCK")
    return None


def mapped_paths(pid: int, start: int, end: int, path: str) -> Iterator[str]:
    """List ways to the file that a process has mapped. The caller checks where they lead.

    Only the first reaches any deleted file, and it takes CAP_CHECKPOINT_RESTORE.
    """
    if not (root := root_of(pid)):
        return
    yield f"/proc/{pid}/map_files/{start:x}-{end:x}"
    with suppress(OSError):
        if not path.startswith(MEMFD):
            yield root._replace(path=path.removesuffix(DELETED)).resolve()
    # A mapping's range changes when part of it is protected anew.
    for folder in ("map_files", "fd"):
        with suppress(OSError), os.scandir(f"/proc/{pid}/{folder}") as links:
            yield from [link.path for link in links if _leads_to(link.path, path)][:1]
    if _leads_to(f"/proc/{pid}/exe", path):
        yield f"/proc/{pid}/exe"


def _leads_to(link: str, path: str) -> bool:
    """The link shows the path from our root, and the kernel records it from the process's."""
    with suppress(OSError):
        return os.readlink(link).removesuffix(DELETED).endswith(path.removesuffix(DELETED))
    return False


def held_by_mapper(wanted: Wanted) -> Iterator[Location]:
    """List ways to a file through the process that first mapped it."""
    return map(Location, mapped_paths(*wanted.holder, wanted.path) if wanted.holder else ())


def in_roots(wanted: Wanted, roots: list[str]) -> Iterator[Location]:
    """List a file's path under each root that may have it."""
    for location in (Location(wanted.present_path, root) for root in roots):
        with suppress(OSError):
            # Each tmpfs or overlay counts its inodes from the start, and has a device of major number 0.
            inode = wanted.inode
            if not inode or inode[0] or mapped_inode(location.resolve())[:2] == inode[:2]:
                yield location


def other_roots() -> list[str]:
    """List one way to each "/" that a process has, other than ours: a container outlives its commands."""
    roots: dict[tuple[int, int, int], str] = {}
    with suppress(OSError):
        for pid in ["self", *filter(str.isdecimal, os.listdir("/proc"))]:
            with suppress(OSError):
                root, mounts = os.stat(f"/proc/{pid}/root"), os.stat(f"/proc/{pid}/ns/mnt")
                roots.setdefault((root.st_dev, root.st_ino, mounts.st_ino), f"/proc/{pid}/root")
    return list(roots.values())[1:]
