"""Precise samples of every instruction, held against a shadow call stack.

PEBS gives an instruction's address with the registers and stack from after it, and IBS with those from
some instructions later.
"""

from itertools import pairwise

import pytest

import pyunwind
from pyunwind import Stop
from support.perfwriter import Attr, PerfWriter
from support.stepping import compile_and_trace

pytestmark = pytest.mark.filterwarnings("ignore::pyunwind.errors.RecordingWarning")

EXACT_IP, CPU_ID, PC = 1 << 14, 9, 8
HARDWARE = 0
DUMP = 40_000
"""The program's largest frame fits."""
INTEL, AMD = "GenuineIntel,6,154,3", "AuthenticAMD,25,1,1"
FRAMES_ABOVE_MAIN = 3
BUILDS = [
    ("x86_64", "-O2 -fomit-frame-pointer"),
    ("x86_64", "-O2 -fno-omit-frame-pointer -fno-asynchronous-unwind-tables -fno-unwind-tables"),
    ("x86", "-O2 -fno-omit-frame-pointer"),
]


@pytest.fixture(scope="module", params=BUILDS, ids=" ".join)
def traced(request, tmp_path_factory):
    arch, flags = request.param
    return arch, compile_and_trace(arch, flags, tmp_path_factory.mktemp("precise"))


def single_steps(traced):
    return [(stop, after) for stop, after in pairwise(traced[1].stops) if after.follows]


def returns(stop, after):
    return len(after.chain) < len(stop.chain)


def unwound(traced, pairs, cpu, folder, *, misc=EXACT_IP, **options):
    """Each pair is a sample: the address of its first stop, with the registers and stack of the second."""
    arch, trace = traced
    indices = sorted(pairs[0][0].registers)
    mask = sum(1 << index for index in indices)
    perf = PerfWriter(events=[Attr(name="cycles:P", type=HARDWARE, registers_mask=mask, stack_request=DUMP)])
    perf.features[CPU_ID] = perf._string(cpu)
    for start, end, offset, path in trace.mappings:
        perf.mmap(start=start, size=end - start, offset=offset, path=str(path))
    for time, (stop, later) in enumerate(pairs, 1):
        registers = later.registers | {PC: stop.chain[0]}
        values = [registers[index] for index in indices]
        perf.sample(
            ip=stop.chain[0], time=time, abi=1 if arch == "x86" else 2, registers=values, stack=later.stack
        )
        record = bytearray(perf.records[-1])
        record[5] |= misc >> 8
        perf.records[-1] = bytes(record)
    path = perf.write(folder / "perf.data")
    with pyunwind.open(path, symfs="/", inline=False, **options) as recording:
        samples, account = list(recording), recording.diagnose()
    path.unlink()
    return samples, account


def is_true(sample, chain):
    """The leaf is the sampled address. A caller's is inside its call, or where a signal struck."""
    addresses = [frame.address for frame in sample.frames]
    if sample.stop is Stop.COMPLETE and not len(chain) < len(addresses) <= len(chain) + FRAMES_ABOVE_MAIN:
        return False
    return addresses[0] == chain[0] and all(0 <= t - a <= 1 for a, t in zip(addresses, chain, strict=False))


@pytest.mark.parametrize("replay", [True, False])
def test_registers_from_after_the_instruction(traced, replay, tmp_path):
    pairs = single_steps(traced)
    samples, account = unwound(traced, pairs, INTEL, tmp_path, replay=replay)
    assert len(pairs) > 400
    others = []
    for sample, (stop, after) in zip(samples, pairs, strict=True):
        assert is_true(sample, stop.chain), (sample.frames, sample.stop, list(map(hex, stop.chain)))
        if returns(stop, after):
            assert sample.stop is Stop.RETURN_ADDRESS_POPPED, sample.frames
        else:
            others.append(sample.stop)
    assert others.count(Stop.COMPLETE) > 0.97 * len(others)
    [popped] = [entry for entry in account["stops"] if entry["reason"] == Stop.RETURN_ADDRESS_POPPED]
    assert "not precise" in popped["advice"][0]


def test_an_event_that_is_not_precise_mends_the_returns(traced, tmp_path):
    pairs = [(stop, stop) for stop, after in single_steps(traced) if returns(stop, after)]
    samples, _ = unwound(traced, pairs, INTEL, tmp_path, misc=0)
    assert {sample.stop for sample in samples} == {Stop.COMPLETE}
    assert all(is_true(sample, stop.chain) for sample, (stop, _) in zip(samples, pairs, strict=True))


@pytest.mark.parametrize("skid", [2, 20])
def test_registers_from_a_later_interrupt_make_up_no_call(traced, skid, tmp_path):
    stops = traced[1].stops
    pairs = list(zip(stops, stops[skid:] + stops[-1:] * skid, strict=True))
    samples, _ = unwound(traced, pairs, AMD, tmp_path)
    # The thread may have come back to the function by another of its calls, but that too is a true stack.
    calls = {}
    for stop, sample in zip(stops, samples, strict=True):
        calls.setdefault(function(sample), set()).add(stop.chain[1] - 1)
    for sample in samples:
        assert len(sample.frames) == 1 or sample.frames[1].address in calls[function(sample)], sample.frames
    assert {Stop.COMPLETE, Stop.REGISTERS_SKIDDED} <= {sample.stop for sample in samples}


def function(sample):
    return sample.frames[0].module, sample.frames[0].name
