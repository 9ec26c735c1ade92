"""ReportLib, with the answers that simpleperf's documentation and source prescribe."""

import pytest

import pyunwind
from pyunwind.compat.simpleperf import GetReportLib, ReportLib
from support import simpleperf as s
from support.known import DEMO, DEMO_SYSROOT
from support.modules import functions_of
from support.perfwriter import Attr
from support.simpleperf import AT

MAPPING = """\
# compiler: R8
com.example.View -> a.b:
    int width -> c
    1:3:void com.example.Pen.move():10:12 -> c
    1:3:void draw(int,int):57 -> c
    4:9:void draw(int,int):58:63 -> c
    void lambda$0() -> main
      # {"id":"com.android.tools.r8.synthesized"}

com.example.Shape -> a.d:
    void grow(int) -> e
    void shrink(long) -> e
"""


@pytest.fixture
def opened(tmp_path):
    libraries = []

    def open_it(perf):
        libraries.append(GetReportLib(perf.write(tmp_path / f"{len(libraries)}.data")))
        return libraries[-1]

    yield open_it
    for library in libraries:
        library.Close()


def with_chain(*places):
    perf = s.app()
    perf.chain(*map(AT.get, places))
    return perf


def symbols(library):
    assert library.GetNextSample()
    chain = library.GetCallChainOfCurrentSample()
    return [library.GetSymbolOfCurrentSample(), *(chain.entries[i].symbol for i in range(chain.nr))]


def names(library):
    return [symbol.symbol_name for symbol in symbols(library)]


def test_a_sample_and_its_recording(opened):
    perf = s.app(android_version="14")
    perf.fork(pid=1, tid=2, parent=1)
    perf.comm(tid=2, name="worker")
    perf.chain(AT["read"], AT["nameless"], s.LINKER + 0x110, 8, kernel=[AT["schedule"]], tid=2, time=9, cpu=3)
    perf.chain(AT["read"], pid=5, time=10, period=7)
    library = opened(perf)
    kernel, read, nameless, linker, wild = symbols(library)
    assert library.GetCurrentSample() == (AT["schedule"], 1, 2, "worker", 9, True, 3, 1)
    assert library.GetProcessNameOfCurrentSample() == "com.example.app"
    assert library.GetEventOfCurrentSample().name == "cpu-clock"
    assert library.GetTracingDataOfCurrentSample() is None
    assert kernel[:5] == ("[kernel.kallsyms]", AT["schedule"], "schedule", AT["schedule"] - 0x10, 0x100)
    assert read[:5] == ("/system/lib64/libc.so", 0x5010, "read", 0x5000, 0x100)
    assert read.mapping[0] == read.mapping.contents == (s.LIBC, s.LIBC + 0x1000, 0x4000)
    assert (nameless[1:3], linker.symbol_name, wild[:3]) == (
        (0x5800, "unknown"),
        "[linker]mmap",
        ("unknown", 8, "unknown"),
    )
    assert library.GetNextSample() == (AT["read"], 5, 5, "unknown", 10, False, 0, 7)
    assert library.GetNextSample() is library.GetNextSample() is library.GetCurrentSample() is None
    assert library.GetBuildIdForPath(read.dso_name) == "0x" + "ab" * 16 + "00000000"
    assert library.GetBuildIdForPath("/none") == ""
    assert (library.GetArch(), library.MetaInfo()["android_version"]) == ("aarch64", "14")
    assert library.GetRecordCmd() == '/data/local/tmp/simpleperf record -o "my app.data"'


def test_an_address_can_stand_for_a_missing_name(opened):
    library = opened(with_chain("nameless"))
    library.ShowIpForUnknownSymbol()
    assert names(library) == ["libc.so[+5800]"]


@pytest.mark.parametrize(
    ("places", "shown"),
    [
        (
            ["read", "interpret", "draw", "interpret", "interpret", "linker"],
            ["read", "a.b.c", "[linker]load()"],
        ),
        (["interpret", "read", "draw"], ["art::Interpret()", "read", "a.b.c"]),
        (["interpret", "native method", "trampoline", "draw"], ["art::Object_wait()", "a.b.c"]),
    ],
    ids=["beside Java", "apart from Java", "a native method"],
)
def test_the_runtimes_frames_are_hidden_beside_java(opened, places, shown):
    assert names(opened(with_chain(*places))) == shown
    library = opened(with_chain(*places))
    library.ShowArtFrames()
    assert len(names(library)) == len(places)


