"""Samples that are taken while the kernel serves a system call."""

import struct

import pytest

from support.captured import TOOLS
from support.code import MACROS
from support.perfwriter import Attr, PerfWriter
from support.roots import read
from support.tools import run

pytestmark = pytest.mark.filterwarnings("ignore::pyunwind.errors.RecordingWarning")
STACK = 0x7000_0000


def assembled(arch, text, directory):
    """Return the program with its address, and the addresses of its labels."""
    triplet, program = TOOLS[arch][0], directory / "program"
    options = ["-nostdlib", "-static", "-Wl,--eh-frame-hdr,--entry=_start"]
    run(f"{triplet}-gcc", *options, "-xassembler", "-", "-o", program, input=MACROS + text)
    listed = (line.split() for line in run(f"{triplet}-nm", "--defined-only", program).stdout.splitlines())
    labels = {name: int(address, 16) for address, _, name in listed}
    return (program, labels["_start"] & ~0xFFF), labels


# As in the vdso, a function with a table begins right after the trampoline.
RISCV = """
    function _start; .cfi_undefined ra; call caller; in_start: ebreak; end _start
    function caller
        addi sp, sp, -16; .cfi_def_cfa_offset 16; sd ra, 8(sp); .cfi_offset ra, -8
        call neighbour; in_caller: nop; interrupted: ld ra, 8(sp); addi sp, sp, 16; ret
    end caller
    trampoline: li a7, 139; ecall
    function neighbour; ret; end neighbour
"""
PC, RA, SP, A7 = 0, 1, 2, 17
UC_MCONTEXT = 304


def stacks(arch, program, registers, stack):
    """Return the distinct answers with and without replay, for a sample with registers by perf's index."""
    path, start = program
    attr = Attr(registers_mask=sum(1 << index for index in registers), stack_request=2048)
    perf = PerfWriter(events=[attr], machine=arch)
    perf.mmap(start=start, size=0x1000, path=str(path))
    perf.sample(ip=registers[PC], registers=[registers[index] for index in sorted(registers)], stack=stack)
    recording = perf.write(path.with_name("made.data"))
    samples = (sample for replay in (False, True) for sample in read(recording, symfs="/", replay=replay))
    return {(tuple(frame.address for frame in sample.frames), sample.stop) for sample in samples}


def test_sigreturn_is_not_taken_for_the_function_after_its_trampoline(tmp_path):
    program, at = assembled("riscv64", RISCV, tmp_path)
    context = struct.pack("<3Q", at["interrupted"], 0, STACK + 1024)
    stack = (bytes(UC_MCONTEXT) + context).ljust(1024, b"\0") + struct.pack("<2Q", 0, at["in_start"])
    registers = {PC: at["neighbour"], RA: at["trampoline"], SP: STACK, A7: 139}
    chain = at["neighbour"], at["interrupted"], at["in_start"] - 1
    assert stacks("riscv64", program, registers, stack) == {(chain, "complete")}


def test_the_function_after_a_trampoline_is_not_taken_for_sigreturn(tmp_path):
    program, at = assembled("riscv64", RISCV, tmp_path)
    registers = {PC: at["neighbour"], RA: at["in_caller"], SP: STACK, A7: 0}
    chain = at["neighbour"], at["in_caller"] - 1, at["in_start"] - 1
    assert stacks("riscv64", program, registers, struct.pack("<2Q", 0, at["in_start"])) == {
        (chain, "complete")
    }


def test_without_the_number_of_the_call_neither_is_guessed(tmp_path):
    program, at = assembled("riscv64", RISCV, tmp_path)
    registers = {PC: at["neighbour"], RA: at["in_caller"], SP: STACK}
    [(chain, _)] = stacks("riscv64", program, registers, bytes(1024))
    assert chain == (at["neighbour"],)


MIPS = """
    .set noreorder
    function _start; .cfi_undefined 31; bal caller; nop; in_start: break; end _start
    function caller
        daddiu $sp, $sp, -16; .cfi_def_cfa_offset 16; sd $31, 8($sp); .cfi_offset 31, -8
        move $30, $sp; .cfi_def_cfa_register 30
        dsubu $sp, $sp, $4; bal wrapper; nop
        in_caller: move $sp, $30; ld $31, 8($sp); jr $31; daddiu $sp, $sp, 16
    end caller
    function wrapper; li $2, 5038; before: syscall; after: jr $31; nop; end wrapper
"""
MIPS_SP, MIPS_FP, MIPS_RA = 29, 30, 31


@pytest.mark.parametrize(("label", "frames"), [("before", 3), ("after", 2)])
def test_a_frame_pointer_that_a_mips_kernel_does_not_save_is_not_followed(label, frames, tmp_path):
    program, at = assembled("mips64el", MIPS, tmp_path)
    registers = {PC: at[label], MIPS_SP: STACK, MIPS_FP: STACK + 16, MIPS_RA: at["in_caller"]}
    [(chain, stop)] = stacks("mips64el", program, registers, struct.pack("<4Q", 0, 0, 0, at["in_start"]))
    assert chain == (at[label], at["in_caller"] - 1, at["in_start"] - 1)[:frames]
    assert (stop == "complete") == (frames == 3)
