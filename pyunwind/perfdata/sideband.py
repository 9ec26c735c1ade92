"""Playing the records that are not samples, and telling each sample the state that it was taken in."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable
from itertools import chain, repeat
from typing import TYPE_CHECKING, Any

import numpy as np

from pyunwind.columnar.arrays import Numbering, differs_from_previous
from pyunwind.columnar.strings import c_string
from pyunwind.perfdata.constants import Misc, ReadFormat, Record
from pyunwind.perfdata.kernel_code import KernelCode
from pyunwind.perfdata.losses import Survey, cast_doubt, doubtful_rows
from pyunwind.perfdata.mmaps import Mmaps
from pyunwind.perfdata.processes import Processes

if TYPE_CHECKING:
    from pyunwind.binary.finding.finder import FileFinder
    from pyunwind.binary.mappings import Mapping
    from pyunwind.columnar.arrays import Ints
    from pyunwind.perfdata.header import Header
    from pyunwind.perfdata.layout import Words
    from pyunwind.perfdata.losses import Reused
    from pyunwind.perfdata.records import Records
    from pyunwind.perfdata.simpleperf.dialect import Dialect

    Steps = tuple[Ints, Callable[..., Any], list[tuple[Any, ...]]]
    """Rows of a batch, and a function with the arguments to call it with at each."""

_JITDUMP = r"(^|/)jit-\d+\.dump( \(deleted\))?$"
"""A runtime tells perf of its jitdump by mapping it as code."""


def _in_order(kinds: list[Steps], *first: object) -> list[Any]:
    """Take the steps by row, with some arguments before their own. Return the results that are not None."""
    calls = list(chain.from_iterable(zip(repeat(play), arguments) for _, play, arguments in kinds))
    order = np.concatenate([rows for rows, _, _ in kinds]).argsort(kind="stable").tolist()
    results = (play(*first, *arguments) for play, arguments in map(calls.__getitem__, order))
    return [result for result in results if result]


class Sideband:
    """Follows one pass over a recording.

    `losses` is `Rounds.losses`. `survey_all` finds the reused addresses of the whole recording, once a loss
    makes them matter. Where the input can be read only once, they are found a batch ahead.
    """

    def __init__(
        self,
        header: Header,
        files: FileFinder,
        words: Words,
        dialect: Dialect | None,
        losses: list[tuple[int, int]],
        survey_all: Callable[[], Reused] | None,
    ) -> None:
        self._header, self._files, self._words, self._dialect = header, files, words, dialect
        self._losses, self._survey_all = losses, survey_all
        # The waits of perf's --off-cpu are summed up at its end, when their threads may be long gone.
        self._state = Processes(files, forgets=not any(event.is_off_cpu for event in header.events))
        self._kernel = KernelCode(header, files)
        self._lost = {Record.LOST: 0, Record.LOST_SAMPLES: 0}
        self.survey = Survey(files)
        self._has_stored_stops = False
        """If so, they tell which frames a loss put in doubt. The order of the records no longer does."""
        if header.legend:
            from pyunwind.perfdata.stored import Legend

            self._has_stored_stops = any(legend.dump_sizes) if (legend := Legend.of(header)) else False

    @property
    def lost(self) -> int:
        """The number of samples that the kernel had to drop."""
        # Where the kernel counts losses per event, perf repeats them in records of the second kind.
        repeated = any(event.read_format & ReadFormat.LOST for event in self._header.events)
        return max(self._lost.values()) if repeated else sum(self._lost.values())

    def look_over(self, records: Records) -> None:
        """Play a batch for `survey` alone."""
        _in_order(self._process_steps(records), self.survey)

    def skip(self, records: Records) -> None:
        """Play a batch whose samples are not wanted."""
        kinds = self._process_steps(records)
        _in_order([*kinds, self._doubts(records, kinds)], self._state)

    def follow(self, records: Records, rows: Ints, pid: Ints, tid: Ints) -> dict[str, Any]:
        """Play a batch, and return the fields of `Batch` that describe the threads of its samples.

        A thread is looked up once, and again after each record about its process and after each loss.
        """
        kinds = self._process_steps(records)
        doubts = self._doubts(records, kinds)
        kernel_space, kernel_spaces = self._kernel.states_at(rows)
        played = np.concatenate([steps[0] for steps in kinds])
        changes = np.sort((self._words(records.at[played] + 8, "i4") << 32) | played)
        by_thread = np.sort((tid << 32) | np.arange(len(rows))) & 0xFFFFFFFF
        rows, pid, tid = rows.take(by_thread), pid.take(by_thread), tid.take(by_thread)
        epoch = changes.searchsorted((pid << 32) | rows) + doubts[0].searchsorted(rows, "right")
        is_first = differs_from_previous(epoch) | differs_from_previous(tid) | differs_from_previous(pid)
        rows, pid, tid = rows[is_first], pid[is_first], tid[is_first]
        observed = (rows, Processes.observe, list(zip(pid.tolist(), tid.tolist(), strict=True)))
        seen = _in_order([*kinds, doubts, observed], self._state)
        turn = np.empty_like(by_thread)
        turn[by_thread] = rows.argsort(kind="stable").argsort().take(is_first.cumsum() - 1)
        comms, spaces, formers = Numbering(), Numbering(), Numbering()
        columns = {
            "comm": [comms[thread[0]] for thread in seen],
            "space": [spaces[thread[1]] for thread in seen],
            "ppid": [thread[2] for thread in seen],
            "stack_end": [thread[3] for thread in seen],
            "former": [formers[thread[4]] for thread in seen],
        }
        return {
            **{name: np.array(column, np.int64).take(turn) for name, column in columns.items()},
            "comms": list(comms),
            "spaces": list(spaces),
            "formers": list(formers),
            "kernel_space": kernel_space,
            "kernel_spaces": kernel_spaces,
        }

    def _doubts(self, records: Records, kinds: list[Steps]) -> Steps:
        rows = doubtful_rows(records, self._losses)
        if self._has_stored_stops:
            return rows[:0], cast_doubt, []
        if not self._survey_all:
            _in_order(kinds, self.survey)
        reused = self._survey_all() if self._survey_all and len(rows) else self.survey.reused
        rows = rows if reused else rows[:0]
        return rows, cast_doubt, [(reused,)] * len(rows)

    def _unpacked(
        self, records: Records, rows: Ints, kind: int, play: Callable[..., Any], codes: str
    ) -> Steps:
        """`play` is called with the bytes after a record's fixed fields, then those fields."""
        fixed, data = struct.Struct(self._header.order + codes), self._words.data
        rows = rows[records.kind[rows] == kind]
        rows = rows[records.size[rows] >= fixed.size]
        places = zip(records.at[rows].tolist(), records.size[rows].tolist(), strict=True)
        return (
            rows,
            play,
            [(data[at + fixed.size : at + n], *fixed.unpack_from(data, at)) for at, n in places],
        )

    def _play_machine(self, records: Records, others: Ints, kernel_mmaps: Ints) -> None:
        """Play the records that are about no process."""
        _in_order(
            [
                self._unpacked(records, others, Record.BUILD_ID, self._header.add_build_ids, ""),
                self._unpacked(records, others, Record.LOST, self._count_lost, "IH10xQ"),
                self._unpacked(records, others, Record.LOST_SAMPLES, self._count_lost, "IH2xQ"),
            ]
        )
        code = [
            self._unpacked(records, kernel_mmaps, Record.MMAP, self._kernel.mapped, "4xH10xQQQ"),
            self._unpacked(records, kernel_mmaps, Record.MMAP2, self._kernel.mapped, "4xH10xQQQ24s8x"),
            self._unpacked(records, others, Record.KSYMBOL, self._kernel.generated, "8xQI2xH"),
        ]
        changes = _in_order(code)
        self._kernel.play(np.sort(np.concatenate([rows for rows, _, _ in code])), changes)
        if self._dialect:
            self._dialect.lend_symbols(changes)

    def _process_steps(self, records: Records) -> list[Steps]:
        """Play what is about the machine, and return the steps for processes. Each takes a `Processes`."""
        others = np.flatnonzero(records.kind != Record.SAMPLE)

        def dated(kind: int, play: Callable[..., Any], codes: str) -> Steps:
            rows, _, fields = self._unpacked(records, others, kind, play, codes)
            return (
                rows,
                play,
                [(*own, time) for own, time in zip(fields, records.time[rows].tolist(), strict=True)],
            )

        def by_column(rows: Ints, play: Callable[..., Any], *columns: list[Any]) -> Steps:
            return rows, play, list(zip(*columns, strict=True))

        managed: list[Steps] = []
        code: list[Mapping] = []
        native = records
        if self._dialect:
            native, rows, pids, code = self._dialect.managed_code(self._words, records)
            managed.append(by_column(rows, _map, pids, code))
        mmaps = Mmaps(self._header, self._words, native)
        self._play_machine(records, others, mmaps.kernel_rows)
        forks = dated(Record.FORK, _fork, "4xH2xiiii")
        # Data can also replace code that a process inherits within the batch.
        parents = self._words(records.at[forks[0]] + 12, "i4").tolist()
        earlier = code + self._state.code(mmaps.pids_with_data().union(parents))
        rows, pids, changes = mmaps.changes(self._files, earlier, wide=self._kernel.latest.end > 1 << 32)
        if self._dialect:
            self._dialect.lend_symbols(changes)
        stack_rows, *stacks = mmaps.stacks()
        return [
            forks,
            dated(Record.COMM, _comm, "4xH2xii"),
            self._unpacked(records, others, Record.EXIT, _exit, "16xi"),
            by_column(rows, _map, pids, changes),
            by_column(stack_rows, Processes.place_stack, *stacks),
            _jitdumps(records, rows, pids, changes),
            *managed,
        ]

    def _count_lost(self, _: bytes, kind: int, misc: int, count: int) -> None:
        if not misc & Misc.LOST_BY_FILTER:
            self._lost[kind] += count


