"""Something that is mapped into a process and holds code."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain, count
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from pyunwind.columnar.arrays import ADDRESS_MASK, distinct, pick, unsigned
from pyunwind.rule import Label, Stop

if TYPE_CHECKING:
    from pyunwind.binary.elf.file import Elf
    from pyunwind.columnar.arrays import Buffer, Ints, SparseZeros, Unsigned


UNKNOWN_NAME = "[unknown]"
"""What perf calls a function or a file that it does not know."""


class Kind(Label):
    """Where a frame's code lives."""

    USER = "user"
    KERNEL = "kernel"
    JIT = "jit"


class Symbol(NamedTuple):
    """A function. It covers the module's offsets from `start` up to `end`."""

    name: str
    """Demangled, as perf prints it."""
    start: int
    end: int
    binding: int = 1


class Function(NamedTuple):
    """Where a function lies, in the module's offsets."""

    start: int
    end: int
    mode: int = 0
    """The bits of its symbol's value that are in `Arch.mode_bits`."""


class Line(NamedTuple):
    file: str | None
    line: int | None


NO_LINE = Line(None, None)


class Attempt(NamedTuple):
    """A place where a module's file was looked for."""

    path: str
    outcome: str


class Functions(Protocol):
    """A table with a row per function."""

    def __len__(self) -> int: ...

    def find(self, offsets: Unsigned) -> Ints:
        """Return the row that covers each offset, or -1."""

    def find_one(self, offset: int) -> int:
        """Like `find`, without the cost of arrays."""
        return int(self.find(unsigned([offset]))[0])

    def describe(self, rows: Ints) -> list[Symbol | None]:
        """Decode some rows. None stands for one that turns out to be no function."""

    def zeros(self) -> Ints | SparseZeros:
        """Return a number for each row, which a module may change."""
        return np.zeros(len(self), np.int32)


class Module:
    """A module of which only the name is known; subclasses know more.

    Code is identified by its offset: the runtime address - the mapping's start + the mapping's offset.
    That is the offset in the file, or for the kernel and JIT code, the runtime address itself.
    Nothing is opened until it is asked for, and a damaged file makes no method raise.
    """

    kind = Kind.USER
    recorded_tables: Sequence[Functions] = ()
    """Symbols that the recording itself holds. They name what the module's own tables do not."""

    def __init__(self, path: str, build_id: str = "") -> None:
        self.path = path
        """As recorded."""
        self.build_id = build_id
        """As recorded, in hexadecimal; empty if the recording has none."""
        self.attempts: list[Attempt] = []
        self.known_symbols: list[Symbol | None] = [None]
        """The functions that have been hit."""

    @property
    def elf(self) -> Elf | None:
        """The file that ran."""
        return None

    @property
    def raw(self) -> Buffer | None:
        """The bytes of the file that ran, if it is not ELF."""
        return None

    @property
    def debug_elf(self) -> Elf | None:
        """Its separate debug file."""
        return None

    @property
    def problem(self) -> Stop:
        """Why `elf` is None."""
        return Stop.BINARY_MISSING

    def symbol_tables(self) -> Iterable[Functions]:
        """List the tables that name its code, best first. The list is read no further than is needed."""
        return ()

    def symbol_numbers(self, offsets: Unsigned) -> Ints:
        """Return the index into `known_symbols` of the function that covers each offset."""
        numbers = np.zeros(len(offsets), np.int64)
        unnamed = np.arange(len(offsets))
        for table in chain(self.symbol_tables(), self.recorded_tables):
            rows = table.find(offsets.take(unnamed))
            if len(hits := (rows >= 0).nonzero()[0]):
                rows, known = rows.take(hits), self._rows_known(table)
                if len(new := rows[known.take(rows) == 0]):
                    self._learn(table, distinct(new))
                numbers[unnamed.take(hits)] = known.take(rows) - 1
                if not len(unnamed := (numbers == 0).nonzero()[0]):
                    break
        return numbers

    def symbol(self, offset: int) -> Symbol | None:
        """Return the function that covers one offset, without the cost of arrays."""
        for table in chain(self.symbol_tables(), self.recorded_tables):
            if (row := table.find_one(offset & ADDRESS_MASK)) >= 0:
                if not (known := self._rows_known(table)).item(row):
                    self._learn(table, np.array([row]))
                if symbol := self.known_symbols[known.item(row) - 1]:
                    return symbol
        return None

    def symbols(self, offsets: Sequence[int]) -> list[Symbol | None]:
        """Return the function that covers each offset. Offsets in one function get the same object."""
        return pick(self.known_symbols, self.symbol_numbers(unsigned(offsets)))

    @cached_property
    def _known_by_table(self) -> dict[Functions, Ints | SparseZeros]:
        return {}

    def _rows_known(self, table: Functions) -> Ints | SparseZeros:
        """Return for each row 1 + its index into `known_symbols`, or 0 if it has not been hit."""
        if table not in self._known_by_table:
            self._known_by_table[table] = table.zeros()
        return self._known_by_table[table]

    def _learn(self, table: Functions, rows: Ints) -> None:
        symbols, numbers = table.describe(rows), count(len(self.known_symbols) + 1)
        self._rows_known(table).put(rows, [next(numbers) if symbol else 1 for symbol in symbols])
        self.known_symbols += filter(None, symbols)

    def function(self, offset: int) -> Function | None:
        """Return the bounds of the function that covers an offset, without decoding its name."""
        return None

    def offset_of(self, name: str) -> int | None:
        """Return where the function starts that the symbol table calls `name`."""
        return None

    @property
    def debug_size(self) -> int:
        """The bytes of debug information. Without any, `inlined` and `lines` are not worth asking."""
        return 0

    def inlined(self, offsets: Sequence[int]) -> list[tuple[str, ...]]:
        """Return the names of the functions inlined at each offset, innermost first."""
        return [()] * len(offsets)

    def lines(self, offsets: Sequence[int]) -> list[tuple[Line, ...]]:
        """Return each offset's source lines: one per name from `inlined`, then the function's own.

        The tuple is empty where there is no line information.
        """
        return [()] * len(offsets)

    def close(self) -> None:
        """Let go of the files. They would be opened again on demand."""
        for owner in type(self).__mro__:
            for name, member in vars(owner).items():
                if isinstance(member, cached_property):
                    vars(self).pop(name, None)
