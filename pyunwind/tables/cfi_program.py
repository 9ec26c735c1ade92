"""Call frame instructions. DWARF 5, section 6.4.2: https://dwarfstd.org/doc/DWARF5.pdf

Compilers emit the same few prologues over and over, with frames of different sizes. So the interpreter's
state is the CFA's offset and a `RowState` for all else. Equal states are one object, which remembers where
each instruction led from it: decoding a function is mostly a dictionary hit per instruction.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from operator import length_hint
from typing import TYPE_CHECKING, NamedTuple

from pyunwind.arch.bits import signed
from pyunwind.errors import FormatError
from pyunwind.rule import CFA, Place, Rule, Value
from pyunwind.tables import expression
from pyunwind.tables.encodings import Reader

if TYPE_CHECKING:
    from pyunwind.arch import Arch

MAX_REGISTER = 1 << 13
"""RISC-V numbers its control registers up to 8191."""
MAX_SAVED_REGISTERS = 512
MAX_OFFSET = 1 << 40

NOP, SET_LOC, ADVANCE_LOC1, ADVANCE_LOC2, ADVANCE_LOC4, OFFSET_EXTENDED, RESTORE_EXTENDED = range(7)
UNDEFINED, SAME_VALUE, REGISTER, REMEMBER_STATE, RESTORE_STATE, DEF_CFA, DEF_CFA_REGISTER = range(7, 14)
DEF_CFA_OFFSET, DEF_CFA_EXPRESSION, EXPRESSION, OFFSET_EXTENDED_SF, DEF_CFA_SF = range(14, 19)
DEF_CFA_OFFSET_SF, VAL_OFFSET, VAL_OFFSET_SF, VAL_EXPRESSION = range(19, 23)
SET_RA_STATE, NEGATE_RA_STATE_WITH_PC, NEGATE_RA_STATE = 0x2B, 0x2C, 0x2D
"""AArch64's, from AADWARF64: https://github.com/ARM-software/abi-aa"""
GNU_ARGS_SIZE, GNU_NEGATIVE_OFFSET_EXTENDED = 0x2E, 0x2F
ADVANCE_LOC, OFFSET, RESTORE = 0x40, 0x80, 0xC0

_STEERING = frozenset({NOP, SET_LOC, ADVANCE_LOC1, ADVANCE_LOC2, ADVANCE_LOC4, REMEMBER_STATE, RESTORE_STATE})
"""What any other instruction does depends on the state alone, and so can be remembered."""

# The fewest bytes that can follow each opcode.
_OPERANDS = bytearray([2] * ADVANCE_LOC + [0] * 0x40 + [1] * 0x40 + [0] * 0x40)
for _opcode in (RESTORE_EXTENDED, UNDEFINED, SAME_VALUE, DEF_CFA_REGISTER, DEF_CFA_OFFSET_SF, GNU_ARGS_SIZE):
    _OPERANDS[_opcode] = 1
_OPERANDS[DEF_CFA_EXPRESSION] = 1
_OPERANDS[NEGATE_RA_STATE] = _OPERANDS[NEGATE_RA_STATE_WITH_PC] = 0

Saved = tuple[tuple[int, Value | None], ...]


class Conventions(NamedTuple):
    """The part of a CIE that gives a function's instructions their meaning."""

    code_alignment: int
    data_alignment: int
    return_column: int
    signal: bool
    initial_instructions: bytes


class Row:
    """The state between two instructions. Most are never hit, so making one does no work."""

    __slots__ = ("_offset", "_rule", "_state")

    def __init__(self, state: RowState, offset: int | None) -> None:
        self._state, self._offset = state, offset
        self._rule: Rule | None = None

    @property
    def owner(self) -> Interpreter:
        return self._state.owner

    @property
    def saved(self) -> Saved:
        return self._state.saved

    @property
    def computed_cfa(self) -> Value | None:
        return self._state.computed_cfa

    @property
    def cfa(self) -> Place | None:
        base, offset = self._state.base, self._offset
        if base is offset is None:
            return None
        return Place(self.owner.arch.sp if base is None else base, offset or 0)

    @property
    def rule(self) -> Rule:
        if self._rule is None:
            self._rule = self._make_rule()
        return self._rule

    def _make_rule(self) -> Rule:
        cfa = self.computed_cfa or self.cfa
        if cfa is None:
            raise FormatError("an unwind entry does not define the CFA")
        return Rule(cfa, *self._state.restored(), signal=self.owner.conventions.signal)


