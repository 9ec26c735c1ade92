"""Inlined frames and lines equal those of `addr2line -i`, through both DWARF libraries."""

import os
import re
from functools import cache

import pytest

from pyunwind.binary.finding.finder import FileFinder
from support.addr2line import addr2line
from support.modules import INLINING, build, functions_of, mapped, offsets_of, put
from support.tools import run

pytestmark = pytest.mark.usefixtures("dwarf_library")

CPP = """
volatile int sink;
#define INLINE inline __attribute__((always_inline))
namespace app {
template <class T> struct Box { INLINE void fill(T n) { for (T i = 0; i < n; i++) sink += i; } };
INLINE void twice(int n) { Box<int>().fill(n); Box<long>().fill(n + sink); }
__attribute__((noinline)) void hidden(int n) { try { twice(n); } catch (...) { twice(1); } }
}
int main(int count, char **) {
    auto lambda = [](int n) __attribute__((noinline)) { app::twice(n); };
    lambda(count);
    app::hidden(count);
}
"""
RUST = """#![no_std]
#[inline(always)] fn step(n: u32) -> u32 { n.rotate_left(3).wrapping_mul(31) }
#[no_mangle] pub fn hidden(n: u32) -> u32 { (0..n).fold(1, |sum, i| step(sum ^ i)) }
#[panic_handler] fn halt(_: &core::panic::PanicInfo) -> ! { loop {} }
"""
GO = """package main
var sink int
func innermost(n int) { sink += n * n }
func middle(n int) { innermost(n); innermost(sink) }
func main() { for i := 0; i < 9; i++ { middle(i) }; println(sink) }
"""


def check(original, module=None, tool="addr2line"):
    """Compare every byte of the test's own functions."""
    own = [
        span for name, span in functions_of(original).items() if re.search(r"^main(\.|$)|4main|hidden", name)
    ]
    addresses = [address for start, size in own for address in range(start, start + size)]
    expected_names, expected_lines = zip(*addr2line(tool, original, addresses), strict=True)
    assert max(map(len, expected_names)) >= 2
    module, offsets = module or mapped(original), offsets_of(original, addresses)
    # In two batches, as when a recording is read.
    assert module.inlined(offsets[1::2]) == list(expected_names[1::2])
    assert module.inlined(offsets) == list(expected_names)
    assert module.lines(offsets) == list(expected_lines)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Build once for both libraries."""
    return cache(lambda *flags, **options: build(tmp_path_factory.mktemp("built") / "app", *flags, **options))


@pytest.mark.parametrize(
    "command",
    [
        "gcc -gdwarf-2",
        "gcc -gdwarf-3",
        "gcc -gdwarf-4 -no-pie",
        "gcc -gdwarf-5",
        "gcc -g1",
        "gcc -g -flto -fno-ipa-cp",
        "gcc -g -gz=zlib",
        "gcc -g -gz=zlib-gnu",
        "gcc -g -Wl,--compress-debug-sections=zstd",
        "clang -gdwarf-4",
        "clang -gdwarf-5 -ffunction-sections -fuse-ld=lld",
        "powerpc-linux-gnu-gcc -g -gz",
        "s390x-linux-gnu-gcc -g",
        "i686-linux-gnu-gcc -gdwarf-4",
    ],
)
def test_c(command, built):
    compiler, *flags = command.split()
    # binutils 2.40 misreads these.
    is_awkward = re.search("lto|zlib-gnu|clang -gdwarf-5", command)
    check(built(*flags, compiler=compiler), tool="llvm-addr2line" if is_awkward else "addr2line")


@pytest.mark.parametrize("dwarf_library", ["libdw"], indirect=True)
def test_64_bit_dwarf(built):
    """pyelftools cannot read the 32-bit line tables that come with it."""
    check(built("-g", "-gdwarf64"), tool="llvm-addr2line")


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_cpp_members_namespaces_and_lambdas(compiler, built):
    check(built("-gdwarf-4", source=CPP, compiler=compiler, suffix=".cc"))


def test_rust(tmp_path):
    (tmp_path / "app.rs").write_text(RUST)
    run("rustc", "-O", "-g", "-Cpanic=abort", "--crate-type=cdylib", "-o", "app", "app.rs", cwd=tmp_path)
    check(tmp_path / "app")


def test_go(tmp_path, tmp_path_factory):
    (tmp_path / "app.go").write_text(GO)
    environment = os.environ | {"GOCACHE": str(tmp_path_factory.getbasetemp() / "go"), "CGO_ENABLED": "0"}
    run("go", "build", "-o", "app", "app.go", cwd=tmp_path, env=environment)
    check(tmp_path / "app", tool="llvm-addr2line")


def test_units_that_aranges_lacks_are_found(program, tmp_path):
    run("objcopy", "--remove-section=.debug_aranges", program, tmp_path / "app")
    check(program, mapped(tmp_path / "app"))


def test_a_discarded_function_does_not_lend_its_inlined_calls(tmp_path):
    unused = 'static inline __attribute__((always_inline)) void ghost(void) { asm(".fill 30000"); }'
    source = f"{INLINING}{unused}\nvoid unused(void) {{ ghost(); }}"
    file = build(tmp_path / "app", "-g", "-ffunction-sections", "-Wl,--gc-sections", source=source)
    found = {name for calls in mapped(file).inlined(range(0x3000)) for name in calls}
    assert "innermost" in found and "ghost" not in found


@pytest.mark.parametrize("link", ["/usr/lib/debug/.dwz/shared", "../usr/lib/debug/.dwz/shared"])
def test_names_that_dwz_moved_to_a_shared_file(link, program, tmp_path):
    first, second = (put(program, tmp_path / "bin" / name) for name in "ab")
    (tmp_path / "usr/lib/debug/.dwz").mkdir(parents=True)
    run("dwz", "-m", tmp_path / "usr/lib/debug/.dwz/shared", "-M", link, first, second)
    assert b"innermost" not in first.read_bytes()
    check(program, mapped(first, FileFinder(tmp_path), path="/bin/a"))


def test_inlined_frames_need_no_line_table(program, tmp_path):
    run("objcopy", "--remove-section=.debug_line", program, tmp_path / "app")
    assert ("innermost", "middle") in mapped(tmp_path / "app").inlined(range(0x3000))
