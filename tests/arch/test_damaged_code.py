"""Whatever bytes are taken for code, reading them ends, and raises nothing."""

import random

import pytest

from pyunwind.arch import architectures, named
from pyunwind.rule import Place, Rule
from pyunwind.walk.inference import tableless
from pyunwind.walk.inference.to_return import MAX_INSTRUCTIONS
from support.code import CODE_AT, bare_module, elf_with_code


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


@pytest.mark.parametrize(
    ("padding", "is_found"), [(MAX_INSTRUCTIONS - 10, True), (MAX_INSTRUCTIONS + 10, False)]
)
def test_the_search_for_a_return_is_bounded(padding, is_found):
    arch = named("x86_64")
    module = bare_module(data=elf_with_code(arch=arch, code=b"\x90" * padding + b"\xc3"))
    assert (tableless.rule_without_table(arch, module, CODE_AT, True) is not None) == is_found
