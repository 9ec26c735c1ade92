"""Stacks through code without DWARF: CPython, V8, HotSpot, SBCL, Erlang, a small runtime, and Go."""

import os
import re
import struct
from collections import Counter
from pathlib import Path

import pytest

import pyunwind
from pyunwind.arch import named
from pyunwind.backends.base import FrameState
from pyunwind.backends.python import apply
from pyunwind.errors import RecordingWarning
from pyunwind.rule import Method
from pyunwind.walk.runtimes.jit import jit_rule
from support.code import Generated
from support.tools import cli, run

PROGRAMS = Path(__file__).parent / "programs"
START, SP, CALLER, CALLERS_FRAME = 0x7000, 0x1000, 0x4444, 0x2000
PUSHED = (CALLERS_FRAME, CALLER)

# For each instruction of a trampoline: its size, and the words that are on the stack before it runs.
TRAMPOLINES = {
    "sub": ("x86_64", [(4, (CALLER,)), (2, (0, CALLER)), (4, (0, CALLER)), (1, (CALLER,))]),
    "endbr64-sub": (
        "x86_64",
        [(4, (CALLER,)), (4, (CALLER,)), (2, (0, CALLER)), (4, (0, CALLER)), (1, (CALLER,))],
    ),
    "push": ("x86_64", [(1, (CALLER,)), (3, PUSHED), (2, PUSHED), (1, PUSHED), (1, (CALLER,))]),
    "stp": ("aarch64", [(4, ()), (4, PUSHED), (4, PUSHED), (4, PUSHED), (4, ())]),
}


@pytest.mark.parametrize("version", TRAMPOLINES)
def test_every_instruction_of_a_python_trampoline(version):
    name, instructions = TRAMPOLINES[version]
    arch, address = named(name), START
    module = Generated(name="py::f:a.py", start=START, size=sum(size for size, _ in instructions))
    for size, words in instructions:
        registers = {arch.sp: SP, arch.jit_frame_pointer: SP if words == PUSHED else CALLERS_FRAME}
        registers |= {} if words else {arch.link: CALLER}
        frame = FrameState(arch, registers, struct.pack(f"<{len(words)}Q", *words), SP)
        return_address, callers = apply(jit_rule(arch, module, address, True), frame)
        assert (return_address, callers[arch.sp]) == (CALLER, SP + 8 * len(words))
        assert callers[arch.jit_frame_pointer] == CALLERS_FRAME
        address += size


def record(directory, command, injected):
    data = directory / "perf.data"
    options = ["-q", "-N", "-e", "cpu-clock:u", "-F", "2000", "--call-graph", "dwarf,16384", "-o", data]
    run("perf", "record", *options, *["-k1"] * injected, "--", *command, cwd=directory)
    if injected:
        environment = {**os.environ, "HOME": str(directory)}
        run("perf", "inject", "--jit", "-i", data, "-o", data := directory / "injected.data", env=environment)
        for dump in directory.glob("jit-*.dump"):
            dump.unlink()
    return data


def recorded_chains(directory, command, name_of, own, *, injected=False):
    """Count the samples by the program's own frames, and by whether the stack is complete."""
    chains, pids = Counter(), set()
    with pyunwind.open(record(directory, command, injected)) as recording:
        for sample in recording:
            pids.add(sample.pid)
            names = tuple(name for frame in sample.frames if (name := name_of(frame.name or "")) in own)
            chains[names, sample.stop == "complete"] += bool(names)
    for pid in pids:
        Path(f"/tmp/perf-{pid}.map").unlink(missing_ok=True)
    return +chains


def check(chains, callers, least_whole):
    for names, is_complete in chains:
        true = (names[0], *callers[names[0]])
        assert names == (true if is_complete else true[: len(names)])
    whole = sum(count for (_, is_complete), count in chains.items() if is_complete)
    assert whole > least_whole * chains.total() > 50


