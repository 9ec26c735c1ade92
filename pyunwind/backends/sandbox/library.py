"""What the ops tables of the native libraries share.

A library never sees a user's file. For each distinct row, the entry that first has it is vetted and
staged at a made-up address. Both libraries misread some valid tables without a word, so their reading of a
row is compared once with the Python unwinder's; where they differ, the row is left to Python.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from pyunwind.backends.base import Backend, Caller, FrameState
from pyunwind.backends.python import apply
from pyunwind.backends.sandbox.staging import StagedCie
from pyunwind.backends.sandbox.tagged import TaggedFrame
from pyunwind.backends.sandbox.vetting import PC_BITS, is_plain_program, is_plain_row
from pyunwind.errors import BackendError
from pyunwind.native.callbacks import Callbacks
from pyunwind.native.loading import file_of
from pyunwind.rule import CFA, Expression, Place, Rule, StackEnds, Value
from pyunwind.tables.cfi import CfiEntry
from pyunwind.tables.cfi_program import SET_RA_STATE

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.tables.cfi_program import Conventions, Interpreter
    from pyunwind.tables.entry import Entry

FIRST_PC, LAST_PC = 0x5A5B_0000, 0x7FFF_0000
"""The made-up addresses. Once they are used up, new rows are left to Python."""
POPPED = 0xD15C_A4DE
"""What a library reads from a popped slot: no register has this value by chance."""


class Staged(NamedTuple):
    """An entry as a library sees it."""

    pc: int
    return_column: int
    table: Any
    """In the library's own form."""
    inputs: frozenset[int] | None = None
    """The registers that a step reads, if that is known."""


class Rehearsed(NamedTuple):
    """A row by which a library has stepped a tagged frame as Python does."""

    staged: Staged
    computes: bool
    """Whether it has expressions."""
    changed: frozenset[int]
    """The registers that it has rules for, and sp. The library is not asked for the others."""


