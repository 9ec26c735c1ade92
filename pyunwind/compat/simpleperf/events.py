"""Events and the fields of tracepoints, as simpleperf describes them."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from pyunwind.columnar.strings import c_string
from pyunwind.compat.simpleperf.structs import EventStruct, TracingDataFormatStruct, TracingFieldFormatStruct

if TYPE_CHECKING:
    from pyunwind.perfdata.event import Event
    from pyunwind.perfdata.tracepoints import TraceField, Tracepoint

_SPELLINGS = {"cycles": "cpu-cycles", "branches": "branch-instructions"}


def event_struct(event: Event) -> EventStruct:
    name, colon, modifiers = event.name.partition(":")
    fields = tuple(map(_field_format, event.tracepoint.fields if event.tracepoint else ()))
    size = max((field.offset + field.elem_size * field.elem_count for field in fields), default=0)
    layout = TracingDataFormatStruct(size, len(fields), fields)
    return EventStruct(_SPELLINGS.get(name, name) + colon + modifiers, layout)


def _field_format(field: TraceField) -> TracingFieldFormatStruct:
    length = re.search(r"\[([1-9]\d{0,8})\]$", field.declaration)
    count, is_dynamic = int(length[1]) if length else 1, "_loc " in field.declaration
    return TracingFieldFormatStruct(
        field.name, field.offset, field.size // count, count, int(field.signed), int(is_dynamic)
    )


def tracing_data(tracepoint: Tracepoint, layout: TracingDataFormatStruct, raw: bytes) -> dict[str, Any]:
    """An array of bytes is text, as is any of variable length. One of wider numbers is a tuple."""
    values: dict[str, Any] = tracepoint.decode(raw)
    for name, _, size, count, is_signed, is_dynamic in layout.fields:
        if not isinstance(data := values[name], bytes):
            continue
        if is_dynamic or size == 1:
            values[name] = c_string(data)
        elif size in (2, 4, 8):
            words = (data[at : at + size] for at in range(0, len(data), size))
            numbers = [int.from_bytes(word, tracepoint.byte_order, signed=bool(is_signed)) for word in words]
            values[name] = numbers[0] if count == len(numbers) == 1 else tuple(numbers)
    return values
