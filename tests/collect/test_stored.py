"""What converted recordings keep of how their stacks were unwound, now and in earlier versions."""

import re
import shutil
from pathlib import Path

import pytest

import pyunwind
from pyunwind.errors import Error
from pyunwind.outputs.files import open_output
from support import reading
from support.known import DEMO, DEMO_SYSROOT
from support.perfwriter import KERNEL, USER, Attr, PerfWriter
from support.tools import cli, run

STORED = Path(__file__).with_name("stored")
PERFS = ["perf", *["perf7"] * bool(shutil.which("perf7"))]


def stacks(source, **options):
    with pyunwind.open(source, **options) as recording:
        return [
            (s.time, s.stop, [(f.address, f.name, f.inlined, f.method, f.backend) for f in s.frames])
            for s in recording
        ]


def inject(source, destination, **options):
    with pyunwind.open(source, **options) as recording:
        recording.inject(destination)
    return destination


def diagnosis(source):
    with pyunwind.open(source) as recording:
        return recording.diagnose() | {"recording": None}


def test_stacks_and_doctors_account_are_those_of_the_raw_recording(known):
    expected = stacks(known)
    assert {"complete", "stack dump exhausted"} <= {stop for _, stop, _ in expected}
    with open("piped", "wb") as pipe:
        inject(known, pipe)
    for path in (inject(known, "once"), inject("once", "twice"), "piped"):
        assert stacks(path) == expected
    assert diagnosis("once") == diagnosis(known)


def test_version_1_stays_readable():
    options = {"symfs": DEMO_SYSROOT, "backend": "python"}
    assert stacks(STORED / "injected-1.data", **options) == stacks(DEMO, **options)


def test_so_does_what_record_saved_in_version_1():
    """A program with no build id, and a map in which `second` took the address of `first` at 3000-4000 ns."""
    found = stacks(STORED / "recorded-1/perf.data", buildid_dir=STORED / "recorded-1/cache")
    names = [(time, frames[0][1]) for time, _, frames in found]
    assert names == [(1500, "_start"), (2000, "first"), (5000, "second")]
    assert found[0][1] == "complete"


def test_so_does_a_file_from_before_there_were_versions():
    old, raw = (stacks(path, symfs=DEMO_SYSROOT) for path in (STORED / "injected-0.data", DEMO))
    assert [[frame[:3] for frame in frames] for *_, frames in old] == [
        [frame[:3] for frame in frames] for *_, frames in raw
    ]
    assert {stop for _, stop, _ in old} == {"as recorded"}


def edited(old, new):
    data = (STORED / "injected-1.data").read_bytes()
    assert len(old) == len(new)
    assert old in data
    Path("edited").write_bytes(data.replace(old, new, 1))
    return "edited"


def test_reasons_are_stored_by_their_names():
    swapped = edited(b'"complete","stack dump exhausted"', b'"stack dump exhausted","complete"')
    assert "stack dump exhausted" in {stop for _, stop, _ in stacks(swapped)}
    assert "as recorded" in {stop for _, stop, _ in stacks(edited(b'"complete"', b'"from2040"'))}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [(b'"version":1', b'"version":2', "newer"), (b'"stops"', b'"spots"', "damaged")],
)
def test_a_legend_that_cannot_be_read_is_reported(old, new, message):
    with pytest.raises(Error, match=message):
        stacks(edited(old, new))


@pytest.mark.parametrize("perf", PERFS)
def test_perf_finds_the_end_of_a_pipes_header(perf, known):
    piped = cli("inject", known, "-o", "-", text=False).stdout
    text = run(perf, "report", "-i", "-", "--header-only", input=piped, text=False).stdout
    assert b"# hostname" in text
    assert b"Samples" not in text  # It would have read on.
    dump = run(perf, "report", "-i", "-", "-D", input=piped, text=False).stdout
    assert re.findall(rb"\[(0x\w+)\]: PERF_RECORD_FEATURE", dump)[-1] == b"0x10"


@pytest.mark.parametrize("skipped", [None, 2, 3])
def test_on_power_no_frame_lies_where_perf_may_skip_one(skipped):
    perf = PerfWriter(events=[Attr(registers_mask=1)], machine="ppc64le")
    perf.sample(time=1, registers=[0], stack=bytes(8))
    perf.sample(time=2, registers=[0], stack=bytes(8), callchain=[KERNEL, 9], in_kernel=True)
    user, kernel = reading.samples(path := reading.inject(perf.bytes(), "small", frames=(0x10, 0x20, 0x30)))
    assert user.chain[:2] == [USER, 0x10]
    assert [a for slot, a in enumerate(user.chain) if slot != skipped and a != USER] == [0x10, 0x20, 0x30]
    assert kernel.chain == [KERNEL, 9, USER, 0x10, 0x20, 0x30]
    assert [frame[0] for frame in stacks(path)[0][2]] == [0x10, 0x20, 0x30]
    assert run("perf", "script", "-i", path, "-F", "ip").stdout.split()[:3] == ["10", "20", "30"]


def test_inject_replaces_its_own_result_and_no_other_recording():
    inject(DEMO, inject(DEMO, "small"))
    cli("record", "-o", "recorded", "true")
    for path in ("recorded", shutil.copy(DEMO, "raw")):
        before = Path(path).read_bytes()
        with pytest.raises(Error, match="is a recording"):
            inject(DEMO, path)
        assert Path(path).read_bytes() == before


def test_no_output_replaces_a_part_of_a_recording_made_with_threads():
    PerfWriter().write(Path("data"))
    Path("data.0").write_bytes(b"records")
    with pytest.raises(pyunwind.Error, match="is a recording"), open_output("data.0"):
        pass
    assert Path("data.0").read_bytes() == b"records"
