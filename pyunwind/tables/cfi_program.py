"""Call frame instructions. DWARF 5, section 6.4.2: https://dwarfstd.org/doc/DWARF5.pdf

Compilers emit the same few prologues over and over. So equal rows are one object, and each row
remembers where an instruction led from it: decoding a function is mostly a dictionary hit per instruction.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from pyunwind.errors import FormatError
from pyunwind.rule import CFA, Place, Rule, Value
from pyunwind.tables import expression
from pyunwind.tables.reader import Reader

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
NEGATE_RA_STATE_WITH_PC, NEGATE_RA_STATE, GNU_ARGS_SIZE, GNU_NEGATIVE_OFFSET_EXTENDED = range(0x2C, 0x30)
ADVANCE_LOC, OFFSET, RESTORE = 0x40, 0x80, 0xC0

# The size of each instruction when its operands take one byte each.
_SHORTEST = bytearray([3] * ADVANCE_LOC + [1] * 0x40 + [2] * 0x40 + [1] * 0x40)
for _opcode in (RESTORE_EXTENDED, UNDEFINED, SAME_VALUE, DEF_CFA_REGISTER, DEF_CFA_OFFSET, GNU_ARGS_SIZE):
    _SHORTEST[_opcode] = 2
_SHORTEST[NEGATE_RA_STATE] = 1

Saved = tuple[tuple[int, Value | None], ...]


class Conventions(NamedTuple):
    """The part of a CIE that gives a function's instructions their meaning."""

    code_alignment: int
    data_alignment: int
    return_column: int
    signal: bool
    initial_instructions: bytes


