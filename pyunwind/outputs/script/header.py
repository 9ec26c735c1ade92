"""The text of `perf script --header`. perf's perf.data-file-format.txt has the layout of each feature."""

from __future__ import annotations

import struct
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import groupby
from typing import TYPE_CHECKING, Any

from pyunwind.columnar.strings import c_string
from pyunwind.outputs.script.attributes import event_line
from pyunwind.outputs.text import printable
from pyunwind.perfdata.constants import PIPE_HEADER_SIZE

if TYPE_CHECKING:
    from pyunwind.perfdata.header import Header

FEATURES = (
    "RESERVED", "TRACING_DATA", "BUILD_ID", "HOSTNAME", "OSRELEASE", "VERSION", "ARCH", "NRCPUS", "CPUDESC",
    "CPUID", "TOTAL_MEM", "CMDLINE", "EVENT_DESC", "CPU_TOPOLOGY", "NUMA_TOPOLOGY", "BRANCH_STACK",
    "PMU_MAPPINGS", "GROUP_DESC", "AUXTRACE", "STAT", "CACHE", "SAMPLE_TIME", "MEM_TOPOLOGY", "CLOCKID",
    "DIR_FORMAT", "BPF_PROG_INFO", "BPF_BTF", "COMPRESSED", "CPU_PMU_CAPS", "CLOCK_DATA", "HYBRID_TOPOLOGY",
    "PMU_CAPS", "CPU_DOMAIN_INFO", "E_MACHINE", "CLN_SIZE",
)  # fmt: skip
_LONG = ("CPU_TOPOLOGY", "NUMA_TOPOLOGY", "CACHE", "MEM_TOPOLOGY", "HYBRID_TOPOLOGY", "CPU_DOMAIN_INFO")
_TEXTS = {"HOSTNAME": "hostname", "OSRELEASE": "os release", "VERSION": "perf version", "ARCH": "arch"}
_TEXTS |= {"CPUDESC": "cpudesc", "CPUID": "cpuid"}
_REMARKS = {
    "BRANCH_STACK": "contains samples with branch stack",
    "AUXTRACE": "contains AUX area data (e.g. instruction trace)",
    "STAT": "contains stat data",
}
_CLOCKS = {0: "realtime", 1: "monotonic", 4: "monotonic_raw", 7: "boottime", 11: "tai"}
Lines = Iterator[str]


class _Section:
    """Reading past the end raises struct.error."""

    def __init__(self, header: Header, name: str) -> None:
        self.header, self._data, self._at = header, header.features.get(FEATURES.index(name), b""), 0

    @property
    def is_read(self) -> bool:
        return self._at >= len(self._data)

    def take(self, codes: str) -> tuple[Any, ...]:
        values = struct.unpack_from(self.header.order + codes, self._data, self._at)
        self._at += struct.calcsize(self.header.order + codes)
        return values

    def number(self, code: str = "I") -> int:
        return int(self.take(code)[0])

    def text(self) -> str:
        return c_string(self.take(f"{self.number()}s")[0])

    def texts(self) -> list[str]:
        return [self.text() for _ in range(self.number())]


def _cpu_counts(section: _Section) -> Lines:
    available, online = section.take("II")
    yield from (f"nrcpus online : {online}", f"nrcpus avail : {available}")


def _cpu_topology(section: _Section) -> Lines:
    sockets, threads = section.texts(), section.texts()
    count = 0 if section.is_read else _Section(section.header, "NRCPUS").number()
    places = [section.take("ii") for _ in range(count)]
    dies = [] if section.is_read else section.texts()
    for title, lists in (("sockets", sockets), ("dies   ", dies), ("threads", threads)):
        yield from (f"sibling {title} : {cpus}" for cpus in lists)
    for cpu, (core, socket) in enumerate(places):
        die = f" Die ID {section.number('i')}," if dies else ""
        yield f"CPU {cpu}: Core ID {core},{die} Socket ID {socket}"
    if not places:
        yield "Core ID and Socket ID information is not available"


def _numa_topology(section: _Section) -> Lines:
    for _ in range(section.number()):
        node, total, free = section.take("IQQ")
        yield f"node{node} meminfo  : total = {total} kB, free = {free} kB"
        yield f"node{node} cpu list : {section.text()}"


def _pmu_mappings(section: _Section) -> Lines:
    pairs = [(section.number(), section.text()) for _ in range(section.number())]
    yield "pmu mappings: " + (", ".join(f"{name} = {kind}" for kind, name in pairs) or "not available")


def _groups(section: _Section) -> Lines:
    for _ in range(section.number()):
        name, (leader, count) = section.text(), section.take("II")
        members = ",".join(event.name for event in section.header.events[leader : leader + count])
        if count > 1:
            yield f"group: {'' if name == '{anon_group}' else name}{{{members}}}"


def _caches(section: _Section) -> Lines:
    yield "CPU cache info:"
    for _ in range(section.take("II")[1]):
        level = section.take("4I")[0]
        yield f" L{level} {section.text():15} {section.text():>8} [{section.text()}]"


def _seconds(nanoseconds: int) -> str:
    return f"{nanoseconds // 10**9}.{nanoseconds % 10**9 // 1000:06}"


