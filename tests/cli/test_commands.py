import json
import os
import pty
import re
import shutil
import signal
import subprocess
import time

import pytest

from pyunwind.cli.arguments import COMMANDS
from support import known as program
from support.known import DEMO, DEMO_SYSROOT
from support.tools import PYUNWIND, cli, run

SYMFS = ("--symfs", str(DEMO_SYSROOT))


def folded(text):
    return {stack: int(count) for stack, count in (line.rsplit(" ", 1) for line in text.splitlines())}


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example_and_needs_no_numpy(command):
    done = run(PYUNWIND[0], "-X", "importtime", *PYUNWIND[1:], command, "--help")
    assert f"example:\n  pyunwind {command} " in done.stdout
    assert "numpy" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("script missing.data", "missing.data: No such file"),
        ("fold text", "not a perf.data file"),
        ("fold empty", "empty"),
        ("fold .", "directory"),
        ("fold --symfs nowhere", "nowhere"),
        ("fold -e cycles", "there is cpu-clock"),
        ("fold --cpu 0", "--sample-cpu"),
        ("fold --time soon", "time span"),
        ("fold --time 9,1", "ends before"),
        ("fold -o perf.data", "would overwrite"),
        ("fold -o nowhere/out", "nowhere/out"),
        ("fold -o /dev/full", "No space left"),
        ("flamegraph -o out.svg", "HTML"),
        ("script -F colour", "cannot print the field 'colour'"),
        ("script -F ip,+sym", "not both"),
        ("inject -o perf.data", "perf.data"),
    ],
)
def test_bad_input_gets_one_clear_line(tmp_path, arguments, message):
    shutil.copy(DEMO, tmp_path)
    (tmp_path / "text").write_text("not a recording\n" * 20)
    (tmp_path / "empty").touch()
    done = cli(*arguments.split(), cwd=tmp_path, check=False)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert message in done.stderr
    assert (tmp_path / "perf.data").read_bytes() == DEMO.read_bytes()


def test_the_input_is_a_flag_an_argument_stdin_or_perf_data():
    expected = cli("fold", "-i", DEMO, *SYMFS).stdout
    assert expected
    assert cli("fold", *SYMFS, DEMO).stdout == expected
    assert cli("fold", *SYMFS, cwd=DEMO.parent).stdout == expected
    assert cli("fold", *SYMFS, "-i", "-", input=DEMO.read_bytes(), text=False).stdout.decode() == expected


def test_several_recordings_are_merged():
    one = folded(cli("fold", DEMO, *SYMFS).stdout)
    assert folded(cli("fold", DEMO, *SYMFS, DEMO, "-i", DEMO).stdout) == {s: 3 * n for s, n in one.items()}


def test_a_failed_run_leaves_the_old_output_alone(tmp_path):
    (tmp_path / "out").write_text("precious")
    assert cli("fold", DEMO, "missing", "-o", "out", cwd=tmp_path, check=False).returncode == 1
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]


@pytest.mark.parametrize("command", ["script", "fold", "flamegraph", "report", "pprof", "doctor", "inject"])
def test_any_number_of_jobs_gives_the_same_bytes(large, command, tmp_path):
    for jobs in "12":
        cli(command, large, *SYMFS, "--jobs", jobs, "-o", tmp_path / jobs)
    assert (tmp_path / "1").read_bytes() == (tmp_path / "2").read_bytes() != b""


@pytest.mark.parametrize("ending", ["head", "interrupt"])
def test_being_stopped_early_is_quiet_and_leaves_no_worker(large, ending):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        [*PYUNWIND, "script", large, *SYMFS, "-j2"], **pipes, start_new_session=True
    ) as process:
        assert process.stdout.readline()
        if ending == "head":
            process.stdout.close()
        else:
            os.killpg(process.pid, signal.SIGINT)
            process.stdout.read()
        assert process.stderr.read() == b""  # It ends only when every worker has.
    assert process.returncode == (0 if ending == "head" else 130)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_no_half_written_file(large, tmp_path, number):
    command = [*PYUNWIND, "inject", large, *SYMFS, "--no-replay", "-o", tmp_path / "out"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        while not list(tmp_path.iterdir()) and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(number)
        assert process.stderr.read() == b""
    assert (process.returncode, list(tmp_path.iterdir())) == (128 + number, [])


def test_progress_shows_on_a_terminal_and_only_there(large):
    hurried = "import pyunwind.cli.progress as p, pyunwind.cli as c; p.DELAY_SECONDS = 0; c.main()"
    command = [PYUNWIND[0], "-c", hurried, "fold", large, *SYMFS]
    assert "unwinding" not in run(*command).stderr
    ours, theirs = pty.openpty()
    run("stty", "cols", 80, "rows", 24, stdin=theirs)
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=theirs, check=True)
    assert b"unwinding" in os.read(ours, 10000)
    os.close(ours), os.close(theirs)


