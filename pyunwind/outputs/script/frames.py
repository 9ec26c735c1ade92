"""The lines that `perf script` prints for a frame."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from os.path import basename
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.binary.module import UNKNOWN_NAME
from pyunwind.columnar.arrays import Column, unsigned
from pyunwind.columnar.digits import digits, texts
from pyunwind.columnar.portions import portions
from pyunwind.engine.naming import Scopes
from pyunwind.outputs.text import all_printable
from pyunwind.rule import Method
from pyunwind.walk.node import HOWS
from pyunwind.walk.sites import SOMEWHERE_IN_KERNEL

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Flags, Ints, Objects, Unsigned
    from pyunwind.engine.naming import Names

_FRAME_END = b"\0"
"""No printed text has it."""
_LINES_AT_ONCE = 1024
"""C++ names can be kilobytes long, and joining and splitting make a copy each."""


def encoded(items: Iterable[str], start: bytes = b"", end: bytes = b"") -> Objects:
    """Return an array of bytes that are safe to print."""
    return np.array([start + text.encode() + end for text in all_printable(list(items))], object)


def _only(chosen: Flags, column: Objects) -> Objects:
    return column if chosen.all() else np.where(chosen, column, np.array(b"", object))


def _plus(numbers: Unsigned) -> Objects:
    return texts(len(numbers), b"+0x", digits(numbers, base=16))


class FrameFormat:
    """Formats frames column by column. One with inlined functions gets a line for each first."""

    def __init__(
        self,
        names: Names,
        fields: frozenset[str],
        *,
        stacked: bool,
        full_paths: bool,
        shows: Callable[[Ints], Flags] | None,
    ) -> None:
        self.fields = fields
        self.stacked = stacked
        """Whether frames get lines of their own, as in a call graph, or one follows its sample's fields."""
        self._names = names
        self._full_paths, self._shows = full_paths, shows
        self._functions, self._places, self._files = (Column(np.object_) for _ in range(3))
        self._starts = Column(np.uint64)

    def texts(self, sites: Ints, addresses: Unsigned, hows: Ints | None = None) -> list[bytes]:
        names, fields = self._names, self.fields
        lines = names.scopes_of(sites)
        if not self.stacked:
            lines = Scopes(lines.scopes.take(lines.bounds[1:] - 1), np.arange(len(sites) + 1), None)
        site, inlined, function = names.describe(lines.scopes)

        lead, gap = b"\t" if self.stacked else b" ", b" " * ("sym" in fields)
        columns = [lines.spread(texts(len(sites), lead, digits(addresses, 16, base=16), gap))]
        if "sym" in fields:
            self._functions.extend(
                encoded(name or UNKNOWN_NAME for name in names.functions[len(self._functions) :])
            )
            columns.append(self._functions.values.take(function))
            if "symoff" in fields:
                columns.append(lines.spread(self._distances(sites)))
        columns += [_only(~inlined, lines.spread(column)) for column in self._origins(sites, hows)]
        if "srcline" in fields:
            # A frame on its sample's line has the innermost source line.
            columns += self._source_lines(
                site, lines.scopes if self.stacked else names.first_scope.take(sites)
            )
        ends = np.array([b"\n" * self.stacked + _FRAME_END, b" (inlined)\n"], object)
        pieces = np.column_stack([*columns, ends.take(inlined)])
        if self._shows and self.stacked:
            is_hidden = ~self._shows(lines.scopes)
            pieces[is_hidden] = b""
            pieces[is_hidden & ~inlined, -1] = np.array(_FRAME_END, object)
        made: list[bytes] = []
        for _, some in portions(np.diff(lines.bounds), _LINES_AT_ONCE):
            made += b"".join(pieces[some].ravel().tolist()).split(_FRAME_END)[:-1]
        return made

    def _distances(self, sites: Ints) -> Objects:
        names = self._names
        self._starts.extend(unsigned([one.start if one else 0 for one in names.symbols[len(self._starts) :]]))
        symbol = names.symbol.take(sites)
        is_named = symbol != 0
        return _only(
            is_named,
            _plus(np.where(is_named, names.sites.offset.take(sites) - self._starts.values.take(symbol), 0)),
        )

    def _origins(self, sites: Ints, hows: Ints | None) -> Iterator[Objects]:
        """List the columns that an inlined function lacks."""
        known, has_offset = self._names.sites, "dsoff" in self.fields
        if has_offset or "dso" in self.fields:
            paths = (module.path for module in known.modules[len(self._places) :])
            self._places.extend(encoded(paths, b" (", b"" if has_offset else b")"))
            yield self._places.values.take(known.module.take(sites))
        if has_offset:
            yield _only(sites > SOMEWHERE_IN_KERNEL, _plus(known.offset.take(sites)))
            yield np.full(len(sites), b")", object)
        if hows is not None and "method" in self.fields:
            yield encoded((", ".join(filter(None, how)) for how in HOWS), b" [", b"]").take(hows)
        elif hows is not None:
            yield encoded(" [joined]" * (method is Method.JOINED) for method, _ in HOWS).take(hows)

    def _source_lines(self, sites: Ints, scopes: Ints) -> list[Objects]:
        """Return two columns: a file and its line, or else a module and the offset in it."""
        names, count = self._names, len(sites)
        file, line = names.lines(scopes)
        paths = (path or "" for path in names.files[len(self._files) :])
        self._files.extend(encoded(paths if self._full_paths else map(basename, paths), b"\n  "))
        modules = encoded((basename(module.path) for module in names.sites.modules), b"\n  ")
        places = np.where(file, self._files.values.take(file), modules.take(names.sites.module.take(sites)))
        offsets = texts(count, b"[", digits(names.sites.offset.take(sites), base=16), b"]")
        numbers = np.where(file, texts(count, b":", digits(line)), offsets)
        return [_only(sites > SOMEWHERE_IN_KERNEL, column) for column in (places, numbers)]
