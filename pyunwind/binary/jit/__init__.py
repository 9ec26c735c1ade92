"""Generated code, named by the perf-PID.map that its runtime writes."""

from __future__ import annotations

import re
import warnings
from array import array
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.binary.finding.candidates import Place, explain
from pyunwind.binary.finding.files import read_file
from pyunwind.binary.finding.search import USED, Search
from pyunwind.binary.module import Attempt, Function, Functions, Kind, Module, Symbol
from pyunwind.binary.symbol_table import GLOBAL
from pyunwind.columnar.arrays import SparseZeros
from pyunwind.columnar.spans import flatten
from pyunwind.errors import RecordingWarning

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Ints

MAX_MAP_BYTES = 1 << 30
PIECE_BYTES = 1 << 20
LINE = rb"(?m)^[ \t]*(?:0[xX])?([0-9a-fA-F]{1,16})[ \t]+(?:0[xX])?([0-9a-fA-F]{1,16})[ \t]+([^\r\n]+)"


class PerfMap(Functions):
    """Lines of "START SIZE name", in hexadecimal. Runtimes reuse memory, so a later line wins."""

    def __init__(self, text: bytes) -> None:
        self._names: list[bytes] = []
        starts, sizes = array("Q"), array("Q")
        line, at = re.compile(LINE), 0
        text = text.removeprefix(b"\xef\xbb\xbf")
        while at < len(text):  # In pieces, as a match takes five times the memory of its line.
            end = text.find(b"\n", at + PIECE_BYTES) + 1 or len(text)
            found, at = line.findall(text, at, end), end
            starts.extend([int(fields[0], 16) for fields in found])
            sizes.extend([int(fields[1], 16) for fields in found])
            self._names += [fields[2] for fields in found]
        self._starts = np.array(starts, np.uint64)
        self._ends = self._starts + np.minimum(np.array(sizes, np.uint64), ~self._starts)
        self._edges, self._owners = flatten(self._starts, self._ends)

    def __len__(self) -> int:
        return len(self._names)

    def zeros(self) -> SparseZeros:
        return SparseZeros()  # Thousands of forked processes can share one long map.

    def find(self, offsets: Ints) -> Ints:
        return self._owners.take(self._edges.searchsorted(offsets, "right") - 1)

    def find_one(self, offset: int) -> int:
        return int(self._owners[self._edges.searchsorted(np.uint64(offset), "right") - 1])

    def describe(self, rows: Ints) -> list[Symbol | None]:
        names, starts, ends = self._names, self._starts, self._ends
        return [
            Symbol(names[row].decode(errors="backslashreplace"), starts.item(row), ends.item(row), GLOBAL)
            for row in rows.tolist()
        ]


class JitModule(Module):
    """One process's generated code. A forked child still runs what its parent generated."""

    kind = Kind.JIT

    def __init__(self, pid: int, parent: Module | None, search: Search, started: int = 0) -> None:
        super().__init__(f"/tmp/perf-{pid}.map")
        self._parent = parent if isinstance(parent, JitModule) else None
        self._search = search

    def _read(self) -> bytes:
        places, evidence = self._search.places, self._search.evidence
        candidates = [places.recorded(self.path)] if places.symfs else []
        if evidence.is_here() if places.symfs else not evidence.is_elsewhere():
            candidates.append(Place(self.path))
        self.attempts.clear()
        for place in candidates:
            try:
                text = read_file(place.resolve(), MAX_MAP_BYTES)
            except OSError as error:
                self.attempts.append(Attempt(str(place), explain(error)))
                if not isinstance(error, FileNotFoundError | NotADirectoryError):
                    warnings.warn(f"cannot read {place}: {explain(error)}", RecordingWarning, stacklevel=2)
            else:
                self.attempts.append(Attempt(str(place), USED))
                return text
        return b""

    @cached_property
    def _maps(self) -> list[PerfMap]:
        """Its own map, then its ancestors'."""
        # Oldest first, so that a long line of forks does not recurse.
        unread, ancestor = [], self._parent
        while ancestor and "_maps" not in vars(ancestor):
            unread.append(ancestor)
            ancestor = ancestor._parent
        for ancestor in reversed(unread):
            _ = ancestor._maps
        inherited = self._parent._maps if self._parent else []
        text = self._read()
        if not text or text.isspace():
            return inherited
        if not (own := PerfMap(text)):
            warnings.warn(
                f'{self.path} has no line of the form "START SIZE name"', RecordingWarning, stacklevel=2
            )
        return [own, *inherited]

    def symbol_tables(self) -> list[PerfMap]:
        return self._maps

    def function(self, offset: int) -> Function | None:
        symbol = self.symbol(offset)
        return Function(symbol.start, symbol.end) if symbol else None
