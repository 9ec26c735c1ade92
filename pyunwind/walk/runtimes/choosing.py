"""Rules that depend on the sample, chosen for many frames at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pyunwind.columnar.arrays import Numbering, distinct, groups, row_bounds, runs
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
    """What phase a frame is in, if it is `offset` bytes into a function of that `size`."""

    judge: Judge | int
    """Or the phase, if the address alone tells it."""
    offset: int = 0
    size: int = 0


class Chooser:
    """The way out of an address: a question for each function that may have been there. All must agree."""

    def __init__(
        self, questions: Sequence[Question], last_resort: Callable[[], Rule | None] | None = None
    ) -> None:
        self.questions = questions
        self._last_resort = last_resort

    @cached_property
    def if_undecided(self) -> Rule | None:
        return self._last_resort() if self._last_resort else None

    def rule_for(self, pc: int, frame: FrameState, mappings: Mappings) -> Rule | None:
        """Choose for one frame."""
        phase = choose([self], np.zeros(1, np.int64), Clues.of_frame(pc, frame, mappings))
        return phases_of(frame.arch)[phase.item()]


def choose(choosers: Sequence[Chooser], chooser: Ints, clues: Clues) -> Ints:
    """Return the phase of each frame. `chooser` indexes `choosers`."""
    judges = Numbering()
    table = [(judges[judge], offset, size) for one in choosers for judge, offset, size in one.questions]
    counts = np.array([len(one.questions) for one in choosers])
    firsts, counts = row_bounds(counts).take(chooser), counts.take(chooser)
    frame = np.arange(len(clues)).repeat(counts)
    judge, offset, size = np.array(table).take(runs(firsts, counts), axis=0).T
    answers = np.empty(len(frame), np.int64)
    for number, rows in groups(judge):
        if isinstance(ask := judges.items_seen[number], int):
            answers[rows] = ask
        else:
            part = clues.take(frame.take(rows))
            part.start = part.pc - offset.take(rows)
            part.end = part.start + size.take(rows)
            answers[rows] = ask(part)
    bounds = row_bounds(counts)[:-1]
    lowest = np.minimum.reduceat(answers, bounds)
    phase = np.where(lowest == np.maximum.reduceat(answers, bounds), lowest, UNDECIDED)
    if len(undecided := (phase == UNDECIDED).nonzero()[0]):
        resorts, asked = np.zeros(len(choosers), np.int64), distinct(chooser.take(undecided))
        resorts[asked] = [phases_of(clues.arch).of(choosers[one].if_undecided) for one in asked.tolist()]
        phase[undecided] = resorts.take(chooser.take(undecided))
    return phase


def first_that_holds(*cases: tuple[Flags, int | Ints], otherwise: int | Ints) -> Ints:
    """Like a chain of `if` and `elif`, for each frame."""
    phases: Ints = np.asarray(otherwise)
    for condition, phase in reversed(cases):
        phases = np.where(condition, phase, phases)
    return phases
