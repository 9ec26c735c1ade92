"""perf-PID.map: lines of "START SIZE name", in hexadecimal.

The format is in Linux's tools/perf/Documentation/jit-interface.txt.
"""

from __future__ import annotations

import codecs
import re
from array import array
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.binary.jit.listing import Listing, make_moments

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Ints

PIECE_BYTES = 1 << 20
"""Text is matched in pieces, as a match takes five times the memory of its line."""
LINE = rb"(?m)^[ \t]*(?:0[xX])?([0-9a-fA-F]{1,16})[ \t]+(?:0[xX])?([0-9a-fA-F]{1,16})[ \t]+(\S.*)"


class PerfMap(Listing):
    """Its lines have no times, unless something watched the file grow."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._names: list[bytes] = []
        self._watched: tuple[Ints, Ints] | None = None
        """Times, and the number of rows before the first, at each, and at the end."""

    def name(self, row: int) -> str:
        return self._names[row].rstrip().decode(errors="backslashreplace")

    def add(self, text: bytes, lengths: list[tuple[int, int]] | None = None) -> None:
        """Add lines. `lengths` has times at which the file was seen, and how long it was then."""
        text = text.replace(codecs.BOM_UTF8, b"   ", 1) if text.startswith(codecs.BOM_UTF8) else text
        text = text.replace(b"\r", b"\n")
        starts, sizes, counts = array("Q"), array("Q"), [0]
        line, at = re.compile(LINE), 0
        for _, length in [*(lengths or ()), (0, None)]:
            stop = len(text) if length is None else text.rfind(b"\n", at, length) + 1
            while at < stop:
                end = text.find(b"\n", at + PIECE_BYTES, stop) + 1 or stop
                found, at = line.findall(text, at, end), end
                starts.extend([int(fields[0], 16) for fields in found])
                sizes.extend([int(fields[1], 16) for fields in found])
                self._names += [fields[2] for fields in found]
            counts.append(len(self._names))
        self.ranges.extend(np.frombuffer(starts, np.int64), np.frombuffer(sizes, np.int64))
        if lengths:
            self._watched = np.array([time for time, _ in lengths], np.int64), np.array(counts, np.int64)

    def moments(self, times: Ints, pcs: Ints) -> Ints | None:
        if self._watched is None:
            return None
        seen_at, counts = self._watched
        looks = seen_at.searchsorted(times, "right")
        return make_moments(counts.take(looks), len(self.ranges) - counts.take(looks + 1))
