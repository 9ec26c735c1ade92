"""Building small binaries, and mapping them as a loader would."""

import os
import shutil
from pathlib import Path

from elftools.elf.elffile import ELFFile

from pyunwind.binary.finding.finder import FileFinder
from pyunwind.binary.module import Module
from support.tools import run

INLINING = """
#include <stdlib.h>
volatile int sink;
static inline __attribute__((always_inline)) void innermost(int n) {
    for (int i = 0; i < n; i++) sink += i * n;
}
static inline __attribute__((always_inline)) void middle(int n) {
    if (__builtin_expect(n == 77, 0)) abort();
    { int doubled = sink * 2; innermost(doubled); }
    innermost(n + 1);
}
static __attribute__((noinline)) void hidden(int n) { middle(n); sink++; }
int main(int count, char **words) { hidden(count); middle(sink); return atoi(words[0]); }
"""


def build(path, *flags, source=INLINING, compiler="gcc", suffix=".c"):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_suffix(suffix).write_text(source)
    run(compiler, "-O2", path.with_suffix(suffix), *flags, "-o", path)
    return path


def put(file, destination):
    """Copy a file, making the folders above it."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    return Path(shutil.copy(file, destination))


def build_id_of(path):
    return run("readelf", "-n", path).stdout.partition("Build ID: ")[2].partition("\n")[0]


def inode_of(path):
    status = os.stat(path)
    return os.major(status.st_dev), os.minor(status.st_dev), status.st_ino


def add_to_cache(cache, file, *, build_id, name="elf", path="usr/bin/app"):
    """Lay a file out as `perf buildid-cache` does."""
    put(file, cache / path / build_id / name)
    link = cache / ".build-id" / build_id[:2] / build_id[2:]
    link.parent.mkdir(parents=True, exist_ok=True)
    if not link.is_symlink():
        link.symlink_to(f"../../{path}/{build_id}")


def mapped(file, finder=None, *, path=None, **recorded):
    """Return the module for a mapping of `file`'s code that was recorded under `path`."""
    with open(file, "rb") as stream:
        code = next(s for s in ELFFile(stream).iter_segments("PT_LOAD") if s["p_flags"] & 1)
    offset = code["p_offset"] & -4096
    size = (code["p_offset"] + code["p_filesz"] + 4095 & -4096) - offset
    finder = finder or FileFinder()
    return finder.module(path or str(file), start=1 << 40, end=(1 << 40) + size, offset=offset, **recorded)


def offsets_of(file, addresses):
    with open(file, "rb") as stream:
        segments = [s.header for s in ELFFile(stream).iter_segments("PT_LOAD")]
    return [
        next(address - s.p_vaddr + s.p_offset for s in segments if 0 <= address - s.p_vaddr < s.p_filesz)
        for address in addresses
    ]


def functions_of(file):
    """Return the address and size of each function that nm gives a size."""
    rows = (line.split(None, 3) for line in run("nm", "-S", "--defined-only", file).stdout.splitlines())
    return {row[3]: (int(row[0], 16), int(row[1], 16)) for row in rows if len(row) == 4 and row[2] in "TtWi"}


def offset_of(file, function):
    return offsets_of(file, [functions_of(file)[function][0]])[0]


def names(module, offsets):
    return [symbol and symbol.name for symbol in module.symbols(offsets)]


def module_of(table):
    """Return a module that has nothing but a table of functions."""
    return type("TableModule", (Module,), {"symbol_tables": lambda _: [table]})("table")


def ask_everything(folder, data, offsets):
    """Check that the answers of a file, however damaged, agree with each other."""
    (folder / "app").write_bytes(data)
    finder = FileFinder(folder)
    module = finder.module("/app", start=0, end=1 << 20, offset=0)
    module.offset_of("main")
    module.function(offsets[-1])
    answers = zip(
        offsets, module.symbols(offsets), module.inlined(offsets), module.lines(offsets), strict=True
    )
    for offset, symbol, inlined, lines in answers:
        assert not symbol or symbol.start <= offset < symbol.end
        assert len(lines) == len(inlined) + 1 or not (lines or inlined)
    finder.close()
