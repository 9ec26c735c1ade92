"""The tables of `report` and `diff`."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from pyunwind.outputs.text import printable
from pyunwind.profiles.tallies import totals
from pyunwind.rule import STOPS, UNFINISHED, Stop

if TYPE_CHECKING:
    from pyunwind.profiles.comparison import Change
    from pyunwind.profiles.shares import Breakdown
    from pyunwind.profiles.weighted import WeightedStacks

_HEADINGS = {
    "comm": "Command",
    "pid": "Pid",
    "tid": "Tid",
    "dso": "Module",
    "sym": "Function",
    "srcline": "Line",
}
_NARROW_COLUMN = 24
_SHORTEST_NAME = 12


class _TableColumn(NamedTuple):
    heading: str
    cells: list[str]
    is_text: bool = False
    """Text stands on the left and may be shortened; a figure on the right."""


def report_text(profile: WeightedStacks, breakdown: Breakdown, limit: int | None, width: int | None) -> str:
    """A row's self share is where it is the leaf; its total, where it is at all."""
    shares, lines = breakdown.top(limit), _summary(profile)
    total = _percentages("Total", [share.total for share in shares])
    if breakdown.function is None:
        columns = [_percentages("Self", [share.own for share in shares]), total]
    else:
        covered = breakdown.covered / (breakdown.whole or 1)
        neighbours = "Callers" if breakdown.shows_callers else "Callees"
        lines += ["", f"{neighbours} of {printable(breakdown.function)}, which is in {covered:.2%}:"]
        columns = [_percentages("Of it", [share.total / (covered or 1) for share in shares]), total]
    columns.append(_TableColumn(f"{'Samples':>8}", [str(share.samples) for share in shares]))
    for key in breakdown.keys:
        cells = [str(share.keys[key]) + " (inlined)" * (key == "sym" and share.inlined) for share in shares]
        columns.append(_TableColumn(_HEADINGS[key], cells, key not in ("pid", "tid")))
    return "\n".join([*lines, "", *_table(columns, len(breakdown), width)]) + "\n"


def diff_text(
    before: WeightedStacks, after: WeightedStacks, changes: list[Change], limit: int | None, width: int | None
) -> str:
    lines = []
    for title, profile in (("Before: ", before), ("After:  ", after)):
        first, *others = _summary(profile)
        lines += [title + first, *(" " * len(title) + line for line in others)]
    top, columns = changes[:limit], []
    own, total = [(c.own_before, c.own_after) for c in top], [(c.total_before, c.total_after) for c in top]
    for title, pairs in (("Self", own), ("Total", total)):
        columns += [
            _percentages(f"{title} before", [old for old, _ in pairs]),
            _percentages("after", [new for _, new in pairs]),
            _TableColumn("change", [f"{round(new - old, 4) + 0.0:+8.2%}" for old, new in pairs]),
        ]
    columns.append(_TableColumn("Module", [change.module for change in top], is_text=True))
    columns.append(_TableColumn("Function", [change.name for change in top], is_text=True))
    return "\n".join([*lines, "", *_table(columns, len(changes), width)]) + "\n"


def _percentages(heading: str, shares: list[float]) -> _TableColumn:
    return _TableColumn(f"{heading:>7}", [f"{share:.2%}" for share in shares])


def _summary(profile: WeightedStacks) -> list[str]:
    tallies, provenance = profile.tallies, profile.provenance
    periods, whole = int(tallies.periods.sum()), int(tallies.weights.sum())
    if profile.unit == "nanoseconds":
        amount = f"{periods / 1e9:.3f} s" + " off the CPU" * bool(profile.measure)
    else:
        amount = f"{periods:,} in {profile.measure}" if profile.measure else f"{periods:,} events"
    lines = [
        f"{int(tallies.samples.sum()):,} samples"
        + f" of {profile.event}" * bool(profile.event)
        + f", {amount}" * bool(periods)
        + f", merged from {provenance.recordings:,} recordings" * (provenance.recordings > 1)
    ]
    if provenance.left_out:
        lines.append(f"Filters kept {whole / (whole + provenance.left_out):.2%}; shares are of that")
    for stop, weight in zip(
        STOPS, totals(profile.row_stops, tallies.weights, len(STOPS)).tolist(), strict=True
    ):
        if share := round(weight / (whole or 1), 4):
            if stop in UNFINISHED:
                lines.append(f"{share:.2%} lack their outer callers: {stop}")
            elif stop is Stop.JOINED:
                lines.append(f"{share:.2%} have outer callers inferred from other samples: {stop}")
    return list(map(printable, lines))


def _table(columns: list[_TableColumn], row_count: int, width: int | None) -> list[str]:
    """Within `width`, the widest text gets the room that the other columns leave."""
    texts = [[column.heading, *map(printable, column.cells)] for column in columns]
    widths = [max(map(len, cells)) for cells in texts]
    flexible = [index for index, column in enumerate(columns) if column.is_text]
    if width and flexible:
        named = [index for index in flexible if columns[index].heading in ("Function", "Line")] or flexible[
            -1:
        ]
        for index in set(flexible) - set(named):
            widths[index] = min(widths[index], _NARROW_COLUMN, max(width // 5, len(columns[index].heading)))
        room = width - 2 * (len(columns) - 1) - sum(widths) + sum(widths[index] for index in named)
        for left, index in enumerate(sorted(named, key=widths.__getitem__)):
            widths[index] = min(widths[index], max(room // (len(named) - left), _SHORTEST_NAME))
            room -= widths[index]
    for cells, column, room in zip(texts, columns, widths, strict=True):
        padding = 0 if column is columns[-1] else room
        cells[:] = [
            _shortened(cell, room).ljust(padding) if column.is_text else cell.rjust(room) for cell in cells
        ]
    lines = ["  ".join(cells).rstrip() for cells in zip(*texts, strict=True)]
    unlisted = row_count - len(columns[0].cells)
    return lines + [f"... and {unlisted:,} more"] * (unlisted > 0)


def _shortened(text: str, room: int) -> str:
    """Cut the middle: the end of a long C++ name tells as much as its start."""
    if len(text) <= room:
        return text
    tail = (room - 3) // 2
    return f"{text[: room - 3 - tail]}...{text[len(text) - tail :]}"
