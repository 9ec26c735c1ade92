"""An event's perf_event_attr as perf's header prints it. The names are those of linux/perf_event.h."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import TYPE_CHECKING

from pyunwind.columnar.byte_order import STRUCT_ORDER
from pyunwind.perfdata.constants import ReadFormat, SampleType
from pyunwind.perfdata.event import CACHE, HARDWARE, SOFTWARE, TRACEPOINT

if TYPE_CHECKING:
    from pyunwind.perfdata.event import Event

_TYPES = "HARDWARE SOFTWARE TRACEPOINT HW_CACHE RAW BREAKPOINT"
_CONFIGS = {
    HARDWARE: "CPU_CYCLES INSTRUCTIONS CACHE_REFERENCES CACHE_MISSES BRANCH_INSTRUCTIONS BRANCH_MISSES "
    "BUS_CYCLES STALLED_CYCLES_FRONTEND STALLED_CYCLES_BACKEND REF_CPU_CYCLES",
    SOFTWARE: "CPU_CLOCK TASK_CLOCK PAGE_FAULTS CONTEXT_SWITCHES CPU_MIGRATIONS PAGE_FAULTS_MIN "
    "PAGE_FAULTS_MAJ ALIGNMENT_FAULTS EMULATION_FAULTS DUMMY BPF_OUTPUT CGROUP_SWITCHES",
}
_FLAGS = (
    "disabled inherit pinned exclusive exclude_user exclude_kernel exclude_hv exclude_idle mmap comm freq "
    "inherit_stat enable_on_exec task watermark precise_ip precise_ip mmap_data sample_id_all exclude_host "
    "exclude_guest exclude_callchain_kernel exclude_callchain_user mmap2 comm_exec use_clockid "
    "context_switch write_backward namespaces ksymbol bpf_event aux_output cgroup text_poke build_id "
    "inherit_thread remove_on_exec sigtrap defer_callchain defer_output"
)
_BRANCHES = (
    "USER KERNEL HV ANY ANY_CALL ANY_RETURN IND_CALL ABORT_TX IN_TX NO_TX COND CALL_STACK IND_JUMP CALL "
    "NO_FLAGS NO_CYCLES TYPE_SAVE HW_INDEX PRIV_SAVE COUNTERS"
)
_LATER_FIELDS = (
    ("{ wakeup_events, wakeup_watermark }", 48, "I", str),
    ("bp_type", 52, "I", str),
    ("{ bp_addr, config1 }", 56, "Q", hex),
    ("{ bp_len, config2 }", 64, "Q", hex),
    ("branch_sample_type", 72, "Q", lambda value: _bits(value, _BRANCHES.split())),
    ("sample_regs_user", 80, "Q", hex),
    ("sample_stack_user", 88, "I", str),
    ("clockid", 92, "i", str),
    ("sample_regs_intr", 96, "Q", hex),
    ("aux_watermark", 104, "I", str),
    ("sample_max_stack", 108, "H", str),
    ("aux_sample_size", 112, "I", str),
    ("sig_data", 120, "Q", str),
)
"""Each with its offsetof."""


def _bits(value: int, names: list[str]) -> str:
    return "|".join(name for bit, name in enumerate(names) if (value >> bit) & 1)


def _config(event: Event) -> str:
    names, number = _CONFIGS.get(event.type, "").split(), hex(event.config) if event.config else "0"
    if event.config < len(names):
        return f"{number} (PERF_COUNT_{'HW' if event.type == HARDWARE else 'SW'}_{names[event.config]})"
    return f"{number} ({event.name})" if event.type in (TRACEPOINT, CACHE) else number


def _fields(event: Event) -> Iterator[tuple[str, object]]:
    types = _TYPES.split()
    yield "type", f"{event.type} (PERF_TYPE_{types[event.type]})" if event.type < len(types) else event.type
    yield "size", len(event.attr)
    yield "config", _config(event)
    yield "{ sample_period, sample_freq }", event.field("sample_period")
    sampled = sorted((bit, name) for name, bit in vars(SampleType).items() if name.isupper())
    yield "sample_type", "|".join(name for bit, name in sampled if event.sample_type & bit)
    read = (name.replace("TIME", "TOTAL_TIME") for name in vars(ReadFormat) if name.isupper())
    yield "read_format", _bits(event.read_format, list(read))
    flags: dict[str, int] = {}
    for position, name in enumerate(_FLAGS.split()):
        # precise_ip has two bits, which big-endian compilers lay out high one first.
        is_high = name == "precise_ip" and (name in flags) == (event.byte_order == "little")
        flags[name] = flags.get(name, 0) + (event.has(position) << is_high)
    yield from flags.items()
    for name, offset, code, show in _LATER_FIELDS:
        if offset + struct.calcsize(code) <= len(event.attr):
            [value] = struct.unpack_from(STRUCT_ORDER[event.byte_order] + code, event.attr, offset)
            yield name, value and show(value)


def event_line(event: Event) -> str:
    ids = f", id = {{ {', '.join(map(str, event.ids))} }}" * bool(event.ids)
    fields = "".join(f", {name} = {value}" for name, value in _fields(event) if value)
    return f"event : name = {event.name}, {ids}{fields}"
