"""Stepping through a stack one frame at a time, over a user's accessors."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar, Protocol, SupportsIndex, TypeVar

from pyunwind.rule import Rule, Stop

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Buffer
    from pyunwind.remote.registers import Registers
    from pyunwind.remote.space import AddressSpace

AnyCursor = TypeVar("AnyCursor", bound="BaseCursor")


class Accessors(Protocol):
    """How a cursor reaches a thread. Any object with these methods will do."""

    def pc(self) -> SupportsIndex:
        """Return the address at which the thread stands."""

    def register(self, number: int) -> SupportsIndex | None:
        """Return one of its registers by DWARF number, or None if it is not known."""

    def read(self, address: int, size: int) -> Buffer:
        """Return `size` bytes of its memory, or fewer where that ends."""


class BaseCursor:
    """Stands at one frame, at first the innermost. It sees the address space as it was when it was made."""

    library: ClassVar[str]

    def __init__(self, space: AddressSpace, accessors: Accessors) -> None:
        """Raises BackendError if the library is not available for the space's architecture."""
        self._walk = space._steppers.start(self.library, space._current(), accessors)

    def step(self) -> bool:
        """Go to the caller. If there is none to be found, stay, set `stop` and return False.

        What an accessor raises is raised from here, and the cursor stays where it was.
        """
        return self._walk.step()

    @property
    def stop(self) -> Stop | None:
        """Why the stack ends at this frame, once a step has found that it does."""
        return self._walk.stop

    @property
    def pc(self) -> int:
        """In a caller it is the return address. It has no signature, and no bit for an instruction set."""
        visit = self._walk.visit
        return visit.pc & ~visit.frame.arch.mode_bits

    @property
    def sp(self) -> int:
        frame = self._walk.visit.frame
        return frame.registers[frame.arch.sp]

    @property
    def registers(self) -> Registers:
        """Those that are known in this frame. In a caller, only the callee-saved ones mean anything."""
        return self._walk.registers()

    @property
    def is_signal_frame(self) -> bool:
        """Whether this is the trampoline to which a handler returns. The next frame was interrupted."""
        way = self._walk.visit.plan.way
        return isinstance(way, Rule) and way.signal

    @property
    def name(self) -> str | None:
        """The function, demangled; None outside any symbol."""
        symbol = self._walk.module.symbol(self._walk.offset)
        return symbol.name if symbol else None

    def close(self) -> None:
        """Leave the library's objects to the space's next cursor, as the end of the stack does."""
        self._walk.close()

    def __enter__(self: AnyCursor) -> AnyCursor:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
