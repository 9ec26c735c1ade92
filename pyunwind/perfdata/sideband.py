"""Playing the records that are not samples, and telling each sample the state that it was taken in."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import chain, repeat
from typing import TYPE_CHECKING, Any

import numpy as np

from pyunwind.binary.kernel import KERNEL
from pyunwind.binary.mappings import Mapping, Mappings
from pyunwind.binary.module import UNKNOWN_NAME, Kind, Module, Symbol
from pyunwind.binary.symbol_table import SymbolTable
from pyunwind.columnar.arrays import ADDRESS_MASK, Numbering, differs_from_previous, unsigned
from pyunwind.columnar.strings import c_string
from pyunwind.perfdata.constants import Misc, Read, Record
from pyunwind.perfdata.header import Header
from pyunwind.perfdata.mmaps import Mmaps, recorded_id
from pyunwind.perfdata.processes import Processes

if TYPE_CHECKING:
    from pyunwind.binary.finding.finder import FileFinder
    from pyunwind.columnar.arrays import Ints
    from pyunwind.perfdata.layout import Words
    from pyunwind.perfdata.records import Records

    Steps = tuple[Ints, Callable[..., Any], Iterable[tuple[Any, ...]]]
    """Rows of a batch, and a function with the arguments to call it with at each."""

_UNREGISTER = 1


class _GeneratedFunction(Module):
    """A BPF program or a trampoline. Only the recording knows its name."""

    kind = Kind.KERNEL

    def __init__(self, symbol: Symbol) -> None:
        super().__init__(symbol.name)
        self._symbol = symbol

    @cached_property
    def _table(self) -> SymbolTable:
        name, start, end, binding = self._symbol
        return SymbolTable(unsigned([start]), unsigned([end]), lambda _: ([name], [binding]))

    def symbol_tables(self) -> list[SymbolTable]:
        return [self._table]


def _in_order(kinds: list[Steps]) -> list[Any]:
    """Take the steps by row, and return the results that are not None."""
    calls = list(chain.from_iterable(zip(repeat(play), arguments) for _, play, arguments in kinds))
    order = np.concatenate([rows for rows, _, _ in kinds]).argsort(kind="stable").tolist()
    return [result for play, arguments in map(calls.__getitem__, order) if (result := play(*arguments))]


class Sideband:
    """Follows one pass over a recording."""

    def __init__(self, header: Header, files: FileFinder, words: Words) -> None:
        self._header, self._files, self._words = header, files, words
        self._state = Processes(files)
        self._kernel = Mappings(Module(UNKNOWN_NAME))
        self._lost = {Record.LOST: 0, Record.LOST_SAMPLES: 0}

    @property
    def lost(self) -> int:
        """The number of samples that the kernel had to drop."""
        # Where the kernel counts losses per event, perf repeats them in records of the second kind.
        repeated = any(event.read_format & Read.LOST for event in self._header.events)
        return max(self._lost.values()) if repeated else sum(self._lost.values())

    def skip(self, records: Records) -> None:
        """Play a batch whose samples are not wanted."""
        _in_order(self._prepare(records))

    def follow(self, records: Records, rows: Ints, pid: Ints, tid: Ints) -> dict[str, Any]:
        """Play a batch, and return the fields of `Batch` that describe the threads of its samples.

        A thread is looked up once, and again after each record about its process.
        """
        kinds = self._prepare(records)
        kernel_space = np.zeros_like(rows)
        played = np.concatenate([steps[0] for steps in kinds])
        changes = np.sort(self._words(records.at[played] + 8, "i4") << 32 | played)
        by_thread = np.sort(tid << 32 | np.arange(len(rows))) & 0xFFFFFFFF
        rows, pid, tid = rows.take(by_thread), pid.take(by_thread), tid.take(by_thread)
        epoch = changes.searchsorted(pid << 32 | rows)
        is_first = differs_from_previous(epoch) | differs_from_previous(tid) | differs_from_previous(pid)
        rows, pid, tid = rows[is_first], pid[is_first], tid[is_first]
        seen = _in_order([*kinds, (rows, self._state.observe, zip(pid.tolist(), tid.tolist(), strict=True))])
        turn = np.empty_like(by_thread)
        turn[by_thread] = rows.argsort(kind="stable").argsort().take(is_first.cumsum() - 1)
        comms, spaces = Numbering(), Numbering()
        columns = {
            "comm": [comms[thread[0]] for thread in seen],
            "space": [spaces[thread[1]] for thread in seen],
            "ppid": [thread[2] for thread in seen],
            "stack_end": [thread[3] for thread in seen],
        }
        return {
            **{name: np.array(column, np.int64).take(turn) for name, column in columns.items()},
            "comms": list(comms),
            "spaces": list(spaces),
            "kernel": self._kernel,
            "kernel_space": kernel_space,
            "kernel_spaces": [self._kernel],
        }

    def _prepare(self, records: Records) -> list[Steps]:
        """Play what holds for the whole batch, and return the steps that processes take."""
        others = np.flatnonzero(records.kind != Record.SAMPLE)
        kinds = records.kind.take(others)

        def steps(kind: int, play: Callable[..., Any], codes: str, rows: Ints | None = None) -> Steps:
            """`play` is called with the bytes after the record's fixed fields, then those fields."""
            fixed, data = struct.Struct(self._header.order + codes), self._words.data
            rows = others[kinds == kind] if rows is None else rows[records.kind[rows] == kind]
            rows = rows[records.size[rows] >= fixed.size]
            places = zip(records.at[rows].tolist(), records.size[rows].tolist(), strict=True)
            return (
                rows,
                play,
                [(data[at + fixed.size : at + n], *fixed.unpack_from(data, at)) for at, n in places],
            )

        mmaps = Mmaps(self._header, self._words, records)
        machine = [
            steps(Record.MMAP, self._kernel_mmap, "4xH10xQQQ", mmaps.kernel_rows),
            steps(Record.MMAP2, self._kernel_mmap, "4xH10xQQQ24s8x", mmaps.kernel_rows),
            steps(Record.KSYMBOL, self._kernel_symbol, "8xQI2xH"),
            steps(Record.BUILD_ID, self._header.add_build_ids, ""),
            steps(Record.LOST, self._count_lost, "IH10xQ"),
            steps(Record.LOST_SAMPLES, self._count_lost, "IH2xQ"),
        ]
        self._kernel = self._kernel.after(_in_order(machine))
        forks = steps(Record.FORK, self._fork, "4xH2xiiii")
        # Data can also replace code that a process inherits within the batch.
        parents = self._words(records.at[forks[0]] + 12, "i4").tolist()
        earlier = self._state.code(mmaps.pids_with_data().union(parents))
        change_rows, *changes = mmaps.changes(self._files, earlier, wide=self._kernel.end > 1 << 32)
        stack_rows, *stacks = mmaps.stacks()
        return [
            forks,
            steps(Record.COMM, self._comm, "4xH2xii"),
            steps(Record.EXIT, self._exit, "16xi"),
            (change_rows, self._state.map, zip(*changes, strict=True)),
            (stack_rows, self._state.place_stack, zip(*stacks, strict=True)),
        ]

    def _kernel_mmap(
        self, name: bytes, misc: int, start: int, size: int, offset: int, file: bytes = b""
    ) -> Mapping:
        path, end = c_string(name), min(start + size, ADDRESS_MASK)
        build_id = recorded_id(self._header, KERNEL if path.startswith(KERNEL) else path, misc, file)
        code = self._files.kernel_module(path, start=start, end=end, offset=offset, build_id=build_id)
        return Mapping(start, end, start, code)

    def _kernel_symbol(self, name: bytes, start: int, size: int, flags: int) -> Mapping | None:
        # A batch has one set of kernel mappings, so code that is unloaded stays until it is replaced.
        end = min(start + size, ADDRESS_MASK)
        if start == end or flags & _UNREGISTER:
            return None
        return Mapping(start, end, start, _GeneratedFunction(Symbol(c_string(name), start, end)))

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
