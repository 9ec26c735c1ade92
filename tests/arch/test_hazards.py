"""Code that tempts a reader into a made-up frame."""

import pytest
from support.code import CODE_AT, bare_module, elf_with_code

from pyunwind.arch import named
from pyunwind.rule import Place
from pyunwind.walk import tableless

NO_RULE = {
    # call *%rax, which does not return; then another function: push %rbx; pop %rbx; ret
    "x86 falls into the next function": ("x86_64", "ffd0 53 5b c3", 2, False),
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
