"""Generated code, named by the perf-PID.map that its runtime writes."""

from __future__ import annotations

import re
import warnings
from array import array
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from pyunwind.binary.files import read_file
from pyunwind.binary.module import Attempt, Function, Kind, Module, Symbol
from pyunwind.binary.places import Place, explain
from pyunwind.binary.search import USED, Search
from pyunwind.binary.spans import flatten
from pyunwind.binary.symbols import GLOBAL, name_the_rest, unsigned
from pyunwind.errors import RecordingWarning

MAX_MAP_BYTES = 1 << 30
PIECE_BYTES = 1 << 20
LINE = rb"(?m)^[ \t]*(?:0[xX])?([0-9a-fA-F]{1,16})[ \t]+(?:0[xX])?([0-9a-fA-F]{1,16})[ \t]+([^\r\n]+)"


class PerfMap:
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
        self._symbols: dict[int, Symbol | None] = {-1: None}

    def __len__(self) -> int:
        return len(self._names)

    def symbols(self, addresses: Sequence[int]) -> list[Symbol | None]:
        lines = self._owners[self._edges.searchsorted(unsigned(addresses), "right") - 1].tolist()
        for line in set(lines).difference(self._symbols):
            name = self._names[line].decode(errors="backslashreplace")
            self._symbols[line] = Symbol(name, self._starts.item(line), self._ends.item(line), GLOBAL)
        return [self._symbols[line] for line in lines]


class JitModule(Module):
    """One process's generated code. A forked child still runs what its parent generated."""

    kind = Kind.JIT

    def __init__(self, pid: int, parent: Module | None, search: Search) -> None:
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

    def symbols(self, offsets: Sequence[int]) -> list[Symbol | None]:
        found = super().symbols(offsets)
        for names in self._maps:
            found = name_the_rest(found, offsets, names.symbols)
        return found

    def function(self, offset: int) -> Function | None:
        symbol = self.symbols([offset])[0]
        return Function(symbol.start, symbol.end) if symbol else None
