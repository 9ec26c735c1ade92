"""Code that a process copied to anonymous memory at the same address, so as to have it in huge pages."""

from __future__ import annotations

from pyunwind.binary.finding.wanted import DELETED
from pyunwind.binary.mappings import NO_CODE, Mapping

HUGE_PAGE = 2 << 20
"""The smallest that programs use for this."""
FEWEST_EXACT_BYTES = 64 << 10
"""A smaller range may be allocated again by chance, just where an unloaded library had its code."""
MOST_TEXTS = 16
"""Of a program, and of its latest large libraries."""


class Texts:
    """The mappings of one process that may be remapped.

    A recording does not say what is unmapped, so anonymous code over a library may as well be generated code
    in the place of an unloaded one. The program itself is never unloaded.
    """

    __slots__ = ("_libraries", "_program")

    def __init__(self, program: tuple[Mapping, ...] = (), libraries: tuple[Mapping, ...] = ()) -> None:
        self._program, self._libraries = program, libraries

    def copy(self) -> Texts:
        return Texts(self._program, self._libraries)

    def see(self, change: Mapping) -> Mapping:
        """Return the change that a process's mappings should get."""
        start, end, _, module = change
        if module is NO_CODE:
            return change
        # libhugetlbfs takes its memory from a file, which it deletes.
        if module is None or (not (start | end) % HUGE_PAGE and module.path.endswith(DELETED)):
            if text := self._covering(start, end):
                return Mapping(start, end, text.offset + start - text.start, text.module)
            if module is None:
                return change
        if not self._program or (module is self._program[0].module and len(self._program) < MOST_TEXTS):
            self._program += (change,)
        elif end - start >= FEWEST_EXACT_BYTES:
            others = (old for old in self._libraries if old.end <= start or end <= old.start)
            self._libraries = (*others, change)[-MOST_TEXTS:]
        return change

    def _covering(self, start: int, end: int) -> Mapping | None:
        is_aligned = not (start | end) % HUGE_PAGE
        for text in self._program:
            last = -(-text.end & -HUGE_PAGE) if is_aligned else text.end
            if text.start <= start < text.end and end <= last and _is_program(text):
                return text
        if end - start < FEWEST_EXACT_BYTES:
            return None
        for text in (*self._program, *self._libraries):
            if (start, end) == (text.start, text.end):
                return text
            if is_aligned and text.start <= start <= text.end and (end <= text.end or _goes_on(text, end)):
                return text
        return None


def _is_program(text: Mapping) -> bool:
    """perf lists a running process's mappings by address, and a library can lie lowest."""
    return text.module is not None and ".so" not in text.module.path.rpartition("/")[2]


def _goes_on(text: Mapping, end: int) -> bool:
    """If perf attached later, it saw only the head of the text as the file's."""
    elf = text.module.elf if text.module else None
    return elf is not None and elf.code_address(text.offset + end - 1 - text.start) is not None
