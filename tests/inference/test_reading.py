"""The general reader, on assembled x86-64 code that skimming has no answer for."""

import pytest

from pyunwind.arch import named
from pyunwind.arch.x86.abi import RBP, RBX, RSP
from pyunwind.binary.finding.finder import FileFinder
from pyunwind.rule import CFA, Place
from pyunwind.walk.inference.tableless import rule_without_table
from support.tools import run

ARCH = named("x86_64")
SWITCHES = {
    "relative": ("lea 2f(%rip), %r9; movslq (%r9,%rax,4), %rdx; add %r9, %rdx; jmp *%rdx", ".long 1b - 2b"),
    "absolute": ("jmp *2f(,%rax,8)", ".quad 1b"),
}
BUILTIN = "push %rbp; mov %rsp, %rbp; .byte 0x48, 0x8b, 0xe5; pop %rbp; ret; .fill 8192, 1, 0xcc"
"""V8's assembler has its own encoding of `mov rsp, rbp`."""


def assembled(source, directory, *, stripped):
    """Return a module with this code, and the address of each label."""
    path = directory / "program"
    text = f".globl _start\n_start: hlt\n.p2align 4, 0xcc\n{source}\n.text\n.p2align 4, 0xcc\ncallee: ret\n"
    run("x86_64-linux-gnu-gcc", "-static", "-nostdlib", "-x", "assembler", "-o", path, "-", input=text)
    rows = map(str.split, run("x86_64-linux-gnu-nm", path).stdout.splitlines())
    labels = {row[2]: int(row[0], 16) for row in rows}
    if stripped:
        run("x86_64-linux-gnu-strip", path)
    return FileFinder().image(str(path), path.read_bytes()), labels


def rule_at_here(source, directory, *, exact, stripped=True):
    module, labels = assembled(source, directory, stripped=stripped)
    rule = rule_without_table(ARCH, module, labels["here"], exact)
    assert rule.return_address == Place(CFA, -8, load=True)
    return rule


@pytest.mark.parametrize("table", SWITCHES)
def test_the_only_way_to_a_return_may_be_through_a_switch(table, tmp_path):
    dispatch, entry = SWITCHES[table]
    source = f"""
        sub $24, %rsp; call callee
        here: {dispatch}
        1: add $24, %rsp; ret
        .section .rodata
        2: .rept 4; {entry}; .endr"""
    assert rule_at_here(source, tmp_path, exact=False).cfa == Place(RSP, 32)


DIES = "\n.p2align 4, 0xcc\ndie: syscall; hlt"
BEFORE_ENTRY = {
    "a return": "ret",
    "an odd number of zeros": "ret; .byte 0, 0, 0",
    "a call that never returns": "push %rax; call die",
    "a long way": "ret; .fill 3000, 1, 0xcc",
}


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("before", BEFORE_ENTRY)
def test_a_function_that_never_returns_is_read_from_its_entry(before, exact, tmp_path):
    """Pushing arguments looks like a prologue too."""
    source = f"""
        {BEFORE_ENTRY[before]}
        push %rbx; push %rbp; push %r12; sub $32, %rsp
        1: call callee; push %rax; push %rax; call callee; add $16, %rsp
        .rept 300; inc %rax; .endr; call callee
        here: test %eax, %eax; jne 1b; call die {DIES}"""
    rule = rule_at_here(source, tmp_path, exact=exact)
    assert (rule.cfa, dict(rule.saved)[RBP]) == (Place(RSP, 64), Place(CFA, -24, load=True))


@pytest.mark.parametrize("last_call", ["call die", "call *%rax; nop"])
def test_cold_code_does_not_get_the_frame_of_the_function_before_it(last_call, tmp_path):
    source = f"push %rbx; {last_call}; mov %rsp, %rdi; call callee\nhere: call die {DIES}"
    module, labels = assembled(source, tmp_path, stripped=True)
    assert rule_without_table(ARCH, module, labels["here"], False) is None


def test_stray_bytes_that_call_a_return_address_do_not_end_a_function(tmp_path):
    source = """
        sub $8, %rsp; call callee; nop; call callee; inc %eax; call callee; inc %eax; call callee; inc %eax
        call callee
        here: add $8, %rsp; ret
        .byte 0xb8, 0, 0, 0, 0xe8; .long here - . - 4"""
    assert rule_at_here(source, tmp_path, exact=False).cfa == Place(RSP, 16)


@pytest.mark.parametrize("backwards", [False, True])
def test_addresses_share_a_search_only_past_the_last_change_of_what_it_needs(backwards, tmp_path):
    """rbx comes to hold sp halfway through a straight run, and the epilogue takes sp from it."""
    source = """
        early: nop; lea 8(%rsp), %rbx
        late: nop
        here: dec %rdi; jne here
        mov %rbx, %rsp; add $16, %rsp; ret"""
    module, labels = assembled(source, tmp_path, stripped=True)
    expected = {"early": Place(RSP, 32), "late": Place(RBX, 24), "here": Place(RBX, 24)}
    asked = list(expected)[:: -1 if backwards else 1]
    assert {name: rule_without_table(ARCH, module, labels[name], True).cfa for name in asked} == expected


def test_a_helper_that_cannot_but_return_is_not_outvoted_by_the_labels_after_its_calls(tmp_path):
    calls = "\n".join(f"{{disp32}} je {n}f; call callee; {n}:" for n in range(1, 6))
    source = f"sub $24, %rsp\n{calls}\nhere: add $24, %rsp; ret"
    assert rule_at_here(source, tmp_path, exact=False).cfa == Place(RSP, 32)


def test_a_label_in_assembly_is_no_entry_of_a_function(tmp_path):
    """On the way to the return rbx is lost, so the reader looks for a fuller answer from the symbol."""
    source = """
        copy: sub $24, %rsp
        here: dec %rdi; jne here
        done: xor %ebx, %ebx; add $24, %rsp; ret"""
    assert rule_at_here(source, tmp_path, exact=True, stripped=False).cfa == Place(RSP, 32)


def test_a_builtin_of_v8_is_known_without_its_name(tmp_path):
    """It moves its return address, and drops as many arguments as a register says."""
    source = f"""
        {BUILTIN}
        pop %rax; push %rbx; push %rax; push %rbp; mov %rsp, %rbp; and $-16, %rsp; call *%rdx
        here: leave; pop %rcx; lea 40(%rsp,%r15,8), %rsp; push %rcx; ret
        .fill 8192, 1, 0xcc
        {BUILTIN}
        .fill 1 << 18, 1, 0xcc"""
    rule = rule_at_here(f".fill 1 << 18, 1, 0xcc\n{source}", tmp_path, exact=False)
    assert (rule.cfa, dict(rule.saved)[RBP]) == (Place(RBP, 16), Place(CFA, -16, load=True))
