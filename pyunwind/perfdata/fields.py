"""Decoding one sample's rarer fields, which batches have no columns for."""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING, NamedTuple

from pyunwind.columnar.byte_order import STRUCT_ORDER
from pyunwind.perfdata.constants import Branch, ReadFormat, SampleType
from pyunwind.perfdata.layout import locate, read_layout

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Buffer
    from pyunwind.perfdata.event import Event

_WORDS = {
    SampleType.STREAM_ID: "stream_id",
    SampleType.WEIGHT: "weight",
    SampleType.TRANSACTION: "transaction",
    SampleType.PHYS_ADDR: "phys_addr",
}
_BRANCH_BITS = (1, 1, 1, 1, 16, 4)
"""The widths of the bit fields of a `BranchEntry`, from `mispredicted` on."""


class Counter(NamedTuple):
    id: int
    value: int
    lost: int


class BranchEntry(NamedTuple):
    source: int
    target: int
    mispredicted: int
    predicted: int
    in_transaction: int
    aborted: int
    cycles: int
    type: int


class SampledRegisters(NamedTuple):
    abi: int = 0
    by_number: tuple[tuple[int, int], ...] = ()
    """Pairs of perf's register number and the value."""


class SampleFields:
    """Numbers are unsigned. What was not recorded is zero or empty."""

    stream_id = transaction = phys_addr = weight = instruction_latency = 0
    time_enabled = time_running = 0
    counters: tuple[Counter, ...] = ()
    branches: tuple[BranchEntry, ...] = ()
    raw = b""
    user_registers = interrupt_registers = SampledRegisters()

    def __init__(self, event: Event, data: Buffer, record_at: int) -> None:
        """Decode a sample of a batch: `event` is its `writer`."""
        self._event, self._data = event, data
        for field, (at, end) in locate(event, record_at, self._count).items():
            if field in _WORDS:
                setattr(self, _WORDS[field], self._count(at))
            elif field == SampleType.WEIGHT_STRUCT:
                word = self._count(at)
                self.weight, self.instruction_latency = word & 0xFFFFFFFF, (word >> 32) & 0xFFFF
            elif field == SampleType.RAW:
                self.raw = bytes(data[at + 4 : end])
            elif field == SampleType.READ:
                self._read_counters(self._words(at, end))
            elif field == SampleType.BRANCH_STACK:
                self._read_branches(self._words(at, end))
            elif field == SampleType.REGS_USER:
                self.user_registers = _registers(event.registers_mask, *self._words(at, end))
            elif field == SampleType.REGS_INTR:
                self.interrupt_registers = _registers(event.interrupt_registers_mask, *self._words(at, end))

    def _count(self, at: int, kind: str = "u8") -> int:
        return int.from_bytes(self._data[at : at + int(kind[1])], self._event.byte_order)

    def _words(self, at: int, end: int) -> tuple[int, ...]:
        return struct.unpack_from(f"{STRUCT_ORDER[self._event.byte_order]}{(end - at) // 8}Q", self._data, at)

    def _read_counters(self, words: tuple[int, ...]) -> None:
        layout = self._event.read_format
        value_at, id_at, stride = (size // 8 for size in read_layout(self._event))
        has_id = bool(layout & ReadFormat.ID)
        self.time_enabled = words[1] if layout & ReadFormat.TIME_ENABLED else 0
        self.time_running = (
            words[1 + (layout & ReadFormat.TIME_ENABLED)] if layout & ReadFormat.TIME_RUNNING else 0
        )
        self.counters = tuple(
            Counter(
                words[at + id_at] if has_id else 0,
                words[at + value_at],
                words[at + id_at + has_id] if layout & ReadFormat.LOST else 0,
            )
            for at in range(0, stride * (words[0] if layout & ReadFormat.GROUP else 1), stride)
        )

    def _read_branches(self, words: tuple[int, ...]) -> None:
        first = 2 if self._event.branch_sample_type & Branch.HW_INDEX else 1
        # Big-endian compilers fill bit fields from the top.
        from_top, used, places = self._event.byte_order == "big", 0, []
        for width in _BRANCH_BITS:
            places.append((64 - used - width if from_top else used, (1 << width) - 1))
            used += width
        self.branches = tuple(
            BranchEntry(
                words[at], words[at + 1], *((words[at + 2] >> shift) & mask for shift, mask in places)
            )
            for at in range(first, first + 3 * words[0], 3)
        )


def _registers(mask: int, abi: int, *values: int) -> SampledRegisters:
    numbers = (number for number in range(mask.bit_length()) if (mask >> number) & 1)
    return SampledRegisters(abi, tuple(zip(numbers, values, strict=False)))
