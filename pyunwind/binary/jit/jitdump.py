"""jit-PID.dump: each function with its time, its code, and perhaps its lines and its unwind table.

The format is in Linux's tools/perf/Documentation/jitdump-specification.txt.
"""

from __future__ import annotations

import re
import struct
from array import array
from bisect import bisect_right
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pyunwind.binary.jit.image import CodeImage
from pyunwind.binary.jit.listing import Listing, make_moments
from pyunwind.binary.module import Line
from pyunwind.columnar.byte_order import STRUCT_ORDER
from pyunwind.errors import FormatError

if TYPE_CHECKING:
    from mmap import mmap

    from pyunwind.columnar.arrays import Ints
    from pyunwind.columnar.byte_order import ByteOrder

SECOND = 1_000_000_000
MAGIC = 0x4A695444
FILE_HEADER = "4x4xIII4sQQ"
"""magic, version, total_size, elf_mach, pad1, pid, timestamp, flags"""
RECORD_HEADER = "IIq"
"""id, total_size, timestamp"""
JIT_CODE_LOAD, JIT_CODE_MOVE, JIT_CODE_DEBUG_INFO, JIT_CODE_UNWINDING_INFO = 0, 1, 2, 4
LOAD = "16x4x4x8xqqQ"
"""The header, pid, tid, vma, code_addr, code_size, code_index. The name and the code follow."""
MOVE = "16x4x4x8x8xq8xQ"
"""The header, pid, tid, vma, old_code_addr, new_code_addr, code_size, code_index"""
DEBUG_INFO, DEBUG_ENTRY = "16xqQ", "qI4x"
"""The header, code_addr, nr_entry. An entry has code_addr, line and discrim, and then a file's name."""
UNWINDING_INFO = "16xQQ8x"
"""The header, unwind_data_size, eh_frame_hdr_size, mapped_size"""
JITDUMP_FLAGS_ARCH_TIMESTAMP = 1
SAME_FILE = b"\xff"
"""As an entry's file name: that of the entry before (perf's util/jitdump.h)."""

V8_PAD1, V8_LINE_SHIFT = 0xDEADBEEF, 0x40
"""V8 marks its header so, and adds the size of an ELF header to each line's address (its perf-jit.cc)."""
LONGEST_OPENING = SECOND // 4
"""Between mapping the file and the first time that a runtime writes into it."""
LONGEST_IDLE_START = 60 * SECOND
DRIFT = 2000
"""The kernel slews CLOCK_MONOTONIC by at most one part in so many (MAXFREQ in linux/timex.h)."""


class _Load(NamedTuple):
    """Positions in the file. A record that the function lacks is at 0."""

    name: int
    code: int
    size: int
    debug_info: int
    unwinding_info: int


