"""Records that a test machine cannot be relied on to make."""

import ast
import sys

import pytest

from pyunwind.compat import perf
from support.perfwriter import KERNEL, USER, Attr, PerfWriter
from support.tools import cli, run

MODULE_START = 0xFFFFFFFFC0000000


def printed(tmp_path, writer, source):
    (tmp_path / "script.py").write_text(source)
    done = cli("script", "-i", writer.write(tmp_path / "perf.data"), "-s", tmp_path / "script.py")
    return list(map(ast.literal_eval, done.stdout.splitlines()))


def test_branches_and_kernel_modules(tmp_path):
    writer = PerfWriter(events=[Attr(fields={"ip", "tid", "time", "callchain", "branches"})])
    writer.mmap(start=0x1000, size=0x1000, path="/bin/app")
    writer.mmap(pid=-1, start=MODULE_START, size=0x1000, path="/lib/modules/6.1/a-b.ko.xz")
    mispredicted_after_9_cycles = 1 | 9 << 4
    writer.sample(
        time=5,
        ip=MODULE_START,
        in_kernel=True,
        callchain=[KERNEL, MODULE_START, USER, 0x9000],
        branches=[(0x1010, 0x9000, mispredicted_after_9_cycles)],
    )
    [event] = printed(tmp_path, writer, "process_event = print")
    assert event["callchain"] == [{"ip": MODULE_START, "dso": "[a_b]"}, {"ip": 0x9000}]
    assert event["brstack"] == [
        {"from": 0x1010, "to": 0x9000, "from_dsoname": "/bin/app", "to_dsoname": "[unknown]", "cycles": 9}
        | {"mispred": True, "predicted": False, "in_tx": False, "abort": False}
    ]
    assert event["brstacksym"] == [
        {"from": "[unknown]", "to": "[unknown]", "pred": "M", "in_tx": "-", "abort": "-"}
    ]

    samples = []
    perf.session(perf.data(tmp_path / "perf.data"), sample=samples.append).process_events()
    assert samples[0].brstack == [(0x1010, 0x9000, 1, 0, 0, 0, 9, 0)]
    assert (samples[0].dso, samples[0].dso_long_name) == ("[a_b]", "/lib/modules/6.1/a-b.ko.xz")


@pytest.mark.parametrize("byte_order", ["little", "big"])
def test_throttling_and_switches_come_between_the_samples(tmp_path, byte_order):
    writer = PerfWriter(events=[Attr(fields={"ip", "tid", "time"})], byte_order=byte_order)
    writer.sample(time=10)
    writer.side_record(kind=5, body=writer.pack("QQQ", 20, 100, 101), pid=7, tid=8, time=20)
    writer.sample(time=30)
    writer.side_record(kind=15, body=writer.pack("ii", 2, 3), misc=1 << 13, pid=7, tid=8, time=40)
    source = """
def process_event(event): print(event["sample"]["time"])
def throttle(*arguments): print(arguments)
def context_switch(*arguments): print(arguments[:9])
"""
    assert printed(tmp_path, writer, source) == [
        10,
        (20, 100, 101, -1, 7, 8),
        30,
        (40, -1, 7, 8, 2, 3, -1, True, False),
    ]


def test_a_second_process_changes_nothing_that_the_script_sees(tmp_path):
    writer = PerfWriter(events=[Attr(fields={"ip", "tid", "time", "callchain", "raw"})])
    writer.mmap(start=0x1000, size=0x1000, path="/bin/app")
    times = range(1, 3000)
    for time in times:
        writer.sample(time=time, ip=0x1000, callchain=[USER, 0x1000 + time % 7], raw=b"%4d" % (time % 9))
        if time % 100 == 0:
            writer.round()
    writer.lost(count=3, time=times[-1])
    (tmp_path / "script.py").write_text("""
def process_event(event):
    print(event["sample"]["time"], event["callchain"][0].pop("ip"), int(event["raw_buf"]), event.pop("dso"))
""")
    small_shares = """
from pyunwind import cli
from pyunwind.engine import passes
from pyunwind.compat import read_ahead
from pyunwind.perfdata import order
passes.BYTES_PER_JOB, order.BATCH_RECORDS, read_ahead.SERIES_BYTES = 1, 200, 100_000
cli.main()
"""
    arguments = ["script", "-i", writer.write(tmp_path / "perf.data"), "-s", tmp_path / "script.py"]
    done = run(sys.executable, "-c", small_shares, *arguments, "--jobs", 3)
    assert done.stdout.splitlines() == [f"{time} {0x1000 + time % 7} {time % 9} /bin/app" for time in times]
    assert done.stderr.count("3 samples were lost") == 1
