"""Exceptions, memory, threads and forks around the native libraries."""

import ctypes
import gc
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from pyunwind.arch import named
from pyunwind.backends.base import FrameState
from support import cfiwriter as w
from support.cfiwriter import START

pytestmark = pytest.mark.parametrize("name", ["libdw", "libunwind"])


def return_addresses(backend, count):
    """Step through `count` new rows, whose return addresses are the words of the stack in turn."""
    arch = backend.arch
    frame, saves = w.frame(arch=arch), w.offset(w.return_column(arch), 1)
    entries = [w.entry(w.def_cfa_offset(arch.word_size * (n + 1)) + saves, arch=arch) for n in range(count)]
    assert all(backend.rule(entry, START) for entry in entries)
    return [backend.step(entry, START, frame).return_address for entry in entries]


def words(count):
    return [0x4001 + 16 * index for index in range(count)]


@pytest.mark.parametrize("error", [ValueError("from the accessor"), KeyboardInterrupt()], ids=repr)
def test_an_exception_in_a_callback_reaches_the_caller(name, error):
    class Failing(FrameState):
        def load(self, address, size):
            raise error

    backend, entry, frame = w.backend(name), w.entry(b""), w.frame()
    with pytest.raises(type(error)) as raised:
        backend.step(entry, START, Failing(frame.arch, frame.registers, frame.dump, frame.dump_start))
    assert raised.value is error
    assert backend.step(entry, START, frame).return_address == words(1)[0]


def test_an_interrupt_at_any_moment_reaches_the_caller(name, monkeypatch):
    backend, entry, frame = w.backend(name), w.entry(w.def_cfa_offset(16) + w.offset(6, 2)), w.frame()
    expected, lost = backend.step(entry, START, frame), []
    monkeypatch.setattr(sys, "unraisablehook", lost.append)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    gc.disable()  # Python itself drops an interrupt that lands in a finalizer.
    try:
        for turn in range(2000):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, (20 + turn % 97) / 1e6)
                for _ in range(100_000):
                    assert backend.step(entry, START, frame) == expected
    finally:
        gc.enable()
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert not lost


class MallocInfo(ctypes.Structure):
    _fields_ = (("before", ctypes.c_size_t * 7), ("in_use", ctypes.c_size_t), ("after", ctypes.c_size_t * 2))


def usage():
    """Return the bytes that C code holds, and the size of the address space, which counts mmap too."""
    gc.collect()
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = MallocInfo
    with open("/proc/self/statm") as file:
        return mallinfo().in_use, int(file.read().split()[0]) * os.sysconf("SC_PAGE_SIZE")


def assert_no_growth(action):
    action()
    before = usage()
    action()
    held, mapped = (now - then for now, then in zip(usage(), before, strict=True))
    assert held < 20_000
    assert mapped < 3 << 20


@pytest.mark.parametrize("close", [True, False], ids=["closed", "collected"])
def test_native_objects_are_freed(name, close):
    def use_many():
        for _ in range(150):
            backend = w.backend(name)
            return_addresses(backend, 3)
            if close:
                backend.close()
        del backend
        gc.collect()

    gc.collect()  # Earlier tests may have left files to it.
    descriptors = len(os.listdir("/proc/self/fd"))
    assert_no_growth(use_many)
    assert len(os.listdir("/proc/self/fd")) <= descriptors


def test_steps_leak_nothing(name):
    arm = named("arm")  # There libunwind looks for each frame twice.
    backend, entry, frame = w.backend(name, arm), w.entry(b"", arch=arm), w.frame(arch=arm)
    assert_no_growth(lambda: all(backend.step(entry, START, frame) for _ in range(5000)) or pytest.fail())


def test_a_closed_backend_leaves_everything_to_python(name):
    backend, entry = w.backend(name), w.entry(b"")
    assert backend.step(entry, START, w.frame())
    backend.close()
    backend.close()
    assert (backend.step(entry, START, w.frame()), backend.rule(entry, START)) == (None, None)


def test_a_step_does_not_keep_the_dump(name):
    data, usual, backend = bytearray(b"\1" * 64), w.frame(), w.backend(name)
    assert backend.step(
        w.entry(b""), START, FrameState(usual.arch, usual.registers, memoryview(data), w.STACK)
    )
    data.clear()  # Raises BufferError while a view of it is alive.


def test_separate_backends_work_in_separate_threads(name):
    backends = [w.backend(name) for _ in range(4)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(len(backends)) as pool:
            assert list(pool.map(return_addresses, backends, [200] * 4)) == [words(200)] * 4
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_both_sides_of_a_fork_go_on_with_their_own_copy(name):
    backend, frame = w.backend(name), w.frame()
    saves = w.def_cfa_offset(32) + w.expression(16, w.breg(7, 16) + w.OP["nop"])
    assert return_addresses(backend, 2) == words(2)
    ready, go = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.read(ready, 1)
            os._exit(return_addresses(backend, 50) != words(50))
        finally:
            os._exit(2)
    # The child stages its rows where the parent has just staged this one.
    entry = w.entry(saves)
    first = backend.step(entry, START, frame)
    os.write(go, b"!")
    assert os.waitpid(child, 0)[1] == 0
    assert first.return_address == backend.step(entry, START, frame).return_address == words(3)[2]
    os.close(ready)
    os.close(go)