class LibraryBackend(Backend):
    """Subclasses tell how their library loads a table, reads a rule and takes a step."""

    _lacking: frozenset[int] = frozenset({SET_RA_STATE})
    """The call frame instructions that the library does not know."""

    def __init__(self, arch: Arch, function: Any, registers: Iterable[int]) -> None:
        """`function` is any of the library's, and `registers` are those that it has."""
        super().__init__(arch)
        self.library = file_of(function)
        self._callbacks = Callbacks()
        self._cleanups: list[Callable[[], object]] = []
        self._finalizer = weakref.finalize(self, _clean_up, self._cleanups)
        self._finalizer.atexit = False  # A daemon thread may be in the middle of a step.

        self._known = {*arch.perf_registers.values(), *([] if arch.pc is None else [arch.pc])}
        self.restorable = frozenset(self._known.intersection(registers) - {arch.pc})
        """The registers that the library can tell of a caller."""
        self._replayed = sorted({arch.sp, *arch.frame_registers, *([] if arch.link is None else [arch.link])})
        self._unchanged = {n: Place(n) for n in self._replayed} | {arch.sp: Place(CFA, -arch.cfa_bias)}

        self._cies: dict[Interpreter, StagedCie] = {}
        self._distinct_rules: dict[Rule, Rule] = {}
        self._steps: dict[object, Rehearsed | None] = {}
        """By row. None if it is left to Python."""
        self._next_pc = FIRST_PC
        self._frame = self._no_frame = FrameState(arch, {}, memoryview(b""), 0)
        self._read_popped = False

    def rule(self, entry: Entry, address: int) -> Rule | None:
        ours = entry.rule(address)
        if ours.signal or type(ours.cfa) is Expression or not self._accepts(entry):
            return None
        told = self._read_rule(entry, address)
        if told is None:
            return None
        cfa, values, return_column = told
        expected: dict[int, Value | None] = {**self._unchanged, **dict(ours.saved)}
        saved = [(number, values[number]) for number in self._replayed]
        if (cfa, values[return_column]) != ours[:2] or any(expected[n] != value for n, value in saved):
            return None
        if values[sp := self.arch.sp] == self._unchanged[sp]:
            del saved[self._replayed.index(sp)]
        rule = Rule(cfa, values[return_column], tuple(saved), ours.method, False, False, self.name)
        return self._distinct_rules.setdefault(rule, rule)

    def step(self, entry: Entry, address: int, frame: FrameState) -> Caller | None:
        row = entry.row(address) if type(entry) is CfiEntry else None
        pc_bits = 0
        if row and row.computed_cfa and self.arch.pc is not None:
            pc_bits = frame.register(self.arch.pc) & PC_BITS
        key = (row or entry, pc_bits)
        if key not in self._steps:
            if not self._accepts(entry):
                return None
            self._steps[key] = self._rehearse(entry, address, pc_bits)
        rehearsed = self._steps[key]
        return rehearsed and self._step(rehearsed, frame)

    def close(self) -> None:
        self._next_pc = LAST_PC
        self._steps.clear()
        self._finalizer()

    def _accepts(self, entry: Entry) -> bool:
        """Whether the library may see the entry's instructions."""
        return type(entry) is CfiEntry and is_plain_program(entry, self._lacking)

    def _make_cie(self, conventions: Conventions) -> StagedCie:
        return StagedCie(self.arch, conventions, b"")

    def _load_table(self, data: bytes, fde_at: int) -> Any:
        """Make a CIE and its FDE available to the library. Returns None if there is no room."""
        raise NotImplementedError

    def _read_rule(self, entry: Entry, address: int) -> tuple[Place, Mapping[int, Value | None], int] | None:
        """Return the CFA, the values of the replayed registers and the return column, and that column."""
        raise NotImplementedError

    def _library_step(self, staged: Staged, numbers: Iterable[int]) -> dict[int, int] | None:
        """Step `_frame`. Return the caller's return column and those of `numbers` that are known."""
        raise NotImplementedError

    def _own(self, handle: int | None, release: Callable[[int], object]) -> int:
        """Have a native object released on `close` or garbage collection, the newest first."""
        if not handle:
            raise BackendError(f"{self.library} does not start for {self.arch}; use another backend")
        self._cleanups.append(partial(release, handle))
        return handle

    def _read_stack(self, address: int) -> int | None:
        """The memory accessor."""
        if self._frame.was_popped(address):
            self._read_popped = True
            return POPPED
        try:
            return self._frame.load(address, self.arch.word_size)
        except StackEnds:
            return None

    def _stage(self, entry: Entry, address: int, pc_bits: int = 0) -> Staged | None:
        assert type(entry) is CfiEntry
        distance = address - entry.start
        pc = ((self._next_pc + distance) | PC_BITS) + 1 + pc_bits
        if pc >= LAST_PC:
            return None
        self._next_pc = pc + 1
        interpreter = entry.cie.interpreter
        cie = self._cies.get(interpreter)
        if cie is None:
            cie = self._cies[interpreter] = self._make_cie(interpreter.conventions)
        table = self._load_table(cie.with_fde(entry.program, pc - distance, distance + 1), len(cie.data))
        return table and Staged(pc, interpreter.conventions.return_column, table)

    def _stage_for_step(self, entry: Entry, address: int, pc_bits: int = 0) -> Staged | None:
        if type(entry) is CfiEntry and not is_plain_row(entry.row(address), self.restorable):
            return None
        return self._stage(entry, address, pc_bits)

    def _rehearse(self, entry: Entry, address: int, pc_bits: int) -> Rehearsed | None:
        """Stage an entry, if the library steps a tagged frame by it as Python does."""
        rule = entry.rule(address)
        staged = rule.return_address and self._stage_for_step(entry, address, pc_bits)
        if staged is None:
            return None
        frame = TaggedFrame(self.arch, self._known)
        if self.arch.pc is not None:
            frame.registers[self.arch.pc] = (frame.registers[self.arch.pc] & ~PC_BITS) | pc_bits
        values = [value for value in (*rule[:2], *dict(rule.saved).values()) if value]
        computes = any(type(value) is Expression for value in values)
        if not computes:
            bases = {value.base for value in values if type(value) is Place}
            inputs = self._known & {*bases, self.arch.sp, self.arch.pc, self.arch.link}
            staged = staged._replace(inputs=frozenset(inputs))
        rehearsed = Rehearsed(staged, computes, frozenset({self.arch.sp, *dict(rule.saved)}))
        try:
            return rehearsed if apply(rule, frame) == self._step(rehearsed, frame) else None
        except StackEnds:
            return None

    def _run(self, staged: Staged, frame: FrameState, numbers: Iterable[int]) -> dict[int, int] | None:
        self._frame, self._read_popped = frame, False
        try:
            return self._library_step(staged, numbers)
        finally:
            self._frame = self._no_frame  # A view of the dump would keep its recording from closing.
            self._callbacks.reraise()

    def _step(self, rehearsed: Rehearsed, frame: FrameState) -> Caller | None:
        staged, computes, changed = rehearsed
        column, before = staged.return_column, frame.registers
        after = self._run(staged, frame, changed & self.restorable)
        if after is None:
            return None
        if self._read_popped:
            # An expression may have calculated with the marker. Only a link register can stand in for a slot.
            if computes or (after.get(column) == POPPED and column != self.arch.link):
                return None
            after = {
                number: before[number] if value == POPPED else value
                for number, value in after.items()
                if value != POPPED or number in before
            }
        if column not in after or self.arch.sp not in after:
            return None
        return_address = after[column] if column in self._known else after.pop(column)
        registers = before.copy()
        for number in changed:
            registers.pop(number, None)
        return Caller(return_address, registers | after)


def _clean_up(cleanups: list[Callable[[], object]]) -> None:
    while cleanups:
        cleanups.pop()()
