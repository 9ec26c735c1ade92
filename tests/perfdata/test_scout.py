"""A scout's findings give the batches that hopping does, wherever it has got to."""

import os
import subprocess
import sys

import pytest

from pyunwind.binary.finding.finder import FileFinder
from pyunwind.perfdata import order, scout, windows
from pyunwind.perfdata.reader import PerfData
from support.perfwriter import Attr, PerfWriter

SAMPLES = 300


def batches_of(path):
    with PerfData(path, FileFinder()) as data:
        return [(batch.time.tolist(), batch.event.tolist(), batch.comms) for batch in data.batches()]


@pytest.mark.parametrize("byte_order", ["little", "big"])
@pytest.mark.parametrize("reach", [SAMPLES // 2, 2 * SAMPLES])
@pytest.mark.parametrize("limit", [("BATCH_RECORDS", 37), ("BATCH_BYTES", 3000)])
def test_same_batches(tmp_path, monkeypatch, byte_order, reach, limit):
    perf = PerfWriter(events=[Attr()], byte_order=byte_order)
    for time in range(1, SAMPLES + 1):
        if time % 7 == 1:
            perf.comm(time=time, name=f"name{time}")
        perf.sample(time=time)
        if time % 10 == 0:
            perf.round()
    path = perf.write(tmp_path / "perf.data")
    monkeypatch.setattr(order, *limit)
    expected = batches_of(path)
    assert [time for times, _, _ in expected for time in times] == list(range(1, SAMPLES + 1))

    for name, value in {"FEWEST_BYTES": 0, "STEP_BYTES": 500, "MOST_RECORDS": reach, "_findings": {}}.items():
        monkeypatch.setattr(scout, name, value)
    if reach > SAMPLES:
        monkeypatch.delattr(windows, "hop")
    monkeypatch.setattr(os, "fork", finished_child(os.fork))
    with scout.scouting(str(path)):
        assert batches_of(path) == expected


def finished_child(fork):
    def forked():
        if pid := fork():
            os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        return pid

    return forked


def test_it_can_start_before_numpy():
    """So can the setting that keeps OpenBLAS from spinning on the other cores."""
    code = "import sys, pyunwind.cli.lifecycle as c; c.parse(['script']); c.parse(['fold'])"
    subprocess.run([sys.executable, "-c", code + "; assert 'numpy' not in sys.modules"], check=True)