def _sample_times(section: _Section) -> Lines:
    first, last = section.take("QQ")
    yield from (f"time of first sample : {_seconds(first)}", f"time of last sample : {_seconds(last)}")
    yield f"sample duration : {(last - first) / 1e6:10.3f} ms"


def _memory_nodes(section: _Section) -> Lines:
    _, block, count = section.take("3Q")
    yield f"memory nodes (nr {count}, block size {block:#x}):"
    for _ in range(count):
        node, _, bits = section.take("3Q")
        words = section.take(f"{-(-bits // 64)}Q")
        used = [64 * at + bit for at, word in enumerate(words) for bit in range(64) if (word >> bit) & 1]
        runs = ([number for _, number in run] for _, run in groupby(enumerate(used), lambda p: p[1] - p[0]))
        spans = ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
        size, unit = block * len(used), 0
        while size > 1024 and unit < 3:
            size, unit = size // 1024, unit + 1
        yield f" {node:3} [{size}{'BKMG'[unit]}]: {spans}"


def _compression(section: _Section) -> Lines:
    _, kind, level, ratio = section.take("4I")
    yield f"compressed : {'Zstd' if kind == 1 else 'Unknown'}, level = {level}, ratio = {ratio}"


def _capabilities(section: _Section, name: str | None = "cpu") -> Lines:
    pairs = ", ".join(f"{section.text()}={section.text()}" for _ in range(section.number()))
    yield f"{name or section.text()} pmu capabilities: {pairs or 'not available'}"


def _clock(section: _Section) -> Lines:
    _, number, wall, own = section.take("IIQQ")
    name, date = _CLOCKS.get(number, "(not found)"), time.strftime("%F %T", time.localtime(wall // 10**9))
    yield f"clockid: {name} ({number})"
    yield (
        f"reference time: {date}.{wall % 10**9 // 1000:06} = {_seconds(wall)} (TOD)"
        f" = {own // 10**9}.{own % 10**9:09} ({name})"
    )


def _hybrid_cpus(section: _Section) -> Lines:
    yield "hybrid cpu system:"
    yield from (f"{section.text()} cpu list : {section.text()}" for _ in range(section.number()))


_PRINTERS: dict[str, Callable[[_Section], Iterator[str] | list[str]]] = {
    "NRCPUS": _cpu_counts,
    "TOTAL_MEM": lambda section: [f"total memory : {section.number('Q')} kB"],
    "CMDLINE": lambda section: ["cmdline : " + "".join(w.replace("'", "\\'") + " " for w in section.texts())],
    "EVENT_DESC": lambda section: map(event_line, section.header.events),
    "CPU_TOPOLOGY": _cpu_topology,
    "NUMA_TOPOLOGY": _numa_topology,
    "PMU_MAPPINGS": _pmu_mappings,
    "GROUP_DESC": _groups,
    "CACHE": _caches,
    "SAMPLE_TIME": _sample_times,
    "MEM_TOPOLOGY": _memory_nodes,
    "CLOCKID": lambda section: [f"clockid frequency: {section.number('Q') * 1000} MHz"],
    "DIR_FORMAT": lambda section: [f"directory data version : {section.number('Q')}"],
    "BPF_PROG_INFO": lambda section: ["bpf_prog_info empty"] * (not section.number()),
    "BPF_BTF": lambda section: ["btf info empty"] * (not section.number()),
    "COMPRESSED": _compression,
    "CPU_PMU_CAPS": _capabilities,
    "CLOCK_DATA": _clock,
    "HYBRID_TOPOLOGY": _hybrid_cpus,
    "PMU_CAPS": lambda section: (
        line for _ in range(section.number()) for line in _capabilities(section, None)
    ),
    "E_MACHINE": lambda section: [f"e_machine : {section.number()}", f"  e_flags : {section.number()}"],
    "CLN_SIZE": lambda section: [f"cacheline size: {section.number()}"],
}


def _feature_lines(header: Header, *, long: bool) -> Lines:
    for name in (name for number, name in enumerate(FEATURES) if number in header.features):
        with suppress(struct.error, OverflowError, OSError, ValueError):  # Damage ends a feature early.
            if name in _LONG and not long:
                yield f"{name} info available, use -I to display"
            elif name in _TEXTS:
                yield f"{_TEXTS[name]} : {_Section(header, name).text()}"
            elif name in _REMARKS:
                yield _REMARKS[name]
            elif name in _PRINTERS:
                yield from _PRINTERS[name](_Section(header, name))


def header_text(header: Header, written: float, *, long: bool) -> str:
    """`written` is when the file was."""
    is_file, rule = header.data_start > PIPE_HEADER_SIZE, "========"
    start, end = (header.data_start, header.data_end) if is_file else (0, 0)
    lines = [rule, f"captured on    : {time.ctime(written)}", "header version : 1"]
    lines += f"data offset    : {start}", f"data size      : {end - start}", f"feat offset    : {end}"
    features = list(_feature_lines(header, long=long))
    if is_file:
        missing = (name for number, name in enumerate(FEATURES) if number and number not in header.announced)
        lines += *features, "missing features: " + "".join(f"{name} " for name in missing), rule, ""
    else:  # In a pipe, the features are records that follow the header.
        lines += rule, "", *features
    return "".join(f"# {printable(line)}\n" if line else "#\n" for line in lines)
