"""A sample's `perf_mem_data_src` (linux/perf_event.h) in perf's words."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

NOT_RECORDED = 0x1E05080021
"""Each part says "not available"."""

# A name for each bit, from the lowest.
_OPERATIONS = ("N/A", "LOAD", "STORE", "PFETCH", "EXEC")
_LEVEL_BITS = (
    *("L1", "LFB/MAB", "L2", "L3", "Local RAM", "Remote RAM (1 hop)", "Remote RAM (2 hops)"),
    *("Remote Cache (1 hop)", "Remote Cache (2 hops)", "I/O", "Uncached"),
)
_SNOOPS = ("N/A", "None", "Hit", "Miss", "HitM", "Fwd", "Peer")
_TLBS = ("N/A", "", "", "L1", "L2", "Walker", "Fault")
_OUTCOMES = ("", "hit", "miss")

# A name for each number, from 1. Newer kernels give the level as a number.
_LEVELS = (
    *("L1", "L2", "L3", "L4", "L2 MHB", "Memory-side Cache", "Unknown level 7", "Uncached"),
    *("CXL", "I/O", "Any cache", "LFB/MAB", "RAM", "PMEM"),
)
_HOPS = {1: "core, same node ", 2: "node, same socket ", 3: "socket, same board ", 4: "board "}


@lru_cache(4096)
def describe(source: int) -> str:
    """Return text such as `|OP LOAD|LVL L1 hit|SNP None|TLB L1 or L2 hit|LCK No|BLK  N/A`."""
    operation = [*_named(source, _OPERATIONS), "No"][0]
    snoop = " or ".join(_named(source >> 19 & 31 | (source >> 38 & 3) << 5, _SNOOPS)) or "N/A"
    tlb = " ".join([" or ".join(_named(source >> 26, _TLBS)) or "N/A", *_named(source >> 26, _OUTCOMES)])
    lock = [*_named(source >> 24, ("N/A", "Yes")), "No"][0]
    blocked = "" if source >> 40 & 1 else " ".join(_named(source >> 41, ("Data", "Addr")))
    return f"|OP {operation}|LVL {_level(source)}|SNP {snoop}|TLB {tlb}|LCK {lock}|BLK  {blocked or 'N/A'}"


def _level(source: int) -> str:
    outcome = [*_named(source >> 5, _OUTCOMES), ""][0]
    number = source >> 33 & 15
    if 1 <= number <= len(_LEVELS):
        distance = "Remote " * (source >> 37 & 1) + _HOPS.get(source >> 43 & 7, "")
        return f"{distance}{_LEVELS[number - 1]} {outcome}"
    levels = " or ".join(_named(source >> 8, _LEVEL_BITS))
    return f"{levels} {outcome}" if levels else "N/A"


def _named(bits: int, names: Sequence[str]) -> list[str]:
    return [name for bit, name in enumerate(names) if name and bits >> bit & 1]
