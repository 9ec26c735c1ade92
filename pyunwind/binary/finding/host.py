"""This machine, and whether it is the one that made the recording."""

from __future__ import annotations

import ctypes
import os
import sys
from functools import cached_property
from typing import NamedTuple

from pyunwind.binary.elf.file import noted_build_id
from pyunwind.binary.finding.clock import MAX_DRIFT, Clock, rough_error
from pyunwind.binary.finding.inodes import birth_time, is_inode
from pyunwind.binary.finding.wanted import Inode, recorded_form

KALLSYMS = "/proc/kallsyms"
MOST_CLOSING_SECONDS = 120
"""How long perf may take, after its last sample, to list build ids and close the file."""
STAMP_SECONDS = 0.02
"""The clock that stamps files moves in ticks, of 10 ms at most."""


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
        self.path = ""
        """Of the recording, if it is a file."""
        self.ended: float | None = None
        """When the recording's file was last written, which is no earlier than its last sample."""
        self.clock = Clock()
        self.kernel_build_id = ""
        self.kernel_anchor: tuple[str, int] | None = None
        """A kernel symbol and its address at the time."""
        self._inodes: dict[str, set[Inode]] = {}
        self._unchecked_inodes: dict[str, Inode] = {}
        self._shares_a_file = False

    def add_inode(self, path: str, inode: Inode) -> None:
        self._inodes.setdefault(path, set()).add(inode)
        self._unchecked_inodes[path] = inode

    def files_from(self, path: str) -> list[Inode]:
        """List the files that have so far been mapped from a path.

        perf does not know the generations of those that were mapped before it began.
        """
        inodes = self._inodes.get(path, set())
        dated = {inode[:3] for inode in inodes if any(inode[3:])}
        return [inode for inode in inodes if any(inode[3:]) or inode[:3] not in dated]

    def was_running(self, path: str) -> bool:
        """Tell whether a path was mapped before perf began."""
        return not all(any(inode[3:]) for inode in self._inodes.get(path, ()))

    def is_elsewhere(self) -> bool:
        """Tell whether it is known to be another machine."""
        return self.origin.hostname not in ("", Origin.here().hostname)

    def is_here(self) -> bool:
        """Tell whether it is known to be this machine: by its name, or without one, by its files."""
        if self.origin.hostname:
            return not self.is_elsewhere()
        while self._unchecked_inodes and not self._shares_a_file:
            self._shares_a_file = is_inode(*self._unchecked_inodes.popitem())
        return self._shares_a_file

    def is_recent(self) -> bool:
        """Tell whether the recording is of this boot, and its file's time is near that of its last sample."""
        last = self.clock.last_sample
        wall = self.clock.rough(last) if last else None
        if wall is None or self.ended is None or self.is_elsewhere():
            return False
        return -rough_error(last) <= self.ended - wall <= MOST_CLOSING_SECONDS + rough_error(last)

    def may_precede(self, moment: float, timestamp: int) -> bool:
        """Whether a time of day is earlier than the latest that a timestamp can be, if that can be told."""
        if (ending := self._by_ending(timestamp)) is not None and moment >= ending:
            return False  # Reading perf's own clock can take the kernel 10 ms.
        has_clock = self.clock.to_wall is not None or not self.is_elsewhere()
        latest = self.clock.latest(timestamp) if has_clock else None
        return ending is not None if latest is None else moment < latest

    def _by_ending(self, timestamp: int) -> float | None:
        """The file was written after its last sample, so that bounds every timestamp, on any clock."""
        if self.ended is None or not timestamp:
            return self.ended
        earlier = (self.clock.last_sample - timestamp) / 1e9 * (1 - MAX_DRIFT) - STAMP_SECONDS
        return self.ended - max(earlier, 0)

    @cached_property
    def _born(self) -> float | None:
        return birth_time(self.path) if self.path else None

    def is_after_listing(self, moment: float, arrived: float) -> bool:
        """Tell whether a file's last change came after perf had read the build ids, which it does at its end.

        A copy of the recording has lost that time. Then the file must have `arrived` after all samples.
        """
        last, ended = self.clock.last_sample, self.ended
        if ended is not None and moment > ended:
            return True
        is_copy = ended and self._born and self._born <= ended and self.is_after_mapping(self._born, last)
        return bool((is_copy or not self.is_recent()) and self.is_after_mapping(arrived, last))

    def is_after_mapping(
        self, moment: float, timestamp: int, file: tuple[str, Inode] | None = None
    ) -> bool | None:
        """Tell whether a time of day is known to be after a timestamp, or return None if it only seems so.

        `file` is a path and the inode that was mapped then. If that seems younger, the clocks do not compare.
        """
        if self.ended is not None and moment > self.ended:
            return True
        bound = self._by_ending(timestamp)
        if bound is not None and moment > bound and not _is_born_after(file, bound):
            return True
        rough = self.clock.rough(timestamp) if timestamp else None
        if rough is None or moment < rough - rough_error(timestamp):
            return False
        if self._born and moment <= self._born <= rough:
            return False  # It is older than the recording, which spares the 6 ms of reading perf's clock.
        latest = self.clock.latest(timestamp)
        mapped = rough if latest is None else latest
        if moment <= mapped or _is_born_after(file, mapped):
            return False
        return None if latest is None else True

    def is_running_kernel(self) -> bool:
        """Tell whether the recorded kernel is known to be the build that runs here."""
        if self.kernel_build_id and (running := running_kernel_build_id()):
            return recorded_form(self.kernel_build_id) == recorded_form(running)
        if not all(theirs in ("", ours) for theirs, ours in zip(self.origin, Origin.here(), strict=True)):
            return False
        if not self.origin.os_release and self.kernel_anchor and not _kernel_lies_at(*self.kernel_anchor):
            return False
        return self.is_here()


def _is_born_after(file: tuple[str, Inode] | None, moment: float) -> bool:
    """Without its generation, a young file may just have got the number of the one that ran."""
    return file is not None and (birth_time(file[0]) or 0) > moment and is_inode(*file, by_generation=True)


def running_kernel_build_id() -> str:
    return _noted_id("/sys/kernel/notes")


def loaded_module_build_id(name: str) -> str:
    return _noted_id(f"/sys/module/{name}/notes/.note.gnu.build-id")


def _noted_id(path: str) -> str:
    try:
        with open(path, "rb") as notes:
            return noted_build_id(notes.read(), sys.byteorder)
    except (OSError, ValueError):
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
