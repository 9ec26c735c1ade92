"""What an instruction does, as far as a frame can tell.

A decoder is exact about control flow, about sp, and about whole words that move between registers
and the stack. Of other instructions it says at most which register they overwrite.
"""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from pyunwind.arch.bits import Encoding

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.arch.skimming import Skimmer
    from pyunwind.rule import Rule

Read = Callable[[int, int], memoryview]
"""(address, size) to the bytes there, or fewer."""

ZERO = -2
"""A register that always holds 0."""
TARGET = -3
"""A register that holds where a RETURN step goes."""
SCRATCH = -4
"""A register for a decoder's use within one instruction."""
POPPED = -5
"""A register that a RETURN step sets if it also takes arguments off the stack."""

LOOK_BEHIND = 1 << 16
RESYNCHRONIZATION = 24
"""Within so many bytes, reading from the middle of an instruction falls into step."""

MOVE, LOAD, STORE, ADD, SUBTRACT, LOSE = range(6)
Effect = tuple[int, int, int, int]
"""(operation, register, base, operand), as built by the functions below."""


def move(register: int, source: int, offset: int = 0) -> Effect:
    """register = source + offset"""
    return MOVE, register, source, offset


def load(register: int, base: int, offset: int) -> Effect:
    """register = *(base + offset)"""
    return LOAD, register, base, offset


def store(register: int, base: int, offset: int) -> Effect:
    """*(base + offset) = register"""
    return STORE, register, base, offset


def add(register: int, left: int, right: int, subtract: bool = False) -> Effect:
    """register = left + right, or left - right"""
    return SUBTRACT if subtract else ADD, register, left, right


def lose(register: int) -> Effect:
    """register = something unknown"""
    return LOSE, register, ZERO, 0


GO, CALL, RETURN, COMPUTED = range(4)
"""How a step ends. A tail call to code that we cannot see is a RETURN; COMPUTED may be one, or a switch."""


class Step(NamedTuple):
    """One way through an instruction."""

    effects: Sequence[Effect]
    flow: int
    next: int = 0
    """Where GO leads, or where a CALL returns."""
    callee: int | None = None


Steps = tuple[Step, ...]
"""Every way through an instruction: two for a conditional one, none for one that traps or is unknown."""


def writes(step: Step, register: int) -> bool:
    return any(effect[1] == register and effect[0] != STORE for effect in step.effects)


def lowers(step: Step, register: int) -> bool:
    return any(effect[:3] == (MOVE, register, register) and effect[3] < 0 for effect in step.effects)


def go(address: int, *effects: Effect) -> Steps:
    return (tuple.__new__(Step, (effects, GO, address, None)),)  # In a third of the constructor's time.


def call(following: int, callee: int | None = None) -> Steps:
    return (Step((), CALL, following, callee),)


def return_to(register: int, *effects: Effect) -> Steps:
    return (Step((*effects, move(TARGET, register)), RETURN),)


COMPUTED_JUMP = (Step((), COMPUTED),)


Patterns = Sequence[Encoding]
"""For the four bytes at an instruction, read as one number."""


class Prologue(NamedTuple):
    """The instructions by which the start of a function is known in stripped code."""

    lowers_sp: Patterns
    saves_link: Patterns


class Sequels(NamedTuple):
    """How many calls a function has, and after how many of them comes plain code, or another function."""

    calls: int
    plain: int
    functions: int


class CallSites(Protocol):
    """What follows the calls in a stretch of code. Positions count from its start."""

    def is_called(self, position: int) -> bool: ...

    def is_plain(self, position: int) -> bool:
        """Whether there is code that only the call before it leads to."""

    def sequels(self, callee: int, /) -> Sequels: ...


