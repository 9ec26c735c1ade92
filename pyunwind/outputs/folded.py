"""Folded stacks, `comm;root;...;leaf weight`, as flamegraph.pl and speedscope read them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import TYPE_CHECKING, Literal

import numpy as np

from pyunwind.outputs.rows import REASON_FRAMES, distinct_rows, ranked
from pyunwind.outputs.text import all_printable

if TYPE_CHECKING:
    from pyunwind.outputs.profile import Profile

Weight = Literal["samples", "period"]

_FRAMES_PER_CHUNK = 2048
"""Few enough that a chunk's text stays in the CPU's cache."""


def _frame_texts(names: list[str], lead: str) -> list[str]:
    # One pass over all the names as lines is several times faster than one over each.
    text = "\n".join(all_printable(names)).replace(";", ":")
    # flamegraph.pl would take the number at the end of "worker 2" for a second weight.
    text = re.sub(r" (?=[.\d]+$)", "_", text, flags=re.MULTILINE)
    return [lead + (line or "[unknown]") for line in text.split("\n")][: len(names)]


def folded_chunks(profile: Profile, weight: Weight) -> Iterator[str]:
    """Yield the folded text, some whole lines at a time."""
    if weight not in ("samples", "period"):
        raise ValueError(f"weight is 'samples' or 'period', not {weight!r}")
    comms, comm_ranks = ranked(_frame_texts([thread.comm for thread in profile.threads], ""))
    reasons, reason_ranks = ranked([f";{frame}" if frame else "" for frame in REASON_FRAMES])
    names, name_ranks = ranked(_frame_texts([location.name for location in profile.locations], ";"))
    rows = distinct_rows(
        profile, comm_ranks[profile.thread] * len(reasons) + reason_ranks[profile.stop], name_ranks
    )
    weights, weight_ranks = np.unique(
        rows.periods if weight == "period" else rows.samples, return_inverse=True
    )

    # A line is a run of pieces: comm, reason, each name, weight.
    pieces = np.array([*names, *comms, *reasons, *(f" {value}\n" for value in weights.tolist())], object)
    bounds = rows.bounds + 3 * np.arange(len(rows.bounds))
    chosen = np.empty(bounds[-1], np.int32)
    is_name = np.ones(len(chosen), bool)
    for at, piece in (
        (bounds[:-1], len(names) + rows.head // len(reasons)),
        (bounds[:-1] + 1, len(names) + len(comms) + rows.head % len(reasons)),
        (bounds[1:] - 1, len(pieces) - len(weights) + weight_ranks),
    ):
        chosen[at] = piece
        is_name[at] = False
    chosen[is_name] = rows.frames
    cuts = bounds[np.searchsorted(bounds, np.arange(0, len(chosen), _FRAMES_PER_CHUNK))].tolist()
    for start, end in pairwise([*cuts, len(chosen)]):
        yield "".join(pieces.take(chosen[start:end]).tolist())


def folded_stacks(profile: Profile, weight: Weight) -> dict[str, int]:
    """Return the weight of each line's stack."""
    stacks: dict[str, int] = {}
    for chunk in folded_chunks(profile, weight):
        for line in chunk.split("\n")[:-1]:
            stack, _, value = line.rpartition(" ")
            stacks[stack] = stacks.get(stack, 0) + int(value)
    return stacks
