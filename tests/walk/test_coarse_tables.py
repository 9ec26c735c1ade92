"""Code that its file describes only in part: one table entry for many functions, or none for an appendix."""

import pytest

from pyunwind import Stop
from support.roots import build, in_leaf, names, record
from support.tools import cli

SPIN = "mov $100000000, %ecx; 1: dec %ecx; jne 1b"
ENTER, LEAVE = "push %rbp; mov %rsp, %rbp", "mov %rbp, %rsp; pop %rbp"
FRAME_RECORD = ".cfi_def_cfa %rbp, 16; .cfi_offset %rbp, -16"
CALLS_ITS_APPENDIX = """
    #include <fcntl.h>
    #include <sys/mman.h>
    #include <unistd.h>
    void leaf(void) { for (volatile int i = 0; i < 200000000; i++); }
    int main(int count, char **arguments) {
        int file = open(arguments[0], O_RDONLY);
        off_t last_page = lseek(file, 0, SEEK_END) & -4096;
        void (*appendix)(void (*)(void)) = mmap(0, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, last_page);
        appendix(leaf);
        return 0;
    }"""
CALLS_ITS_ARGUMENT = bytes.fromhex("50 ffd7 58 c3")
"""push %rax; call *%rdi; pop %rax; ret"""


def function(name, code):
    return f".type {name}, @function; {name}: {code}; .size {name}, . - {name}"


def recorded(folder, *functions):
    """Record functions that share one entry, which claims a frame record throughout."""
    main = f".cfi_startproc; {ENTER}; {FRAME_RECORD}; call outer; xor %eax, %eax; {LEAVE}; ret; .cfi_endproc"
    lines = [".globl main", function("main", main), ".cfi_startproc", FRAME_RECORD, *functions]
    lines += [".cfi_endproc", '.section .note.GNU-stack, "", @progbits\n']
    (source := folder / "blanket.s").write_text("\n".join(lines))
    return record(build(folder, source=source))


@pytest.mark.parametrize(
    "leaf",
    [f"{SPIN}; ret", f"{SPIN}; {ENTER}; {LEAVE}; ret", f"{ENTER}; {SPIN}; {LEAVE}; ret"],
    ids=["frameless", "before its prologue", "in its body"],
)
def test_an_entry_for_many_functions_skips_no_caller(leaf, tmp_path):
    path = recorded(tmp_path, function("outer", f"{ENTER}; call leaf; {LEAVE}; ret"), function("leaf", leaf))
    for replay in (True, False):
        stacks = {(*names(sample)[:3], sample.stop) for sample in in_leaf(path, replay=replay)}
        assert stacks == {("leaf", "outer", "main", Stop.COMPLETE)}


def test_such_an_entry_is_not_followed_before_a_prologue_whose_return_is_out_of_sight(tmp_path):
    calls = "mov $300000, %esi; lea back(%rip), %rdx; 2: call leaf; dec %esi; jne 2b"
    outer = function("outer", f"{ENTER}; {calls}; back: {LEAVE}; ret")
    path = recorded(tmp_path, outer, function("leaf", f"{'pause; ' * 20} {ENTER}; jmp *%rdx"))
    assert {tuple(names(sample)[:3]) for sample in in_leaf(path)} == {("leaf", "outer", "main")}


def test_such_an_entry_holds_for_a_part_that_runs_in_another_functions_frame(tmp_path):
    outer = function("outer", f"{ENTER}; lea back(%rip), %rdx; jmp leaf; back: {LEAVE}; ret")
    path = recorded(tmp_path, outer, function("leaf", f"{SPIN}; jmp *%rdx"))
    assert {(*names(sample)[:2], sample.stop) for sample in in_leaf(path)} == {
        ("leaf", "main", Stop.COMPLETE)
    }


def test_a_caller_in_appended_code_is_not_blamed_on_its_callees_table(tmp_path):
    (source := tmp_path / "host.c").write_text(CALLS_ITS_APPENDIX)
    program = build(tmp_path, source=source)
    own = program.read_bytes()
    own += bytes(-len(own) % 4096)
    program.write_bytes(own + CALLS_ITS_ARGUMENT)
    path = record(program)
    for replay in (True, False):
        ends = {(len(s.frames), s.frames[-1].offset, s.stop) for s in in_leaf(path, replay=replay)}
        assert ends == {(2, len(own) + 2, Stop.NO_UNWIND_INFO)}
    assert "appended to the program" in cli("doctor", path).stdout
