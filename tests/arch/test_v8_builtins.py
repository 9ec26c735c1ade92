"""V8's builtins, which have no unwind tables and move their arguments and return address about."""

import pytest

import pyunwind
from pyunwind.arch import named
from pyunwind.arch.x86.abi import RAX, RBP, RSP
from pyunwind.backends.base import FrameState
from pyunwind.backends.python import apply
from pyunwind.binary.finding.finder import FileFinder
from pyunwind.rule import Place
from pyunwind.walk.inference.tableless import rule_without_table, skimmed_rules
from support.perfwriter import PerfWriter
from support.tools import run

ARCH, SP, CALLERS_FRAME, CALLER, STALE = named("x86_64"), 0x1000, 0x2000, 0x4444, 0x6666
SOURCE = """
.macro begin name
    .type Builtins_\\name, @function
    Builtins_\\name:
.endm
.macro finish name, padding=0
    .fill \\padding, 1, 0xcc
    .size Builtins_\\name, . - Builtins_\\name
.endm

begin RecordWriteIgnoreFP
    ret
finish RecordWriteIgnoreFP

begin LdarWideHandler
on_the_fast_path:
    test %rax, %rax
    jne before_the_prologue
    call Builtins_RecordWriteIgnoreFP
after_the_barrier:
    ret
before_the_prologue:
    push %rbp
in_the_prologue:
    mov %rsp, %rbp
    push $0
in_the_body:
    call Builtins_Resume
    test %rax, %rax
    je before_a_tail_call
    mov %rbp, %rsp
in_the_epilogue:
    pop %rbp
    ret
before_a_tail_call:
    mov (%rbp), %rbp
    add $16, %rsp
    jmp Builtins_Resume
finish LdarWideHandler, 256

begin LoadIC
    push %rbp
    mov %rsp, %rbp
    mov (%rbp), %rbp
    mov 8(%rsp), %rax
moving_the_return_address:
    mov %rax, 16(%rsp)
dropping_the_frame:
    add $16, %rsp
    jmp Builtins_LdarWideHandler
finish LoadIC, 256

begin Resume
    call Builtins_RecordWriteIgnoreFP
    pop %rax
pushing_arguments:
    dec %rbx
    jl 1f
    push (%rdx,%rbx,8)
    jmp pushing_arguments
1:  push %rax
    jmp *%rcx
finish Resume

begin CallVarargs
    mov %rsp, %r8
    sub %r10, %rsp
making_room:
    mov (%r8,%r12,8), %r10
    mov %r10, (%rsp,%r12,8)
    dec %r12
    jge making_room
    jmp *%rcx
finish CallVarargs
"""
RECORD = [CALLERS_FRAME, CALLER]
# At each label: the words on the stack, and the registers that matter.
STATES = {
    "on_the_fast_path": ([CALLER], {}),
    "after_the_barrier": ([CALLER], {}),
    "before_the_prologue": ([CALLER], {}),
    "in_the_prologue": (RECORD, {}),
    "in_the_body": ([STALE, *RECORD], {RBP: SP + 8}),
    "in_the_epilogue": (RECORD, {RBP: SP}),
    "before_a_tail_call": ([STALE, *RECORD], {RBP: SP + 8}),
    "moving_the_return_address": ([*RECORD, STALE], {RAX: CALLER}),
    "dropping_the_frame": ([*RECORD, CALLER], {RAX: CALLER}),
    "pushing_arguments": ([STALE], {RAX: CALLER}),
    "making_room": ([STALE, 0, CALLER], {8: SP + 16}),
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The library, and the address and size of each of its symbols. An address is also the offset."""
    path = tmp_path_factory.mktemp("builtins") / "libnode.so"
    run("gcc", "-shared", "-nostdlib", "-x", "assembler", "-o", path, "-", input=SOURCE)
    rows = [line.split() for line in run("nm", "-S", path).stdout.splitlines()]
    # The labels would part the functions.
    run("strip", "--wildcard", "-K", "Builtins_*", path)
    return path, {row[-1]: (int(row[0], 16), int(row[1], 16) if len(row) == 4 else 0) for row in rows}


def caller_at(built, label, exact):
    (path, symbols), (words, registers) = built, STATES[label]
    module = FileFinder().image(str(path), path.read_bytes())
    dump = b"".join(word.to_bytes(8, "little") for word in words)
    frame = FrameState(
        ARCH, dict.fromkeys(range(16), 0) | {RSP: SP, RBP: CALLERS_FRAME} | registers, dump, SP
    )
    return_address, restored = apply(rule_without_table(ARCH, module, symbols[label][0], exact), frame)
    return return_address, restored[RBP]


@pytest.mark.parametrize("label", STATES)
def test_a_sample_neither_skips_a_caller_nor_makes_one_up(label, built):
    assert caller_at(built, label, exact=True) == (CALLER, CALLERS_FRAME)


def test_the_caller_of_the_write_barrier_need_have_no_frame(built):
    assert caller_at(built, "after_the_barrier", exact=False) == (CALLER, CALLERS_FRAME)


def test_only_the_last_step_before_a_tail_call_is_told_by_looking_ahead(built):
    path, symbols = built
    addresses = [symbols[label][0] for label in ("moving_the_return_address", "dropping_the_frame")]
    early, last = skimmed_rules(ARCH, FileFinder().image(str(path), path.read_bytes()), addresses, True)
    assert early is None
    assert last.cfa == Place(RSP, 24)


def test_a_stripped_file_takes_its_builtins_names_from_the_map(built, tmp_path):
    path, symbols = built
    pid, base, second_copy = 1 << 23, 0x100000, 0x200000
    run("strip", "-o", tmp_path / "libnode.so", path)
    listed = {"Builtins_Resume": "Builtin:Resume", "Builtins_LdarWideHandler": "BytecodeHandler:Ldar.Wide"}
    lines = [f"{base + symbols[name][0]:x} {symbols[name][1]:x} {text}\n" for name, text in listed.items()]
    (tmp_path / "tmp").mkdir()
    (tmp_path / f"tmp/perf-{pid}.map").write_text("".join(lines))
    writer = PerfWriter()
    writer.mmap(start=0x1000, size=0x1000, path="//anon", pid=pid, time=1)
    for start in (base, second_copy):
        writer.mmap(start=start + 0x1000, size=0x1000, offset=0x1000, path="/libnode.so", pid=pid, time=1)
        for name in listed:
            writer.sample(pid=pid, time=5, ip=start + symbols[name][0] + 1)
    writer.write(tmp_path / "perf.data")
    with pyunwind.open(tmp_path / "perf.data", symfs=tmp_path) as recording:
        assert [sample.frames[0].name for sample in recording] == [*listed, *listed]