class Row:
    """The state between two instructions."""

    __slots__ = ("_rule", "after", "cfa", "computed_cfa", "owner", "saved")

    def __init__(
        self, owner: Interpreter, cfa: Place | None, computed_cfa: Value | None, saved: Saved
    ) -> None:
        self.owner = owner
        self.cfa = cfa
        self.computed_cfa = computed_cfa
        """An expression that overrides `cfa`. A later DEF_CFA_REGISTER goes back to the old offset."""
        self.saved = saved
        self.after: dict[bytes, Row] = {}
        self._rule: Rule | None = None

    @property
    def rule(self) -> Rule:
        if self._rule is None:
            self._rule = self._make_rule()
        return self._rule

    def _make_rule(self) -> Rule:
        cfa = self.computed_cfa or self.cfa
        if cfa is None:
            raise FormatError("an unwind entry does not define the CFA")
        arch, column = self.owner.arch, self.owner.conventions.return_column
        # PowerPC has two numbers for its link register; the sampled one goes by `arch.link`.
        unsaved = column if arch.link is None or column in arch.perf_registers.values() else arch.link
        return_address = dict(self.saved).get(column, Place(unsaved))
        signal = self.owner.conventions.signal
        saved = tuple(item for item in self.saved if item[0] in self.owner.followed)
        if arch.cfa_bias and not signal:
            # Such an ABI saves sp like any register, even in an unsampled one; the CFA says the same.
            saved = tuple(item for item in saved if item[0] != arch.sp)
        return Rule(cfa, return_address, saved, signal=signal)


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
        self.decoded: dict[bytes, Rows] = {}
        self.followed = {*arch.perf_registers.values(), arch.pc}
        """A register that no sample has stays unknown, in every backend alike."""
        self.opcodes: set[int] = set()
        """Those that have defined a rule in any program so far."""
        self._rows: dict[tuple[Place | None, Value | None, Saved], Row] = {}
        self.initial = self._row(None, None, ())
        self.initial = self.run(conventions.initial_instructions, _refuse_location).rows[-1]
        for row in self._rows.values():
            row.after.clear()  # RESTORE means something else from here on.

    def run(self, program: bytes, read_location: Callable[[Reader], int]) -> Rows:
        """Decode a program. `read_location` reads a SET_LOC's operand, as a distance from the start."""
        ends: list[int] = []
        rows: list[Row] = []
        remembered: list[Row] = []
        row, scale, relative = self.initial, self.conventions.code_alignment, True
        location = position = 0
        size = len(program)
        try:
            while position < size:
                opcode = program[position]
                if opcode >> 6 == 1:
                    position += 1
                    location += (opcode - ADVANCE_LOC) * scale
                elif opcode > ADVANCE_LOC4 and opcode != REMEMBER_STATE and opcode != RESTORE_STATE:
                    end = position + _SHORTEST[opcode]
                    known = row.after.get(program[position:end])
                    row, position = (known, end) if known else self._learn(row, program, position)
                    continue
                elif opcode == ADVANCE_LOC1:
                    location += program[position + 1] * scale
                    position += 2
                elif opcode > ADVANCE_LOC4 or opcode == NOP:
                    position += 1
                    if opcode == REMEMBER_STATE:
                        remembered.append(row)
                    elif opcode == RESTORE_STATE:
                        row = remembered.pop()
                    continue
                else:
                    reader = Reader(program, self.arch.byte_order, position + 1)
                    if opcode == SET_LOC:
                        location, relative = max(location, read_location(reader)), False
                    else:
                        location += reader.unsigned(2 if opcode == ADVANCE_LOC2 else 4) * scale
                    position = reader.position
                ends.append(location)
                rows.append(row)
        except IndexError:
            raise FormatError("an unwind entry is cut short, or restores a state it never saved") from None
        rows.append(row)
        return Rows(ends, rows, relative)

    def _learn(self, row: Row, program: bytes, position: int) -> tuple[Row, int]:
        # No instruction is the beginning of another, so a longer key cannot match by mistake.
        longer = position + _SHORTEST[program[position]] + 1
        if longer <= len(program) and (known := row.after.get(program[position:longer])):
            return known, longer
        reader = Reader(program, self.arch.byte_order, position + 1)
        self.opcodes.add(program[position])
        following = self._execute(row, program[position], reader)
        if longer - 1 <= reader.position <= longer:
            row.after[program[position : reader.position]] = following
        return following, reader.position

    def _row(self, cfa: Place | None, computed_cfa: Value | None, saved: Saved) -> Row:
        key = (cfa, computed_cfa, saved)
        row = self._rows.get(key)
        if row is None:
            row = self._rows[key] = Row(self, *key)
        return row

    def _execute(self, row: Row, opcode: int, reader: Reader) -> Row:
        if opcode in (NEGATE_RA_STATE, NEGATE_RA_STATE_WITH_PC):
            return row  # Signatures are always masked off, so it does not matter when there is one.
        if opcode == GNU_ARGS_SIZE:
            reader.uleb()
            return row
        if opcode == DEF_CFA_EXPRESSION:
            return self._row(row.cfa, self._expression(reader, load=False), row.saved)
        if opcode in (DEF_CFA, DEF_CFA_SF, DEF_CFA_REGISTER, DEF_CFA_OFFSET, DEF_CFA_OFFSET_SF):
            return self._define_cfa(row, opcode, reader)
        register = opcode & 0x3F if opcode >= OFFSET else _register(reader)
        saved = dict(row.saved)
        if opcode >= RESTORE or opcode == RESTORE_EXTENDED:
            saved.pop(register, None)
            saved.update(item for item in self.initial.saved if item[0] == register)
        elif opcode == SAME_VALUE:
            saved.pop(register, None)
        else:
            saved[register] = self._saved_value(opcode, reader)
        if len(saved) > MAX_SAVED_REGISTERS:
            raise FormatError(f"an unwind entry saves more than {MAX_SAVED_REGISTERS} registers")
        return self._row(row.cfa, row.computed_cfa, tuple(sorted(saved.items())))

    def _define_cfa(self, row: Row, opcode: int, reader: Reader) -> Row:
        base, offset, _ = row.cfa or Place(self.arch.sp)
        computed = row.computed_cfa
        if opcode in (DEF_CFA, DEF_CFA_SF, DEF_CFA_REGISTER):
            base, computed = _register(reader), None
        if opcode in (DEF_CFA, DEF_CFA_OFFSET):
            offset = self._offset(reader.uleb())
        elif opcode in (DEF_CFA_SF, DEF_CFA_OFFSET_SF):
            offset = self._offset(reader.sleb() * self.conventions.data_alignment)
        return self._row(Place(base, offset), computed, row.saved)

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
        half = (self.arch.word_mask + 1) >> 1
        offset = (offset + half & self.arch.word_mask) - half
        if abs(offset) > MAX_OFFSET:
            raise FormatError("an unwind entry has an offset larger than any stack")
        return offset

    def _expression(self, reader: Reader, *, load: bool) -> Value:
        return expression.parse(reader.take(reader.uleb()), self.arch, load=load)


def _refuse_location(_: Reader) -> int:
    raise FormatError("a CIE sets a location")


def _register(reader: Reader) -> int:
    number = reader.uleb()
    if number >= MAX_REGISTER:
        raise FormatError(f"an unwind entry names register {number}")
    return number
