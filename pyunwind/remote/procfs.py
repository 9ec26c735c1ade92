"""What /proc tells of a live process. See proc_pid_maps(5)."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from pyunwind.binary.elf.file import Elf
from pyunwind.errors import Error

if TYPE_CHECKING:
    from pyunwind.arch import Arch

_LINE = rb"(?m)^(\w+)-(\w+) ..(.). (\w+) (\w+):(\w+) (\d+) *(.*)$"
_ELF_HEADER_SIZE = 64


class MapsLine(NamedTuple):
    start: int
    end: int
    is_code: bool
    offset: int
    inode: tuple[int, int, int, int]
    """The device's major and minor, the number, and 0 for the generation, which is not shown."""
    path: str


def read_maps(pid: int) -> tuple[int, list[MapsLine]]:
    """Return a thread of the process that is alive, and the mappings."""
    try:
        # A main thread that has exited shows nothing, while the others still do.
        tid, text = pid, _read(f"/proc/{pid}/maps")
        others = [] if text else os.listdir(f"/proc/{pid}/task")
        while others and not text:
            with suppress(FileNotFoundError, ProcessLookupError):
                text = _read(f"/proc/{(tid := int(others.pop()))}/maps")
    except OSError as error:
        raise Error(f"cannot read the mappings of process {pid}: {error.strerror}") from None
    if not text:
        raise Error(f"process {pid} has no memory: it has exited, or is a kernel thread")
    return tid, [
        MapsLine(
            int(start, 16),
            int(end, 16),
            execute == b"x",
            int(offset, 16),
            (int(major, 16), int(minor, 16), int(number), 0),
            os.fsdecode(path.replace(b"\\012", b"\n")),
        )
        for start, end, execute, offset, major, minor, number, path in re.findall(_LINE, text)
    ]


def architecture_of(tid: int) -> Arch:
    """Go by the program, for uname names the kernel's architecture, which is not a 32-bit process's."""
    try:
        arch = Elf(_read(f"/proc/{tid}/exe", _ELF_HEADER_SIZE)).arch
    except OSError as error:
        raise Error(f"cannot read the program of process {tid}: {error.strerror}") from None
    if arch is None:
        raise Error(f"the architecture of process {tid} is not supported")
    return arch


def read_image(tid: int, line: MapsLine) -> bytes | None:
    """Copy a mapping out of the process, if we may."""
    with suppress(OSError, OverflowError), open(f"/proc/{tid}/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), line.end - line.start, line.start)
    return None


def _read(path: str, size: int = -1) -> bytes:
    with open(path, "rb") as file:
        return file.read(size)
