"""Folded stacks, `comm;root;...;leaf weight`, as flamegraph.pl and speedscope read them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import TYPE_CHECKING, Literal

import numpy as np

from pyunwind.binary.module import UNKNOWN_NAME
from pyunwind.columnar.arrays import differs_from_previous, row_bounds, runs
from pyunwind.columnar.portions import portions
from pyunwind.columnar.ranking import Coded, rank_columns
from pyunwind.outputs.text import all_printable
from pyunwind.profiles.tallies import FRAMES_AT_ONCE, REASON_FRAMES, Tree

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Ints
    from pyunwind.profiles.weighted import WeightedStacks

Weight = Literal["samples", "period"]

_PIECES_PER_CHUNK = 2048
"""Few enough that a chunk's text stays in the CPU's cache."""
_LINES_PER_STEM = 16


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
    pieces = _Pieces(tree, [*names.values, *heads, *endings])
    first, last = len(names.values) + tree.heads, len(names.values) + len(heads) + weight_ranks
    columns = (first, tree.starts + tree.lengths, tree.lengths, tree.shared, last)
    for lines, _ in portions(tree.lengths, FRAMES_AT_ONCE):
        yield from pieces.lines(*(column[lines] for column in columns))


class _Pieces:
    """Joins texts that are given by number. A line is its first piece, its frames, and its last piece."""

    def __init__(self, tree: Tree, texts: list[bytes]) -> None:
        self._frames = np.append(tree.frames, tree.frames.dtype.type(0))
        """With a spare: `_choose` reads one too many on either side, to make room for the other pieces."""
        self._first_stem = len(texts)
        self._texts = np.array([*texts, *[b""] * (len(tree.heads) + 1)], object)
        """With room for stems, and an empty one at the end."""

    def lines(self, first: Ints, roots: Ints, lengths: Ints, shared: Ints, last: Ints) -> Iterator[bytes]:
        """Neighbours mostly begin alike, so that stem is joined once for several, and then is one piece.

        A line's frames end just before its index in `roots`.
        """
        is_new = differs_from_previous(first)
        is_new[::_LINES_PER_STEM] = True
        leaders, stem = is_new.nonzero()[0], is_new.cumsum() - 1
        common = np.minimum.reduceat(np.where(is_new, lengths, shared), leaders)
        texts, bounds = self._choose(first.take(leaders), roots.take(leaders), common, -1)
        stems = [b"".join(texts[start:end]) for start, end in pairwise(bounds.tolist())]
        self._texts[self._first_stem :][: len(stems)] = np.array(stems, object)

        common = common.take(stem)
        texts, bounds = self._choose(self._first_stem + stem, roots - common, lengths - common, last)
        for _, pieces in portions(np.diff(bounds), _PIECES_PER_CHUNK):
            yield b"".join(texts[pieces])

    def _choose(self, first: Ints, roots: Ints, counts: Ints, last: Ints | int) -> tuple[list[bytes], Ints]:
        """Return the pieces of lines that have the `counts` frames below `roots`, and their bounds."""
        bounds = row_bounds(counts + 2)
        chosen = self._frames.take(runs(roots, counts + 2, -1)).astype(np.intp)
        chosen[bounds[:-1]], chosen[bounds[1:] - 1] = first, last
        return self._texts.take(chosen).tolist(), bounds


def folded_stacks(profile: WeightedStacks, weight: Weight | None) -> dict[str, int]:
    """Return the weight of each line's stack."""
    stacks: dict[str, int] = {}
    for chunk in folded_chunks(profile, weight):
        for line in chunk.decode().split("\n")[:-1]:
            stack, _, value = line.rpartition(" ")
            stacks[stack] = stacks.get(stack, 0) + int(value)
    return stacks
