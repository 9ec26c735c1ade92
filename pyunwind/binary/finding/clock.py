"""From a recording's timestamps to the time of day, which is what files have."""

from __future__ import annotations

import ctypes
import mmap
import os
import struct
import time
from functools import cache
from typing import NamedTuple

from pyunwind.binary.elf.file import Elf
from pyunwind.binary.finding.files import map_file
from pyunwind.errors import FormatError

MAX_DRIFT = 5e-4
"""The most by which NTP slews one clock against another: MAXFREQ in linux/timex.h."""

# From linux/perf_event.h.
PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY, PERF_SAMPLE_TIME = 1, 9, 4
EXCLUDE_KERNEL, EXCLUDE_HV, MMAP_DATA, SAMPLE_ID_ALL = 5, 6, 17, 18
"""Positions among the bit fields of perf_event_attr."""
ATTR = struct.Struct("=IIQ8xQ8x8s16x")
"""type, size, config, sample_type and the bit fields, in the 64 bytes of PERF_ATTR_SIZE_VER0."""
RECORD_SIZE = struct.Struct("=6xH")


def rough_error(timestamp: int) -> float:
    """Return the seconds by which `Clock.rough` may be off: the clocks start apart, and then drift."""
    return 0.5 + timestamp / 1e9 * MAX_DRIFT / 5


class Clock(NamedTuple):
    """What a recording says of its timestamps, which are in nanoseconds."""

    clockid: int | None = None
    """As for clock_gettime; None stands for perf's own clock."""
    last_sample: int = 0
    to_wall: int | None = None
    """What to add for the time of day, if perf noted it."""

    def rough(self, timestamp: int) -> float | None:
        """Return the time of day at a timestamp of this boot, if perf's clock is near the monotonic one."""
        if self.to_wall is not None:
            return (timestamp + self.to_wall) / 1e9
        try:
            now = time.clock_gettime(time.CLOCK_MONOTONIC if self.clockid is None else self.clockid)
        except (OSError, OverflowError):
            return None
        return time.time() - now + timestamp / 1e9

    def latest(self, timestamp: int) -> float | None:
        """Return a time of day that a timestamp of this machine is no later than, and on this boot close to.

        A sleep of the machine, or a boot, only makes it later than the truth.
        """
        if self.to_wall is not None or self.clockid is not None:
            wall = self.rough(timestamp)
        else:
            wall = None if (epoch := _perf_epoch()) is None else epoch + timestamp / 1e9
        if wall is None or (age := time.time() - wall) < 0:
            return None
        return wall + (age * MAX_DRIFT if self.to_wall is None else 0)


@cache
def _perf_epoch() -> float | None:
    """Return the time of day at which perf's clock showed 0. No system call reads that clock.

    So an event is opened that reports this thread's mappings. Its first record is of its own ring.
    """
    try:
        own = Elf(map_file("/proc/self/exe"))
    except (OSError, FormatError):
        return None
    if not own.arch or not (number := own.arch.perf_event_open):
        return None
    # Compilers lay bit fields out from the highest bit on a big-endian machine.
    flags = (EXCLUDE_KERNEL, EXCLUDE_HV, MMAP_DATA, SAMPLE_ID_ALL)
    bits = sum(1 << (bit if own.byte_order == "little" else 63 - bit) for bit in flags)
    attr = ATTR.pack(
        PERF_TYPE_SOFTWARE, ATTR.size, PERF_COUNT_SW_DUMMY, PERF_SAMPLE_TIME, bits.to_bytes(8, own.byte_order)
    )
    this_thread, any_cpu, no_group, no_flags = map(ctypes.c_long, (0, -1, -1, 0))
    arguments = (ctypes.create_string_buffer(attr), this_thread, any_cpu, no_group, no_flags)
    if (event := ctypes.CDLL(None).syscall(ctypes.c_long(number), *arguments)) < 0:
        return None
    try:
        with mmap.mmap(event, 2 * mmap.PAGESIZE) as ring:
            now = time.time()
            (size,) = RECORD_SIZE.unpack_from(ring, mmap.PAGESIZE)
            (timestamp,) = struct.unpack_from("=Q", ring, mmap.PAGESIZE + size - 8)
    except OSError:
        return None
    finally:
        os.close(event)
    return float(now - timestamp / 1e9) if size else None
