"""Skimming assembled code, in which each label says what is true there.

A label starts with `framed` if rbp points at the function's frame record, with `bare` if the return
address is on top of the stack, and with `saved_N` if the record lies N words up. One that starts with
`other` has neither, and must get no answer. It ends in `_call` if it is a return address.
"""

import random
import re

import pytest

import pyunwind
from pyunwind.arch import named
from pyunwind.arch.x86.abi import RBP, RSP
from pyunwind.backends.base import FrameState
from pyunwind.backends.python import apply
from pyunwind.binary.elf.file import Elf
from pyunwind.binary.finding.finder import FileFinder
from pyunwind.walk.inference.tableless import skimmed_rules
from support.perfwriter import Attr, PerfWriter
from support.tools import run

ARCH, SP, CALLERS_FRAME, CALLER, STALE = named("x86_64"), 0x1000, 0x2000, 0x4444, 0x6666
PROLOGUE, EPILOGUE = "push %rbp; mov %rsp, %rbp", "pop %rbp; ret"
ORDINARY = f"{PROLOGUE}; call callee; {EPILOGUE}"
"""Other code must not be taken for a part of such a neighbour."""

ANSWERED = {
    "prologue and epilogue": """
        bare_1: push %rbp
        saved_0_a: mov %rsp, %rbp
        framed_1: push %rbx; sub $24, %rsp
        framed_2: call callee
        framed_call: add $24, %rsp
        saved_1: pop %rbx
        saved_0_b: pop %rbp
        bare_2: ret""",
    "gcc's scheduling": """
        endbr64; push %rbp
        saved_0: xor %eax, %eax; mov %rdi, %rdx; mov %rsp, %rbp
        call callee
        framed_call: pop %rbp
        bare: mov $1, %eax; ret""",
    "a frameless leaf between two others": f"""
        {ORDINARY}
        bare_1: dec %rdi
        bare_2: jne bare_1; ret
        {ORDINARY}""",
    "shrink-wrapping": f"""
        bare_1: test %rdi, %rdi; je bare_2
        {PROLOGUE}; call callee
        framed_call: jmp 1f
        bare_2: xor %eax, %eax
        bare_3: ret
        1: {EPILOGUE}""",
    "tail calls": f"""
        {PROLOGUE}; call callee
        framed_call: test %eax, %eax; je 1f; pop %rbp
        bare_1: jmp callee
        1: mov (%rdi), %rax; pop %rbp
        bare_2: jmp *8(%rax)""",
    "unlikely blocks after the epilogue": f"""
        {PROLOGUE}; test %edi, %edi; je 2f
        1: {EPILOGUE}
        2: test %esi, %esi; je 1b
        framed: push $1; push $2; call callee
        framed_call: add $16, %rsp; jmp 2b""",
    "alloca": f"""
        {PROLOGUE}; sub %rdi, %rsp; and $-32, %rsp
        framed_1: call callee
        framed_call: nop
        framed_2: leave; ret""",
    "a loop that is left by a branch": f"""
        {PROLOGUE}
        framed_1: dec %edi; je 1f
        framed_2: jmp framed_1
        1: call callee; {EPILOGUE}""",
    "a switch": f"""
        {PROLOGUE}; lea table(%rip), %rcx
        framed_1: movslq (%rcx,%rdi,4), %rax; add %rcx, %rax
        framed_2: jmp *%rax
        1: call callee; {EPILOGUE}
        .section .rodata
        table: .rept 4; .long 1b - table; .endr
        .text""",
}
UNANSWERED = {
    "rbp as a general register": f"""
        {ORDINARY}
        push %rbp; push %rbx; push %rax; mov %rdi, %rbp
        other: call callee
        other_call: add $8, %rsp; pop %rbx; {EPILOGUE}""",
    "rbp saved and not yet used": f"""
        {ORDINARY}
        push %rbp; call callee
        other_call: {EPILOGUE}""",
    "rbp pointing at a buffer": f"""
        push %rbp; sub $32, %rsp; mov %rsp, %rbp; call callee
        other_call: add $32, %rsp; {EPILOGUE}""",
    "a branch's distance that looks like a push": f"""
        push %rbp; sub $32, %rsp; .fill 24, 1, 0x90; .byte 0x74, 0x55; mov %rsp, %rbp; call callee
        other_call: .fill 0x55 - 8, 1, 0x90; add $32, %rsp; {EPILOGUE}""",
    "no frame pointer after a function with one": f"""
        {ORDINARY}
        sub $8, %rsp; call callee
        other_call: add $8, %rsp; ret
        {ORDINARY}""",
    "another function's cold part": f"""
        {ORDINARY}
        other: call callee
        other_call: jmp 1f
        .p2align 4
        push %rbx
        1: pop %rbx; ret""",
    "a call that never returns": f"""
        sub $8, %rsp
        other: call callee
        other_call: {ORDINARY}""",
    "a realigned frame": f"""
        lea 8(%rsp), %r10; and $-32, %rsp; push -8(%r10); {PROLOGUE}; push %r10; push %rax
        other: call callee
        other_call: pop %rax; pop %r10; pop %rbp; lea -8(%r10), %rsp; ret""",
    "a record below other saved registers": f"""
        push %rbx; {PROLOGUE}; call callee
        other_call: pop %rbp; pop %rbx; ret""",
    "a call before the prologue": f"""
        1: cmp 16(%r14), %rsp; jbe 2f
        {ORDINARY}
        2: call callee
        other_call: jmp 1b""",
    "a computed jump with the frame in place": f"""
        {PROLOGUE}; push %rbx; push %rax
        other: jmp *(%rdi)
        pop %rax; pop %rbx; {EPILOGUE}""",
    "a retpoline": "other: mov %r11, (%rsp); ret",
    "a new thread": f"""
        {PROLOGUE}
        other_1: syscall; test %eax, %eax; jne 1f; xor %ebp, %ebp
        other_2: call *%rbx
        other_call: hlt
        1: {EPILOGUE}""",
    "V8's call of a write barrier without a frame": f"""
        test %eax, %eax; je 2f; {PROLOGUE}; call callee; .byte 0x48, 0x8b, 0xe5; pop %rbp
        1: ret
        2: call callee
        other_call: jmp 1b""",
    "an address that follows no call": f"{PROLOGUE}; call callee; mov %rax, %rdi; other_call: {EPILOGUE}",
}


