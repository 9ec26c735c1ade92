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
from pyunwind.rule import STOPS

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Ints
    from pyunwind.columnar.ranking import Labels
    from pyunwind.profiles.weighted import WeightedStacks


def flamegraph_page(
    profile: WeightedStacks, title: str | None = None, base: WeightedStacks | None = None
) -> str:
    """Return the whole page."""
    # Inside a script element, only "<" can start something that ends the element.
    data = json.dumps(_data(profile), separators=(",", ":")).replace("<", "\\u003c")
    return _part("page.html").format(
        title=html.escape(printable(title or "Flame graph")),
        style=_part("page.css"),
        script="\n".join(map(_part, ("tree.js", "chart.js", "page.js"))),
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


def _data(profile: WeightedStacks) -> dict[str, Any]:
    locations = profile.locations
    names, inlined = locations.names.ranked(), locations.inlined
    paths = locations.scope_modules.map(lambda module: module.path).ranked()
    kinds = locations.scope_modules.map(lambda module: module.kind).ranked()
    functions, ranks = rank_columns(names.codes, paths.codes, kinds.codes, inlined)
    threads, rows = profile.by_thread()
    tree = rows.relabelled(ranks, locations.bounds).tree()
    return {
        "event": printable(profile.event),
        "unit": profile.unit,
        "names": all_printable(names.take(functions).items()),
        "kinds": kinds.take(functions).items(),
        "inlined": _packed(inlined.take(functions).view(np.uint8)),
        "modules": all_printable(paths.values),
        "module": _packed(paths.codes.take(functions)),
        "sources": all_printable(_sources(locations.files.ranked(), ranks, len(functions))),
        "threads": [(printable(comm), pid, tid) for comm, pid, tid in threads],
        "reasons": REASON_FRAMES,
        "thread": _packed(tree.heads // len(STOPS)),
        "stop": _packed(tree.heads % len(STOPS)),
        "samples": _packed(tree.samples),
        "periods": _packed(tree.periods.clip(0)),
        "shared": _packed(tree.shared),
        "own": _packed(tree.lengths - tree.shared),
        "frames": _packed(tree.own_frames()),
    }


def _sources(files: Coded[str], functions: Ints, size: int) -> list[str]:
    """Return a source file for each function; the first by name, where its code comes from several."""
    is_known = np.array(list(map(bool, files.values)), np.bool_).take(files.codes)
    first = np.full(size, len(files.values))
    np.minimum.at(first, functions[is_known], files.codes[is_known])
    return Coded([*files.values, ""], first).items()


def _packed(numbers: Ints | Labels) -> tuple[int, str]:
    """Return the item size and the base64 of the narrowest JavaScript array that holds the numbers."""
    size = np.min_scalar_type(numbers.max(initial=0)).itemsize
    return size, b2a_base64(numbers.astype("<f8" if size == 8 else f"<u{size}").data, newline=False).decode()