def _jitdumps(records: Records, rows: Ints, pids: list[int], changes: list[Mapping]) -> Steps:
    modules = {change.module for change in changes}
    paths = {
        one: one.path for one in modules if one and ".dump" in one.path and re.search(_JITDUMP, one.path)
    }
    found = [
        (index, (pids[index], paths[change.module], records.time.item(rows[index])))
        for index, change in enumerate(changes if paths else ())
        if change.module in paths
    ]
    return rows[[index for index, _ in found]], Processes.announce_jitdump, [step for _, step in found]


def _map(state: Processes, pid: int, change: Mapping) -> None:
    state.map(pid, change)


def _comm(state: Processes, name: bytes, misc: int, pid: int, tid: int, time: int) -> None:
    state.rename(pid, tid, c_string(name), is_exec=bool(misc & Misc.COMM_EXEC), time=time)


def _fork(
    state: Processes, _: bytes, misc: int, pid: int, parent_pid: int, tid: int, parent_tid: int, time: int
) -> None:
    # perf flags the forks that it makes up for running processes: their own mappings follow.
    is_real = not misc & Misc.FORK_EXEC
    state.fork(pid, tid, parent_pid, parent_tid, inherit=is_real, time=time * is_real)


def _exit(state: Processes, _: bytes, tid: int) -> None:
    state.exit(tid)
