"""Weights other than the period, on recordings whose answers are known by construction."""

import io
import pickle
import random
from collections import Counter

import pytest

import pyunwind
from pyunwind.engine import passes
from pyunwind.perfdata import order
from support import perfwriter
from support.perfwriter import Attr, PerfWriter
from support.tools import ROOT, cli, run

FIELDS = frozenset({"identifier", "ip", "tid", "time", "period", "raw"})
SWITCH_RECORD, SWITCH_OUT = 14, 1 << 13
FORMAT = b"""name: sched_switch
ID: 42
format:
\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;

\tfield:short prio;\toffset:2;\tsize:2;\tsigned:1;
\tfield:pid_t prev_pid;\toffset:4;\tsize:4;\tsigned:1;
\tfield:pid_t next_pid;\toffset:8;\tsize:4;\tsigned:1;
\tfield:char comm[4];\toffset:12;\tsize:4;\tsigned:0;
\tfield:size_t size;\toffset:16;\tsize:8;\tsigned:0;

print fmt: ""
"""


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setitem(perfwriter.FLAG_BITS, "context_switch", 26)
    monkeypatch.setattr(order, "BATCH_BYTES", 2000)
    monkeypatch.setattr(passes, "BYTES_PER_JOB", 1)


class Scheduler(PerfWriter):
    """Event 0 is a clock, and event 1 `sched_switch`. A sample's ip is its offset in a missing file."""

    def __init__(self, *, switch_records=False, byte_order="little"):
        flags = frozenset({"sample_id_all", *["context_switch"] * switch_records})
        clock = Attr(fields=FIELDS - {"raw"} | {"addr"}, flags=flags)
        super().__init__(
            events=[clock, Attr(name="sched:sched_switch", type=2, config=42, fields=FIELDS)],
            byte_order=byte_order,
        )
        self._switch_records = switch_records
        head = b"\x17\x08Dtracing0.6\0" + self.pack("BBI", byte_order == "big", 8, 4096)
        head += b"".join(name + self.pack("Q", 0) for name in (b"header_page\0", b"header_event\0"))
        self.features[1] = (
            head + self.pack("II", 0, 1) + b"sched\0" + self.pack("IQ", 1, len(FORMAT)) + FORMAT
        )
        self.mmap(start=0, size=1 << 20, path="/no/app")

    def switch(self, time, before, after, *, ip=1, prio=0, size=0):
        raw = self.pack("Hhii4sQ", 42, prio, before, after, b"sh", size)
        self.sample(event=1, pid=1 if before else 0, tid=before, time=time, ip=ip, raw=raw)
        for tid, misc in ((before, SWITCH_OUT), (after, 0)) if self._switch_records else ():
            self.side_record(kind=SWITCH_RECORD, body=b"", misc=misc, pid=1 if tid else 0, tid=tid, time=time)
        self.round()

    def weights(self, weight, path=None, **options):
        if path:
            self.write(path)
        with pyunwind.open(path or io.BytesIO(self.bytes()), **options) as recording:
            found = Counter()
            for entry in recording.profile(weight=weight):
                found[entry.tid, entry.frames[0].offset] += entry.period
            return +found


@pytest.mark.parametrize("byte_order", ["little", "big"])
@pytest.mark.parametrize("switch_records", [False, True])
def test_each_wait_lasts_until_its_thread_runs_whoever_reads_that(switch_records, byte_order, tmp_path):
    rng, perf = random.Random(1), Scheduler(switch_records=switch_records, byte_order=byte_order)
    expected, waiting, running, time = Counter(), {}, 1, 0
    for _ in range(600):
        time += rng.choice([1, 5, 1000])
        [following] = rng.choices(*zip(*((tid, 4**-tid) for tid in range(6) if tid != running), strict=True))
        perf.switch(time, running, following, ip=(ip := rng.randrange(1, 4)))
        waiting[running] = ip, time
        if following in waiting:
            ip, since = waiting.pop(following)
            expected[following, ip] += time - since
        running = following
    for tid, (ip, since) in waiting.items():
        expected[tid, ip] += time - since
    expected = {key: waited for key, waited in expected.items() if key[0] and waited}
    assert perf.weights("off-cpu") == expected
    assert perf.weights("off-cpu", tmp_path / "perf.data", jobs=3) == expected
    assert perf.weights("off-cpu", tids=[2]) == {
        key: waited for key, waited in expected.items() if key[0] == 2
    }


