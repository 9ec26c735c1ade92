"""Files that another process writes or truncates while they are read."""

import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

import pyunwind
from pyunwind.errors import Error
from support.capped import binary, map_binary, sample, writer
from support.modules import build
from support.tools import PYUNWIND, cli, need_perf_record

SPIN = '__attribute__((noinline)) void spin(void) { for (;;) asm(""); } int main(void) { spin(); }'


def test_a_file_that_perf_is_still_writing_gives_its_samples_so_far(tmp_path):
    program, path = build(tmp_path / "app", source=SPIN), tmp_path / "perf.data"
    options = ["-q", "-N", "-e", "cpu-clock:u", "--call-graph", "dwarf", "-o", path]
    with subprocess.Popen([need_perf_record(), "record", *options, program]) as perf:
        try:
            while perf.poll() is None and not (path.exists() and path.stat().st_size > 1 << 20):
                time.sleep(0.01)
            early = cli("script", "-F", "time,ip,sym", path)
        finally:
            perf.terminate()
    assert "still writing" in early.stderr
    stacks = early.stdout.split("\n\n")[:-1]
    assert sum("spin" in stack and "_start" in stack for stack in stacks) > 50
    assert stacks == cli("script", "-F", "time,ip,sym", path).stdout.split("\n\n")[: len(stacks)]


@pytest.fixture
def folder(tmp_path):
    """A recording of several batches. Only for its last sample are the instructions read."""
    (tmp_path / "app").write_bytes(binary())
    perf = writer()
    pc = map_binary(perf, "/app")
    for number in range(4):
        sample(perf, pc + number, pc + 9, time=number)
        perf.records += perf.records[-1:] * 70_000
        perf.round()
    sample(perf, pc + 99, 0xBAD, time=9)
    perf.write(tmp_path / "perf.data")
    return tmp_path


def test_a_recording_that_is_truncated_while_open_raises(folder):
    with pyunwind.open(folder / "perf.data") as recording:
        os.truncate(folder / "perf.data", 0)
        with pytest.raises(Error, match="truncated"):
            list(recording)


@pytest.mark.parametrize("name", ["perf.data", "app"])
def test_a_file_that_is_truncated_under_the_command_gets_one_line(folder, name):
    command = [*PYUNWIND, "script", "-F", "+srcline", "-j1", "--symfs", "."]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        child.stdout.read(1)  # It now waits for room in the pipe.
        os.truncate(folder / name, 0)
        _, said = child.communicate()
    assert child.returncode == 1
    assert [b"truncated" in line for line in said.splitlines()] == [True]


def test_a_bus_error_leaves_no_half_written_output(tmp_path):
    command = [*PYUNWIND, "fold", "-i", "-", "-o", "out"]
    with subprocess.Popen(command, cwd=tmp_path, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        # A real one comes from a read. Sent while the interpreter is busy, it could land in the allocator.
        status = Path(f"/proc/{child.pid}/status")
        while child.poll() is None and not (os.listdir(tmp_path) and "(sleeping)" in status.read_text()):
            time.sleep(0.01)
        child.send_signal(signal.SIGBUS)
        assert b"truncated" in child.stderr.read()
    assert (child.returncode, os.listdir(tmp_path)) == (1, [])
