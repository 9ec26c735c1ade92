"""What an ops table is given, and what it answers."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from pyunwind.arch import named
from pyunwind.arch.bits import signed
from pyunwind.rule import Rule, StackEnds, Stop

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.tables.entry import Entry

STACK_REACH = 1 << 26
"""A slot further than this past the dump is not on the same stack: its address is garbage."""


class FrameState:
    """One frame's registers, by DWARF number, and its sample's stack dump. All values are unsigned."""

    __slots__ = ("arch", "dump", "dump_start", "registers")

    def __init__(self, arch: Arch, registers: dict[int, int], dump: memoryview, dump_start: int) -> None:
        self.arch = arch
        self.registers = registers
        """Those that are known: always sp, and the pc where it has a number."""
        self.dump = dump
        self.dump_start = dump_start

    def with_registers(self, registers: dict[int, int]) -> FrameState:
        """Return another frame in the same memory."""
        return FrameState(self.arch, registers, self.dump, self.dump_start)

    def is_in_memory(self) -> bool:
        """Whether the stack can be read at sp."""
        return 0 <= self.registers[self.arch.sp] - self.dump_start < len(self.dump)

    def is_past_memory(self) -> bool:
        """Whether the frame lies above all of the stack that can be read."""
        return self.registers[self.arch.sp] > self.dump_start + len(self.dump)

    def may_read(self, start: int, end: int) -> bool:
        """Whether a step of this frame may load from that range."""
        return start - len(self.dump) <= self.dump_start <= end

    def register(self, number: int) -> int:
        """Raises StackEnds if it is not known."""
        try:
            return self.registers[number]
        except KeyError:
            raise RegisterUnknown(Stop.NO_UNWIND_INFO) from None

    def load(self, address: int, size: int) -> int:
        """Read an unsigned number from the stack. Raises StackEnds if it is not there."""
        position = (address & self.arch.word_mask) - self.dump_start
        overrun = position + size - len(self.dump)
        if position < 0 or overrun > STACK_REACH:
            raise StackEnds(Stop.BAD_UNWIND_INFO)
        if overrun > 0:
            raise StackEnds(Stop.DUMP_EXHAUSTED)
        return int.from_bytes(self.dump[position : position + size], self.arch.byte_order)

    def signed(self, value: int) -> int:
        return signed(value, 8 * self.arch.word_size)

    def was_popped(self, address: int) -> bool:
        """Whether a save slot is already given up, so that its register holds the value again."""
        return not self.arch.saves_below_sp and (address & self.arch.word_mask) < self.registers[self.arch.sp]


class RegisterUnknown(StackEnds):
    """A rule needs a register that was not sampled, or that an earlier frame lost."""


class Caller(NamedTuple):
    """What a step finds."""

    return_address: int
    """As stored, perhaps signed. 0 if the frame is the outermost."""
    registers: dict[int, int]
    """Those that are known, sp among them."""


class Backend:
    """An ops table: one architecture's way to step the frames that unwind tables describe.

    Either operation may answer None, which leaves the entry to the Python unwinder.
    """

    name: str
    """What the frames that it finds have as their `backend`."""
    library: str | None = None
    """The file that was loaded."""
    tells_rules = True
    """If not, there is nothing of its own to replay, and it steps every frame."""

    def __init__(self, arch: Arch | str) -> None:
        self.arch = named(arch) if isinstance(arch, str) else arch

    def rule(self, entry: Entry, address: int) -> Rule | None:
        """Tell the rule at `address`, for replay. Equal rows should give the same object."""
        return None

    def step(self, entry: Entry, address: int, frame: FrameState) -> Caller | None:
        """Step one frame with all registers. `address` is the file's, inside the frame's instruction."""
        return None

    def close(self) -> None:
        """Free native objects."""
