"""Where the fields of a sample lie. One description serves a single record and arrays of them alike."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from pyunwind.columnar.arrays import WordArray
from pyunwind.columnar.byte_order import ByteOrder
from pyunwind.perfdata.constants import (
    MAX_RECORD_SIZE,
    RECORD_HEADER_SIZE,
    Abi,
    Branch,
    Flag,
    ReadFormat,
    SampleType,
)

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Buffer, Ints
    from pyunwind.perfdata.event import Event

FIELD_ORDER = (
    *(
        SampleType.IDENTIFIER,
        SampleType.IP,
        SampleType.TID,
        SampleType.TIME,
        SampleType.ADDR,
        SampleType.ID,
        SampleType.STREAM_ID,
    ),
    *(
        SampleType.CPU,
        SampleType.PERIOD,
        SampleType.READ,
        SampleType.CALLCHAIN,
        SampleType.RAW,
        SampleType.BRANCH_STACK,
    ),
    *(
        SampleType.REGS_USER,
        SampleType.STACK_USER,
        SampleType.WEIGHT | SampleType.WEIGHT_STRUCT,
        SampleType.DATA_SRC,
    ),
    *(
        SampleType.TRANSACTION,
        SampleType.REGS_INTR,
        SampleType.PHYS_ADDR,
        SampleType.CGROUP,
        SampleType.DATA_PAGE_SIZE,
    ),
    *(SampleType.CODE_PAGE_SIZE, SampleType.AUX),
)
_TRAILER_ORDER = (
    SampleType.TID,
    SampleType.TIME,
    SampleType.ID,
    SampleType.STREAM_ID,
    SampleType.CPU,
    SampleType.IDENTIFIER,
)
"""The kernel's other records end with these fields."""


class Words:
    """Reads a number at each of many positions. Positions past the end read one of the last."""

    def __init__(self, data: Buffer, byte_order: ByteOrder) -> None:
        self.data = data
        self._arrays = {kind: WordArray(data, kind, byte_order) for kind in ("u2", "i4", "u4", "i8", "u8")}

    def __call__(self, at: Ints, kind: str = "i8") -> Ints:
        return self._arrays[kind][at]

    def count(self, at: Ints, kind: str) -> Ints:
        """Read lengths. One that no record can hold is capped, so that sums of them cannot overflow."""
        capped: Ints = np.minimum(self(at, kind).view(np.uint64), MAX_RECORD_SIZE).view(np.int64)
        return capped


def read_layout(event: Event) -> tuple[int, int, int]:
    """Return where the first counter value lies in the READ field, where its id does, and their stride."""
    times = 8 * (event.read_format & (ReadFormat.TIME_ENABLED | ReadFormat.TIME_RUNNING)).bit_count()
    stride = 8 + 8 * (event.read_format & (ReadFormat.ID | ReadFormat.LOST)).bit_count()
    return (8 + times, 16 + times, stride) if event.read_format & ReadFormat.GROUP else (0, 8 + times, stride)


def _size(field: int, event: Event, at: Any, count: Callable[[Any, str], Any]) -> Any:
    if field == SampleType.READ:
        _, id_at, stride = read_layout(event)
        return id_at - 8 + stride * (count(at, "u8") if event.read_format & ReadFormat.GROUP else 1)
    if field == SampleType.CALLCHAIN:
        return 8 + 8 * count(at, "u8")
    if field == SampleType.RAW:
        return 4 + count(at, "u4")
    if field == SampleType.BRANCH_STACK:
        entry = 32 if event.branch_sample_type & Branch.COUNTERS else 24
        return (16 if event.branch_sample_type & Branch.HW_INDEX else 8) + entry * count(at, "u8")
    if field in (SampleType.REGS_USER, SampleType.REGS_INTR):
        mask = event.registers_mask if field == SampleType.REGS_USER else event.interrupt_registers_mask
        abi = count(at, "u8")
        size = 8 + (abi != 0) * 8 * mask.bit_count()
        if np.any(has_simd := abi & Abi.SIMD != 0):
            # Four words: how many vector registers follow, the words in each, and the same for predicates.
            vectors, vector_words, predicates, predicate_words = (
                count(at + size + 8 * i, "u8") for i in range(4)
            )
            size += has_simd * 8 * (4 + vectors * vector_words + predicates * predicate_words)
        return size
    if field == SampleType.STACK_USER:
        size = count(at, "u8")
        return 8 + size + (size != 0) * 8  # A dump is followed by the size of its valid part.
    return 8 + count(at, "u8") if field == SampleType.AUX else 8


def locate(event: Event, record_at: Any, count: Callable[[Any, str], Any]) -> dict[int, tuple[Any, Any]]:
    """Return the start and end of each field that the event's samples have, by its `SampleType` bit.

    Positions are ints or arrays, as `record_at` is. `count(at, kind)` reads the length of a field.
    """
    fields = {}
    at = record_at + RECORD_HEADER_SIZE
    for bits in FIELD_ORDER:
        if field := event.sample_type & bits:
            end = at + _size(field, event, at, count)
            fields[field], at = (at, end), end
    return fields


def fixed_offsets(event: Event, field: int) -> tuple[int, int]:
    """Return where a leading field lies from a sample's start, and from another record's end (or 0, 0)."""
    if not event.sample_type & field:
        return 0, 0
    before = sum(FIELD_ORDER[: FIELD_ORDER.index(field)]) & event.sample_type
    onward = sum(_TRAILER_ORDER[_TRAILER_ORDER.index(field) :]) & event.sample_type
    return RECORD_HEADER_SIZE + 8 * before.bit_count(), 8 * onward.bit_count() * event.has(Flag.SAMPLE_ID_ALL)