def test_a_compiled_method_is_merged_with_its_bytecode(opened):
    perf = with_chain("compiled only", "compiled draw", "main", "compiled draw", "interpret", "draw")
    assert [symbol[:3] for symbol in symbols(opened(perf))] == [
        ("[JIT app cache]", AT["compiled only"], "void a.d.e(int)"),
        ("/data/app/base.vdex", 0x2100, "a.b.c"),
        ("/data/app/base.vdex", 0x2210, "a.b.main"),
        ("/data/app/base.vdex", 0x2110, "a.b.c"),
    ]
    library = opened(perf)
    library.MergeJavaMethods(False)
    assert [symbol.dso_name for symbol in symbols(library)].count("[JIT app cache]") == 3


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("drops", [False, True])
def test_a_proguard_mapping_gives_the_names_of_the_source(opened, newline, drops, tmp_path, monkeypatch):
    monkeypatch.setenv("REMOVE_R8_SYNTHESIZED_FRAME", str(int(drops)))
    (tmp_path / "mapping.txt").write_text(MAPPING, newline=newline)
    library = opened(with_chain("read", "compiled only", "draw", "main"))
    library.AddProguardMappingFile(tmp_path / "mapping.txt")
    assert names(library) == [
        *("read", "com.example.Shape.grow|com.example.Shape.shrink", "com.example.View.draw"),
        *["com.example.View.lambda$0"] * (not drops),
    ]
    with pytest.raises(ValueError, match="No such file"):
        library.AddProguardMappingFile(tmp_path / "none")


def test_a_removed_method_takes_along_the_samples_that_have_no_other(opened):
    perf = with_chain("draw")
    perf.chain(AT["draw"], AT["read"])
    library = opened(perf)
    library.RemoveMethod(r"b\.c")
    assert (names(library), library.GetCurrentSample().ip, library.GetNextSample()) == (
        ["read"],
        AT["read"],
        None,
    )


def rows(library):
    return [
        (library.GetEventOfCurrentSample().name, sample.tid, sample.time, sample.period)
        for sample in iter(library.GetNextSample, None)
    ]


def test_waits_last_until_the_thread_is_seen_to_run(opened):
    perf = s.app(events=[s.CLOCK, s.SWITCH], trace_offcpu="true")
    perf.chain(AT["read"], time=10, period=5)
    perf.chain(AT["read"], time=20, event=1)
    perf.switch(time=21, out=True)
    perf.chain(AT["read"], time=30, event=1, tid=2)
    perf.switch(time=120)
    perf.chain(AT["read"], time=330, period=5, tid=2)
    perf.chain(AT["read"], time=400, event=1)  # It never comes back.
    on, off = "cpu-clock", "sched:sched_switch"
    both = [(on, 1, 10, 5), (off, 1, 20, 100), (off, 2, 30, 300), (on, 2, 330, 5)]
    mixed = [(on, *row[1:]) for row in both]
    expected = {"mixed-on-off-cpu": mixed, "on-off-cpu": both, "on-cpu": both[::3], "off-cpu": both[1:3]}
    assert rows(opened(perf)) == mixed
    for mode, wanted in expected.items():
        library = opened(perf)
        assert library.GetSupportedTraceOffCpuModes() == list(expected)
        library.SetTraceOffCpuMode(mode)
        assert rows(library) == wanted


def test_cycles_are_never_mixed_with_waits(opened):
    perf = s.app(events=[Attr(name="cpu-cycles", type=0, fields=s.FIELDS), s.SWITCH], trace_offcpu="true")
    assert opened(perf).GetSupportedTraceOffCpuModes() == ["on-off-cpu", "on-cpu", "off-cpu"]


def test_tracing_data(opened):
    perf = s.app(events=[s.CLOCK, s.SWITCH])
    perf.switch_format()
    perf.chain(AT["read"], event=1, raw=b"app\0" + perf.pack("ihhHH", -7, -1, 2, 16, 4) + b"nap\0")
    library = opened(perf)
    library.GetNextSample()
    data, layout = (
        library.GetTracingDataOfCurrentSample(),
        library.GetEventOfCurrentSample().tracing_data_format,
    )
    assert data == {"prev_comm": "app", "prev_pid": -7, "loads": (-1, 2), "why": "nap"}
    assert (layout.size, layout.field_count, layout.fields[2]) == (16, 4, ("loads", 8, 2, 2, 1, 0))


