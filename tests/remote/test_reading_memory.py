import pytest

import pyunwind
from pyunwind.arch import named
from support import cfiwriter as w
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


def test_a_stack_deeper_than_what_was_read_ahead_is_whole_and_then_takes_one_read():
    space = pyunwind.AddressSpace("x86_64")
    image = w.image(sections={".eh_frame": w.section({w.START: w.def_cfa_offset(4096)})})
    space.map_image(w.START, w.START + w.SIZE, w.START, image)
    stack = b"".join(bytes(4088) + pc.to_bytes(8, "little") for pc in [w.START + 5] * 30 + [0])
    thread, sizes = Thread(pyunwind.Registers("x86_64", w.START, {"sp": w.STACK}), stack), []
    unwinder = pyunwind.Unwinder(space)

    def read(address, size):
        sizes.append(size)
        return thread.read(address, size)

    first = unwinder.unwind(thread.registers, read)
    assert len(first.frames) == 31
    sizes.clear()
    again = unwinder.unwind(thread.registers, read)
    assert ([frame.address for frame in again.frames], again.stop) == (
        [f.address for f in first.frames],
        first.stop,
    )
    assert len(sizes) == 1