def built(source, directory):
    """Return a stripped library with this code, and the address of each label, which is also its offset."""
    path = directory / "library.so"
    text = f".p2align 6\n.fill 64, 1, 0xcc\n{source}\n.p2align 4, 0xcc\ncallee: {ORDINARY}\n"
    run("x86_64-linux-gnu-gcc", "-shared", "-nostdlib", "-x", "assembler", "-o", path, "-", input=text)
    rows = map(str.split, run("x86_64-linux-gnu-nm", path).stdout.splitlines())
    labels = {
        row[2]: int(row[0], 16) for row in rows if row[2].startswith(("framed", "bare", "saved", "other"))
    }
    run("x86_64-linux-gnu-strip", path)
    return path, labels


def rules_in(source, directory):
    path, labels = built(source, directory)
    module = FileFinder().image(str(path), path.read_bytes())
    return {
        name: skimmed_rules(ARCH, module, [at], not name.endswith("_call"))[0] for name, at in labels.items()
    }


def state_at(label):
    """Return the stack's words and rbp."""
    kind, _, rest = label.partition("_")
    if kind == "bare":
        return [CALLER], CALLERS_FRAME
    if kind == "saved":
        return [STALE] * int(rest[0]) + [CALLERS_FRAME, CALLER], STALE
    return [STALE] * 5 + [CALLERS_FRAME, CALLER], SP + 40