def test_counters_come_with_their_sample(opened):
    read = {"fields": s.FIELDS | {"read"}, "read_format": {"group", "id"}}
    perf = s.app(events=[Attr(**read), Attr(name="page-faults", config=2, **read)])
    perf.chain(AT["read"], period=9, counters=[(0, 1000), (1, 3)])
    library = opened(perf)
    assert library.GetNextSample().period == 9
    assert library.GetEventCountersOfCurrentSample() == (
        2,
        [("cpu-clock", 100, 1000), ("page-faults", 101, 3)],
    )
    assert library.GetNextSample() is None


def threads():
    """Thread n has one sample, at time 10 n on CPU n."""
    perf = s.app()
    for tid, name in ((2, "pool-1"), (3, "pool-2"), (4, "other")):
        perf.comm(pid=4 if tid == 4 else 1, tid=tid, name=name)
    for tid in range(1, 5):
        perf.chain(AT["read"], pid=4 if tid == 4 else 1, tid=tid, time=10 * tid, cpu=tid)
    return perf


@pytest.mark.parametrize(
    ("options", "tids"),
    [
        ("--include-pid 1 --exclude-tid 1,3", [2]),
        ("--include-tid 1 --include-tid 4", [1, 4]),
        ("--include-process-name example --exclude-thread-name -2$", [1, 2]),
        ("--exclude-process-name app", [4]),
        ("--cpu 1,3-4", [1, 3, 4]),
        ("CLOCK monotonic\r\n\r\nGLOBAL_BEGIN 20\r\nGLOBAL_END 40", [2, 3]),
        ("GLOBAL_BEGIN 30\nGLOBAL_END 35\nlog: GLOBAL_BEGIN 5\nGLOBAL_BEGIN 7\nGLOBAL_END 11", [1, 3]),
        ("PROCESS_BEGIN 1 15\nTHREAD_BEGIN 3 0\nTHREAD_BEGIN 4 0", [3]),
    ],
)
def test_filters(opened, options, tids, tmp_path):
    (tmp_path / "times").write_text(options)
    library = opened(threads())
    library.SetSampleFilter(
        options.split() if options[0] == "-" else ["--filter-file", str(tmp_path / "times")]
    )
    assert [row[1] for row in rows(library)] == tids


def test_report_options_can_make_one_thread_of_a_pool(opened):
    library = opened(threads())
    library.SetReportOptions(
        type("Options", (), {"aggregate_threads": ["pool-.", "oth"], "sample_filters": []})
    )
    seen = [(sample.tid, sample.thread_comm) for sample in iter(library.GetNextSample, None)]
    assert seen == [(1, "com.example.app"), (2, "pool-."), (2, "pool-."), (4, "other")]


def test_mistakes_are_runtime_errors_that_name_the_cause(opened, tmp_path):
    library = opened(threads())
    for name, text in (
        ("backwards", "GLOBAL_BEGIN 9\nGLOBAL_END 9"),
        ("words", "THREAD_END 1"),
        ("clock", "CLOCK realtime"),
    ):
        (tmp_path / name).write_text(text)
    library.SetSampleFilter(["--filter-file", tmp_path / "clock"])
    for call, argument, cause in (
        (ReportLib().SetRecordFile, tmp_path / "clock", "not a perf.data"),
        (library.SetSymfs, tmp_path / "none", "no such folder"),
        (library.SetKallsymsFile, tmp_path / "none", "no such file"),
        (library.SetTraceOffCpuMode, "on-cpu", "not made with --trace-offcpu"),
        (library.SetSampleFilter, ["--uid", "1"], "no option --uid"),
        (library.SetSampleFilter, ["--filter-file", tmp_path / "backwards"], "not after its beginning"),
        (library.SetSampleFilter, ["--filter-file", tmp_path / "words"], "cannot read THREAD_END 1"),
        (library.AggregateThreads, ["("], "unterminated"),
        (lambda _: library.GetNextSample(), None, "realtime clock"),
        (library.SetSymfs, tmp_path, "before the first sample"),
    ):
        with pytest.raises(RuntimeError, match=cause):
            call(argument)


def test_perfs_own_dumps_are_unwound_and_the_symfs_may_come_last():
    library = GetReportLib(DEMO)
    library.SetSymfs(DEMO_SYSROOT)
    mains = set()
    with pyunwind.open(DEMO, symfs=DEMO_SYSROOT, inline=False) as recording:
        for sample in recording:
            chain = symbols(library)
            assert [symbol.symbol_name for symbol in chain] == [f.name or "unknown" for f in sample.frames]
            mains |= {(each.symbol_addr, each.symbol_len) for each in chain if each.symbol_name == "main"}
    assert mains == {functions_of(DEMO_SYSROOT / "usr/bin/wordcount")["main"]}
    library.Close()
