"""The flame graph page. The files beside this one are its parts; tree.js reads the data made here."""

from __future__ import annotations

import html
import json
import os
from binascii import b2a_base64
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from pyunwind.arrays import runs
from pyunwind.outputs.rows import REASON_FRAMES, Rows, distinct_rows, ranked, ranked_in_use
from pyunwind.outputs.text import printable
from pyunwind.rule import STOPS

if TYPE_CHECKING:
    from pyunwind.arrays import Ints
    from pyunwind.outputs.profile import Profile


def flamegraph_page(profile: Profile, title: str | None = None) -> str:
    """Return the whole page."""
    # Inside a script element, only "<" can start something that ends the element.
    data = json.dumps(_data(profile), separators=(",", ":")).replace("<", "\\u003c")
    return _part("page.html").format(
        title=html.escape(printable(title or "Flame graph")),
        style=_part("page.css"),
        script="\n".join(map(_part, ("tree.js", "chart.js", "page.js"))),
        data=data,
    )


def flamegraph_iframe(profile: Profile) -> str:
    """Return the page in a frame that shares neither names nor rights with the notebook around it."""
    return (
        '<iframe title="Flame graph" sandbox="allow-scripts" style="width: 100%; height: 560px; border: 0"'
        f' srcdoc="{html.escape(flamegraph_page(profile))}"></iframe>'
    )


def _part(name: str) -> str:
    with open(os.path.join(os.path.dirname(__file__), name), encoding="utf-8") as file:
        return file.read()


def _data(profile: Profile) -> dict[str, Any]:
    functions, function_ranks = ranked_in_use(
        profile.locations, profile.frames, attrgetter("name", "module", "kind", "inlined")
    )
    threads, thread_ranks = ranked_in_use(profile.threads, profile.thread)
    rows = distinct_rows(profile, thread_ranks[profile.thread] * len(STOPS) + profile.stop, function_ranks)
    modules, module_ranks = ranked([function.module for function in functions])
    shared = _shared_with_previous(rows)
    own = np.diff(rows.bounds) - shared
    return {
        "event": printable(profile.event),
        "unit": profile.unit,
        "names": [printable(function.name) for function in functions],
        "kinds": [function.kind for function in functions],
        "inlined": _packed(np.array([function.inlined for function in functions], np.uint8)),
        "modules": list(map(printable, modules)),
        "module": _packed(module_ranks),
        "sources": _sources(profile, function_ranks, len(functions)),
        "threads": [(printable(comm), pid, tid) for comm, pid, tid in threads],
        "reasons": REASON_FRAMES,
        "thread": _packed(rows.head // len(STOPS)),
        "stop": _packed(rows.head % len(STOPS)),
        "samples": _packed(rows.samples),
        "periods": _packed(rows.periods.clip(0)),
        "shared": _packed(shared),
        "own": _packed(own),
        "frames": _packed(rows.frames[runs(rows.bounds[:-1] + shared, own)]),
    }


def _sources(profile: Profile, function_ranks: Ints, size: int) -> list[str]:
    """Return a source file for each function; the first by name, where its code comes from several."""
    sources = [""] * size
    if any(location.file for location in profile.locations):
        used = np.flatnonzero(np.bincount(profile.frames))
        for index, rank in zip(used.tolist(), function_ranks[used].tolist(), strict=True):
            if file := profile.locations[index].file:
                sources[rank] = min(file, sources[rank] or file)
    return list(map(printable, sources))


def _shared_with_previous(rows: Rows) -> Ints:
    """Count the frames from the root that each row repeats from the one before: most, as they are sorted."""
    starts, lengths = rows.bounds[:-1], np.diff(rows.bounds)
    previous_lengths = np.diff(starts, prepend=0)
    above = rows.frames[runs(starts - previous_lengths, lengths)]
    differences = np.append(np.flatnonzero(rows.frames != above), len(above))
    first_difference = differences[np.searchsorted(differences, starts)] - starts
    shared: Ints = np.minimum(first_difference, np.minimum(lengths, previous_lengths))
    return shared


def _packed(numbers: Ints) -> tuple[int, str]:
    """Return the item size and the base64 of the narrowest JavaScript array that holds the numbers."""
    size = np.min_scalar_type(numbers.max(initial=0)).itemsize
    return size, b2a_base64(numbers.astype("<f8" if size == 8 else f"<u{size}").data, newline=False).decode()
