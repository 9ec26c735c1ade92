"""The choice of backend changes the speed, never the stack."""

import os
import random
from collections import Counter
from functools import cache

import pytest

import pyunwind
from pyunwind.arch import architectures, named
from pyunwind.backends.python import apply
from pyunwind.binary.finding.finder import FileFinder
from pyunwind.binary.mappings import Mapping, Mappings
from pyunwind.errors import FormatError
from pyunwind.rule import StackEnds
from pyunwind.tables.ehabi import ExidxEntry, decode
from pyunwind.walk.sites import Sites
from pyunwind.walk.snapshots import register_layout
from pyunwind.walk.walker import Walker
from support import cfiwriter as w
from support.batches import snapshots, walk_together
from support.cfiwriter import OP, STACK, START

SCALE = int(os.environ.get("PYUNWIND_TEST_SCALE", "1"))
"""How many times more random cases to try."""
ROWS = 8
BIAS = 0x40_0000


def for_seeds(count, check):
    """A smaller seed is no simpler case, so Hypothesis would have nothing to shrink."""
    for seed in range(count * SCALE):
        try:
            check(random.Random(seed))
        except AssertionError as error:
            raise AssertionError(f"with seed {seed}") from error


def random_expression(rng, arch):
    pieces = [w.breg(rng.choice([arch.sp, *arch.frame_registers]), arch.word_size * rng.randrange(-1, 9))]
    for _ in range(rng.randrange(4)):
        operand = rng.choice([w.const(rng.choice([-16, -1, 0, 2, 8, 70])), w.breg(rng.randrange(34))])
        name = rng.choice(["deref", "deref", "plus", "plus", "and", "minus", rng.choice(list(OP))])
        pieces += [operand] * (name != "deref") + [OP[name]]
        pieces.append({"pick": b"\1", "deref_size": b"\2", "bra": b"\0\0", "skip": b"\0\0"}.get(name, b""))
        pieces.append(b"\x08" * (name == "plus_uconst"))
    return b"".join(pieces)


def random_program(rng, arch, oddness):
    """What compilers write, with a share of all else that is valid."""
    general = [number for number in arch.perf_registers.values() if number != arch.sp]
    bases = [arch.sp, arch.sp, *arch.frame_registers]
    program, depth = b"", 0
    for _ in range(rng.randrange(1, 3 * ROWS)):
        number = rng.choice([w.return_column(arch), *arch.frame_registers, rng.choice(general)])
        size, factor = arch.cfa_bias + arch.word_size * rng.randrange(1, 12), rng.randrange(1, 5)
        choices = [
            *[w.advance(1)] * 3,
            *[w.offset(number, factor)] * 3,
            w.def_cfa_offset(size),
            w.def_cfa(rng.choice(bases), size),
            w.def_cfa_register(rng.choice(bases)),
            w.restore(number),
            w.RESTORE_STATE if depth else w.REMEMBER_STATE,
        ]
        if rng.random() < oddness:
            number, other = (rng.choice([number, arch.sp, rng.randrange(130)]) for _ in range(2))
            choices = [
                w.register(number, rng.choice([other, *general])),
                w.same_value(number),
                w.undefined(number),
                w.val_offset(number, factor),
                w.val_offset_sf(number, -factor),
                w.offset_extended_sf(number, -factor),
                w.negative_offset_extended(number, factor),
                w.def_cfa_sf(other, -factor),
                w.def_cfa_offset_sf(factor),
                w.def_cfa_offset(2**64 - size),
                w.def_cfa_expression(random_expression(rng, arch)),
                w.expression(number, random_expression(rng, arch)),
                w.val_expression(number, random_expression(rng, arch)),
                rng.choice([w.args_size(size), w.NEGATE_RA_STATE, b"\x2c", b"\x2b\x02\x7f", w.NOP]),
            ]
        instruction = rng.choice(choices)
        depth += (instruction == w.REMEMBER_STATE) - (instruction == w.RESTORE_STATE)
        program += instruction
    return program


def random_frame(rng, arch, *, code, oddness):
    """Registers point into the stack, and words into the stack or at `code`."""

    def value(*usual):
        odd = [0, arch.word_mask, STACK - 64, STACK + 3, rng.getrandbits(8 * arch.word_size)]
        pointer = STACK + arch.word_size * rng.randrange(64)
        return rng.choice(odd if rng.random() < oddness else [pointer, *usual])

    words = [value(*rng.choices(code, k=4)) for _ in range(rng.choice([96, 96, 96, 8]))]
    numbers = [number for number in arch.perf_registers.values() if number != arch.sp]
    registers = {number: value(*code * (number == arch.link)) for number in numbers}
    if rng.random() < oddness:
        registers[rng.choice([w.return_column(arch), *arch.frame_registers])] = None
    if arch.pc is not None:
        registers[arch.pc] = rng.choice(code)
    return w.frame(arch=arch, words=words, registers=registers)


def python_step(rule, frame):
    try:
        return apply(rule, frame)
    except StackEnds:
        return None


