"""`from pyunwind.compat import perf`, against what `perf script` prints."""

import errno

import pytest

from pyunwind import Error
from pyunwind.compat import perf
from support.tools import run


def samples_of(data):
    samples = []
    perf.session(data, sample=samples.append).process_events()
    return samples


def test_samples_that_outlive_the_session_match_perf(dwarf):
    text = run(
        "perf", "script", "-i", dwarf, "-G", "--ns", "-F", "pid,tid,time,period,ip,sym,symoff,dso"
    ).stdout
    expected = [line.split() for line in text.splitlines() if " leaf+" in line]
    found = [
        [
            f"{sample.sample_pid}/{sample.sample_tid}",
            f"{sample.sample_time // 10**9}.{sample.sample_time % 10**9:09}:",
            str(sample.sample_period),
            f"{sample.sample_ip:x}",
            f"{sample.symbol}+{sample.sym_offset:#x}",
            f"({sample.dso_long_name})",
        ]
        for sample in samples_of(perf.data(str(dwarf)))
        if sample.symbol == "leaf"
    ]
    assert found == expected != []


def test_callchains_threads_and_events(dwarf):
    chains = set()

    def on_sample(sample):
        thread = session.find_thread(sample.sample_pid, sample.sample_tid)
        assert (thread.comm(), thread.tid) == ("program", sample.sample_tid)
        assert (str(sample.evsel), sample.evsel.type) == ("evsel(cpu-clock:u)", perf.TYPE_SOFTWARE)
        assert (sample.brstack, sample.raw_buf) == (None, b"")
        assert sample.callchain[0].ip == sample.sample_ip
        if sample.symbol == "leaf":
            assert sample.map_start <= sample.sample_ip < sample.map_end
            chains.add(tuple(node.symbol for node in sample.callchain[:3]))

    session = perf.session(perf.data(dwarf), sample=on_sample)
    session.process_events()
    assert chains >= {("spin", "leaf", "main"), ("spin", "leaf", "middle")}
    assert session.find_thread(0) is None


def test_without_a_call_graph_the_callchain_is_none(flat):
    with flat.open("rb") as file:
        assert {sample.callchain for sample in samples_of(perf.data(fd=file.fileno()))} == {None}


def test_tracepoint_fields_are_attributes(traced):
    samples = samples_of(perf.data(traced))
    assert [sample.filename for sample in samples if "exec" in str(sample.evsel)] == ["./program"]
    assert -errno.ENOENT in [sample.ret for sample in samples if "sys_exit" in str(sample.evsel)]
    assert not hasattr(samples[0], "no_such_field")


def test_what_we_lack_is_named(flat):
    with pytest.raises(Error, match="stat"):
        perf.session(perf.data(flat), stat=print)
    with pytest.raises(AttributeError, match=r"lacks perf\.parse_events"):
        perf.parse_events("cycles")


def test_context_switches_come_in_order_among_the_samples(traced):
    lines = run("perf", "script", "-i", traced, "--ns", "--show-switch-events", "-F", "tid,time").stdout
    expected = [(*line.split()[:2], "OUT" in line, "SWITCH" in line) for line in lines.splitlines()]
    seen = []

    def note(event):
        time = f"{event.sample_time // 10**9}.{event.sample_time % 10**9:09}:"
        is_switch = event.type == perf.RECORD_SWITCH
        seen.append(
            (
                str(event.sample_tid),
                time,
                is_switch and bool(event.misc & perf.RECORD_MISC_SWITCH_OUT),
                is_switch,
            )
        )

    perf.session(perf.data(str(traced)), sample=note, context_switch=note).process_events()
    assert seen == expected
    assert any(is_switch for *_, is_switch in seen)
