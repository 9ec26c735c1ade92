"""The map that the JVM writes of its code cache at one moment, at its exit or for `jcmd Compiler.perfmap`.

The JVM frees methods and puts others in their places, so the map may give a later method's name to an earlier
sample. Over half of a method's room goes to what the map leaves out: its header and its metadata. Freed code
therefore shows itself by samples at addresses that are not listed. Until those cease, no name nearby is sure.
"""

from __future__ import annotations

import codecs
import re
import warnings
from bisect import bisect_left
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.binary.jit.perf_map import PerfMap
from pyunwind.binary.module import Attempt
from pyunwind.errors import RecordingWarning

if TYPE_CHECKING:
    from collections.abc import Callable

    from pyunwind.columnar.arrays import Ints

INTERPRETER = "Interpreter"
"""Every map of HotSpot's has code of this name."""
UNKNOWN_METHOD = ""
"""The name of a row that stands for whichever method lay there."""
ZONE_BYTES = 8 << 20
"""Doubt covers a zone and the two beside it. That spares the heap of optimised code, 100 MiB further on."""
MOST_ZONES = 62
"""A moment has a bit for each."""
MARGIN = 250_000_000
"""In nanoseconds: how long freed code may run on unseen, and how long the JVM does after writing its map."""
LACKS_FREED = "lacks methods that the JVM freed, and may list others in their places"
KEEP_METHODS = (
    "Frames that could be misnamed have no name. Run java with -XX:-MethodFlushing -Xnoclassgc, or give "
    "--trust-changed to see the map's names all the same."
)


def is_hotspot_map(text: bytes) -> bool:
    """Agents that list the same code as it comes write no "0x", and leave out some of the JVM's stubs."""
    has_prefix = text[:256].removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"0x")
    return has_prefix and bool(re.search(rb" %b\s" % INTERPRETER.encode(), text))


def is_method(name: str) -> bool:
    """The JVM names a method as in "int java.lang.String.hashCode()"."""
    result, _, method = name.partition("(")[0].partition(" ")
    # .NET's names have the same form, but for the assembly in brackets and a "::".
    return name.endswith(")") and "." in method and "::" not in method and ":" not in result + method


class HotSpotMap(PerfMap):
    """A moment is the set of zones that are in doubt. Once any is, each has a row after the listed ones.

    `was_written_by` tells whether the map was there at a time. What it lacks after that is new, not freed.
    """

    is_snapshot = True

    def __init__(self, path: str, text: bytes, was_written_by: Callable[[int], bool]) -> None:
        super().__init__(path)
        self.add(text)
        self._was_written_by = was_written_by
        self._listed, self._lowest = len(self.ranges), self.ranges.lowest
        span = max(self.ranges.highest - self._lowest, 0)
        self._zone_bytes = max(ZONE_BYTES, span // MOST_ZONES + 1)
        self._edges = self._lowest + np.append(np.arange(0, span, self._zone_bytes), span)
        self._doubted_until = np.zeros(len(self._edges) - 1, np.int64)

    @property
    def _has_zones(self) -> bool:
        return len(self.ranges) > self._listed

    def review(self, pcs: Ints, last_seen: Ints) -> None:
        inside = ((pcs >= self._lowest) & (pcs < self._edges[-1])).nonzero()[0]
        pcs, last_seen = pcs.take(inside), last_seen.take(inside)
        is_freed = last_seen < last_seen.max(initial=0) - MARGIN
        for index, rows in self.ranges.holding(pcs):
            is_freed[index[rows < self._listed]] = False
        freed = is_freed.nonzero()[0]
        freed = freed.take(last_seen.take(freed).argsort())
        freed = freed[: bisect_left(last_seen.take(freed).tolist(), True, key=self._was_written_by)]
        if not len(freed):
            return
        zones = (pcs.take(freed) - self._lowest) // self._zone_bytes
        for near in (zones - 1, zones, zones + 1):
            own = near.clip(0, len(self._doubted_until) - 1)
            np.maximum.at(self._doubted_until, own, last_seen.take(freed) + MARGIN)
        if not self._has_zones:
            self._add_zones()

    def _add_zones(self) -> None:
        self._names += [UNKNOWN_METHOD.encode()] * len(self._doubted_until)
        self.ranges.extend(self._edges[:-1], np.diff(self._edges))
        names = map(self.name, range(len(self.ranges)))
        self._is_stub = np.array([name != UNKNOWN_METHOD and not is_method(name) for name in names])
        self.attempts.append(Attempt(self.path, LACKS_FREED))
        warnings.warn(f"{self.path} {LACKS_FREED}. {KEEP_METHODS}", RecordingWarning, stacklevel=2)

    def moments(self, times: Ints, pcs: Ints) -> Ints | None:
        if not self._has_zones:
            return None
        order = self._doubted_until.argsort()
        still_doubted = np.append((1 << order)[::-1].cumsum()[::-1], 0)
        moments: Ints = still_doubted.take(self._doubted_until.take(order).searchsorted(times))
        return moments

    def _possible(self, index: Ints, rows: Ints, moments: Ints) -> tuple[Ints, Ints]:
        """The interpreter and the stubs are never freed."""
        if not self._has_zones:
            return index, rows
        in_stub = np.bincount(index[self._is_stub.take(rows)], minlength=len(moments)) > 0
        is_doubted = (moments.take(index) >> (rows - self._listed).clip(0)) & 1 != 0
        kept = (rows < self._listed) | (is_doubted & ~in_stub.take(index))
        return index[kept], rows[kept]
