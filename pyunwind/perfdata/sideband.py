"""Playing the records that are not samples, and telling each sample the state that it was taken in."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pyunwind.binary.mappings import Mapping, Mappings
from pyunwind.binary.module import Kind, Module, Symbol
from pyunwind.perfdata.constants import Misc, Read, Record
from pyunwind.perfdata.header import Header, c_string
from pyunwind.perfdata.processes import Processes

if TYPE_CHECKING:
    from pyunwind.arrays import Flags, Ints
    from pyunwind.binary.finder import FileFinder
    from pyunwind.perfdata.layout import Words
    from pyunwind.perfdata.records import Records

_ANONYMOUS = ("//anon", "[heap]", "[stack", "[anon", "/dev/zero", "/anon_hugepage", "/memfd:", "/SYSV")
_KERNEL = "[kernel.kallsyms]"
_STACK = b"[stack]\0"
_PROT_EXEC = 4
_UNREGISTER = 1
_ADDRESS_LIMIT = (1 << 64) - 1


class _GeneratedFunction(Module):
    """A BPF program or a trampoline. Only the recording knows its name."""

    kind = Kind.KERNEL

    def __init__(self, symbol: Symbol) -> None:
        super().__init__(symbol.name)
        self._symbol = symbol

    def symbols(self, offsets: Sequence[int]) -> list[Symbol | None]:
        return [self._symbol] * len(offsets)


class Sideband:
    """Follows one pass over a recording."""

    def __init__(self, header: Header, files: FileFinder, words: Words) -> None:
        self._header, self._files, self._words, self._data = header, files, words, words.data
        self._state = Processes(files)
        self._lost = {Record.LOST: 0, Record.LOST_SAMPLES: 0}
        players: dict[int, tuple[Callable[..., None], str]] = {
            Record.MMAP: (Sideband._mmap, "4xH2xi4xQQQ"),
            Record.MMAP2: (Sideband._mmap, "4xH2xi4xQQQ24sI4x"),
            Record.COMM: (Sideband._comm, "4xH2xii"),
            Record.FORK: (Sideband._fork, "4xH2xiiii"),
            Record.EXIT: (Sideband._exit, "16xi"),
            Record.LOST: (Sideband._count_lost, "IH10xQ"),
            Record.LOST_SAMPLES: (Sideband._count_lost, "IH2xQ"),
            Record.KSYMBOL: (Sideband._kernel_symbol, "8xQI2xH"),
            Record.BUILD_ID: (Sideband._build_id, ""),
        }
        self._players = {
            kind: (play, struct.Struct(header.order + codes)) for kind, (play, codes) in players.items()
        }
        """Each is called with the bytes after its fixed fields, then those fields.

        They are not bound: a cycle would keep the file mapped until the next garbage collection.
        """

    @property
    def lost(self) -> int:
        """The number of samples that the kernel had to drop."""
        # Where the kernel counts losses per event, perf repeats them in records of the second kind.
        repeated = any(event.read_format & Read.LOST for event in self._header.events)
        return max(self._lost.values()) if repeated else sum(self._lost.values())

    def skip(self, records: Records) -> None:
        """Play a batch whose samples are not wanted."""
        self._play(records, self._playable(records), [])

    def follow(self, records: Records, rows: Ints, pid: Ints, tid: Ints) -> dict[str, Any]:
        """Play a batch, and return the fields of `Batch` that describe the threads of its samples.

        A thread is looked up once, and again after each record about its process.
        """
        played = self._playable(records)
        changes = np.sort(self._words(records.at[played] + 8, "i4") << 32 | played)
        epoch = np.searchsorted(changes, pid << 32 | rows)
        thread = np.unique(pid << 32 | tid & 0xFFFFFFFF, return_inverse=True)[1]
        _, firsts, group = np.unique(thread << 32 | epoch, return_index=True, return_inverse=True)
        order = np.argsort(firsts)
        firsts, group = firsts[order], np.argsort(order)[group]
        stops = np.searchsorted(played, rows[firsts])
        seen = self._play(records, played, np.column_stack([stops, pid[firsts], tid[firsts]]).tolist())
        comms: dict[str, int] = {}
        spaces: dict[Mappings, int] = {}
        table = [
            (comms.setdefault(comm, len(comms)), spaces.setdefault(space, len(spaces)), ppid, stack_end)
            for comm, space, ppid, stack_end in seen
        ]
        columns = np.array(table, np.int64).reshape(-1, 4).T
        self._state.kernel.shared = True
        return {
            **{name: columns[i][group] for i, name in enumerate(("comm", "space", "ppid", "stack_end"))},
            "comms": list(comms),
            "spaces": list(spaces),
            "kernel": self._state.kernel.mappings,
        }

    def _playable(self, records: Records) -> Ints:
        wanted = np.zeros(len(records.at), bool)
        for kind, (_, fixed) in self._players.items():
            wanted |= (records.kind == kind) & (records.size >= fixed.size)
        wanted[self._harmless(records, wanted)] = False
        return np.flatnonzero(wanted)

    def _harmless(self, records: Records, wanted: Flags) -> Ints:
        """Return mappings of data that cover no process's code: most of the records of a parallel build."""
        words, is_mmap2 = self._words, records.kind == Record.MMAP2
        rows = np.flatnonzero(wanted & (is_mmap2 | (records.kind == Record.MMAP)))
        at = records.at[rows]
        is_data = words(at + 4, "u2") & Misc.MMAP_DATA != 0
        if not is_data.any():
            return rows[:0]
        start, size = words(at + 16).view(np.uint64), words(at + 24).view(np.uint64)
        end = start + np.minimum(size, ~start)
        # Code is mapped in this batch, or was before: by these processes, or by those they are forked from.
        parents = words(records.at[records.kind == Record.FORK] + 12, "i4")
        earlier = self._state.code_ranges({*words(at + 8, "i4").tolist(), *parents.tolist()})
        code = np.concatenate(
            [np.column_stack([start, end])[~is_data], np.array([(0, 0), *earlier], np.uint64)]
        )
        code = code[np.argsort(code[:, 0])]
        reach = np.maximum.accumulate(code[:, 1])[np.searchsorted(code[:, 0], end) - 1]
        name = words(at + np.where(is_mmap2[rows], 72, 40))
        harmless: Ints = rows[
            is_data & (reach <= start) & (name != int.from_bytes(_STACK, self._header.byte_order))
        ]
        return harmless

    def _play(
        self, records: Records, rows: Ints, stops: list[list[int]]
    ) -> list[tuple[str, Mappings, int, int]]:
        """Each stop is a number of records to have played, and the pid and tid to look at then."""
        queue = list(zip(*(column[rows].tolist() for column in records[:3]), strict=True))
        data, players, seen, done = self._data, self._players, [], 0
        for stop, *thread in [*stops, [len(queue)]]:
            for at, size, kind in queue[done:stop]:
                play, fixed = players[kind]
                play(self, data[at + fixed.size : at + size], *fixed.unpack_from(data, at))
            done = stop
            if thread:
                seen.append(self._state.observe(*thread))
        return seen

    def _mmap(
        self,
        name: bytes,
        misc: int,
        pid: int,
        start: int,
        size: int,
        offset: int,
        file: bytes = b"",
        prot: int = 0,
    ) -> None:
        end, mode = min(start + size, _ADDRESS_LIMIT), misc & Misc.CPUMODE
        if start == end or mode in (Misc.GUEST_KERNEL, Misc.GUEST_USER):
            return
        if mode == Misc.KERNEL:
            path = c_string(name)
            build_id = self._recorded_id(_KERNEL if path.startswith(_KERNEL) else path, misc, file)
            code = self._files.kernel_module(path, start=start, end=end, offset=offset, build_id=build_id)
            self._state.kernel.map(start, end, Mapping(start, end, start, code))
            return
        process = self._state.process(pid)
        if name.startswith(_STACK):
            process.stack_end = end - (end >> 63 << 64)
        if misc & Misc.MMAP_DATA or (prot and not prot & _PROT_EXEC):
            process.map(start, end, None)
        else:
            module = self._module(c_string(name), misc, start, end, offset, file)
            process.map(start, end, Mapping(start, end, offset if module else start, module))

    def _module(self, path: str, misc: int, start: int, end: int, offset: int, file: bytes) -> Module | None:
        if not path or path.startswith(_ANONYMOUS):
            return None
        inode = None
        if file and not misc & Misc.MMAP_BUILD_ID:
            inode = struct.unpack_from(self._header.order + "IIQQ", file)
        # A 64-bit kernel has a second vdso for 32-bit processes, which only their low addresses tell apart.
        narrow = path == "[vdso]" and end <= 1 << 32 and ("[vdso32]" in self._header.build_ids or self._wide)
        build_id = self._recorded_id("[vdso32]" if narrow else path, misc, file)
        return self._files.module(path, start=start, end=end, offset=offset, build_id=build_id, inode=inode)

    @property
    def _wide(self) -> bool:
        return self._state.kernel.mappings.end > 1 << 32

    def _recorded_id(self, path: str, misc: int, file: bytes) -> str:
        if file and misc & Misc.MMAP_BUILD_ID and file[0]:
            return file[4 : 4 + file[0]].hex()
        return self._header.build_ids.get(path, "")

    def _kernel_symbol(self, name: bytes, start: int, size: int, flags: int) -> None:
        # A batch has one set of kernel mappings, so code that is unloaded stays until it is replaced.
        end = min(start + size, _ADDRESS_LIMIT)
        if start < end and not flags & _UNREGISTER:
            code = _GeneratedFunction(Symbol(c_string(name), start, end))
            self._state.kernel.map(start, end, Mapping(start, end, start, code))

    def _comm(self, name: bytes, misc: int, pid: int, tid: int) -> None:
        self._state.rename(pid, tid, c_string(name), is_exec=bool(misc & Misc.COMM_EXEC))

    def _fork(self, _: bytes, misc: int, pid: int, parent_pid: int, tid: int, parent_tid: int) -> None:
        # perf flags the forks that it makes up for running processes: their own mappings follow.
        self._state.fork(pid, tid, parent_pid, parent_tid, inherit=not misc & Misc.FORK_EXEC)

    def _exit(self, _: bytes, tid: int) -> None:
        self._state.exit(tid)

    def _count_lost(self, _: bytes, kind: int, misc: int, count: int) -> None:
        if not misc & Misc.LOST_BY_FILTER:
            self._lost[kind] += count

    def _build_id(self, record: bytes) -> None:
        self._header.add_build_ids(record)
