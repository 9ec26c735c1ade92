import pickle

import numpy as np
import pytest

import pyunwind
from pyunwind import Registers
from support.threads import DIRECT, captured


@pytest.mark.parametrize(
    ("arch", "names", "numbers"),
    [
        ("x86_64", "rip rsp rbp RDX r12 SI", [7, 6, 1, 12, 4]),
        ("x86", "eip esp ebp ecx", [4, 5, 1]),
        ("aarch64", "pc sp fp lr x19", [31, 29, 30, 19]),
        ("arm", "r15 r13 r14 fp", [13, 14, 11]),
        ("ppc64le", "nip r1 lr r31", [1, 65, 31]),
        ("riscv64", "pc sp ra s0 s2", [2, 1, 8, 18]),
        ("s390x", "pc r15 r14", [15, 14]),
    ],
)
def test_names_have_their_abis_dwarf_numbers(arch, names, numbers):
    registers = Registers(arch, None, {name: value for value, name in enumerate(names.split())})
    assert (registers.pc, registers.sp) == (0, 1)
    assert registers.values == {number: value for value, number in enumerate(numbers, 1)}
    assert pickle.loads(pickle.dumps(registers)) == registers


@pytest.mark.parametrize("kind", [np.uint64, np.int64])
@pytest.mark.parametrize("replay", [True, False])
def test_numpy_integers_unwind(kind, replay):
    space, thread, _ = captured("x86_64")
    values = {
        np.int32(number): np.uint64(word).astype(kind) for number, word in thread.registers.values.items()
    }
    registers = Registers("x86_64", kind(thread.registers.pc), values)
    assert registers == thread.registers
    stack = pyunwind.Unwinder(space, replay=replay).unwind(registers, thread.stack)
    assert [frame.name for frame in stack.frames] == DIRECT


def test_a_negative_value_is_the_same_bits_and_the_flags_are_passed_over():
    assert Registers("i686", 1, {"eax": -1, "eflags": 2}) == Registers("x86", 1, {0: 0xFFFF_FFFF})
    assert Registers.from_perf("x86_64", np.uint64(0x180), np.array([-8, 5])).values == {7: 2**64 - 8}


@pytest.mark.parametrize(
    ("arch", "pc", "values", "message"),
    [
        ("vax", 1, {}, "unknown architecture"),
        ("x86_64", 1.0, {}, "64-bit integer, not 1.0"),
        ("x86_64", 1, {"x19": 1}, "no register 'x19'"),
        ("x86_64", 1, {-1: 1}, "neither"),
        ("x86_64", 1, {7: "0x10"}, "integer"),
        ("x86_64", 1, {7: None}, "integer"),
        ("x86", 1, {"esp": 1 << 32}, "32-bit"),
        ("x86_64", 1, {"rip": 2}, "twice"),
        ("x86_64", 1, [1, 2], "from_perf"),
    ],
)
def test_what_cannot_be_used_is_refused(arch, pc, values, message):
    with pytest.raises(pyunwind.Error, match=message):
        Registers(arch, pc, values)


@pytest.mark.parametrize(("mask", "values"), [(-1, [1]), (3, [1]), (1, [1.5])])
def test_a_wrong_mask_or_list_is_refused(mask, values):
    with pytest.raises(pyunwind.Error, match="mask"):
        Registers.from_perf("x86_64", mask, values)
