"""Ranges of addresses that may overlap."""

from __future__ import annotations

from collections.abc import Sequence
from heapq import heappop, heappush


def flatten(starts: Sequence[int], ends: Sequence[int]) -> tuple[list[int], list[int]]:
    """Return sorted addresses from 0 up, and the last range that holds from each to the next, or -1."""
    waiting = sorted(range(len(starts)), key=starts.__getitem__, reverse=True)
    edges, owners = sorted({0, *starts, *ends}), []
    latest_first: list[int] = []
    for edge in edges:
        while waiting and starts[waiting[-1]] == edge:
            heappush(latest_first, -waiting.pop())
        while latest_first and ends[-latest_first[0]] <= edge:
            heappop(latest_first)
        owners.append(-latest_first[0] if latest_first else -1)
    return edges, owners
