"""Something that is mapped into a process and holds code."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from pyunwind.rule import Label, Stop

if TYPE_CHECKING:
    from pyunwind.binary.elf import Elf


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


class Attempt(NamedTuple):
    """A place where a module's file was looked for."""

    path: str
    outcome: str


class Module:
    """A module of which only the name is known; subclasses know more.

    Code is identified by its offset: the runtime address - the mapping's start + the mapping's offset.
    That is the offset in the file, or for the kernel and JIT code, the runtime address itself.
    Nothing is opened until it is asked for, and a damaged file makes no method raise.
    """

    kind = Kind.USER

    def __init__(self, path: str, build_id: str = "") -> None:
        self.path = path
        """As recorded."""
        self.build_id = build_id
        """As recorded, in hexadecimal; empty if the recording has none."""
        self.attempts: list[Attempt] = []

    @property
    def elf(self) -> Elf | None:
        """The file that ran."""
        return None

    @property
    def debug_elf(self) -> Elf | None:
        """Its separate debug file."""
        return None

    @property
    def problem(self) -> Stop:
        """Why `elf` is None."""
        return Stop.BINARY_MISSING

    def symbols(self, offsets: Sequence[int]) -> list[Symbol | None]:
        """Return the function that covers each offset. Offsets in one function get the same object."""
        return [None] * len(offsets)

    def function(self, offset: int) -> Function | None:
        """Return the bounds of the function that covers an offset, without decoding its name."""
        return None

    def offset_of(self, name: str) -> int | None:
        """Return where the function starts that the symbol table calls `name`."""
        return None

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
