"""Replay, in a batch or on one sample, must say what the walk with all registers says, on any stack."""

import random
from functools import partial

import pytest

import pyunwind
from pyunwind.arch import architectures
from pyunwind.rule import Stop
from pyunwind.walk.sites import Sites
from pyunwind.walk.snapshots import register_layout
from pyunwind.walk.walker import Walker
from support.batches import snapshots, walk_together
from support.captured import SAMPLES, code_segment, read_samples


def damaged(arch, sample, code, chance):
    """Move the pc anywhere, overwrite words with others that look right, and cut the dump."""
    layout, size = register_layout(arch, sample.mask), arch.word_size
    registers, stack = list(sample.registers), sample.stack[:2048] if not sample.trampoline else sample.stack
    words = [int.from_bytes(stack[at : at + size], arch.byte_order) for at in range(0, len(stack), size)]
    sp = registers[layout.slots[arch.sp]]
    plausible = [0, arch.word_mask, sp, sp + 3, sp + 64, sp - 64, *registers, *filter(None, words)]
    if chance.random() < 0.5:
        registers[layout.pc] = chance.randrange(code[0], code[1], 2)
    for _ in range(chance.randrange(4)):
        registers[chance.randrange(len(registers))] = chance.choice(plausible)
    # No dump runs over the end of the address space.
    registers[layout.slots[arch.sp]] = min(registers[layout.slots[arch.sp]], arch.word_mask - (1 << 17))
    for _ in range(chance.choice([0, 5, 100])):
        words[chance.randrange(len(words))] = chance.choice(plausible) & arch.word_mask
    stack = b"".join(word.to_bytes(size, arch.byte_order) for word in words)
    return registers, stack[: chance.choice([len(stack), len(stack), chance.randrange(200)])]


@pytest.mark.parametrize("max_depth", [4, 1000])
@pytest.mark.parametrize("arch", architectures(), ids=str)
def test_damaged_stacks_give_the_same_frames_and_reasons(arch, max_depth):
    folder, chance = SAMPLES / arch.name, random.Random(arch.name)
    code, captured = code_segment(folder), read_samples(folder)
    space = pyunwind.AddressSpace(arch.name, symfs=folder)
    space.map(*code, "/chain")
    samples = [damaged(arch, chance.choice(captured), code, chance) for _ in range(600)]
    batch = snapshots(arch, captured[0].mask, samples, space._mappings)
    replaying, stepping = (
        Walker(arch, Sites(), backend="python", replay=replay, max_depth=max_depth)
        for replay in (True, False)
    )

    def one_by_one(walker):
        traces = (walker.walk_one(*batch.unpack(index)) for index in range(len(samples)))
        return [(list(trace.pcs), trace.stop) for trace in traces]

    expected = one_by_one(stepping)
    assert len({stop for _, stop in expected}) >= 3
    assert one_by_one(replaying) == expected

    assert walk_together(replaying, batch) == expected


@pytest.mark.parametrize("arch", architectures(), ids=str)
def test_a_dump_may_end_at_any_word_of_a_realigned_frame(arch):
    folder = SAMPLES / arch.name
    sample, space = read_samples(folder)[0], pyunwind.AddressSpace(arch.name, symfs=folder)
    space.map(*code_segment(folder), "/chain")
    sizes = range(arch.word_size, min(len(sample.stack), 2048), arch.word_size)
    batch = snapshots(
        arch, sample.mask, [(sample.registers, sample.stack[:n]) for n in sizes], space._mappings
    )
    walker = partial(Walker, arch, Sites(), backend="python", max_depth=1000)
    expected = walk_together(walker(replay=False), batch)
    assert {stop for _, stop in expected} - {Stop.COMPLETE} == {Stop.DUMP_EXHAUSTED}
    assert walk_together(walker(replay=True), batch) == expected


@pytest.mark.parametrize("arch", architectures(), ids=str)
def test_an_unsampled_register_is_unknown_not_zero(arch):
    folder = SAMPLES / arch.name
    sample = read_samples(folder)[0]
    space = pyunwind.AddressSpace(arch.name, symfs=folder)
    space.map(*code_segment(folder), "/chain")
    unwinder = pyunwind.Unwinder(space)
    bits = [bit for bit in range(64) if sample.mask >> bit & 1]
    whole = unwinder.unwind(
        pyunwind.Registers.from_perf(arch.name, sample.mask, sample.registers), sample.stack
    )
    assert whole.stop is Stop.COMPLETE
    for index, bit in enumerate(bits):
        values = sample.registers[:index] + sample.registers[index + 1 :]
        stack = unwinder.unwind(
            pyunwind.Registers.from_perf(arch.name, sample.mask ^ 1 << bit, values), sample.stack
        )
        addresses = [frame.address for frame in stack.frames]
        assert addresses == [frame.address for frame in whole.frames[: len(addresses)]]
        assert (stack.stop is Stop.COMPLETE) == (len(addresses) == len(whole.frames))
