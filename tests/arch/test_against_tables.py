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

PLACES = 500
LISTED = 400_000
"""How many bytes of a library the places are drawn from. Listing it all takes seconds."""
CALL = re.compile(r"(call|bl|blx|bctrl|brasl|jal|jalr|bal)\s")
LOADS_SP = re.compile(r"l[wd]\tsp,")
EXECUTES = re.compile(r"exrl\t%r\d+,(\w+)")
PADDING = re.compile(r"(cs |data16 )*(nop|xchg +%ax|lea +0x0|\.|ori|udf|unimp)")


def c_library(arch, size=None):
    return disassembled(
        arch, Path(run(f"{TOOLS[arch][0]}-gcc", "-print-file-name=libc.so.6").stdout.strip()), size
    )


def disassembled(arch, path, size=None):
    """Return a module without symbols, and the instructions in the first `size` bytes of its code."""
    module = bare_module(data=path.read_bytes())
    text = module.elf.section(".text")
    options = [
        "-d",
        "--no-show-raw-insn",
        "-j",
        ".text",
        f"--stop-address={text.address + (size or text.size)}",
    ]
    listing = run(f"{TOOLS[arch][0]}-objdump", *options, path).stdout
    lines = re.findall(r"^ *([0-9a-f]+):\t(.*)", listing, re.MULTILINE)
    return module, [(int(address, 16), text) for address, text in lines]


def return_addresses(arch, instructions):
    delay_slot = 4 * arch.startswith("mips")
    return [after + delay_slot for (_, text), (after, _) in pairwise(instructions) if CALL.match(text)]


def sampled_pcs(arch, instructions):
    # ELFv1 functions end in a traceback table, which objdump shows partly as instructions.
    never = {address + n for address, text in instructions if text.startswith(".long") for n in (4, 8)}
    if arch.startswith("mips"):  # No sample is taken in the delay slot of a branch or jump.
        never |= {address + 4 for address, text in instructions if text.startswith(("b", "j"))}
        # Once setcontext has loaded sp, its table no longer holds.
        never |= {address + n for address, text in instructions if LOADS_SP.match(text) for n in range(20)}
    # s390x runs these out of line, with the pc at the exrl.
    never |= {int(found[1], 16) for _, text in instructions if (found := EXECUTES.match(text))}
    return [address for address, text in instructions if not PADDING.match(text) and address not in never]


def compare(module, tables, address, exact, may_be_thumb=True):
    arch, inside = module.elf.arch, address - (not exact)
    entry = tables.find(inside)
    if entry is None or (true := entry.rule(inside)).return_address is None:
        return "untested"
    if not exact and may_be_thumb and tableless.follows_call(arch, module, address | arch.mode_bits):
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
    module, instructions = c_library(arch, LISTED)
    tables, pick = Tables(module, module.elf, module.elf.arch, {}), random.Random(1).sample
    returns = pick(return_addresses(arch, instructions), PLACES)
    results = Counter(compare(module, tables, address, False) for address in returns)
    if arch != "arm":  # EXIDX holds only at calls.
        pcs = pick(sampled_pcs(arch, instructions), PLACES)
        results.update(compare(module, tables, address, True) for address in pcs)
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


HANDLERS = 150
HANDLER = "op{0}: n = helper(n + {0}, values) * values[{0}]; goto *handlers[*code++];"
WITHOUT_RETURN_IN_REACH = f"""
int helper(int, int *);
int interpret(const unsigned char *code, int n) {{
    static void *const handlers[] = {{{"".join(f"&&op{n}, " for n in range(HANDLERS))} &&done}};
    int values[300];
    goto *handlers[*code++];
    {"".join(map(HANDLER.format, range(HANDLERS)))}
done:
    return n;
}}
void serve(int n) {{
    int values[40];
    for (;;) {{ {"".join(f"if (n & {n + 1}) n = helper(n ^ {7 * n}, values);" for n in range(HANDLERS))} }}
}}
int helper(int n, int *values) {{ return values[n & 31] = n; }}
"""


@pytest.mark.parametrize(
    ("arch", "flags"),
    [
        ("arm", ["-mthumb"]),
        ("arm", ["-marm"]),
        ("aarch64", ["-fomit-frame-pointer"]),
        ("mips", []),
        ("mips64el", []),
    ],
)
def test_unnamed_functions_without_a_return_in_reach_are_read_from_their_prologues(arch, flags, tmp_path):
    options = ["-O2", "-g", "-fno-ipa-ra", "-fno-inline", "-shared", "-fPIC", "-nostdlib", *flags]
    run(f"{TOOLS[arch][0]}-gcc", *options, "-xc", "-", "-o", tmp_path / "lib", input=WITHOUT_RETURN_IN_REACH)
    module, instructions = disassembled(arch, tmp_path / "lib")
    tables = Tables(module, module.elf, module.elf.arch, {})
    returns = return_addresses(arch, instructions)
    at_calls = Counter(compare(module, tables, address, False, "-marm" not in flags) for address in returns)
    assert at_calls == {"same": 2 * HANDLERS}
    pcs = sampled_pcs(arch, instructions)[::5]
    anywhere = Counter(compare(module, tables, address, True) for address in pcs)
    # From a handler's last call to its jump, nothing tells it from a leaf that lies after the function.
    assert anywhere["same"] > len(pcs) / 2, anywhere
    assert not anywhere["different"]
