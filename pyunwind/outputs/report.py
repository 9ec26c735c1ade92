"""The table of top functions."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from pyunwind.columnar.ranking import rank_columns
from pyunwind.outputs.text import printable
from pyunwind.profiles.rows import REASON_FRAMES, totals
from pyunwind.rule import STOPS

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Ints
    from pyunwind.profiles.profile import Profile

Order = Literal["self", "total"]

_MODULE_WIDTH = 24
_SHORTEST_NAME = 12


def report_text(profile: Profile, limit: int | None, sort: Order, width: int | None) -> str:
    """Return the report. A function's self share is where it is the leaf; its total, where it is at all."""
    if sort not in ("self", "total"):
        raise ValueError(f"sort is 'self' or 'total', not {sort!r}")
    locations = profile.locations
    names, paths = locations.names.ranked(), locations.scope_modules.map(lambda module: module.path).ranked()
    functions, ranks = rank_columns(names.codes, paths.codes)
    rows = profile.rows.relabelled(ranks, locations.bounds)
    weights = rows.weights
    whole = int(weights.sum()) or 1
    has_leaf = rows.lengths > 0
    leaves = rows.frames[rows.starts[has_leaf]]
    own = totals(leaves, weights[has_leaf], len(functions))
    own_samples = totals(leaves, rows.samples[has_leaf], len(functions))
    total = _once_per_row(rows.frames, rows.lengths, weights, len(functions))
    top = np.lexsort((-total, -own) if sort == "self" else (-own, -total))[:limit]
    is_called = np.zeros(len(functions), np.bool_)
    is_called[ranks[~locations.inlined]] = True

    modules = [printable(path.rpartition("/")[2]) for path in paths.take(functions[top]).items()]
    module_width = max(map(len, ["Module", *modules]))
    if width:
        module_width = min(module_width, _MODULE_WIDTH, max(width // 5, len("Module")))
    lines = [*_summary(profile, weights, whole), ""]
    lines.append(f"{'Self':>7}  {'Total':>7}  {'Samples':>8}  {'Module':{module_width}}  Function")
    for index, module, function in zip(top, modules, names.take(functions[top]).items(), strict=True):
        figures = f"{own[index] / whole:7.2%}  {total[index] / whole:7.2%}  {own_samples[index]:8}"
        start = f"{figures}  {_shortened(module, module_width):{module_width}}  "
        name = printable(function) + ("" if is_called[index] else " (inlined)")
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
    periods = int(profile.rows.periods.sum())
    amount = f"{periods / 1e9:.3f} s" if profile.unit == "nanoseconds" else f"{periods:,} events"
    event = f" of {printable(profile.event)}" if profile.event else ""
    lines = [f"{int(profile.rows.samples.sum()):,} samples{event}" + (f", {amount}" if periods else "")]
    by_stop = totals(profile.row_stops, weights, len(STOPS)).tolist()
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
