"""The table of top functions."""

from __future__ import annotations

from operator import attrgetter
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from pyunwind.outputs.rows import REASON_FRAMES, ranked_in_use, shares_by, totals
from pyunwind.outputs.text import printable
from pyunwind.rule import STOPS

if TYPE_CHECKING:
    from pyunwind.arrays import Ints
    from pyunwind.outputs.profile import Profile

Order = Literal["self", "total"]

_MODULE_WIDTH = 24
_SHORTEST_NAME = 12


def report_text(profile: Profile, limit: int | None, sort: Order, width: int | None) -> str:
    """Return the report. A function's self share is where it is the leaf; its total, where it is at all."""
    if sort not in ("self", "total"):
        raise ValueError(f"sort is 'self' or 'total', not {sort!r}")
    functions, ranks = ranked_in_use(profile.locations, profile.frames, attrgetter("name", "module"))
    weights = shares_by(profile)
    whole = int(weights.sum()) or 1
    lengths = np.diff(profile.bounds)
    leaves = ranks[profile.frames[profile.bounds[:-1][lengths > 0]]]
    own = totals(leaves, weights[lengths > 0], len(functions))
    own_samples = totals(leaves, profile.samples[lengths > 0], len(functions))
    total = _once_per_row(ranks[profile.frames], lengths, weights, len(functions))
    top = np.lexsort((-total, -own) if sort == "self" else (-own, -total))[:limit].tolist()

    has_own_frame = np.zeros(len(profile.locations), bool)
    has_own_frame[profile.frames] = True
    has_own_frame &= np.array([not location.inlined for location in profile.locations], bool)
    called = set(ranks[has_own_frame].tolist())

    modules = [printable(functions[index].module.rpartition("/")[2]) for index in top]
    module_width = max(map(len, ["Module", *modules]))
    if width:
        module_width = min(module_width, _MODULE_WIDTH, max(width // 5, len("Module")))
    lines = [*_summary(profile, weights, whole), ""]
    lines.append(f"{'Self':>7}  {'Total':>7}  {'Samples':>8}  {'Module':{module_width}}  Function")
    for index, module in zip(top, modules, strict=True):
        figures = f"{own[index] / whole:7.2%}  {total[index] / whole:7.2%}  {own_samples[index]:8}"
        start = f"{figures}  {_shortened(module, module_width):{module_width}}  "
        name = printable(functions[index].name) + ("" if index in called else " (inlined)")
        room = max(width - len(start), _SHORTEST_NAME) if width else len(name)
        lines.append(start + _shortened(name, room))
    if len(top) < len(functions):
        lines.append(f"... and {len(functions) - len(top):,} more")
    return "\n".join(lines) + "\n"


def _once_per_row(functions: Ints, lengths: Ints, weights: Ints, size: int) -> Ints:
    """Sum the weights of the rows that each function is in, however often it recurs there."""
    bits = size.bit_length()
    kind: type[np.integer[Any]] = np.uint32 if len(lengths) << bits < 1 << 32 else np.int64
    pairs = np.repeat(np.arange(len(lengths), dtype=kind) << bits, lengths) | functions.astype(kind)
    pairs.sort()
    counted = np.repeat(weights, lengths)
    counted[1:][pairs[1:] == pairs[:-1]] = 0
    return totals(pairs & ((1 << bits) - 1), counted, size)


def _summary(profile: Profile, weights: Ints, whole: int) -> list[str]:
    periods = int(profile.periods.sum())
    amount = f"{periods / 1e9:.3f} s" if profile.unit == "nanoseconds" else f"{periods:,} events"
    event = f" of {printable(profile.event)}" if profile.event else ""
    lines = [f"{int(profile.samples.sum()):,} samples{event}" + (f", {amount}" if periods else "")]
    by_stop = totals(profile.stop, weights, len(STOPS)).tolist()
    for stop, reason, weight in zip(STOPS, REASON_FRAMES, by_stop, strict=True):
        if reason and round(weight / whole, 4):
            lines.append(f"{weight / whole:.2%} lack their outer callers: {stop}")
    return lines


def _shortened(text: str, room: int) -> str:
    """Cut the middle: the end of a long C++ name tells as much as its start."""
    if len(text) <= room:
        return text
    tail = (room - 3) // 2
    return f"{text[: room - 3 - tail]}...{text[len(text) - tail :]}"
