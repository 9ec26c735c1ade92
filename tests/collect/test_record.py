"""`record`, run as a user runs it."""

import os
import shutil
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path

import pytest

import pyunwind
from support.tools import PYUNWIND, cli, need, need_perf_record, run

PERFS = ["perf", *["perf7"] * bool(shutil.which("perf7"))]
CALLERS = ["deep"] * 20 + ["main"]
PHASES = """
function phase(name) {
    const f = eval(`(function ${name}(n) { return n < 2 ? n : ${name}(n - 1) + ${name}(n - 2); })`);
    for (const end = Date.now() + 250; Date.now() < end; ) f(20);
}
phase("early");
phase("late");
"""
PRELUDE = """
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>
#define FRAME __attribute__((noinline))
#define SPIN(microseconds) for (clock_t end = clock() + microseconds; clock() < end;) \\
    for (volatile int i = 0; i < 100000; i++) {}
"""
WAITS = f"""{PRELUDE}
FRAME void often(void) {{ for (int i = 0; i < 20; i++) usleep(1000); }}
FRAME void once(void) {{ usleep(300000); }}
int main(void) {{ often(); once(); }}
"""
UNTOUCHED = f"""{PRELUDE}
FRAME void spin(char *page) {{
    unsigned char is_in = 0;
    while (!is_in && clock() < 20 * CLOCKS_PER_SEC) {{ SPIN(30000); mincore(page, 1, &is_in); }}
    SPIN(30000);
}}
int main(void) {{
    char buffer[40000], *page = (char *)((long)(buffer + 20000) & -4096);
    madvise(page, 4096, MADV_DONTNEED);
    spin(page);
}}
"""
STAIRS = f"""{PRELUDE}
FRAME void bottom(void) {{ SPIN(60000); }}
FRAME void down(int steps) {{
    volatile char pad[20000];
    for (int i = 0; i < sizeof pad; i++) pad[i] = 0;
    SPIN(10000);
    steps > 1 ? down(steps - 1) : bottom();
    SPIN(10000);
}}
int main(void) {{ down(4); }}
"""


@pytest.fixture(autouse=True)
def perf_works():
    need_perf_record()


def samples(path="perf.data"):
    with pyunwind.open(path, inline=False) as recording:
        return list(recording)


def under(leaf, found):
    """Return the callers of `leaf` in each sample that has it, and how the stack ended."""
    stacks = (([frame.name for frame in sample.frames], sample.stop) for sample in found)
    return [(names[names.index(leaf) + 1 :], stop) for names, stop in stacks if leaf in names]


def assert_whole(leaf, path="perf.data"):
    stacks = under(leaf, samples(path))
    assert len(stacks) > 20
    assert {(tuple(names[:21]), stop) for names, stop in stacks} == {(tuple(CALLERS), "complete")}
    return len(stacks)


@pytest.mark.parametrize("perf", PERFS)
def test_stacks_beyond_perfs_default_are_whole_and_small_and_perf_reads_them(perf, build):
    build("app")
    cli("record", "--perf", perf, "./app", env=os.environ | {"SECRET": "hunter2hunter2"})
    count = assert_whole("spin")
    assert {sample.comm for sample in samples()} == {"app"}
    assert b"hunter2" not in Path("perf.data").read_bytes()
    assert os.stat("perf.data").st_size < 30_000 + 500 * len(samples())
    assert os.stat("perf.data").st_mode & 0o777 == 0o600
    assert sorted(os.listdir()) == ["app", "cache", "perf.data"]
    os.unlink("app")
    for reader in PERFS:
        text = run(reader, "--buildid-dir", "cache", "script", "-F", "ip,sym", "--no-inline").stdout
        names = Counter(text.split())
        assert (names["spin"], names["deep"]) == (count, 20 * count)


def test_the_command_keeps_its_streams_signals_and_status():
    script = "cat; echo complaint >&2; grep SigIgn /proc/self/status; ls /proc/self/fd; exit 7"
    expected = run("sh", "-c", script, input="given\n", check=False)
    done = cli("record", "-q", "--", "sh", "-c", script, input="given\n", check=False)
    assert (done.stdout, done.stderr, done.returncode) == (expected.stdout, "complaint\n", 7)


def test_record_gets_ahead_of_the_command_where_it_may_and_the_command_stays_as_it_was():
    own, raised = os.nice(0), int(run("nice", "-n", "-10", "nice").stdout)
    script = "cut -d' ' -f19 /proc/$$/stat /proc/$PPID/stat; cut -d' ' -f41 /proc/$$/stat"
    found = cli("record", "--", "sh", "-c", script).stdout.split()
    assert list(map(int, found)) == [own, raised, os.sched_getscheduler(0)]


