"""Samples and frames as NumPy columns, for data frames."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pyunwind.columnar.arrays import runs
from pyunwind.engine.sample_fields import FieldColumns
from pyunwind.rule import STOPS
from pyunwind.walk.node import HOWS

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from pyunwind.columnar.arrays import Ints, Objects
    from pyunwind.engine.naming import Names
    from pyunwind.perfdata.batch import Batch
    from pyunwind.perfdata.event import Event
    from pyunwind.walk.stacks import Stacks

_SAMPLE_FIELDS = ("pid", "tid", "comm", "time", "cpu", "event", "period")


class Columns(NamedTuple):
    """Two tables, each a dict of equally long arrays. Equal texts in a column are one shared string."""

    samples: dict[str, NDArray[Any]]
    """sample (its number), pid, tid, comm, time, cpu (-1 if not recorded), event, period, stop; and where
    they were recorded, data_address and a `fields.NAME` for each field of a tracepoint."""
    frames: dict[str, NDArray[Any]]
    """sample, depth (0 is the leaf), address, module, name, inlined, kind, method, backend, and if asked
    for, file and line. What is unknown is "" or 0."""


def gather(
    unwound: Iterable[tuple[Batch, Stacks]], names: Names, events: list[Event], *, lines: bool
) -> Columns:
    """Join the batches' columns, and turn their numbers into text."""
    fields = (*_SAMPLE_FIELDS, "stop", "length", "scope", "address", "how")
    parts: dict[str, list[Ints]] = {field: [np.zeros(0, np.int64)] for field in fields}
    comms: list[str] = []
    recorded_fields = FieldColumns(events)
    for batch, stacks in unwound:
        expanded = names.expand(stacks.sites, stacks.bounds)
        columns = vars(batch) | {
            "comm": batch.comm + len(comms),
            "stop": stacks.stop,
            "length": np.diff(expanded.bounds),
            "scope": expanded.scopes,
            "address": expanded.spread(stacks.addresses).view(np.int64),
            "how": expanded.spread(stacks.hows),
        }
        comms += batch.comms
        recorded_fields.add(batch)
        for field in fields:
            parts[field].append(columns[field])
    whole = {field: np.concatenate(parts.pop(field)) for field in fields}

    lengths, scope = whole["length"], whole["scope"]
    samples: dict[str, NDArray[Any]] = {"sample": np.arange(len(lengths))}
    samples |= {field: whole[field] for field in _SAMPLE_FIELDS}
    samples["comm"] = _texts(comms, whole["comm"])
    samples["event"] = _texts([event.name for event in events], whole["event"])
    samples["stop"] = _texts(STOPS, whole["stop"])
    samples |= recorded_fields.joined()

    scopes = np.arange(names.first_scope[-1])
    site, inlined, function = names.describe(scopes)
    modules, module = names.sites.modules, names.sites.module.take(site).take(scope)
    frames: dict[str, NDArray[Any]] = {
        "sample": np.repeat(samples["sample"], lengths),
        "depth": runs(np.zeros_like(lengths), lengths),
        "address": whole["address"].view(np.uint64),
        "module": _texts([one.path for one in modules], module),
        "name": _texts(names.functions, function.take(scope)),
        "inlined": inlined.take(scope),
        "kind": _texts([one.kind for one in modules], module),
        "method": _texts([method for method, _ in HOWS], whole["how"]),
        "backend": _texts([backend for _, backend in HOWS], whole["how"]),
    }
    if lines:
        file, line = names.lines(scopes)
        frames["file"], frames["line"] = _texts(names.files, file.take(scope)), line.take(scope)
    return Columns(samples, frames)


def _texts(values: Sequence[Any], indices: Ints) -> Objects:
    return np.array([str(value or "") for value in values], object).take(indices)
