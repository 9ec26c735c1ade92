"""This machine, and whether it is the one that made the recording."""

from __future__ import annotations

import ctypes
import os
import sys
from typing import NamedTuple

from pyunwind.binary.elf.file import noted_build_id
from pyunwind.binary.finding.files import Inode, has_inode

KALLSYMS = "/proc/kallsyms"


class Origin(NamedTuple):
    """The machine that made a recording. A field is empty when the recording does not say."""

    machine: str = ""
    hostname: str = ""
    os_release: str = ""

    @classmethod
    def here(cls) -> Origin:
        """Describe this machine."""
        uname = os.uname()
        return cls(uname.machine, uname.nodename, uname.release)


class Evidence:
    """What a recording has told so far about the machine that made it."""

    def __init__(self) -> None:
        self.origin = Origin()
        self.ended: float | None = None
        """When the recording's file was last written, which is no earlier than its last sample."""
        self.kernel_build_id = ""
        self.kernel_anchor: tuple[str, int] | None = None
        """A kernel symbol and its address at the time."""
        self.unchecked_inodes: dict[str, Inode] = {}
        self._shares_a_file = False

    def is_elsewhere(self) -> bool:
        """Tell whether it is known to be another machine."""
        return self.origin.hostname not in ("", Origin.here().hostname)

    def is_here(self) -> bool:
        """Tell whether it is known to be this machine: by its name, or without one, by its files."""
        if self.origin.hostname:
            return not self.is_elsewhere()
        while self.unchecked_inodes and not self._shares_a_file:
            self._shares_a_file = has_inode(*self.unchecked_inodes.popitem())
        return self._shares_a_file

    def postdates(self, path: str) -> bool:
        """Tell whether a file was written after the recording. `cp` over a file keeps its inode."""
        try:
            status = os.stat(path)
        except OSError:
            return False
        # A link changes only the one time, and a file from a machine with a fast clock has only the other.
        return self.ended is not None and min(status.st_mtime, status.st_ctime) > self.ended

    def is_running_kernel(self) -> bool:
        """Tell whether the recorded kernel is known to be the build that runs here."""
        if self.kernel_build_id and (running := running_kernel_build_id()):
            return recorded_form(self.kernel_build_id) == recorded_form(running)
        if not all(theirs in ("", ours) for theirs, ours in zip(self.origin, Origin.here(), strict=True)):
            return False
        if not self.origin.os_release and self.kernel_anchor and not _kernel_lies_at(*self.kernel_anchor):
            return False
        return self.is_here()


def recorded_form(build_id: str) -> str:
    """For comparing: perf keeps 20 bytes of a longer build id, and before 5.10 padded a shorter one."""
    return build_id[:40].lower().ljust(40, "0")


def running_kernel_build_id() -> str:
    try:
        with open("/sys/kernel/notes", "rb") as notes:
            return noted_build_id(notes.read(), sys.byteorder)
    except OSError:
        return ""


def _kernel_lies_at(symbol: str, address: int) -> bool:
    try:
        with open(KALLSYMS, "rb") as lines:
            line = next((line for line in lines if line.endswith(f" {symbol}\n".encode())), None)
    except OSError:
        return False
    return line is not None and int(line.split()[0], 16) == address


def own_vdso() -> bytearray:
    """Copy this process's vdso; it is empty if there is none."""
    with open("/proc/self/maps", "rb") as lines:
        for line in lines:
            if line.split()[5:] == [b"[vdso]"]:
                start, end = (int(bound, 16) for bound in line.split()[0].split(b"-"))
                return bytearray(ctypes.string_at(start, end - start))
    return bytearray()
