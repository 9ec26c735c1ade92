"""The start of a line of `perf script`: the thread, the CPU, the flags and the time."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import numpy as np

from pyunwind.columnar.arrays import pick
from pyunwind.columnar.digits import digits
from pyunwind.columnar.ranking import rank_columns
from pyunwind.outputs.text import printable
from pyunwind.perfdata.constants import Misc, Record

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Bytes, Ints, Objects

TimeStyle = Literal["absolute", "relative", "delta"]

_MODES = {Misc.KERNEL: "K", Misc.USER: "U", 3: "H", Misc.GUEST_KERNEL: "G", Misc.GUEST_USER: "g"}
_FLAGS = {
    **dict.fromkeys((Record.MMAP, Record.MMAP2), ((Misc.MMAP_DATA, "M"),)),
    Record.COMM: ((Misc.COMM_EXEC, "E"),),
    **dict.fromkeys(
        (Record.SWITCH, Record.SWITCH_CPU_WIDE), ((Misc.SWITCH_OUT, "S"), (Misc.SWITCH_OUT_PREEMPT, "p"))
    ),
}


def _misc_text(kind: int, misc: int) -> str:
    letters = (letter for bit, letter in _FLAGS.get(kind, ()) if misc & bit)
    return _MODES.get(misc & Misc.CPUMODE, "") + "".join(letters)


def thread_texts(fields: frozenset[str], stacked: bool, comms: list[str], *columns: Ints) -> Objects:
    """Format each distinct row of comm, pid, tid, cpu, record type and misc once. It starts a new line."""
    layout = "\n"
    if "comm" in fields:
        layout += "{0} " if stacked else "{0:>16} "
    if {"pid", "tid"} <= fields:
        layout += "{1:7}/{2:<7} "
    elif fields & {"pid", "tid"}:
        layout += "{1:7} " if "pid" in fields else "{2:7} "
    if "cpu" in fields:
        layout += "[{3:03}] "
    if "misc" in fields:
        layout += "{4:6}"
    chosen, inverse = rank_columns(*(columns if "misc" in fields else columns[:4]))
    comm, *numbers, kind, misc = (column.take(chosen) for column in columns)
    flags = map(_misc_text, kind.tolist(), misc.tolist())
    made = map(layout.format, map(printable, pick(comms, comm)), *(each.tolist() for each in numbers), flags)
    return np.array([text.encode() for text in made], object).take(inverse)


def time_blocks(times: Ints, *, nanoseconds: bool) -> list[Bytes | bytes]:
    """Return the parts for `digits.texts`."""
    seconds, rest = np.divmod(times.view(np.uint64), 10**9)
    rest, width = (rest, 9) if nanoseconds else (rest // 1000, 6)
    return [digits(seconds, 5), b".", digits(rest, width, fill=ord("0")), b": "]


class ShownTimes:
    """Turns the times of the lines, in their order, into those to print. Made-up records have time 0."""

    def __init__(self, clock: TimeStyle) -> None:
        self._clock = clock
        self._origin = 0

    def of(self, times: Ints) -> Ints:
        if self._clock == "absolute" or not len(times):
            return times
        if self._clock == "relative":
            self._origin = self._origin or times.item((times != 0).argmax())
            origins = np.where(times != 0, self._origin, 0)
        else:
            origins, self._origin = np.append(self._origin, times[:-1]), times.item(-1)
        return np.where(origins != 0, times - origins, 0)