def compare(backend, entry, address, frame, answers):
    """Check the library's step and rule wherever it gives one, and count how often it does."""
    expected = python_step(entry.rule(address), frame)
    caller, rule = backend.step(entry, address, frame), backend.rule(entry, address)
    assert caller in (None, expected)
    if rule and expected and expected.return_address:
        arch, replayed = frame.arch, apply(rule, frame)
        assert (rule.backend, replayed.return_address) == (backend.name, expected.return_address)
        for number in (arch.sp, arch.link, *arch.frame_registers):
            assert replayed.registers.get(number) == expected.registers.get(number)
    if expected and expected.return_address:
        answers.update(possible=1, steps=bool(caller), rules=bool(rule))


@pytest.mark.parametrize(("name", "arch"), w.NATIVE_PAIRS, ids=str)
@pytest.mark.parametrize(("oddness", "least_share"), [(0, 0.95), (0.2, 0.2)], ids=["usual", "odd"])
def test_random_programs_give_the_same_step(name, arch, oddness, least_share):
    backend, answers = w.backend(name, arch), Counter()

    def check(rng):
        entry = w.entry(random_program(rng, arch, oddness), arch=arch, signal=rng.random() < oddness)
        for address in range(START, START + ROWS):
            frame = random_frame(rng, arch, code=[0x4001, 0x5008], oddness=oddness)
            compare(backend, entry, address, frame, answers)

    for_seeds(60, check)
    assert min(answers["steps"], answers["rules"]) > least_share * answers["possible"] > 0


def test_random_exidx_instructions_give_the_same_step():
    arm = named("arm")
    backend, answers = w.backend("libunwind", arm), Counter()
    usual = ["02", "41", "a8", "ab", "8408", "8580", "8600", "8800", "97", "9b", "9c", "b10c", "c981"]

    def check(rng):
        pieces = [rng.choice([*usual, rng.randbytes(2).hex()]) for _ in range(rng.choice([1, 2, 3, 4, 14]))]
        instructions = bytes.fromhex("".join(pieces))
        try:
            rule = decode(instructions)
        except FormatError:
            return
        if rule:
            frame = random_frame(rng, arm, code=[0x4001], oddness=0.1)
            compare(backend, ExidxEntry(START, START + 4, instructions, rule), START, frame, answers)

    for_seeds(400, check)
    assert min(answers["steps"], answers["rules"]) > 0.4 * answers["possible"] > 0


@cache
def perf_mask(arch):
    return sum(1 << index for index in {*arch.perf_registers, arch.perf_pc})


def perf_values(frame, pc):
    layout = register_layout(frame.arch, perf_mask(frame.arch))
    values = [pc] * perf_mask(frame.arch).bit_count()
    for number, slot in layout.slots.items():
        values[slot] = frame.registers.get(number, 0)
    return values


def walk_singly(path, samples, **options):
    arch = samples[0][0].arch
    space = pyunwind.AddressSpace(arch.name)
    space.map(BIAS + START, BIAS + START + w.SIZE, START, path)
    with pyunwind.Unwinder(space, **options) as unwinder:
        for frame, pc in samples:
            registers = pyunwind.Registers.from_perf(arch.name, perf_mask(arch), perf_values(frame, pc))
            stack = unwinder.unwind(registers, frame.dump)
            yield [each.address for each in stack.frames], stack.stop


def walk_in_a_batch(path, samples, backend):
    arch, files, start = samples[0][0].arch, FileFinder(None, None, ()), BIAS + START
    mappings = Mappings(files.jit(-1))
    module = files.module(str(path), start=start, end=start + w.SIZE, offset=START, build_id="")
    mappings = mappings.after([Mapping(start, start + w.SIZE, START, module)])
    dumps = [(perf_values(frame, pc), bytes(frame.dump)) for frame, pc in samples]
    walker = Walker(arch, Sites(), backend=backend, replay=True, max_depth=1000)
    return walk_together(walker, snapshots(arch, perf_mask(arch), dumps, mappings), as_frames=True)


@pytest.mark.parametrize("arch", architectures(), ids=str)
def test_random_programs_give_the_same_stack_with_and_without_replay(arch, tmp_path):
    names = ["python", *(w.backend(name, arch).name for name, other in w.NATIVE_PAIRS if other is arch)]
    depths = Counter()

    def check(rng):
        oddness = rng.choice([0, 0.05, 0.2])
        programs = {START + 0x100 * index: random_program(rng, arch, oddness) for index in range(8)}
        frames = w.section(programs, arch=arch, size=0x100, code_alignment=4)
        path = tmp_path / str(rng.getrandbits(64))
        path.write_bytes(w.image(arch=arch, sections={".eh_frame": frames}))
        code = [BIAS + start + 4 * row for start in programs for row in range(1, ROWS)]
        samples = [(random_frame(rng, arch, code=code, oddness=oddness), rng.choice(code)) for _ in range(40)]
        expected = list(walk_singly(path, samples, backend="python", replay=False, max_stack=1000))
        depths.update(len(addresses) for addresses, _ in expected)
        for name in names:
            for replay in (False, True):
                assert (
                    list(walk_singly(path, samples, backend=name, replay=replay, max_stack=1000)) == expected
                )
            assert walk_in_a_batch(path, samples, name) == expected

    for_seeds(8, check)
    assert max(depths) >= 4
