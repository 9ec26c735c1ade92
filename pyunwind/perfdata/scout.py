"""A process that finds a file's records while the command is still loading NumPy, on the core that is idle.

Nobody waits for it. Where it has not been, or if it fails, readers find the same records themselves.
"""

from __future__ import annotations

import mmap
import os
from array import array
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from pyunwind.columnar.memory_files import memory_file
from pyunwind.columnar.reaping import end_child
from pyunwind.perfdata.header import Header, byte_order_of
from pyunwind.perfdata.hopping import STEP_BYTES, hop

HEAD_BYTES = 48
"""A sample has its time and its event's id within these."""
FEWEST_BYTES = 32 << 20
MOST_RECORDS = 1 << 21
"""That is 17 GB of ordinary samples, and 112 MiB of findings."""
_RELEASE_BYTES = 32 << 20


class Scouted(NamedTuple):
    """What a scout has found: two files in memory that only grow, with an item per record."""

    starts: int
    """Of 8 bytes each. The end of the last record follows once it is reached."""
    heads: int


_findings: dict[tuple[int, ...], Scouted] = {}


def _identity(file: os.stat_result) -> tuple[int, ...]:
    return file.st_dev, file.st_ino, file.st_size, file.st_ctime_ns


def findings_on(file: os.stat_result) -> Scouted | None:
    return _findings.get(_identity(file))


@contextmanager
def scouting(path: str) -> Iterator[None]:
    """Fork a scout, if the path is a file that is large enough."""
    pid = None
    with suppress(OSError):
        if (status := os.stat(path)).st_size >= FEWEST_BYTES:
            findings = Scouted(memory_file("starts"), memory_file("heads"))
            _findings[_identity(status)] = findings
            if (pid := os.fork()) == 0:
                try:
                    _scout(path, status, findings)
                finally:
                    os._exit(0)  # Whatever is wrong with the file is for the readers to tell.
    try:
        yield
    finally:
        if pid:
            end_child(pid)


def _scout(path: str, expected: os.stat_result, findings: Scouted) -> None:
    file = os.open(path, os.O_RDONLY)
    if _identity(os.fstat(file)) != _identity(expected):
        return
    data = mmap.mmap(file, 0, access=mmap.ACCESS_READ)
    read_in_huge_pages(data)
    header = Header(byte_order_of(data[:16]))
    header.read_file(data)
    at, end, count, released = header.data_start, header.data_end, 0, 0
    if header.is_compressed:
        return
    with open(findings.heads, "wb") as heads, open(findings.starts, "wb") as starts:
        while at < end and count < MOST_RECORDS:
            found: list[int] = []
            at, missing = hop(data, at, at + STEP_BYTES, end, header.order, found)
            heads.write(b"".join([data[start : start + HEAD_BYTES].ljust(HEAD_BYTES) for start in found]))
            heads.flush()
            starts.write(array("q", [*found, end] if at == end else found))
            starts.flush()
            if missing or not found:
                return
            count += len(found)
            if at - released > _RELEASE_BYTES:
                data.madvise(mmap.MADV_DONTNEED, released, _RELEASE_BYTES)
                released += _RELEASE_BYTES


def read_in_huge_pages(data: mmap.mmap) -> None:
    """What is not yet cached is then three times quicker to map."""
    with suppress(OSError):
        data.madvise(mmap.MADV_HUGEPAGE)