class JitDump(Listing):
    """`mapped_at` is when the runtime mapped the file, by the recording's clock; None if they share one."""

    may_lag = False
    has_code = True

    def __init__(self, path: str, data: bytes | mmap, mapped_at: int | None) -> None:
        super().__init__(path)
        self._data, self._mapped_at = data, mapped_at
        self._byte_order: ByteOrder = "little" if data[:4] == MAGIC.to_bytes(4, "little") else "big"
        header = self._layout(FILE_HEADER)
        if not data:
            raise FormatError("it is empty: its runtime has not written out its buffer")
        if len(data) < header.size or data[:4] != MAGIC.to_bytes(4, self._byte_order):
            raise FormatError("not a jitdump")
        size, self._machine, pad, self._pid, self._created, flags = header.unpack_from(data)
        self._line_shift = V8_LINE_SHIFT if pad == V8_PAD1 else 0
        self._has_clock = not flags & JITDUMP_FLAGS_ARCH_TIMESTAMP and mapped_at != 0
        self._loads: list[_Load] = []
        self._lines: dict[int, tuple[list[int], list[Line]]] = {}
        self._times: Ints = np.zeros(0, np.int64)
        self._by_index: dict[int, _Load] = {}
        self._lines_at: dict[int, int] = {}
        self._at, self._table_at, self._is_mended = max(size, header.size), 0, False
        self.read_on(data)

    def _layout(self, fields: str) -> struct.Struct:
        return struct.Struct(STRUCT_ORDER[self._byte_order] + fields)

    def read_on(self, data: bytes | mmap) -> None:
        """Take in the file as it is now. Its last record may be unfinished."""
        self._data, loads, by_index, lines_at = data, self._loads, self._by_index, self._lines_at
        header, load, move = map(self._layout, (RECORD_HEADER, LOAD, MOVE))
        debug, unwinding = self._layout(DEBUG_INFO), self._layout(UNWINDING_INFO)
        starts, times = array("q"), array("q")
        previous = at = self._at
        table_at, is_mended = self._table_at, self._is_mended
        while at + header.size <= len(data):
            kind, size, time = header.unpack_from(data, at)
            if not header.size <= size <= len(data) - at:
                if not (resumed := self._next_load(at + 1)):
                    break
                if starts and loads[-1].name > previous:  # What broke in may have begun within it.
                    del loads[-1], starts[-1], times[-1]
                    by_index.popitem()
                at, table_at, is_mended = resumed, 0, True
                continue
            function, previous = None, at
            if kind == JIT_CODE_LOAD and size >= load.size:
                start, length, index = load.unpack_from(data, at)
                # Some runtimes pad the record, so the code need not end it.
                code = data.find(b"\0", at + load.size, at + size) + 1
                if code and 0 <= length <= at + size - code and not (is_mended and index in by_index):
                    function = _Load(at + load.size, code, length, lines_at.pop(start, 0), table_at)
                    by_index[index] = function
                table_at = 0
            elif kind == JIT_CODE_MOVE and size >= move.size:
                start, index = move.unpack_from(data, at)
                function = by_index.get(index)
            elif kind == JIT_CODE_DEBUG_INFO and size >= debug.size:
                lines_at[debug.unpack_from(data, at)[0]] = at
                self.debug_size += size
            elif kind == JIT_CODE_UNWINDING_INFO and size >= unwinding.size:
                table_at = at
            if function:
                loads.append(function)
                starts.append(start)
                times.append(time)
            at += size
        self.is_broken_off = at != len(data) or is_mended or not loads
        self._at, self._table_at, self._is_mended = at, table_at, is_mended
        sizes = np.array([function.size for function in loads[len(self.ranges) :]], np.int64)
        self.ranges.extend(np.frombuffer(starts, np.int64), sizes)
        self._times = np.append(self._times, np.frombuffer(times, np.int64).clip(0))
        # Threads take the time before they take their turn to write.
        self._all_written = np.maximum.accumulate(self._times)
        self._none_written = np.minimum.accumulate(self._times[::-1])[::-1]

    def _next_load(self, at: int) -> int:
        """Find where to go on after bytes that are no record, or return 0.

        A child that CPython forks writes out its copy of the parent's buffer, so a stretch stands twice.
        A load is known by its id, its pid, and a vma that equals its code_addr.
        """
        load = re.compile(rb"(?s)\0{4}.{12}%b.{4}(?!\0{8})(.{8})\1" % re.escape(self._pid))
        return found.start() if (found := load.search(self._data, at)) else 0

    def _record(self, at: int) -> bytes:
        return self._data[at : at + self._layout(RECORD_HEADER).unpack_from(self._data, at)[1]]

    def name(self, row: int) -> str:
        load = self._loads[row]
        return self._data[load.name : load.code - 1].decode(errors="backslashreplace").rstrip()

    def image(self, row: int) -> CodeImage:
        load, eh_frame = self._loads[row], b""
        if load.unwinding_info:
            record, fields = self._record(load.unwinding_info), self._layout(UNWINDING_INFO)
            size, header_size = fields.unpack_from(record)
            # The specification has .eh_frame_hdr first. perf (util/genelf.c) and the runtimes have it last.
            eh_frame = record[fields.size :][: max(size - header_size, 0)]
        code = self._data[load.code : load.code + load.size]
        return CodeImage(self._machine, self._byte_order, code, eh_frame)

    def line(self, row: int, address: int) -> Line | None:
        if not (at := self._loads[row].debug_info):
            return None
        if at not in self._lines:
            self._lines[at] = self._read_lines(self._record(at))
        offsets, lines = self._lines[at]
        index = bisect_right(offsets, address - self.ranges.starts.item(row))
        return lines[index - 1] if index else None

    def _read_lines(self, record: bytes) -> tuple[list[int], list[Line]]:
        """Return the offsets in the function at which lines start, and those lines."""
        header, entry = self._layout(DEBUG_INFO), self._layout(DEBUG_ENTRY)
        (start, count), at, file = header.unpack_from(record), header.size, None
        found: dict[int, Line] = {}
        for _ in range(count):
            if (end := record.find(b"\0", at + entry.size)) < 0:
                break
            address, number = entry.unpack_from(record, at)
            if (name := record[at + entry.size : end]) != SAME_FILE:
                file = name.decode(errors="backslashreplace")
            found[address - start - self._line_shift], at = Line(file or None, number or None), end + 1
        offsets = sorted(found)
        return offsets, [found[offset] for offset in offsets]

    def moments(self, times: Ints, pcs: Ints) -> Ints | None:
        if not (self._has_clock and self._times.any()):
            return None
        earliest, latest = (times, times) if self._mapped_at is None else self._own_times(times, pcs)
        written = self._all_written.searchsorted(earliest, "right")
        return make_moments(written, len(self._times) - self._none_written.searchsorted(latest, "right"))

    def _own_times(self, times: Ints, pcs: Ints) -> tuple[Ints, Ints]:
        """Return between which two times of this file each of the recording's lies.

        The file is mapped as it is begun, and no function is sampled before it is loaded.
        """
        assert self._mapped_at is not None
        first = self._times.item(0)
        # V8 and CPython put the time of day into the header, and load their first function at once.
        begun = self._created if 0 <= first - self._created < LONGEST_IDLE_START else first
        elapsed = times - self._mapped_at
        # A header may be written just before the file is mapped; a function is loaded only after.
        latest = min(begun + LONGEST_OPENING, first) + elapsed + elapsed.clip(0) // DRIFT
        earliest = begun + elapsed - elapsed.clip(0) // DRIFT - LONGEST_OPENING
        for index, rows in self.ranges.holding(pcs):
            is_alone = np.bincount(index).take(index) == 1
            index, loaded = index[is_alone], self._times.take(rows[is_alone])
            if len(ages := (times.take(index) - loaded)[loaded <= latest.take(index)]):
                earliest = np.maximum(earliest, times - ages.min() - np.ptp(times) // DRIFT)
        return np.minimum(earliest, latest), latest
