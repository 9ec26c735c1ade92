"""Programs recorded by this machine's perf, whose call chains are known by construction."""

import os
import warnings
from collections import Counter

import pytest

import pyunwind
from pyunwind import Kind, Method, Stop
from support import known as program
from support.known import CHAINS, own_chains
from support.tools import cli, run


def samples_of(path, **options):
    with pyunwind.open(path, **options) as recording:
        return list(recording)


def assert_known_chains(samples):
    seen = set()
    for sample, (leaf, *callers) in own_chains(samples):
        if sample.frames[0].kind is Kind.KERNEL and sample.stop is Stop.DUMP_EXHAUSTED:
            continue  # While the kernel brings in a page of the stack, it cannot copy the stack.
        seen.add(leaf)
        if leaf == "leaf_deep":  # 20 frames of 1000 bytes do not fit in 8 KiB.
            assert (set(callers), sample.stop) == ({"deep"}, Stop.DUMP_EXHAUSTED)
        elif sample.stop is not Stop.DUMP_EXHAUSTED or leaf != "leaf_signal":  # AVX-512 frames are large.
            assert (callers, sample.stop) == (CHAINS[leaf], Stop.COMPLETE)
    assert seen == set(CHAINS)


@pytest.mark.parametrize("replay", [True, False])
@pytest.mark.parametrize("backend", ["auto", "libdw", "libunwind", "python"])
def test_every_backend_finds_the_chains(known, backend, replay):
    assert_known_chains(samples_of(known, backend=backend, replay=replay))


@pytest.mark.parametrize(
    "flags",
    [
        ["-fno-asynchronous-unwind-tables", "-gz"],
        ["-Wl,--no-eh-frame-hdr"],
        ["-O0", "-fuse-ld=lld"],
    ],
    ids=["compressed .debug_frame", "no .eh_frame_hdr", "lld and frame pointers"],
)
def test_other_layouts_of_the_same_program(tmp_path, flags):
    program.build(tmp_path, *flags)
    samples = samples_of(program.record(tmp_path))
    assert_known_chains(samples)
    callers = [f for sample, _ in own_chains(samples) for f in sample.frames if f.name == "with_alloca"]
    assert {frame.method for frame in callers} == {Method.CFI}


@pytest.mark.parametrize("backend", ["libdw", "libunwind"])
def test_without_replay_the_library_itself_steps(known, backend):
    samples = samples_of(known, backend=backend, replay=False)
    steppers = Counter(f.backend for s, _ in own_chains(samples) for f in s.frames if f.method is Method.CFI)
    assert steppers[backend] > 0.99 * steppers.total()


def test_hidden_libraries_change_nothing_but_the_backend(known, tmp_path):
    hidden = os.environ | {
        "PYUNWIND_LIBDW": str(tmp_path / "none.so"),
        "PYUNWIND_LIBUNWIND_DIR": "none",
    }
    assert cli("script", known, env=hidden).stdout == cli("script", known).stdout
    assert ", libdw]" not in cli("script", known, "-F", "+method", env=hidden).stdout
    for backend in ("libdw", "libunwind"):
        done = cli("script", known, "--backend", backend, env=hidden, check=False)
        assert (done.returncode, done.stderr.count("\n")) == (1, 1)
        assert "install" in done.stderr.lower()


def test_kernel_frames_go_above_the_user_frames(known):
    stacks = [[frame.kind for frame in sample.frames] for sample in samples_of(known)]
    mixed = [kinds for kinds in stacks if len(set(kinds)) == 2]
    assert mixed
    assert all(kinds == sorted(kinds, key=lambda kind: kind is not Kind.KERNEL) for kinds in mixed)


def test_an_inlined_function_is_a_frame_with_its_own_line(known):
    source = program.SOURCE.read_text().splitlines()
    frames = next(s.frames for s, names in own_chains(samples_of(known)) if s.frames[0].name == "spin")
    inner, outer = frames[:2]  # The recording is closed by now.
    assert (inner.inlined, outer.inlined, inner.address) == (True, False, outer.address)
    assert (inner.file, inner.method) == (str(program.SOURCE), Method.SAMPLED)
    assert "for (" in source[inner.line - 1] or "sink++" in source[inner.line - 1]
    assert "spin()" in source[outer.line - 1]
    assert not any(frame.inlined for sample in samples_of(known, inline=False) for frame in sample.frames)


def test_max_stack_cuts_and_says_so(known):
    for whole, cut in zip(*(samples_of(known, inline=False, max_stack=n) for n in (None, 3)), strict=True):
        kernel = sum(frame.kind is Kind.KERNEL for frame in whole.frames)
        user, cut_user = ([f for f in s.frames if f.kind is Kind.USER] for s in (whole, cut))
        assert cut_user == user[:3]
        assert cut.stop is (Stop.DEPTH_LIMIT if max(kernel, len(user)) > 3 else whole.stop)


def test_a_frame_pointer_recording_is_passed_through_as_perf_prints_it(tmp_path):
    program.build(tmp_path, "-fno-omit-frame-pointer", "-fno-align-functions")
    path = program.record(tmp_path, graph="fp")
    theirs = (
        run("perf", "script", "-i", path, "--no-inline", "-F", "ip,sym").stdout.strip("\n").split("\n\n\n")
    )
    ours = samples_of(path, inline=False)
    assert {sample.stop for sample in ours} == {Stop.RECORDED}
    for sample, block in zip(ours, theirs, strict=True):
        names = [line.split()[1] for line in block.splitlines()]
        assert len(sample.frames) == len(names)
        own = [frame.name for frame in sample.frames if frame.name in program.OWN]
        if not {"leaf_noreturn", "last_call"} & {*own}:
            assert own == [name for name in names if name in program.OWN]
    # perf names a caller by its return address, which here is the next function's.
    last = [names for _, names in own_chains(ours) if names[0] == "leaf_noreturn"]
    assert ["leaf_noreturn", "last_call", "main"] in last


def test_a_rebuilt_binary_lends_no_names(tmp_path):
    program.build(tmp_path)
    path = program.record(tmp_path)
    program.build(tmp_path, "-O1")
    with pytest.warns(pyunwind.RecordingWarning, match="build id"):
        samples = samples_of(path)
    assert not list(own_chains(samples))
    assert Counter(sample.stop for sample in samples).most_common(1)[0][0] is Stop.BINARY_CHANGED


def test_a_binary_copied_over_lends_no_names_even_without_build_ids(tmp_path):
    program.build(tmp_path)
    path = program.record(tmp_path, flags=["--no-buildid"])
    assert_known_chains(samples_of(path))
    binary = tmp_path / "known"
    binary.write_bytes(binary.read_bytes().replace(b"leaf_plain", b"never_ran_"))
    with pytest.warns(pyunwind.RecordingWarning, match="written after the recording"):
        assert "never_ran_" not in {frame.name for sample in samples_of(path) for frame in sample.frames}


def test_events_in_different_units_are_never_mixed(known):
    events = ("-e", "cpu-clock", "-e", "page-faults/period=1/")
    path = program.record(known.parent, name="two.data", events=events)
    counts = Counter(run("perf", "script", "-i", path, "-F", "event").stdout.split())
    with pyunwind.open(path) as recording, pytest.warns(pyunwind.RecordingWarning, match="page-faults"):
        assert sum(recording.profile().folded().values()) == counts["cpu-clock:"]
    with pyunwind.open(path, event="page-faults") as recording, warnings.catch_warnings():
        warnings.simplefilter("error")
        assert sum(recording.profile().folded().values()) == counts["page-faults/period=1/:"]
