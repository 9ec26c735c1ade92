"""Rules that depend on the sample, chosen for many frames at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pyunwind.columnar.arrays import Numbering, groups, row_bounds, runs
from pyunwind.walk.runtimes.clues import Clues
from pyunwind.walk.runtimes.phases import UNDECIDED, phases_of

if TYPE_CHECKING:
    from pyunwind.backends.base import FrameState
    from pyunwind.binary.mappings import Mappings
    from pyunwind.columnar.arrays import Flags, Ints
    from pyunwind.rule import Rule

Judge = Callable[[Clues], "Ints"]
"""Returns the phase of each frame."""


class Question(NamedTuple):
    """What phase a frame is in, if its function lies at these offsets of its module."""

    judge: Judge | int
    """Or the phase, if the address alone tells it."""
    start: int = 0
    end: int = 0


class Chooser:
    """The way out of some code: a question for each function that may have been there. All must agree.

    If its module's offsets are runtime addresses, one serves a whole function. Otherwise it is for the one
    `offset`. `last_resort` is given the offset of a frame that is left undecided.
    """

    def __init__(
        self,
        questions: Sequence[Question],
        offset: int | None = None,
        last_resort: Callable[[int], Rule | None] | None = None,
    ) -> None:
        self.questions, self.offset = questions, offset
        self._last_resort = last_resort
        self._resorts: dict[int, Rule | None] = {}

    def if_undecided(self, pc: int) -> Rule | None:
        offset = pc if self.offset is None else self.offset
        if self._last_resort and offset not in self._resorts:
            self._resorts[offset] = self._last_resort(offset)
        return self._resorts.get(offset)

    def rule_for(self, pc: int, frame: FrameState, mappings: Mappings) -> Rule | None:
        """Choose for one frame."""
        phase = choose([self], np.zeros(1, np.int64), Clues.of_frame(pc, frame, mappings))
        return phases_of(frame.arch)[phase.item()]


def choose(choosers: Sequence[Chooser], chooser: Ints, clues: Clues) -> Ints:
    """Return the phase of each frame. `chooser` indexes `choosers`."""
    first, *others = choosers[0].questions
    if len(choosers) == 1 and not (others or first.end) and choosers[0].offset is None:
        return _ask(first.judge, clues)  # Most callers share one question.
    judges = Numbering()
    table = [
        (judges[judge], start, end, -1 if one.offset is None else one.offset)
        for one in choosers
        for judge, start, end in one.questions
    ]
    counts = np.array([len(one.questions) for one in choosers])
    firsts, counts = row_bounds(counts).take(chooser), counts.take(chooser)
    frame = np.arange(len(clues)).repeat(counts)
    judge, start, end, offset = np.array(table).take(runs(firsts, counts), axis=0).T
    bias = np.where(offset < 0, 0, clues.pc.take(frame) - offset)
    answers = np.empty(len(frame), np.int64)
    for number, rows in groups(judge):
        part = clues.take(frame.take(rows))
        part.start, part.end = (start + bias).take(rows), (end + bias).take(rows)
        answers[rows] = _ask(judges.items_seen[number], part)
    bounds = row_bounds(counts)[:-1]
    lowest = np.minimum.reduceat(answers, bounds)
    phase = np.where(lowest == np.maximum.reduceat(answers, bounds), lowest, UNDECIDED)
    undecided = (phase == UNDECIDED).nonzero()[0]
    asked = zip(chooser.take(undecided).tolist(), clues.pc.take(undecided).tolist(), strict=True)
    phase[undecided] = [phases_of(clues.arch).of(choosers[one].if_undecided(pc)) for one, pc in asked]
    return phase


def _ask(judge: Judge | int, clues: Clues) -> Ints:
    return np.full(len(clues), judge) if isinstance(judge, int) else judge(clues)


def first_that_holds(*cases: tuple[Flags, int | Ints], otherwise: int | Ints) -> Ints:
    """Like a chain of `if` and `elif`, for each frame."""
    phases: Ints = np.asarray(otherwise)
    for condition, phase in reversed(cases):
        phases = np.where(condition, phase, phases)
    return phases
