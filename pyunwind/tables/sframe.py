"""SFrame, versions 1 to 3. It tells the CFA, the return address and the frame pointer, and no more.

https://sourceware.org/binutils/docs/sframe-spec.html
"""

from __future__ import annotations

import struct
from bisect import bisect_right
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pyunwind.arch.bits import field
from pyunwind.columnar.byte_order import STRUCT_ORDER
from pyunwind.errors import FormatError
from pyunwind.rule import CFA, Method, Place, Rule
from pyunwind.tables.encodings import Reader
from pyunwind.tables.entry import Entry

if TYPE_CHECKING:
    from pyunwind.arch import Arch

MAGIC = 0xDEE2
START_IS_SELF_RELATIVE = 0x4
REPEATS, SIGNAL = 0x10, 0x80
FLEXIBLE = 1
VERSION_1_PERIOD = 16
"""Version 1 does not record the size of a repeated block. Only PLT entries of this size used it."""

_HEADER = "HBBBbbBIIIII"
_FUNCTIONS = {
    1: [("start", "i4"), ("size", "u4"), ("rows_at", "u4"), ("count", "u4"), ("info", "u1")],
    3: [("start", "i8"), ("size", "u4"), ("rows_at", "u4")],
}
_FUNCTIONS[2] = [*_FUNCTIONS[1], ("period", "u1"), ("padding", "u2")]


class _Abi(NamedTuple):
    elf_machine: int
    cfa_scale: int = 1
    odd_offsets_are_registers: bool = False


_ABIS = {
    1: _Abi(183),  # SFRAME_ABI_AARCH64_ENDIAN_BIG, EM_AARCH64
    2: _Abi(183),  # SFRAME_ABI_AARCH64_ENDIAN_LITTLE
    3: _Abi(62),  # SFRAME_ABI_AMD64_ENDIAN_LITTLE, EM_X86_64
    4: _Abi(22, cfa_scale=8, odd_offsets_are_registers=True),  # SFRAME_ABI_S390X_ENDIAN_BIG, EM_S390
}


class SframeEntry(Entry):
    """`rules[i]` holds from `offsets[i]` bytes into the function, or into each block of `period` bytes."""

    __slots__ = ("_offsets", "_period", "_rules")
    method = Method.SFRAME

    def __init__(self, start: int, end: int, period: int, offsets: list[int], rules: list[Rule]) -> None:
        self.start = start
        self.end = end
        self._period = period
        self._offsets = offsets
        self._rules = rules

    def rule(self, address: int) -> Rule:
        index = bisect_right(self._offsets, (address - self.start) % self._period) - 1
        if index < 0:
            raise FormatError("an SFrame entry has no row for the start of its function")
        return self._rules[index]