def test_a_rootless_container_has_the_rights_of_any_user(build):
    """Its capabilities count for nothing, so it gets neither the kernel's frames nor a large ring."""
    if int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) > 2:  # Debian's level: only root may.
        done = run("unshare", "-r", *PYUNWIND, "record", "true", check=False)
        assert "may not record" in done.stderr
    else:
        # Rings of 1 MiB then fit without the user's shared allowance, which other tests take and give back.
        limit = f"--memlock={os.cpu_count() * (1032 << 10)}"
        run("prlimit", limit, "unshare", "-r", *PYUNWIND, "record", f"./{build('app')}")
        assert_whole("spin")


@pytest.mark.parametrize("clock", ["1", "monotonic_raw"])
def test_the_user_may_name_the_clock(clock, build):
    cli("record", "-k", clock, f"./{build('app')}")
    assert_whole("spin")


def test_a_script_needs_no_first_line():
    Path("script").write_text('exit "$1"')
    Path("script").chmod(0o755)
    assert cli("record", "./script", "5", check=False).returncode == 5


def test_an_earlier_file_is_kept_and_one_that_fails_to_start_changes_nothing():
    Path("perf.data").write_text("earlier")
    for flags, reason in [
        (["-e", "no-such-event"], "no-such-event"),
        (["--perf", "no-such-perf"], "install"),
        (["-z"], "compression"),
    ]:
        done = cli("record", *flags, "--", "touch", "ran", check=False)
        assert (done.returncode, done.stderr.count("\n")) == (1, 1)
        assert reason in done.stderr
        assert os.listdir() == ["perf.data"]
    cli("record", "true")
    assert Path("perf.data.old").read_text() == "earlier"


def test_a_refusal_by_the_kernel_gets_one_line(tmp_path):
    (perf := tmp_path / "perf").write_text(
        f'#!/bin/sh\n[ "$2" = -h ] && exec {need("perf")} "$@"\n'
        "printf 'Error:\\nAccess is limited.\\nConsider adjusting perf_event_paranoid\\n' >&2; exit 255"
    )
    perf.chmod(0o755)
    done = cli("record", "--perf", perf, "true", check=False)
    assert done.stderr.startswith("pyunwind: perf may not record this (kernel.perf_event_paranoid is")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)


@pytest.mark.parametrize("flags", [[], ["-Wl,--build-id=none"]])
def test_each_build_at_one_path_keeps_its_names(build, flags):
    build("one", "first", *flags, milliseconds=300)
    build("two", "second", "-O2", *flags, milliseconds=300)
    overwrite = "mv" if flags else "cp"  # Without a build id, only its inode tells a file from another.
    cli("record", "--", "sh", "-c", f"cp one app; ./app; {overwrite} two app; ./app; rm app one")
    assert_whole("first")
    assert_whole("second")


def test_recordings_share_the_copy_of_a_file_with_no_build_id_until_it_changes(build):
    build("app", "first", "-Wl,--build-id=none")
    build("other", "later", "-Wl,--build-id=none")
    cli("record", "-o", "one.data", "./app")
    cli("record", "-o", "two.data", "./app")
    shutil.copyfile("other", "app")
    cli("record", "-o", "three.data", "./app")
    os.unlink("app")
    copies = [copy for copy in Path("cache/[pyunwind]").glob("*/*") if b"\0deep\0" in copy.read_bytes()]
    assert sorted(copy.stat().st_nlink for copy in copies) == [1, 2, 2]
    for leaf, path in [("first", "one.data"), ("first", "two.data"), ("later", "three.data")]:
        assert_whole(leaf, path)


def test_builds_with_one_id_and_other_names_keep_theirs(build):
    """GNU ld gives such builds one id if they have no DWARF."""
    for name in ("early", "later"):
        cli("record", "-o", f"{name}.data", "./" + build("app", name, "-Wl,--build-id=0x" + "12" * 20))
    build("app", "after", "-Wl,--build-id=0x" + "12" * 20)
    assert_whole("early", "early.data")
    assert_whole("later", "later.data")


def test_a_container_may_be_gone_before_its_samples_are_read(build):
    build("outside")
    os.mkdir("inside")
    script = "mount -t tmpfs none inside && mv outside inside/app && exec inside/app"
    cli("record", "--", need("unshare"), "-rmpf", "sh", "-c", script)
    assert_whole("spin")


def test_a_32_bit_program_has_its_own_vdso():
    source = "#include <time.h>\nint main() { while (clock() < 200000) {} }"
    run("i686-linux-gnu-gcc", "-static", "-xc", "-", "-o", "app", input=source)
    cli("record", "./app")
    stops = Counter(s.stop for s in samples() if any(frame.module == "[vdso]" for frame in s.frames))
    assert stops["complete"] > max(20, 0.9 * stops.total())