class RowState(dict[int | None, Row]):
    """A row but for its CFA's offset, and by that offset the whole rows."""

    __slots__ = ("_restored", "after", "base", "computed_cfa", "owner", "saved")

    def __init__(
        self, owner: Interpreter, base: int | None, computed_cfa: Value | None, saved: Saved
    ) -> None:
        self.owner = owner
        self.base = base
        self.computed_cfa = computed_cfa
        """An expression that overrides the CFA. A later DEF_CFA_REGISTER goes back to the old offset."""
        self.saved = saved
        self.after: dict[int, Transition] = {}
        """By an instruction's bytes, read as one number."""
        self._restored: tuple[Value | None, Saved] | None = None

    def restored(self) -> tuple[Value | None, Saved]:
        """Return a rule's return address and saved registers."""
        if self._restored is None:
            arch, conventions = self.owner.arch, self.owner.conventions
            column = conventions.return_column
            # PowerPC has two numbers for its link register; the sampled one goes by `arch.link`.
            unsaved = column if arch.link is None or column in arch.perf_registers.values() else arch.link
            saved = tuple(item for item in self.saved if item[0] in self.owner.followed)
            if arch.cfa_bias and not conventions.signal:
                # Such an ABI saves sp like any register, even in an unsampled one; the CFA says the same.
                saved = tuple(item for item in saved if item[0] != arch.sp)
            self._restored = dict(self.saved).get(column, Place(unsaved)), saved
        return self._restored

    def __missing__(self, offset: int | None) -> Row:
        row = self[offset] = Row(self, offset)
        return row


Transition = tuple[RowState, int | None]
"""What an instruction leads to: a state, and the CFA's offset if it sets that."""


class Rows(NamedTuple):
    """`rows[i]` holds up to `ends[i]` bytes from the function's start, and the last row from there on."""

    ends: list[int]
    rows: list[Row]
    relative: bool
    """False if the program names an absolute address, and so serves only one function."""


