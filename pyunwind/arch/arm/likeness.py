"""Telling A32 from Thumb by the look of the code, since perf does not sample the CPSR.

Most A32 instructions start with the condition "always", and few pairs of Thumb halfwords do.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise

from pyunwind.arch.arm import arm_opcodes as op
from pyunwind.arch.bits import field

CLEAR_SCORE = 0.5
NEIGHBOURS = 16
DATA_TOPS = (0x00, 0xFF)
"""The top bytes of small numbers."""
NEON_TOPS = range(0xF2, 0xF6)
COMMON_CONDITIONS = (0, 1, 5, 6)
"""By their upper three bits: eq or ne, cs or cc, ge or lt, and gt or le."""
B = 0xA
"""Bits 27 to 24 of a branch that does not link."""


def _is_plain_arm(word: int) -> bool:
    is_usual = word >> 28 == op.ALWAYS and field(word, 27, 25) <= op.TRANSFER
    return is_usual or op.PUSH.matches(word) or op.POP.matches(word)


def _arm_likeness(previous: int, word: int) -> float:
    if _is_plain_arm(word):
        return 1
    if word >> 24 in DATA_TOPS:
        return 0
    if word >> 28 == op.ALWAYS or word >> 24 in NEON_TOPS:  # Or the start of a wide Thumb instruction.
        return 0.25
    condition = word >> 29
    if condition == previous >> 29 and condition in COMMON_CONDITIONS:  # Such instructions come in runs.
        return 0
    return -0.25 if field(word, 27, 24) == B or condition == COMMON_CONDITIONS[0] else -1


def guess_mode(number: Callable[[int], int], pc: int) -> int | None:
    """Return 0 for A32 and 1 for Thumb, if the words around `pc` leave no doubt."""
    # The nearest words count most: those further off may be another function's, in the other mode.
    words = pairwise(number(pc + 4 * n) for n in range(-9, 9))
    score = sum(_arm_likeness(*pair) / (2 + abs(n)) for n, pair in enumerate(words, -8))
    if score > CLEAR_SCORE:
        return 0
    # Hand-written A32 has runs of mixed conditions that look like Thumb, but plain A32 is close by.
    sides = (range(pc, pc + step * NEIGHBOURS, step) for step in (-4, 4))
    is_near_arm = any(3 * sum(_is_plain_arm(number(at)) for at in side) > NEIGHBOURS for side in sides)
    return 1 if score < -CLEAR_SCORE and not is_near_arm else None
