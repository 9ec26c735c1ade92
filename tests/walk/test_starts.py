"""Stacks that reach the start of a process, thread or fiber are complete, with or without names."""

import shutil
import sys
from collections import Counter
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

import pytest

from pyunwind import Stop
from support.roots import build, in_leaf, names, read, record
from support.tools import run

pytestmark = pytest.mark.filterwarnings("ignore::pyunwind.errors.RecordingWarning")


@pytest.mark.parametrize(("root", "caller"), [("main", "main"), ("thread", "worker")])
def test_musl_without_names_or_tables(root, caller, tmp_path):
    samples = in_leaf(record(build(tmp_path, compiler="musl-gcc"), root))
    assert {(*names(sample)[:3], sample.stop) for sample in samples} == {
        ("leaf", "spin", caller, Stop.COMPLETE)
    }


@pytest.mark.parametrize(
    ("compiler", "root"), [("musl-gcc", "main"), ("musl-gcc", "thread"), ("gcc", "fiber")]
)
def test_a_stripped_static_program(compiler, root, tmp_path):
    samples = read(record(build(tmp_path, "-static", "-s", compiler=compiler), root))
    # leaf, spin, its caller, and the C library's function below that.
    assert commonest(samples) == (4, Stop.COMPLETE)


def commonest(samples):
    return Counter((len(sample.frames), sample.stop) for sample in samples).most_common(1)[0][0]


@pytest.mark.parametrize("stripped", [False, True])
def test_a_makecontext_fiber(stripped, tmp_path):
    # A static program has the C library's names, and the shared one without its debug file lacks them.
    samples = read(record(build(tmp_path, "-pie" if stripped else "-static"), "fiber"), symfs=only(tmp_path))
    own = {
        (*names(sample)[:3], len(sample.frames), sample.stop) for sample in samples if "leaf" in names(sample)
    }
    assert own == {("leaf", "spin", "fiber", 4, Stop.COMPLETE)}


