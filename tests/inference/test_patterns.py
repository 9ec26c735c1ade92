"""The skimmer's regular expressions must split instructions where objdump does, and miss no move."""

import re
from functools import cache
from itertools import product
from pathlib import Path

import pytest

from pyunwind.arch import decoder_for, named
from pyunwind.arch.skimming import IS_LOST
from pyunwind.arch.steps import GO, go, writes
from pyunwind.arch.x86.abi import RBP, RSP
from support.tools import run

ARCH = named("x86_64")
TRAP = b"\xf4"
"""hlt. No leg goes past it."""
UNUSUAL = """
    movabs $0x1122334455667788, %r13
    movw $0x1234, 8(%rax)
    lock addw $0x1234, (%rdi)
    cmpw $0x1234, %fs:8
    testw $0x1234, %ax
    testb $1, (%rsp)
    notl 0x12345678(,%rax,8)
    mov (%rsp), %r12
    mov %rsp, %r13
    cmp %rsp, %rbp
    shl $3, %r12
    vpshufd $1, (%r13,%rax), %ymm4
    vpermq $1, %ymm12, %ymm5
    vpternlogd $0x96, 0x40(%rip), %zmm4, %zmm5
    vzeroupper
    pshufb (%rbp), %xmm4
    endbr64
    rep movsb
    nopw %cs:0(%rax,%rax)
"""


def decoder_of(code):
    return decoder_for(ARCH, lambda at, size: memoryview(code)[at : at + size])


def quiet_length(code):
    """Return how many bytes at the start are quiet."""
    moves, _, last, _ = decoder_of(code).skimmer(memoryview(code + TRAP)).leg(0)
    return last - len(moves)


@cache
def listed(path, *options):
    """Return the distinct instructions in a file as objdump has them: their bytes, and their text."""
    listing = run("x86_64-linux-gnu-objdump", "-d", "--insn-width=16", *options, path).stdout
    lines = re.findall(r":\t([0-9a-f ]+)\t(\w.*)", listing)  # What is cut short starts with a dot.
    return {bytes.fromhex(code): text for code, text in lines}


def test_unusual_instructions_are_passed_whole(tmp_path):
    run("x86_64-linux-gnu-as", "-o", tmp_path / "unusual.o", input=UNUSUAL)
    instructions = listed(tmp_path / "unusual.o")
    assert len(instructions) == UNUSUAL.strip().count("\n") + 1
    assert [text for code, text in instructions.items() if quiet_length(code) != len(code)] == []


def test_a_c_library_is_split_where_objdump_splits_it():
    libc = Path(run("x86_64-linux-gnu-gcc", "-print-file-name=libc.so.6").stdout.strip())
    instructions = listed(libc, "--stop-address=0x50000")
    lengths = {code: quiet_length(code) for code in instructions}
    assert [instructions[code] for code, length in lengths.items() if length not in (0, len(code))] == []
    stops = [instructions[code] for code, length in lengths.items() if length == 0]
    expected = r"call|jmp|jrcxz|loop|^rex|ret|push|pop|leave|syscall|hlt|ud2|int3|[, ]%[re][sb]p$|,\(%rsp\)$"
    assert len(stops) < len(lengths) / 2
    assert [text for text in stops if not re.search(expected, text.partition("#")[0].strip())] == []


@pytest.mark.parametrize("prefix", ["", "48", "49", "4c", "480f"])
def test_no_instruction_that_changes_the_frame_is_quiet(prefix):
    # With rsp, rbp or neither in each field of ModRM; as registers, and as memory.
    modrms = [(mod << 6) | (reg << 3) | rm for mod, reg, rm in product((1, 3), (0, 2, 4, 5), (0, 4, 5))]
    quiet = 0
    for opcode, modrm in product(range(256), modrms):
        code = bytes.fromhex(prefix) + bytes([opcode, modrm]) + TRAP * 12
        decoder = decoder_of(code)
        if quiet_length(code[: decoder.size(0)]):
            step, *_ = decoder.decode(0)
            quiet += 1
            assert (step.flow, step.next) == (GO, quiet_length(code[: decoder.size(0)])), code.hex()
            is_one_byte = opcode % 2 == 0 or 0x90 <= opcode < 0xA0 or 0xB0 <= opcode < 0xB8
            assert is_one_byte or not (writes(step, RSP) or writes(step, RBP)), code.hex()
    assert quiet > 2000


VECTORS = """
    movddup -2(%rax,%r9,2), %xmm1
    psrad $16, %xmm1
    pabsd %xmm1, %xmm2
    palignr $4, 0x100(%rsp), %xmm9
    psubd 0x8062a(%rip), %xmm0
    movq (%rdi), %mm0
    vfmadd231pd 0x20(%rsi), %ymm1, %ymm12
    vpermq $1, %ymm12, %ymm5
    vmovups %ymm0, (%rsp)
    vpternlogd $0x96, 0x40(%rip), %zmm4, %zmm5
    prefetcht0 0x200(%rdi)
"""


@pytest.mark.parametrize(
    "last", ["vpmovmskb %ymm0, %ebp", "pextrq $1, %xmm0, %rbx", "push %rax", "je .", "ud2"]
)
def test_a_run_of_vector_instructions_is_passed_up_to_one_that_matters(tmp_path, last):
    run("x86_64-linux-gnu-as", "-o", tmp_path / "vectors.o", input=f"{VECTORS}{last}\n")
    *idle, final = listed(tmp_path / "vectors.o")
    code = b"".join(idle)
    for count in range(len(idle) - 1):
        assert decoder_of(code + final + code).past_idle(len(b"".join(idle[:count]))) == len(code)


@pytest.mark.parametrize(
    "lead", ["0f", "660f", "f3480f", "660f38", "660f3a", "c5f9", "c4e27d", "c4e379", "62f17d48"]
)
def test_what_is_passed_as_idle_has_the_decoders_length_and_no_effects(lead):
    first, passed = bytes.fromhex("0f28c1"), 0  # movaps %xmm1, %xmm0
    for opcode, modrm in product(range(256), (0x04, 0x25, 0x6C, 0xA5, 0xE5)):
        decoder = decoder_of(first + bytes.fromhex(lead) + bytes([opcode, modrm]) + TRAP * 12)
        if (end := decoder.past_idle(0)) != len(first):
            assert decoder.decode(len(first)) == go(end), (opcode, modrm)
            passed += 1
    assert passed > 600


def test_a_leg_ends_where_the_code_does():
    for code in (b"", b"\x48", b"\x48\x8b", b"\xe8\0\0"):
        assert decoder_of(code).skimmer(memoryview(code)).leg(0)[:3] == (b"", IS_LOST, 0)
