"""The vocabulary of unwinding: how one frame is stepped, and why a stack ends."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple


class Label(str, Enum):
    """An enumeration whose members print as, and compare equal to, their text."""

    def __str__(self) -> str:
        return str(self.value)


class Stop(Label):
    """Why a stack ends where it does."""

    COMPLETE = "complete"
    DUMP_EXHAUSTED = "stack dump exhausted"
    BINARY_MISSING = "binary missing"
    BINARY_CHANGED = "binary changed"
    NO_UNWIND_INFO = "no unwind information"
    BAD_UNWIND_INFO = "bad unwind information"
    DEPTH_LIMIT = "depth limit"
    NO_USER_REGISTERS = "no user registers"
    RECORDED = "as recorded"
    """The recording holds a finished chain (`--call-graph fp`) or none; it is passed through."""
    JOINED = "joined"
    """The dump ran out, and other samples of the thread gave the rest."""
    RETURN_ADDRESS_POPPED = "return address popped"
    """A precise sample of a return: its registers are the caller's, whose address is below the dump."""
    REGISTERS_SKIDDED = "registers skidded"
    """A precise sample whose registers were taken some instructions after its address."""
    STACK_SWITCH = "switch of stacks"
    SIGNAL_STACK = "alternate signal stack"
    RETURN_PROBE = "return probe"
    HANDLER_INSTALL = "entering exception handler"
    """The exception unwinder is overwriting its own saved registers with the handler's."""
    UNSUPPORTED_ARCHITECTURE = "unsupported architecture"
    VECTOR_LENGTH_UNKNOWN = "vector length unknown"
    PERF_TOO_NARROW = "recorded by 32-bit perf"
    """It asked for the registers of a 32-bit process, and this one has 64 bits."""
    MAPPING_LOST = "mapping record lost"
    """perf lost records, and the address held different files at different times."""
    JITDUMP_UNREAD = "jitdump not read"
    """The code is generated, and the jitdump that its runtime announced was not found, or is damaged."""
    RED_ZONE = "saved below sp"
    """The function keeps its caller's sp below its own, where the dump does not reach."""


class Method(Label):
    """How a frame was found."""

    SAMPLED = "sampled"
    RECORDED = "recorded"
    CFI = "cfi"
    EXIDX = "exidx"
    SFRAME = "sframe"
    GO_TABLE = "go table"
    FRAME_RECORD = "frame record"
    LINK_REGISTER = "link register"
    INSTRUCTIONS = "instructions"
    STUB = "stub"
    SIGNAL_TRAMPOLINE = "signal trampoline"
    JOINED = "joined"
    """Taken from another sample of the thread."""


STOPS = tuple(Stop)
"""Columns of stop reasons hold indices into this tuple. Recordings store them, so it only grows."""

UNFINISHED = frozenset(Stop) - {Stop.COMPLETE, Stop.JOINED, Stop.NO_USER_REGISTERS, Stop.RECORDED}
"""A kernel thread has no user stack, and of a recorded chain we cannot tell."""

NOT_FOUND = frozenset({Stop.BINARY_MISSING, Stop.BINARY_CHANGED})

NOTEWORTHY_SHARE = 0.01
"""Users are told of what affects more than this share of the stacks."""

TABLE_METHODS = frozenset({Method.CFI, Method.EXIDX, Method.SFRAME, Method.GO_TABLE})

CFA = -1
"""As a `Place.base`: the canonical frame address. Every other base is a DWARF register number."""


class Place(NamedTuple):
    """value = base + offset, or with `load`, value = *(base + offset)."""

    base: int
    offset: int = 0
    load: bool = False


class Expression(NamedTuple):
    """value = the result of a DWARF expression, or with `load`, value = *result.

    Each operation is (opcode, operand, second operand). A branch's operand is an index into them.
    """

    operations: tuple[tuple[int, int, int], ...]
    load: bool = False


Value = Place | Expression


class Rule(NamedTuple):
    """How to get from the registers at one address to the caller's.

    The caller's sp is CFA - `Arch.cfa_bias`, unless `saved` has a value for it.
    """

    cfa: Value
    return_address: Value | None
    """None in the outermost frame."""
    saved: tuple[tuple[int, Value | None], ...] = ()
    """(register, its value in the caller or None if lost), sorted by register."""
    method: Method = Method.CFI
    signal: bool = False
    """The caller was interrupted: its pc is exact, not a return address, and it may be on another stack."""
    keeps_others: bool = True
    """Whether the registers not in `saved` are known to be unchanged."""
    backend: str = "python"
    """Who read it from the table."""


class StackEnds(Exception):
    """Raised inside a step that cannot find the caller."""

    def __init__(self, stop: Stop) -> None:
        self.stop = stop