def test_unfinished_stacks_hang_under_their_reason_and_get_a_note(known):
    done = cli("fold", known)
    deep = [stack for stack in folded(done.stdout) if stack.endswith("leaf_deep;spin")]
    assert deep
    assert all(stack.startswith("known;[stack dump exhausted];deep;") for stack in deep)
    assert re.fullmatch(r"pyunwind: .*unfinished \(stack dump exhausted .*doctor.*\n", done.stderr)
    assert cli("fold", known, "-q").stderr == ""


def test_the_dump_size_that_doctor_suggests_finishes_the_stacks(known):
    account = json.loads(cli("doctor", known, "--json").stdout)
    size = account["suggested_dump_size"]
    assert 20 * 1000 < size < 32768
    assert f"--call-graph dwarf,{size}" in cli("doctor", known).stdout
    again = program.record(known.parent, name="larger.data", graph=f"dwarf,{size}")
    deep = [stack for stack in folded(cli("fold", again).stdout) if stack.endswith("leaf_deep;spin")]
    assert deep
    assert all(";main;" + "deep;" * 20 in stack for stack in deep)


def test_doctor_names_a_missing_file_its_build_id_and_where_it_looked(tmp_path):
    (binary,) = (path for path in DEMO_SYSROOT.rglob("*") if path.is_file())
    build_id = re.search(r"Build ID: (\w+)", run("readelf", "-n", binary).stdout)[1]
    stop = json.loads(cli("doctor", DEMO, "--symfs", tmp_path, "--json").stdout)["stops"][0]
    (file,) = stop["files"]
    assert (stop["reason"], file["build_id"]) == ("binary missing", build_id)
    assert file["looked_for"][0]["path"] == str(tmp_path / binary.relative_to(DEMO_SYSROOT))
    assert build_id in cli("doctor", DEMO, "--symfs", tmp_path).stdout


def test_doctor_lists_each_backends_library_or_the_reason():
    hidden = os.environ | {"PYUNWIND_LIBUNWIND_DIR": "none"}
    row = json.loads(cli("doctor", "--backends", "--json", env=hidden).stdout)["aarch64"]
    assert [cell["available"] for cell in row.values()] == [True, False, True]
    assert os.path.isfile(row["libdw"]["library"])
    assert row["libunwind"]["reason"] in cli("doctor", "--backends", env=hidden).stdout


def test_ctrl_c_on_a_live_pipe_ends_the_recording_not_the_result(known):
    """As at a terminal, the signal goes to both. The program never ends by itself."""
    spin = f"{PYUNWIND[0]} -c 'while True: pass'"
    record = f"perf record -q -N -e cpu-clock --call-graph dwarf -o - {spin}"
    pipeline = ["bash", "-c", f"trap : INT; {record} | {' '.join(PYUNWIND)} script -q -F comm -i -"]
    with subprocess.Popen(pipeline, stdout=subprocess.PIPE, start_new_session=True) as process:
        assert process.stdout.readline()
        os.killpg(process.pid, signal.SIGINT)
        assert process.stdout.read().endswith(b" \n")
    assert process.returncode == 0


def test_no_part_of_a_threads_directory_is_overwritten(known):
    folder = program.record(known.parent, name="threads.data", flags=["--threads"])
    before = (folder / "data.0").read_bytes()
    assert "overwrite" in cli("fold", folder, "-o", folder / "data.0", check=False).stderr
    assert (folder / "data.0").read_bytes() == before


def test_a_supervisor_that_ignores_children_and_closes_stdout(large, tmp_path):
    def as_a_supervisor_leaves_it():
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        os.close(1)

    cli("fold", large, *SYMFS, "-j2", "-o", tmp_path / "out", preexec_fn=as_a_supervisor_leaves_it)
    assert (tmp_path / "out").read_text() == cli("fold", large, *SYMFS).stdout


def test_a_scripts_handlers_may_be_bound_late_and_its_broken_pipes_are_its_own(tmp_path):
    (tmp_path / "late.py").write_text(
        "seen = []\n"
        "def trace_begin():\n    globals()['process_event'] = seen.append\n"
        "def trace_end():\n    print(len(seen))\n    raise BrokenPipeError\n"
    )
    done = cli("script", "-i", DEMO, *SYMFS, "-s", tmp_path / "late.py", check=False)
    assert done.stdout == f"{len(run('perf', 'script', '-i', DEMO, '-F', 'tid').stdout.split())}\n"
    assert (done.returncode, "BrokenPipeError" in done.stderr) == (1, True)
