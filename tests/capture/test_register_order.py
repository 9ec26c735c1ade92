"""The stubs store each register where perf has it. Unwinding alone would check only a few of them."""

import re

import pytest

from support.captured import TOOLS, read_samples, record
from support.tools import run

X86 = ["AX", "BX", "CX", "DX", "SI", "DI", "BP", "SP", "IP"]
POWERPC = ([*(f"GPR{n:02}" for n in range(32)), "NIP", "LR"], {"GPR03", "GPR04"})
MIPS_NAMES = "pc at v0 v1 a0 a1 a2 a3 t0 t1 t2 t3 t4 t5 t6 t7 s0 s1 s2 s3 s4 s5 s6 s7 t8 t9 gp sp s8 ra"
MIPS = (MIPS_NAMES.split(), {"v0"})

# QEMU's names in perf's order (the kernel's asm/perf_regs.h), and those that the stub uses after storing.
REGISTERS = {
    "x86": ([f"E{name}" for name in X86], {"EDX"}),
    "x86_64": ([*(f"R{name}" for name in X86), *(f"R{n}" for n in range(8, 16))], {"RAX"}),
    "arm": ([f"R{n:02}" for n in range(16)], {"R00", "R01"}),
    "aarch64": ([*(f"X{n:02}" for n in range(31)), "SP", "PC"], {"X00", "X01"}),
    "ppc32": POWERPC,
    "ppc64": POWERPC,
    "ppc64le": POWERPC,
    "s390x": ([*(f"{bank}{n:02}" for bank in "RF" for n in range(16)), "addr"], {"R02"}),
    "riscv64": (["pc", *(f"x{n}" for n in range(1, 32))], {"x10"}),
    **dict.fromkeys(["mips", "mipsel", "mips64", "mips64el"], MIPS),
}
PC_NAMES = {"EIP", "RIP", "PC", "NIP", "addr", "pc"}


def emulator_registers(directory, arch, pc):
    """Return the registers that QEMU logs when it first reaches the address."""
    options = ["-d", "cpu,fpu,nochain", "-dfilter", f"{pc:#x}+1", "-D", "log"]
    output = run(TOOLS[arch][1], *options, "./chain", cwd=directory, env={}, text=False).stdout
    (directory / "chain.samples").write_bytes(output)
    log = (directory / "log").read_text()
    values = {}
    for first, row in re.findall(r"GPR(\d\d) (.*)", log):
        for number, value in enumerate(row.split(), int(first)):
            values.setdefault(f"GPR{number:02}", int(value, 16))
    # s390x's floating-point registers are the upper halves of its vector registers.
    log = re.sub(r"\bV(\d\d=\w{16})\w{16}", r"F\1", log)
    for name, value in re.findall(r"(\w+)(?:/\w+)?[ =]+(?:0x)?([0-9a-f]{8,16})\b", log):
        values.setdefault(name, int(value, 16))
    return values


@pytest.mark.parametrize("arch", TOOLS)
def test_stored_registers_equal_the_emulators(arch, tmp_path):
    names, scratch = REGISTERS[arch]
    record(tmp_path, arch=arch)
    pc_index = next((index for index, name in enumerate(names) if name in PC_NAMES), len(names) - 1)
    expected = emulator_registers(tmp_path, arch, read_samples(tmp_path)[0].registers[pc_index])
    stored = dict(zip(names, read_samples(tmp_path)[0].registers, strict=True))
    compared = [name for name in names if name not in scratch]
    assert {name: stored[name] for name in compared} == {name: expected[name] for name in compared}
