"""What the command does to the files around it, and how it ends when its surroundings fail."""

import gzip
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from support.known import DEMO
from support.tools import PYUNWIND, cli


@pytest.mark.parametrize("compress", [bytes, gzip.compress], ids=["plain", "gzip"])
@pytest.mark.parametrize("command", ["script", "fold", "report", "pprof", "flamegraph", "doctor", "inject"])
def test_no_output_replaces_a_recording(command, compress, tmp_path):
    (other := tmp_path / "other.data").write_bytes(before := compress(Path(DEMO).read_bytes()))
    done = cli(command, DEMO, "-o", other, check=False)
    assert (done.returncode, other.read_bytes()) == (1, before)
    assert "recording" in done.stderr


def test_an_earlier_output_is_replaced(tmp_path):
    for _ in range(2):
        cli("pprof", DEMO, "-o", tmp_path / "out.pb.gz")
    assert gzip.decompress((tmp_path / "out.pb.gz").read_bytes())


@pytest.mark.parametrize("closed", [0, 2])
def test_a_closed_stream_is_an_empty_one(closed, tmp_path):
    cli("fold", DEMO, "-o", tmp_path / "out", preexec_fn=lambda: os.close(closed))
    assert (tmp_path / "out").read_text() == cli("fold", DEMO).stdout


def test_a_closed_stdin_is_no_recording():
    done = cli("fold", "-i", "-", preexec_fn=lambda: os.close(0), check=False)
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)


def started(*arguments):
    def as_from_a_terminal():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    command = [*PYUNWIND, *map(str, arguments)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, preexec_fn=as_from_a_terminal
    )


def test_ctrl_c_while_numpy_loads_is_quiet(large):
    with started("script", large) as process:
        while process.poll() is None and "numpy" not in Path(f"/proc/{process.pid}/maps").read_text():
            time.sleep(0.001)
        process.send_signal(signal.SIGINT)
        assert process.communicate()[1] == ""
    assert process.returncode in (-signal.SIGINT, 128 + signal.SIGINT)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_worker_is_told_of(large, number):
    with started("script", large, "-j2") as process:
        process.stdout.readline()  # The full pipe now holds both processes up.
        worker = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()[-1]
        os.kill(int(worker), number)
        assert "worker process was killed" in process.communicate()[1]
    assert process.returncode == 1


def test_a_script_has_the_usual_garbage_collector(tmp_path):
    (tmp_path / "script.py").write_text("import gc\nprint(gc.get_threshold())")
    expected = subprocess.check_output([PYUNWIND[0], tmp_path / "script.py"], text=True)
    assert cli("script", "-i", DEMO, "-s", tmp_path / "script.py").stdout == expected
