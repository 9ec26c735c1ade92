"""The caller of a generated function, by its runtime's conventions, its bytes, its table, or the evidence."""

import struct

import numpy as np
import pytest

from pyunwind.arch import named
from pyunwind.arch.x86.abi import RBP, RSP
from pyunwind.backends.base import FrameState
from pyunwind.backends.python import apply
from pyunwind.binary.jit.jitdump import JitDump
from pyunwind.binary.jit.perf_map import PerfMap
from pyunwind.binary.mappings import Mapping, Mappings
from pyunwind.binary.module import Module
from pyunwind.rule import Method, Rule, Stop
from pyunwind.walk.arrival import Arrival
from pyunwind.walk.plan import Planner
from pyunwind.walk.runtimes.jit import jit_rule, stand_ins
from support.jitdump import JitDumpWriter

ARCH, START, SP = named("x86_64"), 0x7000, 0x10000
CALLER, CALLERS_CALLER, STALE = 0x4444, 0x5555, 0x6666
JAVA = "int Shapes.leaf(int)"


def mapped(name, *others):
    listing = PerfMap("")
    lines = (f"{START + 0x400 * index:x} 400 {one}\n" for index, one in enumerate((name, *others)))
    listing.add("".join(lines).encode())
    return listing


def dumped(code, eh_frame=b""):
    dump = JitDumpWriter()
    dump.load(name="f", start=START, code=code, time=1, eh_frame=eh_frame)
    return JitDump("", dump.data, None)


def layer_of(listing):
    [(layer, _)] = listing.holders(np.array([START]), np.array([0]))
    return layer


def rule_at(layer, pc, frame, exact, planned_at=None):
    way = jit_rule(ARCH, layer, planned_at or pc, exact)
    space = Mappings(layer).after([Mapping(0x4000, 0x8000, 0, None)])
    return way if way is None or isinstance(way, Rule) else way.rule_for(pc, frame, space)


def frame_of(words, frame_at):
    """The frame pointer points to the word of index `frame_at`."""
    registers = dict.fromkeys(range(16), 0) | {RSP: SP, RBP: SP + 8 * frame_at}
    return FrameState(ARCH, registers, struct.pack(f"<{len(words)}Q", *words), SP)


def caller(listing, words, frame_at, offset=0x40):
    frame = frame_of(words, frame_at)
    rule = rule_at(layer_of(listing), START + offset, frame, exact=False)
    return rule and apply(rule, frame)[0]


def test_an_unknown_runtimes_frame_pointer_is_followed_if_no_return_address_lies_below_it():
    assert caller(mapped("f"), [1, 2, 0, CALLER], frame_at=2) == CALLER
    assert caller(mapped("f"), [1, CALLER, 0, CALLERS_CALLER], frame_at=2) is None


@pytest.mark.parametrize(
    "names",
    [
        ("JS:*f",),
        ("JS:o+f",),
        (JAVA,),
        ("a stub", "Interpreter"),
        ("f", "wasm[0]::array_to_wasm_trampoline[2]"),
    ],
)
def test_an_old_return_address_does_not_stop_a_runtime_that_keeps_frame_pointers(names):
    assert caller(mapped(*names), [1, STALE, 0, CALLER], frame_at=2) == CALLER


@pytest.mark.parametrize("name", ["StubRoutines (continuation stubs)", "StubRoutines (continuationstubs)"])
def test_a_virtual_threads_callers_in_the_heap_are_not_skipped(name):
    plan = Planner(ARCH).plan(layer_of(mapped(name, "Interpreter")), START + 0x40, Arrival.GUESSED)
    assert plan.way is Stop.STACK_SWITCH


JAVA_FRAME_AT = 15
JAVA_FRAME = SP + 8 * JAVA_FRAME_AT


def java_caller(fixed_part):
    """The frame pointer and a return address lie deep in the frame. `fixed_part` is by offset."""
    words = [1, 2, JAVA_FRAME, CALLER, *[0] * (JAVA_FRAME_AT - 3), CALLERS_CALLER]
    for offset, word in ({-1: JAVA_FRAME + 32} | fixed_part).items():
        words[JAVA_FRAME_AT + offset] = word % 2**64
    return caller(mapped(JAVA), words, JAVA_FRAME_AT)


@pytest.mark.parametrize(
    "fixed_part",
    [{-8: JAVA_FRAME - 64}, {-9: JAVA_FRAME - 72}, {-9: JAVA_FRAME - 88}, {-9: -9}, {-6: JAVA_FRAME + 80}],
    ids=["JDK 8", "JDK 17", "with a lock", "JDK 25", "the call stub"],
)
def test_a_java_method_does_not_take_the_interpreters_frame_for_its_own(fixed_part):
    assert java_caller(fixed_part) is None


def test_traces_of_an_interpreted_frame_do_not_stop_a_java_method():
    assert java_caller({-9: 0x6_A000_0000}) == CALLERS_CALLER


