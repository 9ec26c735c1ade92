"""A sample's `perf_mem_data_src` (linux/perf_event.h) in perf's words."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

NOT_RECORDED = 0x1E05080021
"""Each part says "not available"."""
_NOT_AVAILABLE = 1
"""The lowest bit of a part."""

# A name for each bit, from the lowest.
_OPERATIONS = ("N/A", "LOAD", "STORE", "PFETCH", "EXEC")
_LEVEL_BITS = (
    *("L1", "LFB/MAB", "L2", "L3", "Local RAM", "Remote RAM (1 hop)", "Remote RAM (2 hops)"),
    *("Remote Cache (1 hop)", "Remote Cache (2 hops)", "I/O", "Uncached"),
)
_SNOOPS = ("N/A", "None", "Hit", "Miss", "HitM")
_MORE_SNOOPS = ("Fwd", "Peer")
_BLOCKS = ("", "Data", "Addr")
_TLBS = ("N/A", "", "", "L1", "L2", "Walker", "Fault")
_OUTCOMES = ("", "hit", "miss")

# A name for each number, from 1. Newer kernels give the level as a number.
_LEVELS = (
    *("L1", "L2", "L3", "L4", "L2 MHB", "Memory-side Cache", "Unknown level 7", "Uncached"),
    *("CXL", "I/O", "Any cache", "LFB/MAB", "RAM", "PMEM"),
)
_HOPS = {1: "core, same node ", 2: "node, same socket ", 3: "socket, same board ", 4: "board "}


class _Parts(NamedTuple):
    """The union's bit fields, less their `mem_`, from the lowest."""

    op: int
    lvl: int
    snoop: int
    lock: int
    dtlb: int
    lvl_num: int
    remote: int
    snoopx: int
    blk: int
    hops: int


_WIDTHS = _Parts(op=5, lvl=14, snoop=5, lock=2, dtlb=7, lvl_num=4, remote=1, snoopx=2, blk=3, hops=3)


def _split(source: int) -> _Parts:
    parts = []
    for width in _WIDTHS:
        source, part = divmod(source, 1 << width)
        parts.append(part)
    return _Parts(*parts)


@lru_cache(4096)
def describe(source: int) -> str:
    """Return text such as `|OP LOAD|LVL L1 hit|SNP None|TLB L1 or L2 hit|LCK No|BLK  N/A`."""
    parts = _split(source)
    operation = [*_named(parts.op, _OPERATIONS), "No"][0]
    snoop = " or ".join(_named(parts.snoop, _SNOOPS) + _named(parts.snoopx, _MORE_SNOOPS)) or "N/A"
    tlb = " ".join([" or ".join(_named(parts.dtlb, _TLBS)) or "N/A", *_named(parts.dtlb, _OUTCOMES)])
    lock = [*_named(parts.lock, ("N/A", "Yes")), "No"][0]
    blocked = "" if parts.blk & _NOT_AVAILABLE else " ".join(_named(parts.blk, _BLOCKS))
    return f"|OP {operation}|LVL {_level(parts)}|SNP {snoop}|TLB {tlb}|LCK {lock}|BLK  {blocked or 'N/A'}"


def _level(parts: _Parts) -> str:
    outcome = [*_named(parts.lvl, _OUTCOMES), ""][0]
    if 1 <= parts.lvl_num <= len(_LEVELS):
        distance = "Remote " * parts.remote + _HOPS.get(parts.hops, "")
        return f"{distance}{_LEVELS[parts.lvl_num - 1]} {outcome}"
    levels = " or ".join(_named(parts.lvl >> len(_OUTCOMES), _LEVEL_BITS))
    return f"{levels} {outcome}" if levels else "N/A"


def _named(bits: int, names: Sequence[str]) -> list[str]:
    return [name for bit, name in enumerate(names) if name and (bits >> bit) & 1]
