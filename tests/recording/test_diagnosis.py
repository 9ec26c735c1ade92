"""What `diagnose` says of files that a recording names alike."""

import os

import pytest

import pyunwind
from support import capped
from support.perfwriter import PerfWriter


@pytest.mark.filterwarnings("ignore::pyunwind.errors.RecordingWarning")
@pytest.mark.parametrize("order", [1, -1])
def test_a_missing_file_is_not_explained_by_its_namesake_that_was_found(order, tmp_path):
    (app := tmp_path / "app").write_bytes(capped.binary())
    perf, status = PerfWriter(events=capped.writer().events, hostname=os.uname().nodename), app.stat()
    device = os.major(status.st_dev), os.minor(status.st_dev)
    for pid, inode in [(1, status.st_ino), (2, status.st_ino + 1)][::order]:
        capped.sample(perf, capped.map_binary(perf, str(app), pid=pid, inode=(*device, inode, 0)), pid=pid)
    with pyunwind.open(perf.write(tmp_path / "perf.data")) as recording:
        stops = recording.diagnose()["stops"]
    [changed] = [stop for stop in stops if stop["reason"] == pyunwind.Stop.BINARY_CHANGED]
    [[attempt]] = [file["looked_for"] for file in changed["files"]]
    assert changed["stacks"] == 1
    assert "has taken the recorded file's place" in attempt["outcome"]
