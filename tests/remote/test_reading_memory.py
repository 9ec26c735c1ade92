import pytest

import pyunwind
from pyunwind.arch import named
from support.captured import TOOLS
from support.threads import DIRECT, OUTER, Thread, captured

PAIRS = [
    (a, b) for a in TOOLS for b in ("python", "libdw", "libunwind") if named(a).libunwind or b != "libunwind"
]
either_way = pytest.mark.parametrize("replay", [True, False], ids=["replayed", "stepped"])


def names(stack):
    return [frame.name for frame in stack.frames]


@either_way
@pytest.mark.parametrize(("arch", "backend"), PAIRS)
def test_a_function_gives_what_a_dump_gives_wherever_memory_ends(arch, backend, replay):
    space, direct, signalled = captured(arch)
    unwinder = pyunwind.Unwinder(space, backend=backend, replay=replay)
    assert names(unwinder.unwind(direct.registers, direct.read)) == DIRECT
    assert names(unwinder.unwind(signalled.registers, signalled.read))[4:] == ["interrupted", *OUTER]
    for size in (0, 8, 60, 200, 400):
        cut = Thread(direct.registers, direct.stack[:size])
        read, dumped = (unwinder.unwind(cut.registers, data) for data in (cut.read, cut.stack))
        assert (names(read), read.stop) == (names(dumped), dumped.stop)


@either_way
def test_a_function_that_gives_only_whole_small_reads_is_enough(replay):
    space, thread, _ = captured("x86_64")
    unwinder = pyunwind.Unwinder(space, replay=replay)
    stack = unwinder.unwind(thread.registers, lambda at, size: thread.read(at, size) if size <= 8 else b"")
    assert (names(stack), stack.stop) == (DIRECT, "complete")


@either_way
@pytest.mark.parametrize("backend", ["python", "libdw", "libunwind"])
def test_what_the_function_raises_reaches_the_caller(backend, replay):
    space, thread, _ = captured("x86_64")
    with pytest.raises(ZeroDivisionError):
        pyunwind.Unwinder(space, backend=backend, replay=replay).unwind(thread.registers, lambda *_: 1 / 0)
