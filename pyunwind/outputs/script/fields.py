"""Which fields `script` prints for an event."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pyunwind.errors import Error
from pyunwind.perfdata.constants import SampleType
from pyunwind.perfdata.event import TRACEPOINT

if TYPE_CHECKING:
    from pyunwind.perfdata.event import Event

DEFAULT_FIELDS = frozenset({"comm", "tid", "cpu", "time", "period", "event", "ip", "sym", "symoff", "dso"})
FIELDS = DEFAULT_FIELDS | {
    "pid",
    "addr",
    "dsoff",
    "srcline",
    "trace",
    "misc",
    "uregs",
    "srccode",
    "stop",
    "method",
}
_SAMPLED = {
    "pid": SampleType.TID,
    "tid": SampleType.TID,
    "time": SampleType.TIME,
    "cpu": SampleType.CPU,
    "uregs": SampleType.REGS_USER,
}
_EVENT_TYPES = {"hw": (0, 3), "sw": (1,), "trace": (TRACEPOINT,), "raw": (4,), "break": (5,)}


def choose_fields(event: Event, requests: list[str], *, call_graph: bool) -> frozenset[str]:
    """Apply perf's -F arguments: `a,b` replaces the fields, `+a,-b` changes them, `sw:a` is for one type."""
    fields = DEFAULT_FIELDS if event.type != TRACEPOINT else (DEFAULT_FIELDS - {"period"}) | {"trace"}
    if event.type == TRACEPOINT and not (event.has_stacks and call_graph):
        fields -= {"ip", "sym", "symoff", "dso"}
    for request in requests:
        kind, _, names = request.rpartition(":")
        words = [word.strip() for word in names.split(",") if word.strip()]
        if kind and kind not in _EVENT_TYPES:
            raise Error(f"unknown event type {kind!r} in -F; choose from {', '.join(_EVENT_TYPES)}")
        if unknown := [word for word in words if word.lstrip("+-") not in FIELDS]:
            raise Error(f"cannot print the field {unknown[0]!r}; choose from {', '.join(sorted(FIELDS))}")
        changes = [word for word in words if word[0] in "+-"]
        if changes and len(changes) < len(words):
            raise Error("-F takes either a list of fields, or changes with + and -, not both")
        if kind and event.type not in _EVENT_TYPES[kind]:
            continue
        if changes:
            fields |= {word[1:] for word in words if word[0] == "+"}
            fields -= {word[1:] for word in words if word[0] == "-"}
        else:
            fields = frozenset(words)
    return frozenset(field for field in fields if event.sample_type & _SAMPLED.get(field, -1))