def test_a_function_is_read_past_calls_that_leave_its_image():
    # push %rax; call far away; nop, as .NET pads a call; call *%rbx; pop %rcx; ret
    code = bytes.fromhex("50 e800000040 90 ffd3 59 c3")
    for offset in (6, 9):
        assert caller(dumped(code), [STALE, CALLER, 0, CALLERS_CALLER], 2, offset) == CALLER


def test_no_entry_is_guessed_in_generated_code_which_need_not_align_its_stack():
    # push rbp; mov rbp, rsp; call; sub rsp, 8; call; leave; jmp
    code = bytes.fromhex("55 4889e5 e800100000 4883ec08 e800100000 c9 e900100000")
    assert caller(dumped(code), [1, 0, CALLER], frame_at=1, offset=18) == CALLER


@pytest.mark.parametrize("padding", [0, 1], ids=["aligned", "unaligned"])
def test_a_function_that_leaves_by_a_jump_is_read_from_its_entry(padding):
    # push rbp; mov rbp, rsp; sub rsp, 8; leave; jmp far away
    layer = layer_of(dumped(bytes.fromhex("55 4889e5 4883ec08 c9 e900100000")))
    for offset, words, frame_at in [(8, [STALE, 0, CALLER], 1), (9, [CALLER, 0, CALLERS_CALLER], 1)]:
        frame = frame_of([0] * padding + words, padding + frame_at)
        frame.registers[RSP] += 8 * padding
        assert apply(rule_at(layer, START + offset, frame, exact=True), frame)[0] == CALLER


def test_a_piece_that_runs_in_anothers_frame_is_not_read_as_a_function():
    # inc rax; jmp far away
    layer = layer_of(dumped(bytes.fromhex("48ffc0 e900100000")))
    frame = frame_of([1, 0, CALLER], frame_at=1)
    assert apply(rule_at(layer, START + 3, frame, exact=True), frame)[0] == CALLER


def test_a_jitdumps_table_is_used():
    code = bytes.fromhex("cc" * 16)
    # Augmentation zR with pc-relative addresses. The CFA is rsp + 24, and the return address is below it.
    cie = struct.pack("<II", 20, 0) + bytes.fromhex("01 7a5200 01 78 10 01 1b 0c0718 9001 0000")
    fde = struct.pack("<IIiI4x", 16, len(cie) + 4, -(len(code) + len(cie) + 8), len(code))
    listing = dumped(code, cie + fde + bytes(4))
    assert caller(listing, [0, STALE, CALLER, 0], frame_at=3, offset=8) == CALLER
    assert jit_rule(ARCH, layer_of(listing), START + 8, True).method is Method.CFI


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("name", ["JS:~f", "JS:^f", "JS:*f", "RegExp:a", JAVA, "f"])
def test_one_plan_serves_all_addresses_past_a_functions_opening(name, exact):
    layer, pcs = layer_of(mapped(name)), np.arange(START + 1, START + 0x80)
    planned = stand_ins(ARCH, layer, pcs, exact).tolist()
    assert len(set(planned)) < len(pcs) / 3
    frame = frame_of([0, STALE, 0, CALLER, 0, 0, 0, CALLERS_CALLER], frame_at=6)
    for pc, stand_in in zip(pcs.tolist(), planned, strict=True):
        assert rule_at(layer, pc, frame, exact, stand_in) == rule_at(layer, pc, frame, exact)


@pytest.mark.parametrize(("on_top", "is_caller"), [(START + 0x20, True), (0x4447, False)])
def test_an_object_in_an_executable_heap_is_no_return_address(on_top, is_caller):
    frame = FrameState(ARCH, {RSP: SP + 8, RBP: 0}, struct.pack("<Q", on_top), SP + 8)
    rule = rule_at(layer_of(mapped("f")), START + 0x40, frame, exact=True)
    assert (rule and apply(rule, frame)[0]) == (on_top if is_caller else None)


def test_a_guessed_caller_in_a_file_that_is_not_elf_follows_a_call():
    code = bytes.fromhex("90" * 16 + "e800010000" + "90" * 16 + "c3")  # The call ends at 21.
    module = type("Core", (Module,), {"raw": code})("/lisp.core")
    plans = [Planner(ARCH).plan(module, offset, Arrival.GUESSED) for offset in (21, 30)]
    assert [plan is not None for plan in plans] == [True, False]


@pytest.mark.parametrize(("version", "expected"), [("1.8", None), ("1.9", CALLER), ("1.12.5", CALLER)])
def test_julias_frame_pointer_is_trusted_in_the_versions_that_keep_it(version, expected):
    layer, frame = layer_of(mapped("julia_leaf_33")), frame_of([1, STALE, 0, CALLER], frame_at=2)
    library = Mapping(0x9000, 0xA000, 0, Module(f"/opt/julia/lib/julia/libjulia-internal.so.{version}"))
    space = Mappings(layer).after([Mapping(0x4000, 0x8000, 0, None), library])
    for exact in (True, False):
        rule = jit_rule(ARCH, layer, START + 0x40, exact).rule_for(START + 0x40, frame, space)
        assert (rule and apply(rule, frame)[0]) == expected
