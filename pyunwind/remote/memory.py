"""Frames whose memory is read by a user's function."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from pyunwind.backends.base import STACK_REACH, FrameState
from pyunwind.rule import StackEnds, Stop

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.columnar.arrays import Buffer

ReadMemory = Callable[[int, int], "Buffer"]
"""Takes an address and a size. Returns that many bytes, or fewer where memory ends."""

LARGEST_FRAME = 1 << 20
"""How far above sp a step is expected to read."""


def read_some(read: ReadMemory, arch: Arch, address: int, size: int) -> bytes:
    """Call a user's function, for no address past the last."""
    if address + size > arch.word_mask:
        size = arch.word_mask + 1 - address
    data = read(address, size)
    return (data if type(data) is bytes else memoryview(data).tobytes())[:size]


class ReadFrame(FrameState):
    """Its dump is what was read ahead, which may be nothing. All else is read when a step needs it."""

    __slots__ = ("_has_loaded", "_read")

    def __init__(
        self, arch: Arch, registers: dict[int, int], dump: memoryview, dump_start: int, read: ReadMemory
    ) -> None:
        super().__init__(arch, registers, dump, dump_start)
        self._read = read
        self._has_loaded = False

    def with_registers(self, registers: dict[int, int]) -> FrameState:
        return ReadFrame(self.arch, registers, self.dump, self.dump_start, self._read)

    def is_in_memory(self) -> bool:
        return bool(self._bytes(self.registers[self.arch.sp], 1))

    def is_past_memory(self) -> bool:
        return not (
            self._has_loaded or self.is_in_memory() or self._bytes(self.registers[self.arch.sp] - 1, 1)
        )

    def may_read(self, start: int, end: int) -> bool:
        return start - LARGEST_FRAME <= self.registers[self.arch.sp] <= end

    def load(self, address: int, size: int) -> int:
        data = self._bytes(address, size)
        if len(data) < size:
            rise = (address - self.registers[self.arch.sp]) & self.arch.word_mask
            raise StackEnds(Stop.DUMP_EXHAUSTED if rise <= STACK_REACH else Stop.BAD_UNWIND_INFO)
        self._has_loaded = True
        return int.from_bytes(data, self.arch.byte_order)

    def _bytes(self, address: int, size: int) -> bytes | memoryview:
        address &= self.arch.word_mask
        if 0 <= (position := address - self.dump_start) <= len(self.dump) - size:
            return self.dump[position : position + size]
        return read_some(self._read, self.arch, address, size)
