"""Inlined functions and lines from Go's own table, as its runtime prints them in a traceback."""

from __future__ import annotations

from bisect import bisect_right
from functools import cache, cached_property, partial

from pyunwind.binary.elf.gopclntab import GO_118, GO_120, GoFunctions
from pyunwind.binary.module import Line

INLINE_INDEX, INLINE_TREE = 2, 3
"""PCDATA_InlTreeIndex and FUNCDATA_InlTree."""
CALL_FIELDS = {GO_118: "12xii", GO_120: "4xii4x"}
"""Of `inlinedCall` (runtime/symtabinl.go): the callee's name, and an instruction that has the call's line."""
MAX_DEPTH = 1024
UNKNOWN = "??"

PcValues = tuple[list[int], list[int]]


def _value(table: PcValues, address: int) -> int:
    ends, values = table
    row = bisect_right(ends, address)
    return values[row] if row < len(values) else -1


class GoSource:
    """What the table says of one function's source."""

    def __init__(self, functions: GoFunctions, index: int) -> None:
        self._functions, self._index = functions, index
        self._start = functions.starts.item(index)
        self._tree = functions.data(index, INLINE_TREE)
        self._calls = functions.values(index, functions.table(index, INLINE_INDEX))
        self._name = cache(lambda position: functions.name_at(position) or UNKNOWN)
        self._file = cache(partial(functions.file, functions.function(index)))
        self._fields = functions.elf.layout(CALL_FIELDS[functions.magic])

    def _inlined_calls(self, address: int) -> list[tuple[int, int]]:
        """List each call's name and address, innermost first."""
        calls: list[tuple[int, int]] = []
        size = self._fields.size
        while self._tree and len(calls) < MAX_DEPTH and (row := _value(self._calls, address)) >= 0:
            if len(entry := self._functions.elf.read(self._tree + row * size, size)) < size:
                break
            name, distance = self._fields.unpack(entry)
            calls.append((name, address := self._start + distance))
        return calls

    def inlined(self, address: int) -> tuple[str, ...]:
        return tuple([self._name(name) for name, _ in self._inlined_calls(address)])

    @cached_property
    def _positions(self) -> tuple[PcValues, PcValues]:
        functions, index = self._functions, self._index
        function = functions.function(index)
        return functions.values(index, function.files), functions.values(index, function.lines)

    def lines(self, address: int) -> tuple[Line, ...]:
        files, lines = self._positions
        return tuple(
            Line(self._file(_value(files, at)), max(_value(lines, at), 0) or None)
            for at in (address, *(call for _, call in self._inlined_calls(address)))
        )
