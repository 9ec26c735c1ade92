"""Finding the unit or the entry whose code has an address."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from contextlib import suppress
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from pyunwind.binary.debuginfo.entries import debug_section
from pyunwind.columnar.arrays import ADDRESS_MASK, pick, unsigned
from pyunwind.columnar.byte_order import STRUCT_ORDER
from pyunwind.columnar.spans import flatten
from pyunwind.errors import FormatError

if TYPE_CHECKING:
    from pyunwind.binary.elf.file import Elf
    from pyunwind.columnar.arrays import Unsigned

Span = tuple[int, int, Any]
"""A start, an end and an owner."""
Index = tuple[list[int], list[Any]]
"""Sorted addresses from 0 up to past the last, and the owner from each to the next, or None."""

_END = ADDRESS_MASK + 1
_START = itemgetter(0)
NOTHING: Index = [0, _END], [None]


def index_of(spans: list[Span]) -> Index:
    """Where spans overlap, the shortest counts, as in addr2line."""
    spans.sort(key=_START)
    edges, owners = [0], [None]
    for start, end, owner in spans:
        if start < edges[-1]:
            starts, ends, everyone = zip(*spans, strict=True)
            return _overlay(unsigned(starts), unsigned(ends), everyone)
        edges += start, end
        owners += owner, None
    edges.append(_END)
    return edges, owners


def _overlay(starts: Unsigned, ends: Unsigned, owners: Sequence[Any]) -> Index:
    # Of the units that have a copy of one C++ function, the linker kept the first.
    order = np.lexsort((starts, ends - starts))[::-1]
    edges, winners = flatten(starts.take(order), ends.take(order))
    return [*edges.tolist(), _END], pick([*owners, None], np.append(order, -1).take(winners))


def split(index: Index, addresses: list[int]) -> list[tuple[Any, list[int]]]:
    """Cut sorted addresses into runs, each with its owner."""
    edges, owners = index
    found, start, count = [], 0, len(addresses)
    while start < count:
        at = bisect_right(edges, addresses[start])
        end = bisect_left(addresses, edges[at], start)
        found.append((owners[at - 1], addresses[start:end]))
        start = end
    return found


def listed_units(elf: Elf, lowest: int) -> tuple[Index, set[int]]:
    """Index the offsets of the units in .debug_aranges, up to any that is unusual. Return those too."""
    header, pair_size = elf.layout("IHIBB"), 2 * elf.word_size
    position, units, lists = 0, [], []
    with suppress(FormatError):
        data = bytes(debug_section(elf, "aranges"))
        while position + header.size <= len(data):
            length, version, unit, address_size, segment_size = header.unpack_from(data, position)
            # The pairs are aligned to their own size.
            first, position = position + 16, position + 4 + length
            if (
                version != 2
                or address_size != elf.word_size
                or segment_size
                or not first <= position <= len(data)
            ):
                break
            units.append(unit)
            lists.append(data[first : position - (position - first) % pair_size])
    words = np.frombuffer(b"".join(lists), f"{STRUCT_ORDER[elf.byte_order]}u{elf.word_size}").astype(
        np.uint64
    )
    starts, ends = words[::2], words[::2] + words[1::2]
    kept = (starts >= np.uint64(lowest)) & (starts < ends)
    counts = np.fromiter(map(len, lists), np.int64, len(lists)) // pair_size
    owners = np.repeat(np.array(units, np.int64), counts)[kept].tolist()
    return _overlay(starts[kept], ends[kept], owners), set(owners)
