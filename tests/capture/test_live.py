import ctypes
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import pyunwind
from pyunwind import live
from pyunwind.errors import BackendError, Error
from support.tools import ROOT, run

WHOLE_STACK = 1 << 20
LIBRARY = """
#include <pthread.h>
typedef void callback(void);
void inner(callback *last) { last(); }
void middle(callback *last) { inner(last); }
void *outer(void *last) { middle(last); return 0; }
void on_new_thread(callback *last) { pthread_t t; pthread_create(&t, 0, outer, last); pthread_join(t, 0); }
"""


@pytest.fixture(autouse=True)
def built_stub():
    if not (ROOT / "pyunwind/native/lib" / live.STUB_NAME).exists():
        pytest.skip("the capture stub is not built")


@pytest.fixture
def library(tmp_path):
    path = tmp_path / "known chain.so"
    flags = ["-O2", "-fno-inline", "-fno-optimize-sibling-calls", "-shared", "-fPIC", "-pthread"]
    run("gcc", *flags, "-o", path, "-xc", "-", input=LIBRARY)
    return ctypes.CDLL(path)


def capture_under(function, **options):
    stacks = []
    function(ctypes.CFUNCTYPE(None)(lambda: stacks.append(pyunwind.capture(**options))))
    return stacks[0]


def known_names(stack):
    return [frame.name for frame in stack.frames if frame.module.endswith("known chain.so")]


@pytest.mark.parametrize("backend", ["auto", "libdw", "libunwind", "python"])
@pytest.mark.parametrize("entry", ["outer", "on_new_thread"])
def test_known_chain_on_any_thread(library, entry, backend):
    try:
        pyunwind.capture(backend=backend)
    except BackendError as error:
        pytest.skip(str(error))
    stack = capture_under(library[entry], backend=backend, stack_size=WHOLE_STACK)
    assert stack.frames[0].name == "pyunwind_capture"
    assert known_names(stack) == ["inner", "middle", "outer"]
    assert stack.stop == "complete"


def test_library_loaded_after_an_earlier_capture(request):
    pyunwind.capture()
    stack = capture_under(request.getfixturevalue("library").outer, stack_size=WHOLE_STACK)
    assert known_names(stack) == ["inner", "middle", "outer"]


def test_threads_capturing_at_once(library):
    with ThreadPoolExecutor(4) as pool:
        stacks = list(pool.map(lambda _: capture_under(library.outer, stack_size=WHOLE_STACK), range(24)))
    assert [known_names(stack) for stack in stacks] == [["inner", "middle", "outer"]] * 24


def test_small_copy_is_reported_as_exhausted():
    assert pyunwind.capture(stack_size=64).stop == "stack dump exhausted"


@pytest.mark.parametrize("size", [-1, live.MAX_STACK_SIZE + 1])
def test_impossible_size_is_refused(size):
    with pytest.raises(Error, match="stack_size"):
        pyunwind.capture(stack_size=size)


def test_missing_stub_says_what_to_do(monkeypatch):
    monkeypatch.setattr(live, "STUB_NAME", "absent.so")
    with pytest.raises(Error, match="installed with a C compiler"):
        pyunwind.capture()


def test_after_the_main_thread_has_exited():
    program = """
import ctypes, os, threading, time, pyunwind
def later():
    while open("/proc/self/maps").read():
        time.sleep(0.01)
    stack = pyunwind.capture(stack_size=1 << 20)
    print(stack.frames[0].name, stack.stop, flush=True)
    os._exit(0)
threading.Thread(target=later).start()
ctypes.CDLL(None).pthread_exit(None)
"""
    assert run(sys.executable, "-c", program, timeout=60).stdout == "pyunwind_capture complete\n"
