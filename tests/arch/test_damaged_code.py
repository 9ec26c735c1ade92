"""Whatever bytes are taken for code, reading them ends, and raises nothing."""

import random

import pytest

from pyunwind.arch import architectures, named
from pyunwind.rule import Place, Rule
from pyunwind.walk.inference import tableless
from pyunwind.walk.inference.to_return import LONGEST_RUN, MAX_INSTRUCTIONS
from support.code import CODE_AT, bare_module, elf_with_code

NOP, STORE = b"\x90", b"\x48\x89\x07"
"""The second is mov [rdi], rax."""


@pytest.mark.parametrize("arch", architectures(), ids=str)
def test_random_bytes(arch):
    code = random.Random(arch.name).randbytes(20_000)
    module = bare_module(data=elf_with_code(arch=arch, code=code))
    body = Rule(Place(arch.sp, 16), Place(arch.sp, 8, load=True))
    end = CODE_AT + len(code)
    for address in [*range(8), *range(CODE_AT, end, 53), *range(end - 8, end + 8)]:
        rules = [tableless.rule_without_table(arch, module, address, exact) for exact in (True, False)]
        rules += [tableless.correct_exidx(arch, module, address, body)]
        assert all(rule is None or rule.return_address is not None for rule in rules)


@pytest.mark.parametrize(("padding", "most"), [(NOP, LONGEST_RUN), (STORE, MAX_INSTRUCTIONS)])
def test_the_search_for_a_return_is_bounded(padding, most):
    arch, count = named("x86_64"), 2 * most + 20
    module = bare_module(data=elf_with_code(arch=arch, code=padding * count + b"\xc3"))
    for distance, is_found in [(count, False), (most + 10, False), (most - 10, True)]:
        address = CODE_AT + (count - distance) * len(padding)
        assert (tableless.rule_without_table(arch, module, address, True) is not None) == is_found
