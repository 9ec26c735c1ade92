"""Decoding the records of what processes map, a batch at a time: a parallel build has 60 per process."""

from __future__ import annotations

import struct
from itertools import count, repeat
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.binary.finding.wanted import MEMFD
from pyunwind.binary.mappings import NO_CODE, Mapping, is_anonymous
from pyunwind.columnar.arrays import distinct
from pyunwind.columnar.strings import c_string
from pyunwind.perfdata.constants import MAP_SHARED, PROT_EXEC, Misc, Record

if TYPE_CHECKING:
    from pyunwind.binary.finding.finder import FileFinder
    from pyunwind.binary.module import Module
    from pyunwind.columnar.arrays import Flags, Ints, Objects, Unsigned
    from pyunwind.perfdata.header import Header
    from pyunwind.perfdata.layout import Words
    from pyunwind.perfdata.records import Records

# Where the fields of a record lie. Only MMAP2 has FILE, an inode or a build id, PROT and FLAGS.
MISC, PID, START, SIZE, OFFSET, FILE, PROT, FLAGS = 4, 8, 16, 24, 32, 40, 64, 68
NAME = {Record.MMAP: 40, Record.MMAP2: 72}

_STACK = b"[stack]\0"


def _own_id(misc: int, file: bytes) -> str:
    """The field starts with the id's size, and has the id after three reserved bytes."""
    return file[4 : 4 + min(file[0], 20)].hex() if file and misc & Misc.MMAP_BUILD_ID else ""


def recorded_id(header: Header, path: str, misc: int, file: bytes) -> str:
    """Return the build id of the kernel or a module, from its record or else from the header."""
    return _own_id(misc, file) or header.build_ids.get(path, "")