@pytest.mark.parametrize("hazard", ANSWERED)
def test_the_caller_is_found(hazard, tmp_path):
    rules = rules_in(ANSWERED[hazard], tmp_path)
    assert rules
    for label, rule in rules.items():
        words, rbp = state_at(label)
        dump = b"".join(word.to_bytes(8, "little") for word in words)
        assert rule, label
        return_address, registers = apply(rule, FrameState(ARCH, {RSP: SP, RBP: rbp}, dump, SP))
        assert (return_address, registers[RBP], registers[RSP]) == (CALLER, CALLERS_FRAME, SP + len(dump)), (
            label
        )


@pytest.mark.parametrize("hazard", UNANSWERED)
def test_no_frame_record_is_made_up(hazard, tmp_path):
    assert set(rules_in(UNANSWERED[hazard], tmp_path).values()) == {None}


def test_many_addresses_at_once_give_the_stacks_that_one_at_a_time_does(tmp_path):
    """A frameless leaf is called from each of many functions, and those from the first."""
    count, base = 20, 0x100000
    callers = (f"{PROLOGUE}; call bare_0; framed_{n}_call: {EPILOGUE}" for n in range(count))
    leaves = (f"bare_{n}: nop" for n in range(count))
    path, labels = built("\n".join([*callers, *leaves, "ret"]), tmp_path)
    mask = (1 << 6) | (1 << 7) | (1 << 8)  # PERF_REG_X86_BP, SP and IP
    writer, chains = PerfWriter(events=[Attr(registers_mask=mask, stack_request=32)]), []
    writer.mmap(start=base + 0x1000, size=0x1000, offset=0x1000, path=str(path))
    for n in range(count):
        pc, *returns = (base + labels[name] for name in (f"bare_{n}", f"framed_{n}_call", "framed_0_call"))
        stack = b"".join(word.to_bytes(8, "little") for word in (returns[0], CALLERS_FRAME, returns[1], 0))
        writer.sample(time=n + 1, ip=pc, abi=2, registers=[SP + 8, SP, pc], stack=stack)
        chains.append([pc, *(address - 1 for address in returns)])
    for replay in (True, False):
        with pyunwind.open(writer.write(tmp_path / "perf.data"), symfs="/", replay=replay) as recording:
            assert [[frame.address for frame in sample.frames] for sample in recording] == chains


@pytest.mark.parametrize("seed", range(3))
def test_damaged_code_gets_answers_that_do_not_depend_on_the_order_of_questions(seed, tmp_path):
    source = "\n".join(ANSWERED.values())
    source = re.sub(r"\b(framed|bare|saved)\w*(:?)", lambda label: "" if label[2] else ".", source)
    path, _ = built(source, tmp_path)
    data, chance = bytearray(path.read_bytes()), random.Random(seed)
    (segment,) = Elf(bytes(data)).code_segments
    addresses = list(range(segment.address, segment.address + segment.size))
    for offset in chance.sample(addresses, len(addresses) // 20):
        data[offset] = chance.choice([chance.randrange(256), *b"\x55\x5d\xc9\xe9\xff"])

    def answers(order, exact):
        module = FileFinder().image(str(path), bytes(data))
        return dict(zip(order, skimmed_rules(ARCH, module, order, exact), strict=True))

    for exact in (True, False):
        found = answers(addresses, exact)
        assert any(found.values())
        assert found == answers(chance.sample(addresses, len(addresses)), exact)


def test_a_named_builtin_of_v8_is_not_read_as_a_c_function(tmp_path):
    """It has lowered sp for more arguments, and not yet copied its return address there."""
    source = """
        .globl Builtins_CallVarargs; .type Builtins_CallVarargs, @function
        Builtins_CallVarargs: mov %rsp, %r8; sub %r10, %rsp
        other: mov (%r8,%r12,8), %r10; mov %r10, (%rsp,%r12,8); dec %r12; jge other; jmp callee
        .size Builtins_CallVarargs, . - Builtins_CallVarargs"""
    assert rules_in(source, tmp_path) == {"other": None}