class Interpreter:
    """Runs the programs of all functions that share their conventions."""

    def __init__(self, arch: Arch, conventions: Conventions) -> None:
        self.arch = arch
        self.conventions = conventions
        self._decoded: dict[bytes, Rows] = {}
        self.followed = {*arch.perf_registers.values(), arch.pc}
        """A register that no sample has stays unknown, in every backend alike."""
        self.opcodes: set[int] = set()
        """Those that have defined a rule in any program so far."""
        self.saved_registers: set[int] = set()
        """Those that any program so far has a rule for."""
        self._states: dict[tuple[int | None, Value | None, Saved], RowState] = {}
        self._advances = [0] * 0x100
        self._advances[ADVANCE_LOC:OFFSET] = [units * conventions.code_alignment for units in range(0x40)]
        self._start: Transition = self._state(None, None, ()), None
        row = self._run(conventions.initial_instructions, refuse_location).rows[-1]
        base, offset = row.cfa[:2] if row.cfa else (None, None)
        self._start = self._state(base, row.computed_cfa, row.saved), offset
        for state in self._states.values():
            state.after.clear()  # RESTORE means something else from here on.

    def rows(self, program: bytes, read_location: Callable[[Reader], int]) -> Rows:
        """Decode a program. `read_location` reads a SET_LOC's operand, as a distance from the start."""
        rows = self._decoded.get(program)
        if rows is None:
            rows = self._run(program, read_location)
            if rows.relative:
                self._decoded[program] = rows
        return rows

    def _run(self, program: bytes, read_location: Callable[[Reader], int]) -> Rows:
        ends: list[int] = []
        rows: list[Row] = []
        remembered: list[Transition] = []
        (state, offset), advances, scale = self._start, self._advances, self.conventions.code_alignment
        location, relative, stream = 0, True, iter(program)
        try:
            for opcode in stream:
                if advance := advances[opcode]:
                    location += advance
                elif opcode == DEF_CFA_OFFSET:
                    offset = next(stream)
                    if offset > 0x7F:  # A ULEB128. The 1 takes back the first byte's top bit.
                        offset += (next(stream) - 1) << 7
                        if offset > 0x3FFF:
                            with self._operands(program, stream, taken=2) as reader:
                                offset = self._offset(reader.uleb())
                    continue
                elif opcode not in _STEERING:
                    count = _OPERANDS[opcode]
                    key = (opcode << 8) | next(stream) if count else opcode
                    if count == 2:
                        key = (key << 8) | next(stream)
                    state, new = state.after.get(key) or self._learn(state, opcode, key, program, stream)
                    if new is not None:
                        offset = new
                    continue
                elif opcode == NOP:
                    continue
                elif opcode == REMEMBER_STATE:
                    remembered.append((state, offset))
                    continue
                elif opcode == RESTORE_STATE:
                    state, offset = remembered.pop()
                    continue
                elif opcode == ADVANCE_LOC1:
                    location += next(stream) * scale
                elif opcode == SET_LOC:
                    with self._operands(program, stream) as reader:
                        location, relative = max(location, read_location(reader)), False
                else:
                    operand = [next(stream), next(stream)]
                    if opcode == ADVANCE_LOC4:
                        operand += next(stream), next(stream)
                    location += int.from_bytes(operand, self.arch.byte_order) * scale
                ends.append(location)
                rows.append(state[offset])
        except (IndexError, StopIteration):
            raise FormatError("an unwind entry is cut short, or restores a state it never saved") from None
        rows.append(state[offset])
        return tuple.__new__(Rows, (ends, rows, relative))

    @contextmanager
    def _operands(self, program: bytes, stream: Iterator[int], taken: int = 0) -> Iterator[Reader]:
        """Read from the stream, starting `taken` bytes back."""
        position = len(program) - length_hint(stream)
        reader = Reader(program, self.arch.byte_order, position - taken)
        yield reader
        next(islice(stream, reader.position - position, reader.position - position), None)

    def _learn(
        self, state: RowState, opcode: int, key: int, program: bytes, stream: Iterator[int]
    ) -> Transition:
        self.opcodes.add(opcode)
        remaining = length_hint(stream)
        with self._operands(program, stream, _OPERANDS[opcode]) as reader:
            effect = self._execute(state, opcode, reader)
        if length_hint(stream) == remaining:  # The key is the whole instruction.
            state.after[key] = effect
        return effect

    def _state(self, base: int | None, computed_cfa: Value | None, saved: Saved) -> RowState:
        key = (base, computed_cfa, saved)
        if key not in self._states:
            self._states[key] = RowState(self, *key)
        return self._states[key]

    def _execute(self, state: RowState, opcode: int, reader: Reader) -> Transition:
        # Signatures are always masked off, so it does not matter when there is one.
        if opcode in (NEGATE_RA_STATE, NEGATE_RA_STATE_WITH_PC) or ADVANCE_LOC <= opcode < OFFSET:
            return state, None
        if opcode == SET_RA_STATE:
            reader.uleb()
            reader.sleb()
            return state, None
        if opcode == GNU_ARGS_SIZE:
            reader.uleb()
            return state, None
        if opcode == DEF_CFA_EXPRESSION:
            return self._state(state.base, self._expression(reader, load=False), state.saved), None
        if opcode in (DEF_CFA, DEF_CFA_SF, DEF_CFA_REGISTER, DEF_CFA_OFFSET_SF):
            return self._define_cfa(state, opcode, reader)
        register = opcode & 0x3F if opcode >= OFFSET else _register(reader)
        saved = dict(state.saved)
        if opcode >= RESTORE or opcode == RESTORE_EXTENDED:
            saved.pop(register, None)
            saved.update(item for item in self._start[0].saved if item[0] == register)
        elif opcode == SAME_VALUE:
            saved.pop(register, None)
        else:
            saved[register] = self._saved_value(opcode, reader)
            self.saved_registers.add(register)
        if len(saved) > MAX_SAVED_REGISTERS:
            raise FormatError(f"an unwind entry saves more than {MAX_SAVED_REGISTERS} registers")
        return self._state(state.base, state.computed_cfa, tuple(sorted(saved.items()))), None

    def _define_cfa(self, state: RowState, opcode: int, reader: Reader) -> Transition:
        if opcode != DEF_CFA_OFFSET_SF:
            state = self._state(_register(reader), None, state.saved)
        if opcode == DEF_CFA_REGISTER:
            return state, None
        offset = reader.uleb() if opcode == DEF_CFA else reader.sleb() * self.conventions.data_alignment
        return state, self._offset(offset)

    def _saved_value(self, opcode: int, reader: Reader) -> Value | None:
        if opcode == UNDEFINED:
            return None
        if opcode == REGISTER:
            return Place(_register(reader))
        if opcode in (EXPRESSION, VAL_EXPRESSION):
            return self._expression(reader, load=opcode == EXPRESSION)
        if opcode >= OFFSET or opcode in (OFFSET_EXTENDED, VAL_OFFSET):
            factor = reader.uleb()
        elif opcode in (OFFSET_EXTENDED_SF, VAL_OFFSET_SF):
            factor = reader.sleb()
        elif opcode == GNU_NEGATIVE_OFFSET_EXTENDED:
            factor = -reader.uleb()
        else:
            raise FormatError(f"unknown call frame instruction {opcode:#x}")
        offset = self._offset(factor * self.conventions.data_alignment)
        return Place(CFA, offset, load=opcode not in (VAL_OFFSET, VAL_OFFSET_SF))

    def _offset(self, offset: int) -> int:
        """Hand-written CFI has negative offsets in unsigned operands, and relies on their wrapping."""
        offset = signed(offset, 8 * self.arch.word_size)
        if abs(offset) > MAX_OFFSET:
            raise FormatError("an unwind entry has an offset larger than any stack")
        return offset

    def _expression(self, reader: Reader, *, load: bool) -> Value:
        return expression.parse(reader.take(reader.uleb()), self.arch, load=load)


def refuse_location(_: Reader) -> int:
    """For instructions whose own address is not at hand: a CIE's, and those that are decoded in bulk."""
    raise FormatError("a CIE sets a location")


def _register(reader: Reader) -> int:
    number = reader.uleb()
    if number >= MAX_REGISTER:
        raise FormatError(f"an unwind entry names register {number}")
    return number
