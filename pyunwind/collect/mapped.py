"""Holding on to the files that processes map, from the moment that we hear of it.

Samples are unwound a little later, when a short process or its container may be gone.
"""

from __future__ import annotations

import os
import resource
import shutil
import struct
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, NamedTuple

from pyunwind.binary.elf.file import Elf
from pyunwind.binary.finding import live
from pyunwind.binary.finding.files import map_file, open_regular
from pyunwind.binary.finding.inodes import is_inode
from pyunwind.binary.finding.wanted import Wanted, recorded_form
from pyunwind.columnar.strings import c_string
from pyunwind.errors import FormatError
from pyunwind.perfdata.constants import PROT_EXEC, Misc

VDSO = "[vdso]"
MOST_COPIED_BYTES = 32 << 20
INSTALLED = ("/usr/", "/lib/", "/lib64/", "/bin/", "/sbin/")
"""Package managers give a new version a new inode. Elsewhere, `cp` may overwrite what we hold."""
_MMAP2 = struct.Struct("=4xH2xi4xQQ8x24sI4x")

Key = tuple[str, str | tuple[int, ...]]
"""A path, and a build id or else an inode."""


class Mapped(NamedTuple):
    """Code that a process has just mapped."""

    pid: int
    start: int
    end: int
    path: str
    build_id: str
    inode: tuple[int, ...]

    @classmethod
    def parse(cls, record: bytes) -> Mapped | None:
        """Read an MMAP2 record of this machine."""
        misc, pid, start, size, file, protection = _MMAP2.unpack_from(record)
        if misc & Misc.CPUMODE != Misc.USER or not protection & PROT_EXEC:
            return None
        path = c_string(record[_MMAP2.size :])
        if misc & Misc.MMAP_BUILD_ID:
            return cls(pid, start, start + size, path, file[4 : 4 + file[0]].hex(), ())
        inode = struct.unpack("=IIQQ", file)
        return cls(pid, start, start + size, path, "", inode if inode[2] else ())

    def paths(self) -> Iterator[str]:
        """List where the file may be opened. The later ones take a search of the process."""
        yield from live.mapped_paths(self.pid, self.start, self.end, self.path)
        yield self.path


class _Held(NamedTuple):
    file: IO[bytes]
    written: int
    """When the original was last written."""


class HeldFiles:
    """Keeps one open file for each that was mapped, as far as descriptors last."""

    def __init__(self) -> None:
        self._held: dict[Key, _Held] = {}
        self._rewritten: set[Key] = set()
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        self._room = most // 2

    def add(self, mapped: Mapped) -> None:
        if mapped.path == VDSO:
            self._add_vdso(mapped)
            return
        key = mapped.path, mapped.build_id or mapped.inode
        if (mapped.build_id and key in self._held) or len(self._held) >= self._room:
            return
        for path in mapped.paths():
            with suppress(OSError, FormatError), open(open_regular(path), "rb") as file:
                if _is_file_of(mapped, _path_of(file)):
                    written = os.fstat(file.fileno()).st_mtime_ns
                    if key not in self._held:
                        self._held[key] = _Held(_keep(file, mapped.path), written)
                    elif self._held[key].written != written:
                        self._rewritten.add(key)
                    return

    def path(self, wanted: Wanted) -> str | None:
        """Return where the file that ran can be opened, if we have it."""
        held = self._held.get(key := _key(wanted))
        return _path_of(held.file) if held and key not in self._rewritten else None

    def was_rewritten(self, wanted: Wanted) -> bool:
        """Tell whether two builds have run that the recording cannot tell apart."""
        return _key(wanted) in self._rewritten

    def close(self) -> None:
        while self._held:
            self._held.popitem()[1].file.close()

    def _add_vdso(self, mapped: Mapped) -> None:
        """That of a 32-bit process is in no file, and need not be like ours."""
        key = VDSO, (mapped.end <= 1 << 32,)
        if key not in self._held:
            with suppress(OSError, FormatError), open(f"/proc/{mapped.pid}/mem", "rb", buffering=0) as memory:
                image = os.pread(memory.fileno(), mapped.end - mapped.start, mapped.start)
                Elf(image)
                copy = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                copy.write(image)
                self._held[key] = _Held(copy, 0)


def _key(wanted: Wanted) -> Key:
    if wanted.path == VDSO:
        return VDSO, (wanted.is_low,)
    return wanted.path, wanted.build_id or tuple(wanted.inode or ())


def _path_of(file: IO[bytes]) -> str:
    return f"/proc/self/fd/{file.fileno()}"


def _is_file_of(mapped: Mapped, path: str) -> bool:
    if mapped.build_id:
        return recorded_form(Elf(map_file(path)).build_id) == recorded_form(mapped.build_id)
    return is_inode(path, mapped.inode) and bool(Elf(map_file(path)))


def _keep(file: IO[bytes], path: str) -> IO[bytes]:
    if path.startswith(INSTALLED) or os.fstat(file.fileno()).st_size > MOST_COPIED_BYTES:
        return open(os.dup(file.fileno()), "rb")
    copy = tempfile.TemporaryFile()  # noqa: SIM115
    shutil.copyfileobj(file, copy)
    copy.flush()
    return copy
