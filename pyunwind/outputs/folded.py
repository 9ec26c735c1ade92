"""Folded stacks, `comm;root;...;leaf weight`, as flamegraph.pl and speedscope read them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

import numpy as np

from pyunwind.binary.module import UNKNOWN_NAME
from pyunwind.columnar.arrays import row_bounds, runs
from pyunwind.columnar.portions import portions
from pyunwind.columnar.ranking import Coded, rank_columns
from pyunwind.outputs.text import all_printable
from pyunwind.profiles.tallies import REASON_FRAMES

if TYPE_CHECKING:
    from pyunwind.profiles.weighted import WeightedStacks

Weight = Literal["samples", "period"]

_PIECES_PER_CHUNK = 4096
"""So that the text of one stays small."""


def _frame_texts(names: Coded[str]) -> Coded[bytes]:
    """Return the names as they are written, each after a ";", and ranked."""
    names = names.ranked()
    # One pass over all the names as lines is several times faster than one over each.
    printable = all_printable([name or UNKNOWN_NAME for name in names.values])
    text = "\n".join(printable)
    # flamegraph.pl would take the number at the end of "worker 2" for a second weight.
    safe = re.sub(r" (?=[.\d]+$)", "_", text.replace(";", ":"), flags=re.MULTILINE)
    texts = Coded((";" + safe.replace("\n", "\n;")).encode().split(b"\n"), names.codes)
    return texts if safe == text and printable == names.values else texts.ranked()


def folded_chunks(profile: WeightedStacks, weight: Weight | None) -> Iterator[bytes]:
    """Yield the folded text, some whole lines at a time."""
    weight = weight or ("samples" if profile.weight in (None, "samples") else "period")
    if weight not in ("samples", "period"):
        raise ValueError(f"weight is 'samples' or 'period', not {weight!r}")
    comms = _frame_texts(profile.row_threads.map(lambda thread: thread.comm))
    reasons = Coded([f";{frame}" if frame else "" for frame in REASON_FRAMES], profile.row_stops).ranked()
    heads = [comm[1:] + reason.encode() for comm in comms.values for reason in reasons.values]
    names = _frame_texts(profile.locations.marked_names)
    rows = profile.tallies.relabelled(names.codes, profile.locations.bounds)
    tree = rows._replace(heads=comms.codes * len(reasons.values) + reasons.codes).tree()
    weights = tree.periods if weight == "period" else tree.samples
    examples, weight_ranks = rank_columns(weights)
    endings = [b" %d\n" % value for value in weights.take(examples).tolist()]
    texts = np.array([*names.values, *heads, *endings], object)
    first, last = len(names.values) + tree.heads, len(names.values) + len(heads) + weight_ranks
    # A line is its first piece, its frames from the root, and its last piece.
    roots, counts = tree.starts + tree.lengths, tree.lengths + 2
    frames = np.append(
        tree.frames, tree.frames.dtype.type(0)
    )  # A place is read on either side of each line's.
    for lines, _ in portions(counts, _PIECES_PER_CHUNK):
        bounds = row_bounds(counts[lines])
        pieces = frames.take(runs(roots[lines], counts[lines], -1)).astype(np.intp)
        pieces[bounds[:-1]], pieces[bounds[1:] - 1] = first[lines], last[lines]
        yield b"".join(texts.take(pieces).tolist())


def folded_stacks(profile: WeightedStacks, weight: Weight | None) -> dict[str, int]:
    """Return the weight of each line's stack."""
    stacks: dict[str, int] = {}
    for chunk in folded_chunks(profile, weight):
        for line in chunk.decode().split("\n")[:-1]:
            stack, _, value = line.rpartition(" ")
            stacks[stack] = stacks.get(stack, 0) + int(value)
    return stacks
