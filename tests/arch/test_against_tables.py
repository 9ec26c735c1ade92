"""Reading the instructions of a real C library, with no symbols, must give what its unwind tables say."""

import random
import re
from collections import Counter
from itertools import pairwise
from pathlib import Path

import pytest

from pyunwind.arch.x86.encoding import parse
from pyunwind.rule import Place
from pyunwind.tables.search import Tables
from pyunwind.walk.inference import tableless
from support.captured import TOOLS
from support.code import bare_module
from support.tools import run

PLACES = 700
CALL = re.compile(r"(call|bl|blx|bctrl|brasl|jal|jalr|bal)\s")
MIPS_BRANCH = re.compile(r"[bj]")
PADDING = re.compile(r"(cs |data16 )*(nop|xchg +%ax|lea +0x0|\.|ori|udf|unimp)")


def c_library(arch):
    triplet = TOOLS[arch][0]
    path = Path(run(f"{triplet}-gcc", "-print-file-name=libc.so.6").stdout.strip())
    listing = run(f"{triplet}-objdump", "-d", "--no-show-raw-insn", "-j", ".text", path).stdout
    lines = re.findall(r"^ *([0-9a-f]+):\t(.*)", listing, re.MULTILINE)
    return bare_module(data=path.read_bytes()), [(int(address, 16), text) for address, text in lines]


def compare(module, tables, address, exact):
    arch, inside = module.elf.arch, address - (not exact)
    entry = tables.find(inside)
    if entry is None or (true := entry.rule(inside)).return_address is None:
        return "untested"
    if not exact and tableless.follows_call(arch, module, address | arch.mode_bits):
        address |= arch.mode_bits
    found = tableless.rule_without_table(arch, module, address, exact)
    if found is None:
        return "unknown"
    if not all(
        isinstance(r.cfa, Place) and r.cfa == true.cfa._replace(offset=r.cfa.offset) for r in (true, found)
    ):
        return "untested"  # One goes by the frame pointer, and the other by sp.
    in_slots = true.return_address.load and found.return_address.load
    return "same" if found.cfa == true.cfa and not (in_slots and found[1] != true[1]) else "different"


@pytest.mark.parametrize("arch", TOOLS)
def test_instructions_agree_with_the_tables(arch):
    module, instructions = c_library(arch)
    tables, pick = Tables(module, module.elf, module.elf.arch, {}), random.Random(1).sample
    slot = 4 * arch.startswith("mips")
    returns = [after + slot for (_, text), (after, _) in pairwise(instructions) if CALL.match(text)]
    results = Counter(compare(module, tables, address, False) for address in pick(returns, PLACES))
    if arch != "arm":  # EXIDX holds only at calls.
        # ELFv1 functions end in a traceback table, which objdump shows partly as instructions.
        tables_of_data = {
            address + n for address, text in instructions if text.startswith(".long") for n in (4, 8)
        }
        # No sample is taken in a delay slot.
        slots = {address + 4 for address, text in instructions if slot and MIPS_BRANCH.match(text)}
        pcs = [
            address
            for address, text in instructions
            if not PADDING.match(text) and address not in tables_of_data and address not in slots
        ]
        results.update(compare(module, tables, address, True) for address in pick(pcs, PLACES))
    assert results["same"] > 3 * results["unknown"], results
    # On x86 glibc has assembly with false CFI.
    assert results["different"] <= (PLACES // 50 if arch.startswith("x86") else 0), results


@pytest.mark.parametrize("arch", ["x86", "x86_64"])
def test_x86_instructions_have_the_lengths_that_objdump_finds(arch):
    module, instructions = c_library(arch)
    by_shape = {}
    for (address, text), (following, _) in pairwise(instructions):
        by_shape[bytes(module.elf.read(address, 4))] = address, following - address, text
    wrong = [
        text
        for address, size, text in by_shape.values()
        # objdump joins a wait to the instruction after it, and leaves out runs of zeros.
        if module.elf.read(address, 1) != b"\x9b" and size <= 15
        if parse(bytes(module.elf.read(address, 15)), module.elf.word_size).size != size
    ]
    assert len(by_shape) > 10_000
    assert not wrong
