"""DWARF expressions, as CFI uses them. DWARF 5, section 2.5: https://dwarfstd.org/doc/DWARF5.pdf"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

from pyunwind.errors import FormatError
from pyunwind.rule import CFA, Expression, Place, StackEnds, Stop, Value
from pyunwind.tables.encodings import Reader

if TYPE_CHECKING:
    from pyunwind.arch import Arch

MAX_STEPS = 1000
"""Real expressions have a dozen operations, and no loops."""

DEREF, CONSTANT, DUP, DROP, OVER, PICK, SWAP, ROT = 0x06, 0x11, *range(0x12, 0x18)
ABS, AND, DIV, MINUS, MOD, MUL, NEG, NOT, OR, PLUS, PLUS_UCONST, SHL, SHR, SHRA, XOR, BRA = range(0x19, 0x29)
EQ, GE, GT, LE, LT, NE, SKIP, LIT0 = range(0x29, 0x31)
CONST1U, CONSTU, REG0, BREG0, REGX, BREGX, DEREF_SIZE, NOP = 0x08, 0x10, 0x50, 0x70, 0x90, 0x92, 0x94, 0x96

_UNARY: dict[int, Callable[[Any], Any]] = {ABS: abs, NEG: operator.neg, NOT: operator.invert}
_BINARY: dict[int, Callable[[Any, Any], Any]] = {
    AND: operator.and_,
    MINUS: operator.sub,
    MUL: operator.mul,
    OR: operator.or_,
    PLUS: operator.add,
    XOR: operator.xor,
    EQ: operator.eq,
    GE: operator.ge,
    GT: operator.gt,
    LE: operator.le,
    LT: operator.lt,
    NE: operator.ne,
}
_PARTIAL = (DIV, MOD, SHL, SHR, SHRA)
_NO_OPERAND = {DEREF, DUP, DROP, OVER, SWAP, ROT, NOP, *_UNARY, *_BINARY, *_PARTIAL}


class Machine(Protocol):
    """One frame's registers and memory, as ints; or many frames', as arrays."""

    arch: Arch

    def register(self, number: int) -> Any: ...

    def load(self, address: Any, size: int) -> Any: ...

    def signed(self, value: Any) -> Any:
        """Wrap a value to a signed word."""


def parse(code: bytes, arch: Arch, *, load: bool) -> Value:
    """Decode an expression. All constants become CONSTANT, and all register reads BREGX."""
    reader = Reader(code, arch.byte_order)
    operations = []
    index_at = {0: 0}
    while reader.position < len(code):
        operations.append(_read_operation(reader))
        index_at[reader.position] = len(operations)
    for index, (opcode, target, _) in enumerate(operations):
        if opcode in (BRA, SKIP):
            if target not in index_at:
                raise FormatError("a DWARF expression branches to no operation")
            operations[index] = (opcode, index_at[target], 0)
    match operations:
        case [(opcode, register, offset)] if opcode == BREGX:
            return Place(register, offset, load)
    return Expression(tuple(operations), load)


def _read_operation(reader: Reader) -> tuple[int, int, int]:
    opcode = reader.unsigned(1)
    if opcode in _NO_OPERAND:
        return opcode, 0, 0
    if LIT0 <= opcode < REG0:
        return CONSTANT, opcode - LIT0, 0
    if REG0 <= opcode < BREG0:
        return BREGX, opcode - REG0, 0
    if BREG0 <= opcode < REGX:
        return BREGX, opcode - BREG0, reader.sleb()
    if opcode in (REGX, BREGX):
        return BREGX, reader.uleb(), reader.sleb() if opcode == BREGX else 0
    if CONST1U <= opcode < CONSTU:
        size_log2, is_signed = divmod(opcode - CONST1U, 2)
        return CONSTANT, (reader.signed if is_signed else reader.unsigned)(1 << size_log2), 0
    if opcode in (CONSTU, CONSTANT):
        return CONSTANT, reader.uleb() if opcode == CONSTU else reader.sleb(), 0
    if opcode == PLUS_UCONST:
        return opcode, reader.uleb(), 0
    if opcode in (PICK, DEREF_SIZE):
        return opcode, reader.unsigned(1), 0
    if opcode in (BRA, SKIP):
        return opcode, reader.signed(2) + reader.position, 0
    raise FormatError(f"DWARF operation {opcode:#x} has no meaning in an unwind table")


def is_straight(value: Value) -> bool:
    """Whether `value` is word arithmetic that can neither branch nor fail on its operands."""
    if isinstance(value, Place):
        return True
    previous = (NOP, 0, 0)
    for operation in value.operations:
        small_shift = operation[0] == SHL and previous[0] == CONSTANT and 0 <= previous[1] < 32
        if operation[0] in (BRA, SKIP, DEREF_SIZE, *_PARTIAL) and not small_shift:
            return False
        previous = operation
    return True


def loads_below(value: Value, register: int) -> bool:
    """Whether `value` begins by loading a word from below where `register` points."""
    match value:
        case Expression([(first, base, offset), (second, _, _), *_]):
            return (first, base, second) == (BREGX, register, DEREF) and offset < 0
    return False


def inputs(value: Value) -> set[int]:
    """Return the registers that an expression reads."""
    operations = () if isinstance(value, Place) else value.operations
    return {operand for opcode, operand, _ in operations if opcode == BREGX}


def locate(value: Value, machine: Machine, cfa: Any = None) -> Any:
    """Compute `value` up to its final load."""
    if isinstance(value, Place):
        return (cfa if value.base == CFA else machine.register(value.base)) + value.offset
    try:
        return _run(value.operations, machine, [] if cfa is None else [cfa])
    except (IndexError, ZeroDivisionError, OverflowError):
        raise StackEnds(Stop.BAD_UNWIND_INFO) from None


def evaluate(value: Value, machine: Machine, cfa: Any = None) -> Any:
    """Compute `value`. Raises StackEnds if a register or a word of memory cannot be had."""
    result = locate(value, machine, cfa)
    return machine.load(result, machine.arch.word_size) if value.load else result


def _run(operations: tuple[tuple[int, int, int], ...], machine: Machine, stack: list[Any]) -> Any:
    word_size = machine.arch.word_size
    index = 0
    for _ in range(MAX_STEPS):
        if stack:
            stack[-1] = machine.signed(stack[-1])
        if index == len(operations):
            return stack[-1]
        opcode, operand, offset = operations[index]
        index += 1
        if opcode == BREGX:
            stack.append(machine.register(operand) + offset)
        elif opcode == CONSTANT:
            stack.append(operand)
        elif opcode == PLUS_UCONST:
            stack.append(stack.pop() + operand)
        elif opcode == DEREF or (opcode == DEREF_SIZE and 0 < operand <= word_size):
            stack.append(machine.load(stack.pop(), operand or word_size))
        elif opcode in _BINARY:
            stack.append(_BINARY[opcode](stack.pop(-2), stack.pop()) * 1)
        elif opcode in _UNARY:
            stack.append(_UNARY[opcode](stack.pop()))
        elif opcode in _PARTIAL:
            stack.append(_divide_or_shift(opcode, stack.pop(-2), stack.pop(), machine.arch.word_mask))
        elif opcode in (DUP, OVER, PICK):
            stack.append(stack[-1 - (1 if opcode == OVER else operand)])
        elif opcode == DROP:
            stack.pop()
        elif opcode == SWAP:
            stack.append(stack.pop(-2))
        elif opcode == ROT:
            stack += [stack.pop(-3), stack.pop(-2)]
        elif opcode in (BRA, SKIP):
            index = operand if opcode == SKIP or stack.pop() else index
        elif opcode != NOP:
            break
    raise StackEnds(Stop.BAD_UNWIND_INFO)


def _divide_or_shift(opcode: int, left: int, right: int, word_mask: int) -> int:
    if opcode == DIV:
        return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)
    if opcode == MOD:
        return (left & word_mask) % (right & word_mask)
    count = min(right & word_mask, 64)
    if opcode == SHL:
        return left << count
    return (left & word_mask if opcode == SHR else left) >> count