class SframeTable:
    """One .sframe section, as the linker has merged it."""

    def __init__(self, arch: Arch, data: memoryview, address: int) -> None:
        order = STRUCT_ORDER[arch.byte_order]
        reader = Reader(data, arch.byte_order)
        header = struct.unpack(order + _HEADER, reader.take(struct.calcsize(order + _HEADER)))
        magic, self._version, flags, abi, self._fixed_fp, self._fixed_return, auxiliary_size = header[:7]
        count, _, rows_size, functions_at, rows_at = header[7:]
        if magic != MAGIC or self._version not in _FUNCTIONS:
            raise FormatError(".sframe has an unknown version")
        if abi not in _ABIS or _ABIS[abi].elf_machine != arch.elf_machine:
            raise FormatError(".sframe is for another architecture")
        body = reader.position + auxiliary_size
        layout = np.dtype([(name, order + kind) for name, kind in _FUNCTIONS[self._version]])
        if body + functions_at + count * layout.itemsize > len(data) or address >> 62:
            raise FormatError(".sframe is cut short")
        functions = np.frombuffer(data, layout, count, body + functions_at)
        starts = functions["start"].astype(np.int64) + address
        if flags & START_IS_SELF_RELATIVE:
            starts += body + functions_at + layout.itemsize * np.arange(count)
        by_start = np.lexsort((functions["size"], starts))
        self._arch = arch
        self._abi = _ABIS[abi]
        self._starts = starts[by_start].data
        self._functions = functions[by_start]
        self._rows = data[body + rows_at :][:rows_size]
        self._entries: dict[int, SframeEntry | None] = {}
        self._rules: dict[tuple[int, bytes, bool, bool], Rule] = {}

    def find(self, address: int) -> SframeEntry | None:
        index = bisect_right(self._starts, address) - 1
        if index < 0:
            return None
        if index not in self._entries:
            self._entries[index] = self._entry(self._starts[index], *self._functions[index].item()[1:7])
        entry = self._entries[index]
        return entry if entry and address < entry.end else None

    def _entry(
        self,
        start: int,
        size: int,
        rows_at: int,
        count: int = 0,
        info: int = 0,
        period: int = VERSION_1_PERIOD,
        kind: int = 0,
    ) -> SframeEntry | None:
        reader = Reader(self._rows, self._arch.byte_order, rows_at)
        if self._version == 3:
            count = reader.unsigned(2)
            info, kind, period = reader.take(3)
            kind &= 0x1F
        if not count or not size:
            return None
        if kind > FLEXIBLE or info & 0xF > 2 or (info & REPEATS and not period):
            raise FormatError("an SFrame entry is of an unknown kind")
        offsets, rules = [], []
        for _ in range(count):
            offsets.append(reader.unsigned(1 << (info & 0xF)))
            row_info = reader.unsigned(1)
            words = reader.take(field(row_info, 4, 1) * _word_size(row_info))
            key = (row_info, words, kind == FLEXIBLE, bool(info & SIGNAL))
            rules.append(self._rules.get(key) or self._rules.setdefault(key, self._rule(*key)))
        if offsets != sorted(offsets):
            raise FormatError("an SFrame entry's rows are not sorted")
        return SframeEntry(start, start + size, period if info & REPEATS else size, offsets, rules)

    def _rule(self, row_info: int, words: bytes, flexible: bool, signal: bool) -> Rule:
        arch, fp = self._arch, self._arch.frame_registers[0]
        if not words:
            return Rule(Place(arch.sp), None, (), Method.SFRAME, keeps_others=False)
        size = _word_size(row_info)
        reader = Reader(words, arch.byte_order)
        if flexible:
            places = _flexible_places(reader, size)
        else:
            places = self._plain_places(reader, size, arch.sp if row_info & 1 else fp)
        cfa, return_address, saved_fp = (next(places, None) for _ in range(3))
        return_address = return_address or _slot(self._fixed_return)
        if not return_address and arch.link is not None:
            return_address = Place(arch.link)
        if size > 4 or not cfa or cfa.base == CFA or not return_address:
            raise FormatError("an SFrame row lacks the CFA or the return address")
        cfa = cfa._replace(offset=cfa.offset * self._abi.cfa_scale + arch.cfa_bias)
        saved = ((fp, saved_fp or _slot(self._fixed_fp) or Place(fp)),)
        return Rule(cfa, return_address, saved, Method.SFRAME, signal, keeps_others=False)

    def _plain_places(self, reader: Reader, size: int, cfa_base: int) -> Iterator[Place | None]:
        """One offset each. The return address has none if the header gives it."""
        yield Place(cfa_base, reader.signed(size))
        if self._fixed_return:
            yield None
        while reader.position < len(reader.data):
            offset = reader.signed(size)
            yield Place(offset >> 1) if self._abi.odd_offsets_are_registers and offset & 1 else _slot(offset)


def _word_size(row_info: int) -> int:
    return 1 << field(row_info, 6, 5)


def _flexible_places(reader: Reader, size: int) -> Iterator[Place | None]:
    """A control word and an offset each, or a single zero for what is not tracked."""
    while reader.position < len(reader.data):
        control = reader.unsigned(size)
        base = control >> 3 if control & 1 else CFA
        yield Place(base, reader.signed(size), load=bool(control & 2)) if control else None


def _slot(offset: int) -> Place | None:
    return Place(CFA, offset, load=True) if offset else None
