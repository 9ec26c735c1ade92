"""A recorded event: its perf_event_attr, and the name that perf gives it."""

from __future__ import annotations

import re
import struct
from typing import TYPE_CHECKING

from pyunwind.columnar.byte_order import STRUCT_ORDER, ByteOrder
from pyunwind.perfdata.constants import Flag, SampleType

if TYPE_CHECKING:
    from pyunwind.perfdata.tracepoints import Tracepoint

MIN_ATTR_SIZE = 64
ATTR_FIELDS = {
    "type": (0, "I"),
    "config": (8, "Q"),
    "sample_period": (16, "q"),
    "sample_type": (24, "Q"),
    "read_format": (32, "Q"),
    "flags": (40, "Q"),
    "bp_type": (52, "I"),
    "bp_addr": (56, "Q"),
    "branch_sample_type": (72, "Q"),
    "sample_regs_user": (80, "Q"),
    "sample_stack_user": (88, "I"),
    "clockid": (92, "i"),
    "sample_regs_intr": (96, "Q"),
}
"""The offset and struct code of each field that we use."""

HARDWARE, SOFTWARE, TRACEPOINT, CACHE, RAW, BREAKPOINT = range(6)
CPU_CLOCK, TASK_CLOCK, BPF_OUTPUT = 0, 1, 10
"""Of enum perf_sw_ids."""
_ON_ONE_KIND_OF_CORE = r"(?:cpu|armv\d|apple)_\w+/(?=[^/])(?:([^/=,]+)(?:,|(?=/)))?([^/]*)/(\w*)"
"""PMU/name,terms/modifiers, where either the name or the terms may be missing."""
_COUNTERS = {
    HARDWARE: "cycles instructions cache-references cache-misses branches branch-misses bus-cycles"
    " stalled-cycles-frontend stalled-cycles-backend ref-cycles",
    SOFTWARE: "cpu-clock task-clock page-faults context-switches cpu-migrations minor-faults major-faults"
    " alignment-faults emulation-faults dummy bpf-output cgroup-switches",
}
_CACHES = ("L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node")
_CACHE_OPERATIONS = (
    ("loads", "load-misses"),
    ("stores", "store-misses"),
    ("prefetches", "prefetch-misses"),
)


def family_of(event_name: str) -> str:
    """Return the name without the kind of core. On a hybrid CPU, perf records one event per kind."""
    match = re.fullmatch(_ON_ONE_KIND_OF_CORE, event_name)
    if not match:
        return event_name
    name, terms, modifiers = match.groups()
    if terms:
        return f"{name or 'cpu'}/{terms}/{modifiers}"
    return f"{name}:{modifiers}" if modifiers else name


class Event:
    """Something that was sampled, such as `cycles` or a tracepoint."""

    def __init__(self, attr: bytes, ids: list[int], byte_order: ByteOrder) -> None:
        self.attr = attr
        """As recorded, in the recording's byte order."""
        self.ids = ids
        """What its records are marked with: there is one id per CPU or thread."""
        self.byte_order = byte_order
        self.type = self.field("type")
        self.config = self.field("config")
        self.sample_type = self.field("sample_type")
        self.read_format = self.field("read_format")
        self.branch_sample_type = self.field("branch_sample_type")
        # perf leaves these set in events whose samples it gives no such field, as with --off-cpu.
        self.registers_mask = self.field("sample_regs_user") if self.sample_type & SampleType.REGS_USER else 0
        self.stack_request = (
            self.field("sample_stack_user") if self.sample_type & SampleType.STACK_USER else 0
        )
        self.interrupt_registers_mask = self.field("sample_regs_intr")
        self.name = self._counter_name() + self._modifiers()
        """The header replaces this with the name that the user gave, where it has one."""
        self.tracepoint: Tracepoint | None = None
        """The format of its samples' raw field."""

    @property
    def family(self) -> str:
        return family_of(self.name)

    @property
    def unit(self) -> str:
        """Of a sample's period."""
        is_clock = self.type == SOFTWARE and self.config in (CPU_CLOCK, TASK_CLOCK)
        return "nanoseconds" if is_clock or self.is_off_cpu else "count"

    @property
    def is_off_cpu(self) -> bool:
        """Whether `perf record --off-cpu` made it. Its period is the time that a thread waited."""
        return self.type == SOFTWARE and self.config == BPF_OUTPUT and self.name == "offcpu-time"

    @property
    def has_stacks(self) -> bool:
        return bool(self.sample_type & (SampleType.CALLCHAIN | SampleType.STACK_USER)) or self.is_off_cpu

    def field(self, name: str) -> int:
        """Return one of `ATTR_FIELDS`; zero if the attr is from before its time."""
        offset, code = ATTR_FIELDS[name]
        if offset + struct.calcsize(code) > len(self.attr):
            return 0
        return int(struct.unpack_from(STRUCT_ORDER[self.byte_order] + code, self.attr, offset)[0])

    def attr_with(self, **values: int) -> bytes:
        """Return the attr with some of `ATTR_FIELDS` changed."""
        attr = bytearray(self.attr)
        for name, value in values.items():
            offset, code = ATTR_FIELDS[name]
            attr[offset : offset + struct.calcsize(code)] = struct.pack(
                STRUCT_ORDER[self.byte_order] + code, value
            )
        return bytes(attr[: len(self.attr)])

    def flag_mask(self, position: int) -> int:
        """Return a `Flag`'s bit in the word of flags: big-endian compilers fill bit fields from the top."""
        return 1 << (position if self.byte_order == "little" else 63 - position)

    def has(self, position: int) -> bool:
        """Tell whether a `Flag` is set."""
        return bool(self.field("flags") & self.flag_mask(position))

    def _counter_name(self) -> str:
        config = self.config & 0xFFFFFFFF  # Above that, hybrid machines name the PMU.
        if self.type in _COUNTERS and config < len(names := _COUNTERS[self.type].split()):
            return names[config]
        cache, operation, missed = config & 0xFF, (config >> 8) & 0xFF, config >> 16
        if self.type == CACHE and cache < len(_CACHES) and operation < 3 and missed < 2:
            return f"{_CACHES[cache]}-{_CACHE_OPERATIONS[operation][missed]}"
        if self.type == RAW:
            return f"raw {self.config:#x}"
        if self.type == BREAKPOINT:
            access = "".join(letter for bit, letter in enumerate("rwx") if (self.field("bp_type") >> bit) & 1)
            return f"mem:{self.field('bp_addr'):#x}:{access}"
        return "unknown tracepoint" if self.type == TRACEPOINT else f"unknown attr type: {self.type}"

    def _modifiers(self) -> str:
        exclusions = {"k": Flag.EXCLUDE_KERNEL, "u": Flag.EXCLUDE_USER, "h": Flag.EXCLUDE_HV}
        levels = "".join(letter for letter, flag in exclusions.items() if not self.has(flag))
        low, high = self.has(Flag.PRECISE_LOW), self.has(Flag.PRECISE_HIGH)
        precision = low + 2 * high if self.byte_order == "little" else 2 * low + high
        letters = ("" if levels == "kuh" else levels) + "p" * precision
        # perf's "H" is left out: whether guests are excluded by default depends on its version.
        letters += "G" * self.has(Flag.EXCLUDE_HOST)
        return f":{letters}" if letters and self.type != TRACEPOINT else ""
