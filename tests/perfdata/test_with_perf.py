"""Real recordings, from each perf on this machine, compared with what that perf makes of them."""

import re
import shutil
import subprocess
import sys
import warnings

import pytest

from support.perfwriter import KERNEL, USER, Attr, PerfWriter
from support.reading import inject, samples
from support.tools import need, run

pytestmark = pytest.mark.filterwarnings("ignore:.*were lost")

PERFS = ["perf", *["perf7"] * bool(shutil.which("perf7"))]
WORK = f"{sys.executable} -Sc 'sum(range(10**6))'"
DWARF = ["--call-graph", "dwarf,1024"]
VARIANTS = {
    "plain": ["-e", "cpu-clock", *DWARF],
    "pipe": ["-e", "cpu-clock", *DWARF],
    "zstd": ["-e", "cpu-clock", "-z", *DWARF],
    "zstd pipe": ["-e", "cpu-clock", "-z", *DWARF],
    "threads": ["-e", "cpu-clock", "--threads", *DWARF],
    "zstd threads": ["-e", "cpu-clock", "--threads", "-z", *DWARF],
    "two layouts": ["-e", "cpu-clock/call-graph=dwarf,stack-size=512/", "-e", "page-faults/period=20/", "-d"],
    "read group": ["-e", "{cpu-clock,page-faults}:S", "--no-inherit", *DWARF],
    "build ids in mmaps": ["-e", "cpu-clock", "--buildid-mmap", "--sample-cpu", "-W", "-I", *DWARF],
}


def record(perf, path, options, *, pipe=False):
    command = [need(perf), "record", "-qN", "--no-bpf-event", "-F2000", *options, "-o", "-" if pipe else path]
    done = subprocess.run(
        [*command, "--", "sh", "-c", f"{WORK} & {WORK}; wait; exec {WORK}"], capture_output=True
    )
    if done.returncode:
        pytest.skip(f"{perf} cannot record here: {done.stderr.decode()}")
    if pipe:
        path.write_bytes(done.stdout)
    return path


def perf_script(perf, path):
    text = run(perf, "script", "-i", path, "--ns", "-G", "-F", "comm,tid,time,period,event,ip,dso").stdout
    lines = re.findall(r"(?m)^ *(\S+) +(\d+) +(\d+)\.(\d+): +(\d+) +(\S+): +(\w+) \((.*)\)$", text)
    return [
        (int(seconds + fraction), int(tid), name, int(period), int(ip, 16), comm, path)
        for comm, tid, seconds, fraction, period, name, ip, path in lines
    ]


def check(rows, expected):
    assert len(expected) > 10
    assert [(row.time, row.tid, row.name, row.period, row.ip) for row in rows] == [
        one[:5] for one in expected
    ]
    for row, (*_, comm, path) in zip(rows, expected, strict=True):
        if row.cpumode == 2:
            assert (row.comm, row.space.find(row.ip).module.path) == (comm, path)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("perf", PERFS)
def test_we_read_what_perf_reads_and_every_perf_reads_what_we_write(tmp_path, perf, variant):
    path = record(perf, tmp_path / "perf.data", VARIANTS[variant], pipe="pipe" in variant)
    rows = samples(path)
    check(rows, perf_script(perf, path))
    small = inject(path, tmp_path / "small.data")
    for reader in PERFS:
        check(rows, perf_script(reader, small))
        assert "1111" in run(reader, "report", "-i", small, "--stdio").stdout
    assert [row.time for row in samples(small)] == [row.time for row in rows]


@pytest.mark.parametrize("perf", PERFS)
def test_perf_reads_our_pipe(tmp_path, perf):
    path = record(perf, tmp_path / "perf.data", VARIANTS["plain"])
    with (tmp_path / "pipe.data").open("wb") as file:
        inject(path, file)
    check(samples(path), perf_script(perf, tmp_path / "pipe.data"))


@pytest.mark.parametrize("perf", PERFS)
@pytest.mark.parametrize("byte_order", ["little", "big"])
def test_perf_reads_a_foreign_recording_once_converted_even_a_killed_one(tmp_path, perf, byte_order):
    recording = PerfWriter(events=[Attr(size=144)], byte_order=byte_order, machine="s390x")
    recording.comm(name="app")
    recording.sample(time=10**9, callchain=[KERNEL, 0x3333, USER, 0x4444], stack=b"s", in_kernel=True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        small = inject(recording.bytes(killed=True), tmp_path / "small.data")
    text = run(perf, "script", "-i", small, "-F", "comm,time,event,ip").stdout
    assert text.split() == ["app", "1.000000:", "cpu-clock:", "3333", "1111", "2222"]