@pytest.mark.parametrize(
    ("flags", "injected"),
    [
        ("--perf-basic-prof", False),
        ("--perf-basic-prof --no-opt", False),
        ("--perf-basic-prof --no-opt --no-sparkplug", False),
        ("--perf-prof", False),
        ("--perf-prof", True),
    ],
)
def test_node(flags, injected, tmp_path):
    callers = {"top": ()}
    for shape in ("loop", "tiny", "extra", "map", "regex", "generator"):
        callers |= {f"top_{shape}": ("top",), f"top_{shape}_leaf": (f"top_{shape}", "top")}
    # Interpreted functions have no frames of their own unless they are asked for.
    flags = ["--no-turbo-inlining", "--interpreted-frames-native-stack", *flags.split()]
    if "--maglev-inlining" in run("node", "--v8-options").stdout:
        flags.append("--no-maglev-inlining")
    command = ["node", *flags, PROGRAMS / "shapes.js"]
    chains = recorded_chains(tmp_path, command, without_marks, callers, injected=injected)
    check(chains, callers, 0.97)


def without_marks(name):
    return re.sub(r"^\w+:o?\W+| .*", "", name)


@pytest.mark.parametrize(
    ("arguments", "injected", "stack"),
    [
        ("map framed", False, (("spin", "inner", "middle", "outer", "main"), True)),
        ("map", False, (("spin", "inner"), False)),
        ("jitdump", False, (("spin", "inner", "middle", "outer", "main"), True)),
        ("jitdump", True, (("spin", "inner", "middle", "outer", "main"), True)),
    ],
)
def test_code_that_leaves_the_frame_pointer_alone_loses_no_caller(arguments, injected, stack, tmp_path):
    run("gcc", "-O1", "-o", tmp_path / "generator", PROGRAMS / "generator.c")
    own, command = ("spin", "inner", "middle", "outer", "main"), ["./generator", *arguments.split()]
    chains = recorded_chains(tmp_path, command, str, own, injected=injected)
    assert {chain for chain in chains if "spin" in chain[0]} == {stack}


@pytest.mark.parametrize("injected", [False, True])
def test_a_jitdumps_tables_are_used_before_its_instructions(injected, tmp_path):
    run("gcc", "-O1", "-o", tmp_path / "generator", PROGRAMS / "generator.c")
    with pyunwind.open(record(tmp_path, ["./generator", "tables"], injected)) as recording:
        stacks = [[(frame.name, frame.method) for frame in sample.frames] for sample in recording]
    found = {tuple(stack[2:4]) for stack in stacks if stack[0][0] == "spin"}
    assert found == {(("middle", Method.CFI), ("outer", Method.CFI))}


@pytest.mark.parametrize("keeps_frame_pointer", [True, False])
def test_java(keeps_frame_pointer, tmp_path):
    callers = {"top": (), "top_middle": ("top",), "top_middle_leaf": ("top_middle", "top")}
    run("javac", "-J-XX:TieredStopAtLevel=1", "-d", tmp_path, PROGRAMS / "Shapes.java")
    flags = ["+UnlockDiagnosticVMOptions", "+DumpPerfMapAtExit", "-MethodFlushing", "-Inline"]
    # A method is compiled before its first call, as interpreted ones have no names. main is not.
    flags += ["CompileCommand=compileonly,Shapes::top*", "-+"[keeps_frame_pointer] + "PreserveFramePointer"]
    command = ["java", "-Xcomp", *(f"-XX:{flag}" for flag in flags), "Shapes"]
    chains = recorded_chains(tmp_path, command, lambda name: re.sub(r".*\.|\(.*", "", name), callers)
    if keeps_frame_pointer:
        check(chains, callers, 0.97)
    else:
        assert chains.total() > 50
        assert all(names == (names[0], *callers[names[0]]) for names, is_complete in chains if is_complete)


