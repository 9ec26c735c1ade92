"""simpleperf's ReportLib: set it up, then pull one sample after the other."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from pyunwind.compat.simpleperf.entries import Call, CallMaker
from pyunwind.compat.simpleperf.events import event_struct, tracing_data
from pyunwind.compat.simpleperf.filters import SampleFilter
from pyunwind.compat.simpleperf.java import Bytecode, with_source_names, without_art_frames
from pyunwind.compat.simpleperf.proguard import Renamings
from pyunwind.compat.simpleperf.samples import Pending, off_cpu_modes, samples_of
from pyunwind.compat.simpleperf.structs import (
    CallChainEntryStructure,
    CallChainStructure,
    EventCounterStructure,
    EventCountersViewStructure,
    EventStruct,
    SampleStruct,
    SymbolStruct,
)
from pyunwind.errors import Error
from pyunwind.recording import Recording, passes_of

if TYPE_CHECKING:
    from pyunwind.engine.passes import Passes

    StrPath = str | os.PathLike[str]

BUILD_ID_DIGITS = 40
"""simpleperf pads shorter ids with zeros."""


class ReportError(Error, RuntimeError):
    """Scripts expect a RuntimeError of a call that fails."""


@contextmanager
def _reported(*mistakes: type[Exception]) -> Iterator[None]:
    expected: tuple[type[Exception], ...] = (Error, *mistakes)
    try:
        yield
    except expected as error:
        raise ReportError(str(error)) from error


class _Current(NamedTuple):
    sample: SampleStruct
    pending: Pending
    chain: list[CallChainEntryStructure]


class ReportLib:
    """`options` are those of `pyunwind.open`. No native library is needed, so its path is ignored."""

    def __init__(self, native_lib_path: str | None = None, **options: Any) -> None:
        # Scripts that want inlined functions add them by `vaddr_in_file`.
        self._options: dict[str, Any] = {"source": "perf.data", "inline": False, **options}
        self._recording: Recording | None = None
        self._samples: Iterator[_Current] | None = None
        self._current: _Current | None = None
        self._events: list[EventStruct] = []
        self._is_closed = self._shows_ips = self._shows_art_frames = False
        self._merges_java_methods = True
        self._off_cpu_mode: str | None = None
        self._filter, self._renamings = SampleFilter(), Renamings()
        self._removed_methods: list[re.Pattern[str]] = []
        self._thread_groups: list[re.Pattern[str]] = []
        self._first_threads: dict[str, SampleStruct] = {}

    def Close(self) -> None:
        self._is_closed = True
        if self._recording:
            self._recording.close()

    def SetRecordFile(self, record_file: StrPath) -> None:
        self._set("source", record_file)
        _ = self._passes

    def SetSymfs(self, symfs_dir: StrPath) -> None:
        if not os.path.exists(symfs_dir):
            raise ReportError(f"symfs {os.fspath(symfs_dir)}: no such folder")
        self._set("symfs", symfs_dir)

    def SetKallsymsFile(self, kallsym_file: StrPath) -> None:
        if not os.path.exists(kallsym_file):
            raise ReportError(f"kallsyms {os.fspath(kallsym_file)}: no such file")
        self._set("kallsyms", kallsym_file)

    def SetLogSeverity(self, log_level: str = "info") -> None:
        """There is no log. Problems are `RecordingWarning`s, which `warnings` can filter."""

    def SetReportOptions(self, options: Any) -> None:
        """Takes the `ReportLibOptions` of simpleperf_utils, which has gained fields over the years."""
        for path in getattr(options, "proguard_mapping_files", None) or ():
            self.AddProguardMappingFile(path)
        for pattern in getattr(options, "remove_method", None) or ():
            self.RemoveMethod(pattern)
        self._shows_art_frames |= bool(getattr(options, "show_art_frames", False))
        if mode := getattr(options, "trace_offcpu", None):
            self.SetTraceOffCpuMode(mode)
        self.SetSampleFilter(getattr(options, "sample_filters", None) or ())
        self.AggregateThreads(getattr(options, "aggregate_threads", None) or ())

    def ShowIpForUnknownSymbol(self) -> None:
        self._shows_ips = True

    def ShowArtFrames(self, show: bool = True) -> None:
        self._shows_art_frames = show

    def MergeJavaMethods(self, merge: bool = True) -> None:
        self._merges_java_methods = merge

    def RemoveMethod(self, method_name_regex: str) -> None:
        with _reported(re.error):
            self._removed_methods.append(re.compile(method_name_regex))

    def AddProguardMappingFile(self, mapping_file: StrPath) -> None:
        try:
            with open(mapping_file, encoding="utf-8-sig", errors="backslashreplace") as file:
                self._renamings.add(file)
        except OSError as error:
            raise ValueError(f"{os.fspath(mapping_file)}: {error.strerror}") from error

    def GetSupportedTraceOffCpuModes(self) -> list[str]:
        return off_cpu_modes(self._passes.header)

    def SetTraceOffCpuMode(self, mode: str) -> None:
        if mode not in (modes := self.GetSupportedTraceOffCpuModes()):
            known = f"only {', '.join(modes)}" if modes else "as it was not made with --trace-offcpu"
            raise ReportError(f"the recording has no mode {mode}, {known}")
        self._refuse_if_reading()
        self._off_cpu_mode = mode

    def SetSampleFilter(self, filters: Sequence[str]) -> None:
        with _reported(OSError, ValueError, re.error):
            self._filter.add(filters.split() if isinstance(filters, str) else filters)

    def AggregateThreads(self, thread_name_regex_list: Sequence[str]) -> None:
        with _reported(re.error):
            self._thread_groups += map(re.compile, thread_name_regex_list)

    def GetNextSample(self) -> SampleStruct | None:
        passes = self._passes
        self._samples = self._samples or self._read(passes)
        with _reported():
            self._current = next(self._samples, None)
        return self.GetCurrentSample()

    def GetCurrentSample(self) -> SampleStruct | None:
        return self._current.sample if self._current else None

    def GetEventOfCurrentSample(self) -> EventStruct:
        return self._events[self._sampled.pending.event]

    def GetSymbolOfCurrentSample(self) -> SymbolStruct:
        return self._sampled.chain[0].symbol

    def GetCallChainOfCurrentSample(self) -> CallChainStructure:
        callers = self._sampled.chain[1:]
        return CallChainStructure(len(callers), callers)

    def GetProcessNameOfCurrentSample(self) -> str:
        return self._sampled.pending.process_name

    def GetTracingDataOfCurrentSample(self) -> dict[str, Any] | None:
        pending = self._sampled.pending
        tracepoint = self._passes.header.events[pending.event].tracepoint
        if not (tracepoint and pending.fields and pending.fields.raw):
            return None
        return tracing_data(
            tracepoint, self.GetEventOfCurrentSample().tracing_data_format, pending.fields.raw
        )

    def GetEventCountersOfCurrentSample(self) -> EventCountersViewStructure:
        fields, events = self._sampled.pending.fields, self._passes.header.events
        counters = [
            EventCounterStructure(self._events[index].name, counter.id, counter.value)
            for counter in (fields.counters if fields else ())
            for index, event in enumerate(events)
            if counter.id in event.ids
        ]
        return EventCountersViewStructure(len(counters), counters)

    def GetBuildIdForPath(self, path: str) -> str:
        mapped = (module.build_id for module in self._passes.names.sites.modules if module.path == path)
        build_id = self._passes.header.build_ids.get(path) or next(mapped, "")
        return build_id and "0x" + build_id.ljust(BUILD_ID_DIGITS, "0")

    def GetRecordCmd(self) -> str:
        return " ".join(f'"{word}"' if " " in word else word for word in self._passes.header.command)

    def GetArch(self) -> str:
        return self._passes.header.machine

    def MetaInfo(self) -> dict[str, str]:
        return dict(self._passes.header.meta_info)

    def _refuse_if_reading(self) -> None:
        if self._samples:
            raise ReportError("that must be set before the first sample is read")

    def _set(self, option: str, value: StrPath) -> None:
        """Scripts name the symbols after the recording, which is then opened again."""
        self._refuse_if_reading()
        if self._recording:
            self._recording.close()
        self._options[option], self._recording = value, None

    @property
    def _passes(self) -> Passes:
        if self._is_closed:
            raise ReportError("the ReportLib is closed")
        if not self._recording:
            with _reported():
                self._recording = Recording(**self._options)
        return passes_of(self._recording)

    @property
    def _sampled(self) -> _Current:
        if not self._current:
            raise ReportError("there is no current sample")
        return self._current

    def _read(self, passes: Passes) -> Iterator[_Current]:
        header, dialect = passes.header, passes.data.dialect
        if self._filter.clock not in (None, clock := header.meta_info.get("clockid", "perf")):
            raise Error(
                f"the filter file has times of the {self._filter.clock} clock, not of the {clock} one"
            )
        self._events = list(map(event_struct, header.events))
        calls = CallMaker(passes.names, dialect.shifts if dialect else {})
        bytecode = Bytecode(dialect.listed.values() if dialect else ())
        mode = self._off_cpu_mode or next(iter(off_cpu_modes(header)), None)
        for pending in filter(self._filter.admits, samples_of(passes, mode)):
            if chain := self._shown(calls.of(pending, shows_ips=self._shows_ips), bytecode):
                yield _Current(self._grouped(pending.sample)._replace(ip=chain[0].ip), pending, chain)

    def _shown(self, chain: list[Call], bytecode: Bytecode) -> list[CallChainEntryStructure]:
        if not self._shows_art_frames:
            chain = without_art_frames(chain)
        if self._merges_java_methods:
            chain = list(bytecode.merged(chain))
        if self._renamings:
            chain = list(with_source_names(chain, self._renamings))
        entries = [call.entry for call in chain]
        for pattern in self._removed_methods:
            entries = [entry for entry in entries if not pattern.search(entry.symbol.symbol_name)]
        return entries

    def _grouped(self, sample: SampleStruct) -> SampleStruct:
        """The threads that match one pattern have it for their name, and the numbers of the first one."""
        for pattern in self._thread_groups:
            if pattern.fullmatch(sample.thread_comm):
                first = self._first_threads.setdefault(pattern.pattern, sample)
                return sample._replace(pid=first.pid, tid=first.tid, thread_comm=pattern.pattern)
        return sample


def GetReportLib(record_file: StrPath) -> ReportLib:
    """Return a ReportLib that has opened a recording."""
    library = ReportLib()
    library.SetRecordFile(record_file)
    return library
