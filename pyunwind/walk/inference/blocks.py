"""A function's flow of control: runs of instructions that are entered only at the top."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from pyunwind.arch.steps import CALL, Step, Steps

if TYPE_CHECKING:
    from pyunwind.walk.inference.code import Code

LONGEST_BLOCK = 32
"""The state at an instruction is worked out from the top of its block, so unrolled code is cut up."""


class Block(NamedTuple):
    """Only its last instruction can do more than go on to one other."""

    instructions: list[tuple[int, Steps]]
    """With their addresses."""
    successors: list[int]


def blocks_of(
    code: Code, entry: int, end: int, most_instructions: int, goes_on: Callable[[Step], bool]
) -> dict[int, Block]:
    """Return by address the blocks that `entry` leads to below `end`, or none if there is too much code.

    Loops aside, each comes after all that lead to it.
    """
    found: dict[int, tuple[Steps, list[int]]] = {}
    tops, waiting, seen = {entry}, [entry], {entry}
    while waiting:
        steps, successors = code.steps(address := waiting.pop()), []
        is_full = (len(found) + 1) % LONGEST_BLOCK == 0
        for step in steps:
            if entry <= (following := step.next) < end and goes_on(step):
                successors.append(following)
                if following in seen or len(steps) > 1 or step.flow == CALL or is_full:
                    tops.add(following)
                if following not in seen:
                    seen.add(following)
                    waiting.append(following)
        found[address] = steps, successors
        if len(found) > most_instructions:
            return {}

    def block_at(address: int) -> Block:
        steps, successors = found[address]
        instructions = [(address, steps)]
        while successors and (address := successors[0]) not in tops:
            steps, successors = found[address]
            instructions.append((address, steps))
        return Block(instructions, successors)

    # Depth first. A block is finished after all that it leads to.
    path, finished = [(entry, block_at(entry))], []
    unvisited = tops - {entry}
    while path:
        for top in path[-1][1].successors:
            if top in unvisited:
                unvisited.remove(top)
                path.append((top, block_at(top)))
                break
        else:
            finished.append(path.pop())
    return dict(reversed(finished))
