"""Code that tempts a reader into a made-up frame."""

import pytest

from pyunwind.arch import decoder_for, named
from pyunwind.binary.module import Symbol
from pyunwind.rule import CFA, Place, Rule
from pyunwind.walk.inference import frame_reader as reader
from pyunwind.walk.inference import tableless
from pyunwind.walk.inference.state import State
from support.code import CODE_AT, bare_module, elf_with_code
from support.modules import build, functions_of, mapped

NO_RULE = {
    # call *%rax, which does not return; then another function: push %rbx; pop %rbx; ret
    "x86 falls into the next function": ("x86_64", "ffd0 53 5b c3", 2, False),
    # call *%rax; then another function's part with another frame, after padding: add $24, %rsp; ret
    "x86 falls through padding": ("x86_64", "ffd0 6690 4883c418 c3", 2, False),
    # call *%rax; 1: add $24, %rsp; ret; and from another function: jmp 1b
    "x86 falls into a cold part": ("x86_64", "ffd0 4883c418 c3 e9f6ffffff", 2, False),
    # call *%rax; 1: push %rbp; mov %rsp, %rbp; leave; pop %rbx; ret; call 1b
    "x86 falls into a function that is called": ("x86_64", "ffd0 55 4889e5 c9 5b c3 e8f4ffffff", 2, False),
    # je 1f; sub $12, %esp; push %eax; call *%edx; 1: add $12, %esp; ret
    "x86 falls into a block without its arguments": ("x86", "7406 83ec0c 50 ffd2 83c40c c3", 8, False),
    # call 1f; a case of a switch: add $12, %esp; ret; twice call 1f and padding; 1: jmp *(%ebx)
    "other calls show that a function does not return": (
        "x86",
        "e810000000 83c40c c3 e807000000 90 e801000000 90 ff23",
        5,
        False,
    ),
    # call 1f; add $8, %esp; ret; 1: jmp *%eax, to a function that pops an argument
    "a callee pops out of sight": ("x86", "e804000000 83c408 c3 ffe0", 5, False),
    # mov 4(%esp), %eax; mov 76(%eax), %ecx; mov 48(%eax), %esp; push %ecx; ret
    "a switch to a context that is an argument": ("x86", "8b442404 8b484c 8b6030 51 c3", 0, True),
    # blr x0; then another function: ret
    "aarch64 falls into the next function": ("aarch64", "00003fd6 c0035fd6", 4, False),
    # mov 8(%rdi), %rsp; ret
    "a switch of stacks": ("x86_64", "488b6708 c3", 0, True),
    # 1: sub $4096, %rsp; cmp %r11, %rsp; jne 1b; add $16384, %rsp; ret
    "a loop that lowers sp": ("x86_64", "4881ec00100000 4c39dc 75f4 4881c400400000 c3", 7, True),
    # jmp *%rax
    "a switch or a tail call": ("x86_64", "ffe0", 0, True),
    # popeq {r4, lr}; bxeq lr; pop {r4, pc}, sampled at the second
    "an epilogue that may have been skipped": (
        "arm",
        "0000a0e1" * 8 + "1040bd08 1eff2f01 1080bde8" + "0000a0e1" * 8,
        36,
        True,
    ),
    # nop; ret
    "a return address after no call": ("x86_64", "90 c3", 1, False),
}


def rule_at(name, code, offset, exact):
    arch = named(name)
    module = bare_module(data=elf_with_code(arch=arch, code=bytes.fromhex(code)))
    return tableless.rule_without_table(arch, module, CODE_AT + offset, exact)


@pytest.mark.parametrize("hazard", NO_RULE)
def test_no_rule_is_made_up(hazard):
    assert rule_at(*NO_RULE[hazard]) is None


@pytest.mark.parametrize(
    ("offset", "cfa"), [(0, Place(7, 8)), (1, Place(7, 16)), (8, Place(6, 16)), (9, Place(7, 8))]
)
def test_the_frame_pointer_is_followed_only_while_it_is_this_function_s(offset, cfa):
    # push %rbp; mov %rsp, %rbp; and $-32, %rsp; leave; ret
    assert rule_at("x86_64", "55 4889e5 4883e4e0 c9 c3", offset, True).cfa == cfa


def test_a_call_that_may_be_jumped_over_is_read_past():
    # je 1f; call *%rax; 1: add $24, %rsp; ret
    assert rule_at("x86_64", "7402 ffd0 4883c418 c3", 4, False).cfa == Place(7, 32)


THUMB, PLAIN_ARM = "0846 1146" * 20, "0000a0e1" * 20
MIXED_CONDITIONS = "b280d120 0130cc14 b280c020 0130d114 " * 2  # ldrhcs; strbne; strhcs; ldrbne


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (THUMB + "7847 fde7", "000000ea" + THUMB),
        (THUMB, "1eff2fe1" + THUMB),
        (PLAIN_ARM + MIXED_CONDITIONS, MIXED_CONDITIONS + PLAIN_ARM),
    ],
    ids=["veneer", "return", "mixed conditions"],
)
def test_a32_is_not_taken_for_thumb(before, after):
    arch, pc = named("arm"), CODE_AT + len(bytes.fromhex(before))
    module = bare_module(data=elf_with_code(arch=arch, code=bytes.fromhex(before + after)))
    assert decoder_for(arch, module.elf.read).with_mode(pc) in (pc, None)


