import pytest

from support.tools import run

SPIN = """
#include <time.h>
#define FRAME __attribute__((noinline))
FRAME void LEAF(void) {
    for (clock_t end = clock() + MILLISECONDS * 1000; clock() < end;)
        for (volatile int i = 0; i < 100000; i++) {}
}
FRAME void deep(int depth) {
    volatile char pad[1000];
    pad[0] = 0;
    depth > 1 ? deep(depth - 1) : LEAF();
}
int main(void) { deep(20); }
"""


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PERF_BUILDID_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("DEBUGINFOD_URLS", "")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def build():
    """Make a program that spins in `leaf`, below main and 20 KB of frames of `deep`."""

    def make(path, leaf="spin", *flags, milliseconds=100):
        defines = f"-DLEAF={leaf}", f"-DMILLISECONDS={milliseconds}"
        run("gcc", "-O1", "-fno-optimize-sibling-calls", *defines, *flags, "-xc", "-", "-o", path, input=SPIN)
        return path

    return make