def test_a_thread_that_has_exited_does_not_wait_even_if_its_number_is_used_again():
    perf = Scheduler(switch_records=True)
    perf.switch(10, 4, 2)
    perf.exit(pid=1, tid=2, time=20)
    perf.switch(30, 2, 3)
    perf.exit(pid=1, tid=3, time=40)
    perf.switch(50, 3, 4)
    perf.fork(pid=1, tid=2, parent=1, time=60)
    perf.switch(9000, 4, 2)
    with pytest.warns(pyunwind.RecordingWarning, match="1 waits .* no end was recorded"):
        assert perf.weights("off-cpu") == {(4, 1): 40}


def test_waits_whose_ends_were_not_recorded_are_refused():
    perf = Scheduler()
    for time, before, after in [(1, 1, 2), (2, 2, 1), (3, 1, 0), (900, 1, 0)]:
        perf.switch(time, before, after)
    with pytest.raises(pyunwind.Error, match="--switch-events"):
        perf.weights("off-cpu")
    with pytest.raises(pyunwind.Error, match="--switch-events"):
        perf.weights("off-cpu", event="cpu-clock")


def test_without_switch_records_simpleperf_ends_a_wait_at_the_next_sample():
    perf = Scheduler()
    perf.features[129] = b"trace_offcpu\0true\0"
    perf.switch(100, 1, 0, ip=1)
    perf.sample(time=150, ip=9)
    perf.switch(200, 1, 0, ip=2)
    perf.switch(900, 1, 0, ip=3)
    assert perf.weights("off-cpu") == {(1, 1): 50, (1, 2): 700}


@pytest.mark.parametrize("byte_order", ["little", "big"])
def test_fields_weigh_samples_and_are_given_with_them(byte_order):
    perf = Scheduler(byte_order=byte_order)
    perf.sample(time=1, ip=9, addr=2**64 - 8)
    perf.switch(2, 1, 2, ip=1, prio=-3, size=1 << 40)
    perf.switch(3, 1, 2, ip=2, prio=7, size=5)
    assert perf.weights("size") == {(1, 1): 1 << 40, (1, 2): 5}
    with pytest.warns(pyunwind.RecordingWarning, match="prio is negative in 1 samples"):
        assert perf.weights("prio") == {(1, 2): 7}
    with pytest.raises(pyunwind.Error, match=r"'comm'; there is samples, period, off-cpu, prio, .* size"):
        perf.weights("comm")

    tick, first, _ = pickle.loads(pickle.dumps(list(pyunwind.open(io.BytesIO(perf.bytes())))))
    assert (len(tick), tick.data_address, tick.fields) == (9, 2**64 - 8, {})
    assert first.data_address is None
    assert first.fields == {"prio": -3, "prev_pid": 1, "next_pid": 2, "comm": "sh", "size": 1 << 40}
    samples, _ = pyunwind.open(io.BytesIO(perf.bytes())).columns()
    assert [samples[name].tolist() for name in ("data_address", "fields.prio", "fields.comm")] == [
        [2**64 - 8, 0, 0],
        [0, -3, 7],
        ["", "sh", "sh"],
    ]


def test_weights_that_cannot_be_added_up_are_refused():
    perf = Scheduler()
    for time in (1, 2):
        perf.switch(time, 1, 2, size=1 << 62)
    with pytest.raises(pyunwind.Error, match="too large"):
        perf.weights("size")
    by_pid, counted = (
        pyunwind.open(io.BytesIO(perf.bytes())).profile(weight=each) for each in ("next_pid", None)
    )
    with pytest.raises(pyunwind.Error, match="by next_pid"):
        by_pid + counted


def test_one_long_sleep_outweighs_fifty_short_ones(tmp_path):
    run("gcc", "-o", tmp_path / "waits", ROOT / "docs/demo/waits.c")
    events = ["-e", "cpu-clock", "-e", "context-switches/period=1/", "--switch-events"]
    run("perf", "record", "-qN", "-o", "perf.data", "--call-graph", "dwarf", *events, "./waits", cwd=tmp_path)
    folded = cli("fold", "--weight", "off-cpu", "--only", "^(often|once)$", cwd=tmp_path).stdout
    waited = {stack: int(time) / 1e6 for stack, time in map(str.split, folded.splitlines())}
    assert 495 < waited["waits;once"] < 1000
    assert 45 < waited["waits;often"] < waited["waits;once"]