def test_a_running_process_whose_file_is_deleted(build):
    with subprocess.Popen([f"./{build('app', milliseconds=60_000)}"]) as process:
        try:
            os.unlink("app")
            cli("record", "-p", process.pid, "sleep", "0.3")
        finally:
            process.kill()
    assert_whole("spin")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_a_readable_file_and_no_perf(build, number):
    build("app", milliseconds=60_000)
    with subprocess.Popen([*PYUNWIND, "record", "-q", "./app"], start_new_session=True) as process:
        try:
            while not (os.path.exists("perf.data") and os.stat("perf.data").st_size > 50_000):
                assert process.poll() is None
                time.sleep(0.02)
            children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
        finally:
            (os.kill if number == signal.SIGTERM else os.killpg)(process.pid, number)
        assert process.wait() == (-number if number == signal.SIGKILL else 128 + number)
    assert len(children) == 2
    deadline = time.monotonic() + 10
    while any(map(is_running, children)):
        assert time.monotonic() < deadline
    count = assert_whole("spin")
    assert run("perf", "script", "-F", "ip,sym", "--no-inline").stdout.split().count("spin") == count


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split(")")[1].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize("flag", ["--perf-basic-prof", "--perf-prof"])
def test_generated_code_is_whole_and_named_after_its_container_is_gone(flag):
    script = 'mount -t tmpfs none /tmp && cd /tmp && exec "$@"'
    container = need("unshare"), "-rmpf", "sh", "-c", script, "sh"
    cli("record", "--", *container, need("node"), flag, "-e", PHASES)
    found = samples()
    for name in ("early", "late"):
        own = [sample for sample in found if any(name in (frame.name or "") for frame in sample.frames)]
        assert sum(sample.stop == "complete" for sample in own) > max(20, 0.9 * len(own))


def test_functions_that_take_turns_at_one_address_keep_their_names():
    run("gcc", "-O1", "-fno-omit-frame-pointer", Path(__file__).with_name("reused_code.c"), "-o", "app")
    os.unlink(cli("record", "./app").stdout)
    turns = [(s.comm, s.frames) for s in samples() if s.comm.startswith("turn")]
    named = [(comm, f.name.split()[0]) for comm, frames in turns for f in frames if "JS:" in (f.name or "")]
    assert len(named) > 20
    assert all(name == f"JS:*{comm}" for comm, name in named)


def test_a_map_that_is_written_only_at_exit():
    source = Path(__file__).with_name("late_map.c")
    run("gcc", "-O1", "-fno-omit-frame-pointer", source, "-o", "app")
    os.unlink(cli("record", "./app").stdout)
    stacks = under("spin", samples())
    assert len(stacks) > 20
    assert {(*names[:2], stop) for names, stop in stacks} == {
        ("JS:*generated app.js:1:1", "main", "complete")
    }


def test_one_long_wait_outweighs_many_short_ones():
    run("gcc", "-O1", "-xc", "-", "-o", "app", input=WAITS)
    cli("record", "--off-cpu", "./app")
    waits = Counter()
    for line in cli("fold", "--weight", "off-cpu").stdout.splitlines():
        stack, nanoseconds = line.rsplit(" ", 1)
        waits.update({name: int(nanoseconds) for name in ("often", "once") if f";main;{name};" in stack})
    assert waits["often"] > 19e6
    assert waits["once"] > 299e6
    events = Counter(sample.event for sample in samples() if under("often", [sample]))
    assert events["context-switches"] >= 19


@pytest.mark.parametrize("flags", [[], ["--join-stacks"]])
def test_a_buffer_that_is_never_touched_cuts_only_the_first_stacks(flags):
    run("gcc", "-O1", "-xc", "-", "-o", "app", input=UNTOUCHED)
    cli("record", *flags, "./app")
    stops = [stop for _, stop in under("spin", samples())]
    assert stops[0] != "complete"
    assert stops[-1] == "complete"


def test_stacks_beyond_the_largest_dump_can_be_joined():
    run("gcc", "-O1", "-xc", "-", "-o", "app", input=STAIRS)
    cli("record", "--join-stacks", "./app")
    stacks = under("bottom", samples())
    joined = [names for names, stop in stacks if stop == "joined"]
    assert len(joined) > max(20, 0.9 * len(stacks))
    assert {tuple(names[:5]) for names in joined} == {("down", "down", "down", "down", "main")}


def test_the_whole_machine(build):
    build("app", milliseconds=200)
    cli("record", "-a", "--no-bpf-event", "-F", "99", "./app")
    with pyunwind.open("perf.data", inline=False, comms=["app"]) as recording:
        stacks = under("spin", recording)
    assert (CALLERS, "complete") in [(names[:21], stop) for names, stop in stacks]


def test_lost_samples_are_reported(build):
    build("app")
    perf = "$(cut -d' ' -f2 /proc/$PPID/task/$PPID/children)"
    script = f"kill -STOP {perf}; ./app; kill -CONT {perf}; ./app"
    assert "samples were lost" in cli("record", "-q", "-m", "256", "--", "sh", "-c", script).stderr


def test_perfs_link_to_a_program_is_no_safe_copy(build):
    build("app")
    build("other", "another", "-O2")
    run("perf", "--buildid-dir", os.path.abspath("cache"), "buildid-cache", "--add", "app")
    [cached] = Path("cache").rglob("elf")
    cached.unlink()
    os.link("app", cached)  # As perf does wherever it can.
    cli("record", "./app")
    shutil.copyfile("other", "app")
    assert_whole("spin")
