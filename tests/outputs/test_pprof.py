"""Profiles as `go tool pprof` reads them."""

import pickle
import random
import re
import sys
from collections import Counter

import pytest

from pyunwind.binary.module import Kind
from pyunwind.rule import Stop
from support.profiles import location, profile, row
from support.tools import ROOT, cli, run

MAIN = location("main", offset=0x1100, build_id="ab12", file="app.c", line=30)
HOST = location("work", offset=0x1200, build_id="ab12", file="app.c", line=20)
INLINED = HOST._replace(name="add<int>", inlined=True, file="add.h", line=3)
LIBC = location("memcpy", module="/lib/libc.so.6", offset=0x500, build_id="cd34")
KERNEL = location("schedule", module="[kernel.kallsyms]", kind=Kind.KERNEL, offset=-0x7F000000)
SMALL = profile(
    row(MAIN, HOST, INLINED, samples=3, period=3_000_000),
    row(MAIN, LIBC, KERNEL, comm="worker", tid=2, period=1_000_000),
    event="cpu-clock",
    unit="nanoseconds",
)


@pytest.fixture
def pprof(tmp_path):
    def read(made, *options):
        made.write_pprof(tmp_path / "profile.pb.gz")
        return run("go", "tool", "pprof", "-symbolize=none", *options, tmp_path / "profile.pb.gz").stdout

    return read


def test_mappings_lines_and_inlined_frames(pprof):
    raw = pprof(SMALL, "-raw")
    assert "samples/count cpu-clock/nanoseconds[dflt]" in raw
    assert re.search(r"1200 M=1 add<int> add.h:3\b.*\n +work app.c:20\b", raw)
    assert re.search(r"0xffffffff81000000 M=\d schedule", raw)
    assert re.search(r"^1: \S+ /bin/app ab12 \[FN\]\[FL\]\[LN\]\[IN\]", raw, re.M)
    assert re.search(r"^\d: \S+ /lib/libc.so.6 cd34 \[FN\]", raw, re.M)


def test_top_goes_by_period(pprof):
    top = pprof(SMALL, "-top")
    assert re.search(r"3ms +75.00% .* add<int> \(inline\)", top)
    assert re.search(r"4ms +100% +main", top)


@pytest.mark.parametrize("label", ["comm=worker", "tid=^2$"])
def test_labels_select_a_thread(pprof, label):
    top = pprof(SMALL, "-top", f"-tagfocus={label}")
    assert "schedule" in top
    assert "add<int>" not in top


def test_random_stacks_come_back_whole(pprof, monkeypatch):
    monkeypatch.setattr("pyunwind.outputs.pprof.encoder.FRAMES_AT_ONCE", 100)
    rng = random.Random(1)
    pool = [location(f"f{index}", inlined=index % 2 == 0) for index in range(8)]
    stops = [Stop.COMPLETE, Stop.DEPTH_LIMIT]
    rows = [
        row(*rng.choices(pool, k=rng.randint(1, 7)), stop=rng.choice(stops), samples=rng.randint(1, 9))
        for _ in range(400)
    ]
    expected, found = Counter(), Counter()
    for each in rows:
        root, *rest = each.locations
        names = [root.name, *(frame.name + " (inline)" * frame.inlined for frame in rest)]
        expected[(*reversed(names), *["[depth limit]"] * (each.stop == Stop.DEPTH_LIMIT))] += each.samples
    for trace in re.split(r"-+\+-+\n", pprof(profile(*rows), "-traces", "-sample_index=samples"))[1:-1]:
        first, *others = [line.strip() for line in trace.splitlines() if ":" not in line]
        count, leaf = first.split(maxsplit=1)
        found[(leaf, *others)] += int(count)
    assert found == expected


def test_a_profile_without_samples_is_valid(pprof):
    assert "cycles/count" in pprof(profile(), "-raw")


def test_an_exit_handler_can_write_one(tmp_path):
    (tmp_path / "pickle").write_bytes(pickle.dumps(SMALL))
    script = f"""if True:
        import atexit, pathlib, pickle, threading
        folder = pathlib.Path({str(tmp_path)!r})
        atexit.register(pickle.loads((folder / "pickle").read_bytes()).write_pprof, folder / "out")
    """
    assert run(sys.executable, "-c", script).stderr == ""
    traces = run("go", "tool", "pprof", "-symbolize=none", "-traces", tmp_path / "out").stdout
    assert re.search(r"3ms +add<int> \(inline\)\n +work\n +main\n", traces)


@pytest.mark.parametrize("flags", [["-pie", "-fPIE"], ["-no-pie"]])
def test_pprof_finds_the_sampled_instructions_in_the_binary(flags, tmp_path):
    run("gcc", "-g", *flags, "-o", tmp_path / "steps", ROOT / "docs/demo/steps.c")
    run(
        "perf",
        "record",
        "-qN",
        "-o",
        "perf.data",
        "-e",
        "cpu-clock",
        "--call-graph",
        "dwarf",
        "./steps",
        cwd=tmp_path,
    )
    cli("pprof", "-o", "out.pb.gz", cwd=tmp_path)
    listing = run("go", "tool", "pprof", "-disasm=parse", "steps", "out.pb.gz", cwd=tmp_path).stdout
    assert re.search(r"(?m)^ +[\d.]+ms +[\d.]+ms +[\da-f]+: \w+", listing), listing