def test_reading_the_thread_pointer_is_no_sign_that_the_prologue_is_over():
    # push {r4, lr}; nop; bl 1f; sub sp, #8; blx r3; add sp, #8; pop {r4, pc}; 1: __aeabi_read_tp
    code = "10402de9 0000a0e1 030000eb 08d04de2 33ff2fe1 08d08de2 1080bde8 0f0ae0e3 1ff040e2"
    arch = named("arm")
    module = bare_module(data=elf_with_code(arch=arch, code=bytes.fromhex(PLAIN_ARM + code + PLAIN_ARM)))
    body = Rule(Place(arch.sp, 16), Place(CFA, -4, load=True))
    pc = CODE_AT + len(bytes.fromhex(PLAIN_ARM)) + 4
    assert tableless.correct_exidx(arch, module, pc, body).cfa == Place(arch.sp, 8)


def test_functions_that_are_met_in_turn_are_each_read_once(monkeypatch):
    # push %rbp; mov %rsp, %rbp; jne 1f; nop; 1: jmp *%rax. Only its entry shows the frame.
    arch, code, read = named("x86_64"), bytes.fromhex("55 4889e5 7501 90 ffe0"), []
    module = bare_module(data=elf_with_code(arch=arch, code=code * 100))
    starts = range(CODE_AT, CODE_AT + 100 * len(code), len(code))
    module.symbol = lambda at: Symbol("f", start := at - (at - CODE_AT) % len(code), start + len(code))
    original = reader.FunctionFrames.__init__
    monkeypatch.setattr(
        reader.FunctionFrames, "__init__", lambda *args: read.append(args[2]) or original(*args)
    )
    for offset, cfa in [(0, Place(7, 8)), (1, Place(7, 16)), (6, Place(6, 16)), (7, Place(6, 16))]:
        assert {tableless.rule_without_table(arch, module, at + offset, True).cfa for at in starts} == {cfa}
    assert read == list(starts)


def test_an_unrolled_function_is_not_read_from_its_top_for_each_pc(monkeypatch):
    pushes, applied, original = 3000, [], State.apply
    arch, code = named("x86_64"), bytes.fromhex("50" * pushes + "ffe0")  # push %rax; ...; jmp *%rax
    module = bare_module(data=elf_with_code(arch=arch, code=code))
    module.symbol = lambda _: Symbol("f", CODE_AT, CODE_AT + reader.LONG_FUNCTION)
    monkeypatch.setattr(State, "apply", lambda *args: applied.append(1) or original(*args))
    for done in range(0, pushes, 7):
        assert tableless.rule_without_table(arch, module, CODE_AT + done, True).cfa == Place(7, 8 + 8 * done)
    assert len(applied) < 10 * pushes


def test_the_pcs_of_an_unrolled_loop_share_a_search(monkeypatch):
    adds, applied, original = 1000, [], State.apply
    # add $1, %rax; ...; jne 1f; 1: add $24, %rsp; ret
    code = bytes.fromhex("4883c001" * adds + "7500 4883c418 c3")
    module = bare_module(data=elf_with_code(arch=named("x86_64"), code=code))
    monkeypatch.setattr(State, "apply", lambda *args: applied.append(1) or original(*args))
    for at in range(CODE_AT, CODE_AT + 4 * adds, 40):
        assert tableless.rule_without_table(named("x86_64"), module, at, True).cfa == Place(7, 32)
    assert len(applied) < 10


def test_a_register_written_before_the_branch_does_not_yet_hold_the_frame():
    # mov %rbx, %rbp; nop; jne 1f; 1: mov %rbp, %rsp; ret
    arch, code = named("x86_64"), bytes.fromhex("4889dd 90 7500 4889ec c3")
    module = bare_module(data=elf_with_code(arch=arch, code=code))
    rules = [tableless.rule_without_table(arch, module, CODE_AT + at, True) for at in (3, 0)]
    assert [rule.cfa for rule in rules] == [Place(6, 8), Place(3, 8)]


def test_the_profiling_hook_of_arm_is_not_taken_for_a_tail_call(tmp_path):
    source = "int main(void) { return 0; }"
    file = build(tmp_path / "app", "-pg", "-static", source=source, compiler="arm-linux-gnueabihf-gcc")
    start, size = functions_of(file)["__gnu_mcount_nc"]
    module, pcs = mapped(file), range(start & ~1, start + size - 1, 2)
    assert {tableless.rule_without_table(named("arm"), module, pc, True) for pc in pcs} == {None}
