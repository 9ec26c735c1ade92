"""The flame graph page. The files beside this one are its parts; tree.js reads the data made here."""

from __future__ import annotations

import html
import json
from binascii import b2a_base64
from importlib.resources import files
from typing import TYPE_CHECKING, Any

import numpy as np

from pyunwind.columnar.ranking import Coded, rank_columns
from pyunwind.outputs.text import all_printable, printable
from pyunwind.profiles.tallies import REASON_FRAMES
from pyunwind.rule import STOPS, UNFINISHED

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Ints
    from pyunwind.columnar.ranking import Labels
    from pyunwind.profiles.weighted import WeightedStacks


_SCRIPTS = ("tree", "names", "search", "view", "chart", "figures", "selection", "page")


def flamegraph_page(
    profile: WeightedStacks, title: str | None = None, base: WeightedStacks | None = None
) -> str:
    """Return the whole page. With `base`, it shows the change from that."""
    sides = [profile]
    if base is not None:
        from pyunwind.profiles.comparison import aligned

        sides = list(aligned(base, profile))[::-1]
    names = [side.provenance.listed for side in reversed(sides)]
    # Inside a script element, only "<" can start something that ends the element.
    data = json.dumps(_description(sides) | _stacks(sides), separators=(",", ":")).replace("<", "\\u003c")
    return _part("page.html").format(
        title=html.escape(printable(title or (" → ".join(names) if all(names) else "Flame graph"))),
        style=_part("page.css"),
        script="\n".join(_part(f"{name}.js") for name in _SCRIPTS),
        data=data,
    )


def flamegraph_iframe(profile: WeightedStacks) -> str:
    """Return the page in a frame that shares neither names nor rights with the notebook around it."""
    return (
        '<iframe title="Flame graph" sandbox="allow-scripts" style="width: 100%; height: 560px; border: 0"'
        f' srcdoc="{html.escape(flamegraph_page(profile))}"></iframe>'
    )


def _part(name: str) -> str:
    return files(__name__).joinpath(name).read_text("utf-8")


def _description(sides: list[WeightedStacks]) -> dict[str, Any]:
    """`sides` are the profile, and then its base if it has one."""
    profile = sides[0]
    weights = [(int(side.tallies.weights.sum()), side.provenance.left_out) for side in sides]
    return {
        "event": printable(profile.event),
        "unit": profile.unit,
        "weight": printable(profile.measure or ""),
        "compares": len(sides) > 1,
        "byPeriod": any(side.tallies.periods.any() for side in sides),
        "keptByFilters": [kept / (kept + left_out) if left_out else 1 for kept, left_out in weights],
        "account": "\n".join(text for side in sides for _, text in side.provenance.accounts),
        "stops": [
            {"frame": frame, "unfinished": stop in UNFINISHED}
            for stop, frame in zip(STOPS, REASON_FRAMES, strict=True)
        ],
    }


def _stacks(sides: list[WeightedStacks]) -> dict[str, Any]:
    profile = sides[0].concatenate(sides)
    locations = profile.locations
    names, inlined, joined = (
        locations.names.ranked(),
        locations.inlined,
        locations.joined.repeat(locations.depths),
    )
    places = locations.scope_modules.map(lambda module: module.place).ranked()
    kinds = locations.scope_modules.map(lambda module: module.kind).ranked()
    functions, ranks = rank_columns(names.codes, places.codes, kinds.codes, inlined, joined)
    threads, rows = profile.by_thread()
    side = np.arange(len(sides)).repeat([len(each.tallies.heads) for each in sides])
    tree = rows._replace(heads=rows.heads * 2 + side).relabelled(ranks, locations.bounds).tree()
    heads, side = np.divmod(tree.heads, 2)
    return {
        "names": all_printable(names.take(functions).items()),
        "kinds": kinds.take(functions).items(),
        "inlined": _packed(inlined.take(functions).view(np.uint8)),
        "joined": _packed(joined.take(functions).view(np.uint8)),
        "modules": all_printable(places.values),
        "module": _packed(places.codes.take(functions)),
        "sources": all_printable(_sources(locations.files.ranked(), ranks, len(functions))),
        "threads": [(printable(comm), pid, tid) for comm, pid, tid in threads],
        "thread": _packed(heads // len(STOPS)),
        "stop": _packed(heads % len(STOPS)),
        "isBefore": _packed(side),
        "samples": _packed(tree.samples),
        "periods": _packed(tree.periods.clip(0)),
        "shared": _packed(tree.shared),
        "own": _packed(tree.lengths - tree.shared),
        "frames": _packed(tree.own_frames()),
    }


def _sources(files: Coded[str], functions: Ints, size: int) -> list[str]:
    """Return a source file for each function; the first by name, where its code comes from several."""
    is_known = files.where(bool)
    first = np.full(size, len(files.values))
    np.minimum.at(first, functions[is_known], files.codes[is_known])
    return Coded([*files.values, ""], first).items()


def _packed(numbers: Ints | Labels) -> tuple[int, str]:
    """Return the item size and the base64 of the narrowest JavaScript array that holds the numbers."""
    size = np.min_scalar_type(numbers.max(initial=0)).itemsize
    return size, b2a_base64(numbers.astype("<f8" if size == 8 else f"<u{size}").data, newline=False).decode()
