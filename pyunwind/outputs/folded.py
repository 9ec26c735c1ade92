"""Folded stacks, `comm;root;...;leaf weight`, as flamegraph.pl and speedscope read them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

import numpy as np

from pyunwind.arrays import row_bounds, runs
from pyunwind.binary.module import UNKNOWN_NAME
from pyunwind.outputs.rows import REASON_FRAMES, Tree
from pyunwind.outputs.sorting import Coded
from pyunwind.outputs.text import all_printable

if TYPE_CHECKING:
    from pyunwind.arrays import Ints
    from pyunwind.outputs.profile import Profile

Weight = Literal["samples", "period"]

_CHUNK_BYTES = 256 << 10
"""Few enough to stay in the CPU's cache."""


def _frame_texts(names: Coded[str]) -> Coded[bytes]:
    """Return the names as they are written, ranked."""
    # One pass over all the names as lines is several times faster than one over each.
    text = "\n".join(all_printable(names.values)).replace(";", ":")
    # flamegraph.pl would take the number at the end of "worker 2" for a second weight.
    text = re.sub(r" (?=[.\d]+$)", "_", text, flags=re.MULTILINE)
    return Coded([line or UNKNOWN_NAME.encode() for line in text.encode().split(b"\n")], names.codes).ranked()


def folded_chunks(profile: Profile, weight: Weight) -> Iterator[bytearray]:
    """Yield the folded text, some whole lines at a time. A chunk is valid until the next is asked for."""
    if weight not in ("samples", "period"):
        raise ValueError(f"weight is 'samples' or 'period', not {weight!r}")
    comms = _frame_texts(profile.row_threads.map(lambda thread: thread.comm))
    reasons = Coded(
        [f";{frame}".encode() if frame else b"" for frame in REASON_FRAMES], profile.row_stops
    ).ranked()
    heads = [comm + reason for comm in comms.values for reason in reasons.values]
    names = _frame_texts(profile.locations.names)
    rows = profile.rows.relabelled(names.codes, profile.locations.bounds)
    tree = rows._replace(heads=comms.codes * len(reasons.values) + reasons.codes).tree()
    values, value_ranks = np.unique(tree.periods if weight == "period" else tree.samples, return_inverse=True)
    endings = [b" %d\n" % value for value in values.tolist()]

    # A line is the one before with another end. Its new pieces, joined by ";", are the head, or b"" to go
    # on from a shared beginning, and then its own frames.
    is_first = np.diff(tree.heads, prepend=-1) != 0
    counts = tree.lengths - tree.shared
    bounds = row_bounds(counts + 1)
    chosen = np.empty(bounds[-1], np.int64)
    chosen[bounds[:-1]] = np.where(is_first, len(names.values) + tree.heads, -1)
    chosen[runs(bounds[:-1] + 1, counts)] = tree.own_frames()
    pieces = np.array([*names.values, *heads, b""], object).take(chosen).tolist()
    cuts = np.where(
        is_first,
        0,
        -_unshared_bytes(tree, _sizes(names.values) + 1) - np.roll(_sizes(endings).take(value_ranks), 1),
    )

    line, chunk = bytearray(), bytearray()
    start = 0
    for cut, end, ending in zip(
        cuts.tolist(), bounds[1:].tolist(), map(endings.__getitem__, value_ranks.tolist()), strict=True
    ):
        line[cut:] = b";".join(pieces[start:end])
        line += ending
        chunk += line
        start = end
        if len(chunk) > _CHUNK_BYTES:
            yield chunk
            chunk = bytearray()
    yield chunk


def _sizes(texts: list[bytes]) -> Ints:
    return np.fromiter(map(len, texts), np.int64, len(texts))


def _unshared_bytes(tree: Tree, frame_sizes: Ints) -> Ints:
    """For each row, measure the frames of the row before that it does not share."""
    counts = np.roll(tree.lengths, 1) - tree.shared
    sizes = frame_sizes.take(tree.frames.take(runs(np.roll(tree.starts, 1), counts)))
    return np.diff(row_bounds(sizes).take(row_bounds(counts)))


def folded_stacks(profile: Profile, weight: Weight) -> dict[str, int]:
    """Return the weight of each line's stack."""
    stacks: dict[str, int] = {}
    for chunk in folded_chunks(profile, weight):
        for line in chunk.decode().split("\n")[:-1]:
            stack, _, value = line.rpartition(" ")
            stacks[stack] = stacks.get(stack, 0) + int(value)
    return stacks