def test_java_methods_that_were_freed_get_no_later_ones_name(tmp_path):
    run("javac", "-J-XX:TieredStopAtLevel=1", "-d", tmp_path, PROGRAMS / "Phases.java")
    flags = ["+UnlockDiagnosticVMOptions", "+DumpPerfMapAtExit", "+PreserveFramePointer", "-Inline"]
    flags += ["TieredStopAtLevel=1", "Tier3BackEdgeThreshold=1000", "SweeperThreshold=0"]
    flags += ["CompileCommand=compileonly,*::applyAsLong"]
    data = record(tmp_path, ["java", *(f"-XX:{flag}" for flag in flags), "Phases"], injected=False)
    with pytest.warns(RecordingWarning, match="the JVM freed"), pyunwind.open(data) as recording:
        samples = list(recording)
    Path(f"/tmp/perf-{samples[-1].pid}.map").unlink()
    leaves = Counter((one.comm, "Late" in (one.frames[0].name or "")) for one in samples)
    assert leaves["early", True] == 0 < leaves["late", True]
    freed = [one for one in samples if one.comm == "early" and one.frames[0].name is None]
    assert any(one.stop == "complete" for one in freed)


@pytest.mark.parametrize("is_saved", [False, True], ids=["generated", "in a core"])
def test_sbcl_has_no_caller_from_an_earlier_call(is_saved, tmp_path):
    callers = {
        "LEAF": [("LEFT", "TOP"), ("RIGHT", "TOP")],
        "LEFT": [("TOP",)],
        "RIGHT": [("TOP",)],
        "TOP": [()],
    }
    options = ["--non-interactive", "--load", PROGRAMS / "calls.lisp", "--eval"]
    if is_saved:
        run("sbcl", *options, '(save-lisp-and-die "calls.core")', cwd=tmp_path)
        options = ["--core", "calls.core", "--non-interactive", "--eval"]
    chains = recorded_chains(tmp_path, ["sbcl", *options, "(main)"], str, callers)
    assert chains.total() > 50
    for (leaf, *found), _ in chains:
        assert tuple(found) in [true[: len(found)] for true in callers[leaf]]
    report = cli("doctor", cwd=tmp_path).stdout
    assert "SBCL's code has no unwind tables, but keeps frame pointers" in report


def test_erlang(tmp_path):
    callers = {"leaf/2": ("middle/1", "top/1", "main/1"), "middle/1": ("top/1", "main/1")}
    callers |= {"in_c/1": ("top/1", "main/1"), "top/1": ("main/1",), "main/1": ()}
    command = ["escript", PROGRAMS / "calls.escript"]
    chains = recorded_chains(
        tmp_path, command, lambda name: name.partition("escript__")[2].partition(":")[2], callers
    )
    check(chains, callers, 0.97)
    with pyunwind.open(tmp_path / "perf.data") as recording:
        hashing = [
            one for one in recording if "hash" in (one.frames[0].name or "") and one.frames[-1].kind == "jit"
        ]
    assert len(hashing) > 10
    assert Counter(sample.stop for sample in hashing)["switch of stacks"] > 0.9 * len(hashing)
    assert "Erlang keeps frame pointers" in cli("doctor", cwd=tmp_path).stdout
    Path(f"/tmp/jit-{hashing[0].pid}.dump").unlink()


@pytest.mark.parametrize("link_flags", ["", "-s -w"])
def test_go(link_flags, tmp_path):
    known = ("main.leaf", "main.middle", "main.outer", "main.main")
    environment = {"GOCACHE": str(tmp_path / "cache"), **os.environ}
    run(
        "go",
        "build",
        f"-ldflags={link_flags}",
        "-o",
        tmp_path / "chain",
        PROGRAMS / "chain.go",
        env=environment,
    )
    callers = {name: known[depth:] for depth, name in enumerate(known, 1)}
    check(recorded_chains(tmp_path, ["./chain"], str, known), callers, 0.8)