def only(folder):
    """Return a root with the program and the C library, but no debug files."""
    libc = Path(run("gcc", "-print-file-name=libc.so.6").stdout.strip()).resolve()
    for path in (folder / "program", libc):
        copy = folder / "root" / path.relative_to("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, copy)
    return folder / "root"


def test_a_boost_fiber(tmp_path):
    samples = in_leaf(record(build(tmp_path, "-lboost_context", compiler="g++", source="boost.cpp")))
    assert {(names(sample)[-1], sample.stop) for sample in samples} == {("make_fcontext", Stop.COMPLETE)}


def test_a_boost_fiber_in_a_stripped_program(tmp_path):
    program = build(tmp_path, "-l:libboost_context.a", "-s", compiler="g++", source="boost.cpp")
    assert commonest(read(record(program)))[1] is Stop.COMPLETE


@pytest.mark.parametrize("flags", ["-pie", "-static"])
def test_leaving_a_context_makes_up_no_caller(flags, tmp_path):
    program = build(tmp_path, flags, source="contexts.c")
    path = record(program, flags=("-e", "cpu-clock:u", "-F", 10_000), graph="dwarf,2048")
    samples = read(path)
    callers = {"swapcontext": {"yield", "resume"}, "longjmp": {"leave"}}
    own = {"main", "body", "yield", "resume", "leave", "jump"}
    for sample in samples:
        leaf, *chain = (name or "" for name in names(sample))
        for function in (function for function in callers if function in leaf):
            caller = next((name for name in chain if name in own), None)
            assert caller in callers[function] if chain else sample.stop is Stop.STACK_SWITCH, sample
    stops = Counter(sample.stop for sample in samples)
    assert 0 < stops[Stop.STACK_SWITCH] < len(samples) / 4
    assert stops[Stop.NO_UNWIND_INFO] + stops[Stop.BAD_UNWIND_INFO] < len(samples) / 200
    assert [(names(s), s.stop) for s in read(path, replay=False)] == [(names(s), s.stop) for s in samples]


@pytest.mark.parametrize("replay", [True, False])
@pytest.mark.parametrize("compiler", ["gcc", "musl-gcc"])
def test_a_thread_that_has_not_returned_from_clone_has_one_frame(compiler, replay, tmp_path):
    flags = ("-e", "cpu-clock", "-c", 10_000)  # The least period. Most threads have returned by their first.
    path = record(build(tmp_path, compiler=compiler), "threads", graph="dwarf,1024", flags=flags)
    new = [s for s in read(path, replay=replay) if any("ret_from_fork" in (name or "") for name in names(s))]
    assert new
    assert {(sum(f.kind == "user" for f in sample.frames), sample.stop) for sample in new} == {
        (1, Stop.COMPLETE)
    }


@pytest.mark.parametrize("flags", ["-fomit-frame-pointer", "-fno-omit-frame-pointer -static-libgcc"])
def test_entering_an_exception_handler_makes_up_no_caller(flags, tmp_path):
    program = build(tmp_path, *flags.split(), compiler="g++", source="throws.cpp")
    path = record(program, flags=("-e", "cpu-clock:u", "-F", 5000), graph="dwarf,4096")
    samples = read(path)
    own = ["inner", "middle", "catcher", "main"]
    for sample in samples:
        chain = [(name or "").removesuffix(".cold") for name in names(sample)]
        found = [name for name in chain if name in own]
        assert all(pair in pairwise(own) for pair in pairwise(found))
        for callee, caller in pairwise(chain):
            assert callee != "_Unwind_RaiseException" or caller == "__cxa_throw"
            assert callee != "__cxa_throw" or caller == "inner"
            assert callee != "_Unwind_Resume" or caller == "middle"
    stops = Counter(sample.stop for sample in samples)
    assert 0 < stops[Stop.HANDLER_INSTALL] < len(samples) / 5
    assert stops[Stop.NO_UNWIND_INFO] + stops[Stop.BAD_UNWIND_INFO] < len(samples) / 200
    assert [(names(s), s.stop) for s in read(path, replay=False)] == [(names(s), s.stop) for s in samples]


GREENLETS = """
import time, greenlet
def dive(depth): return any(map(dive, [depth - 1])) if depth else main.switch()
def forever():
    while True: dive(3)
main, other = greenlet.getcurrent(), greenlet.greenlet(forever)
while time.process_time() < 0.5: other.switch()
"""


def switching_greenlets(folder, *variables, graph="dwarf"):
    (env := folder / "env").symlink_to(shutil.which("env"))
    command = *variables, sys.executable, "-c", GREENLETS
    return read(record(env, *command, graph=graph, flags=("-e", "cpu-clock:u", "-F", 5000)))


def test_a_greenlet_has_no_callers_while_its_frames_are_copied_in(tmp_path):
    chains = [(names(sample), sample.stop) for sample in switching_greenlets(tmp_path)]
    restoring = {(chain[-1], stop) for chain, stop in chains if "slp_restore_state_trampoline" in chain}
    assert restoring == {("slp_switch", Stop.STACK_SWITCH)}
    assert {chain[-1] != "slp_switch" for chain, _ in chains if "slp_save_state_trampoline" in chain} == {
        True
    }


def test_a_stripped_greenlet_gives_no_false_stack(tmp_path):
    package = shutil.copytree(Path(find_spec("greenlet").origin).parent, tmp_path / "greenlet")
    run("strip", "--remove-section=.note.gnu.build-id", *package.glob("_greenlet*.so"))
    samples = switching_greenlets(tmp_path, f"PYTHONPATH={tmp_path}", graph="dwarf,32768")
    ending_there = {sample.stop for sample in samples if "_greenlet" in (sample.frames[-1].module or "")}
    assert ending_there - {Stop.DUMP_EXHAUSTED, Stop.NO_UNWIND_INFO} == {Stop.STACK_SWITCH}
    assert sum(sample.stop is Stop.BAD_UNWIND_INFO for sample in samples) < len(samples) / 500