class Decoder(ABC):
    """Addresses carry `Arch.mode_bits`."""

    preserved: Sequence[int]
    """The registers that a call keeps, sp aside."""
    sizes: Sequence[int] = (4,)
    """The sizes to try for the instruction before an address."""
    reads_backwards = True
    """Whether `sizes` are those of every instruction. If not, they are only those of calls."""
    link_copies: Sequence[int] = ()
    """Where a prologue has the return address on its way from the link register to the stack."""
    call_alignment = 1
    """What a frame's size is a multiple of when it makes a call, where that tells frames apart."""
    keeps_sp_aligned = False
    """Whether it is so throughout a function's body, which then cannot be taken for its entry."""
    resolver_arguments: Sequence[Effect] = ()
    """Takes off the stack what the PLT's header passes to the lazy-binding resolver."""
    stub_sections: Sequence[str] = (".plt", ".plt.got", ".plt.sec", ".iplt")
    """The sections that hold nothing but a linker's stubs."""
    suspended: Rule | None = None
    """A rule that the ABI promises at every return address."""

    def __init__(self, arch: Arch, read: Read) -> None:
        self.arch = arch
        self.read = read
        self._start, self._onward = 0, memoryview(b"")
        """An address that was read, and the bytes from there to the end of its segment."""

    @abstractmethod
    def decode(self, address: int) -> Steps:
        """Decode one instruction."""

    def size(self, address: int) -> int:
        """Return an instruction's length."""
        return 4

    def past_idle(self, address: int) -> int:
        """Pass over instructions that have no effects and lead straight on, if that is quickly done."""
        return address

    def last_before(self, address: int) -> range:
        """Return the bytes of the instruction before `address`. Reading from further back falls into step."""
        at = address - RESYNCHRONIZATION
        while (following := at + self.size(at)) < address:
            at = following
        return range(at, following)

    def is_in_step(self, address: int) -> bool:
        """Whether `address` is not in the middle of an instruction."""
        return self.last_before(address).stop == address

    def resume(self, address: int) -> Steps:
        """Decode an instruction at which a thread was interrupted, whatever state it was in."""
        return self.decode(address)

    def pops_return_address(self, address: int) -> bool:
        """Whether an instruction itself takes its target off the stack, unlike a tail call."""
        return False

    def kept_by(self, call: Step) -> Sequence[int]:
        """Return the registers that a call keeps, sp aside."""
        return self.preserved

    def with_mode(self, pc: int) -> int | None:
        """Add the mode bits to a pc outside any symbol, if the code shows them."""
        return pc

    def is_data(self, address: int) -> bool:
        """Whether constants lie among the code here, as they may after a call that never returns."""
        return False

    def prologue(self, address: int) -> Prologue | None:
        """Return what starts a function in the instruction set of `address`, if anything tells."""
        return None

    def alignment(self, address: int) -> int:
        """Return what the addresses of instructions like that at `address` are multiples of."""
        return min(self.sizes)

    def call_sites(self, start: int, size: int) -> CallSites | None:
        """Survey the calls in some code. With a link register there is no need: see `to_return`."""
        return None

    def case_of_switch(self, jump: int) -> int | None:
        """If a computed jump is seen to go by a table, return one of the places to which it leads."""
        return None

    def skimmer(self, code: memoryview) -> Skimmer | None:
        """Return what passes quickly over the instructions of a segment, if this CPU has it."""
        return None

    def returning(self) -> Steps:
        """Return what a function does that returns at once."""
        assert self.arch.link is not None
        return return_to(self.arch.link)

    def number(self, address: int, size: int = 4) -> int:
        """Read an instruction. Outside the file that gives 0, which no decoder may take for progress."""
        at = address - self._start
        if not 0 <= at < len(self._onward):
            # Branches lead back too, so start further down if that is in the same segment.
            at = min(address, LOOK_BEHIND)
            if len(onward := self.read(address - at, sys.maxsize)) <= at:
                at, onward = 0, self.read(address, sys.maxsize)
            self._start, self._onward = address - at, onward
        return int.from_bytes(self._onward[at : at + size], self.arch.byte_order)
