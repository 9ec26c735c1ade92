"""Choosing stacks and frames by the names of their functions."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.columnar.arrays import Column
from pyunwind.errors import Error
from pyunwind.profiles.labels import scope_names

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Flags, Ints
    from pyunwind.engine.naming import Names, Scopes

    Pattern = str | re.Pattern[str]

_FOCUS, _IGNORE, _ONLY = 1, 2, 4
"""The bits of a name's marks: which patterns it matches."""


class StackFilter:
    """Regular expressions that are searched for in each name. It is false if it has none."""

    def __init__(
        self, focus: Pattern | None = None, ignore: Pattern | None = None, only: Pattern | None = None
    ) -> None:
        given = {_FOCUS: focus, _IGNORE: ignore, _ONLY: only}
        try:
            self._patterns = {bit: re.compile(text) for bit, text in given.items() if text is not None}
        except re.error as error:
            raise Error(f"{error.pattern!r} is not a regular expression: {error.msg}") from None

    def __bool__(self) -> bool:
        return bool(self._patterns)

    def marks(self, names: list[str]) -> Ints:
        """Return for each name what the methods below need to know of it."""
        marks = np.zeros(len(names), np.int64)
        for bit, pattern in self._patterns.items():
            marks += bit * np.fromiter(map(bool, map(pattern.search, names)), np.bool_, len(names))
        return marks

    def keeps_stacks(self, marks: Ints, bounds: Ints) -> Flags:
        """Stack i has the frames from `bounds[i]` to `bounds[i + 1]`."""
        kept = np.ones(len(bounds) - 1, np.bool_)
        for bit in self._patterns.keys() & {_FOCUS, _IGNORE}:
            matches = np.diff((marks & bit).nonzero()[0].searchsorted(bounds)) > 0
            kept &= matches if bit == _FOCUS else ~matches
        return kept

    def keeps_frames(self, marks: Ints) -> Flags:
        return (marks & _ONLY) > 0 if _ONLY in self._patterns else np.ones(len(marks), np.bool_)


class ScopeFilter:
    """Filters a pass batch by batch, with the result that filtering its profile would have."""

    def __init__(self, stack_filter: StackFilter, names: Names) -> None:
        self._filter, self._names = stack_filter, names
        self._marks = Column(np.int64)

    def apply(self, scopes: Scopes) -> tuple[Flags, Flags]:
        """Return which samples are kept, and which of all the frames."""
        new = np.arange(len(self._marks), self._names.first_scope[-1])
        names = scope_names(self._names, new, read_code=False).ranked()
        self._marks.extend(self._filter.marks(names.values).take(names.codes))
        marks = self._marks.values.take(scopes.scopes)
        return self._filter.keeps_stacks(marks, scopes.bounds), self._filter.keeps_frames(marks)
