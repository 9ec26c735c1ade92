"""What a ReportLib hands out. These have the names and fields of simpleperf's ctypes structures."""

from __future__ import annotations

from typing import NamedTuple


class SampleStruct(NamedTuple):
    ip: int
    pid: int
    tid: int
    thread_comm: str
    time: int
    in_kernel: bool
    cpu: int
    period: int


class TracingFieldFormatStruct(NamedTuple):
    name: str
    offset: int
    elem_size: int
    elem_count: int
    is_signed: int
    is_dynamic: int


class TracingDataFormatStruct(NamedTuple):
    size: int = 0
    field_count: int = 0
    fields: tuple[TracingFieldFormatStruct, ...] = ()


class EventStruct(NamedTuple):
    name: str
    tracing_data_format: TracingDataFormatStruct


class MappingStruct(NamedTuple):
    start: int
    end: int
    pgoff: int


class MappingPointer(NamedTuple):
    """As with a ctypes pointer, `[0]` and `.contents` both give the mapping."""

    contents: MappingStruct


class SymbolStruct(NamedTuple):
    dso_name: str
    vaddr_in_file: int
    symbol_name: str
    symbol_addr: int
    symbol_len: int
    mapping: MappingPointer


class CallChainEntryStructure(NamedTuple):
    ip: int
    symbol: SymbolStruct


class CallChainStructure(NamedTuple):
    """The callers of the sampled function, innermost first."""

    nr: int
    entries: list[CallChainEntryStructure]


class EventCounterStructure(NamedTuple):
    name: str
    id: int
    count: int  # type: ignore[assignment]  # It hides tuple.count.


class EventCountersViewStructure(NamedTuple):
    nr: int
    event_counter: list[EventCounterStructure]