class Mmaps:
    """Columns with an item per record. Those that map the kernel's code are only listed, in `kernel_rows`."""

    def __init__(self, header: Header, words: Words, records: Records) -> None:
        self._header, self._words = header, words
        is_mmap2 = records.kind == Record.MMAP2
        rows = np.flatnonzero(is_mmap2 | (records.kind == Record.MMAP))
        at, is_mmap2 = records.at.take(rows), is_mmap2.take(rows)
        self._rows, self._at, self._record_end = rows, at, at + records.size.take(rows)
        self._name_at = at + np.where(is_mmap2, NAME[Record.MMAP2], NAME[Record.MMAP])
        # What perf makes up for running processes has no time. It held when the first real record came.
        times = records.time.take(rows)
        self._time = (
            times if times.all() else np.where(times, times, records.time[records.time > 0][:1].sum())
        )
        self._misc = words(at + MISC, "u2")
        self._pid = words(at + PID, "i4")
        self._start = words(at + START).view(np.uint64)
        self._end = self._start + np.minimum(words(at + SIZE).view(np.uint64), ~self._start)
        prot = words(at + PROT, "u4") * is_mmap2
        self._is_shared = ~is_mmap2 | (words(at + FLAGS, "u4") & MAP_SHARED != 0)
        self._is_data = (self._misc & Misc.MMAP_DATA != 0) | ((prot != 0) & (prot & PROT_EXEC == 0))
        sound = (self._name_at <= self._record_end) & (self._start < self._end)
        mode = self._misc & Misc.CPUMODE
        in_kernel = mode == Misc.KERNEL
        self._in_process = sound & ~in_kernel & (mode != Misc.GUEST_KERNEL) & (mode != Misc.GUEST_USER)
        self.kernel_rows = rows[sound & in_kernel]

    def pids_with_data(self) -> set[int]:
        """Return the processes that map something other than code."""
        return set(distinct(self._pid[self._is_data]).tolist())

    def stacks(self) -> tuple[Ints, list[int], list[int]]:
        """Return the row, the pid and the end of each main thread's stack."""
        is_stack = self._words(self._name_at) == int.from_bytes(_STACK, self._header.byte_order)
        chosen = np.flatnonzero(is_stack & self._in_process)
        return self._rows[chosen], self._pid[chosen].tolist(), self._end[chosen].view(np.int64).tolist()

    def changes(
        self, files: FileFinder, earlier: list[Mapping], *, wide: bool
    ) -> tuple[Ints, list[int], list[Mapping]]:
        """Return the row, the pid and the change of each record that may bear on code.

        `earlier` has all code from before the batch that its data could replace. The kernel may be `wide`.
        """
        is_code = self._in_process & ~self._is_data
        modules = np.full(len(is_code), NO_CODE)
        offsets = self._words(self._at + OFFSET).view(np.uint64)
        modules[is_code], offsets[is_code] = self._code(files, np.flatnonzero(is_code), wide)
        chosen = np.flatnonzero(self._in_process & self._touches_code(is_code, earlier))
        columns = (self._start[chosen], self._end[chosen], offsets[chosen], modules[chosen])
        changes = map(
            tuple.__new__, repeat(Mapping), zip(*(column.tolist() for column in columns), strict=True)
        )
        return self._rows[chosen], self._pid[chosen].tolist(), list(changes)

    def _touches_code(self, is_code: Flags, earlier: list[Mapping]) -> Flags:
        """Most data lies where no process has code yet, and can be ignored without a look at its own."""
        before = np.array([(0, 0), *(item[:2] for item in earlier)], np.uint64)
        starts = np.concatenate([before[:, 0], self._start[is_code]])
        order = starts.argsort()
        ends = np.concatenate([before[:, 1], self._end[is_code]]).take(order)
        rows = np.concatenate([np.full(len(before), -1), self._rows[is_code]]).take(order)
        nearest = starts.take(order).searchsorted(self._end) - 1
        # A loader first maps a whole file as data, and only then its code within that.
        touches: Flags = (ends.take(nearest) > self._start) & (rows.take(nearest) <= self._rows)
        reach_of_others = np.append(np.uint64(0), np.maximum.accumulate(ends)).take(nearest)
        touches |= reach_of_others > self._start
        return touches

    def _code(self, files: FileFinder, chosen: Ints, wide: bool) -> tuple[Objects, Unsigned]:
        """Return each record's module and offset. Most are those of the first record of that file."""
        data = self._words.data
        columns = (self._at + SIZE, self._name_at, self._record_end, self._misc, self._end <= 1 << 32)
        keys = [
            (data[size_at:name_at], bytes(data[name_at:end]).partition(b"\0")[0], misc, is_low)
            for size_at, name_at, end, misc, is_low in zip(
                *(column[chosen].tolist() for column in columns), strict=True
            )
        ]
        firsts: dict[object, int] = {}
        first = np.array(list(map(firsts.setdefault, keys, count())), np.int64)
        modules, offsets = np.empty(len(keys), object), np.empty(len(keys), np.uint64)
        is_individual = np.zeros(len(keys), np.bool_)
        for index in firsts.values():
            modules[index], offsets[index], is_individual[index] = self._decode(
                files, chosen.item(index), wide
            )
        modules, offsets = modules.take(first), offsets.take(first)
        for index in np.flatnonzero(is_individual.take(first) & (first != np.arange(len(first)))).tolist():
            modules[index], offsets[index], _ = self._decode(files, chosen.item(index), wide)
        return modules, offsets

    def _decode(self, files: FileFinder, index: int, wide: bool) -> tuple[Module | None, int, bool]:
        """Return a record's module and offset, and whether later records of that file may have others."""
        header, data, misc = self._header, self._words.data, self._misc.item(index)
        at, name_at = self._at.item(index), self._name_at.item(index)
        path = c_string(data[name_at : self._record_end.item(index)])
        [offset] = struct.unpack_from(header.order + "Q", data, at + OFFSET)
        if is_anonymous(path) and not path.startswith(MEMFD):
            return None, offset, False
        start, end, file = self._start.item(index), self._end.item(index), bytes(data[at + FILE : name_at])
        pid, time, build_id = self._pid.item(index), self._time.item(index), _own_id(misc, file)
        inode = (
            struct.unpack_from(header.order + "IIQQ", file)
            if file and not misc & Misc.MMAP_BUILD_ID
            else None
        )
        listed = header.listed_ids.get(path, [])
        if path == "[vdso]":
            # A 64-bit kernel has a second vdso for 32-bit processes. Only its low address tells it apart.
            narrow = end <= 1 << 32 and ("[vdso32]" in header.build_ids or wide)
            build_id = build_id or header.build_ids.get("[vdso32]" if narrow else path, "")
        elif path.endswith(".apk"):
            path, offset = files.within_apk(path, offset)
            listed = header.listed_ids.get(path, [])
        elif path.startswith(MEMFD) and self._is_shared[index]:
            return None, offset, False  # A runtime maps its generated code twice, shared. A loader does not.
        module = files.module(
            path,
            start=start,
            end=end,
            offset=offset,
            build_id=build_id,
            listed=listed,
            inode=inode,
            pid=pid,
            time=time,
        )
        if path.startswith(MEMFD) and not (module.build_id or module.elf):
            return None, offset, False
        return module, offset, files.was_written_since(path, inode, time)
