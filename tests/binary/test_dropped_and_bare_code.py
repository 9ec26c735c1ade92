"""What describes code that is gone, or has no size, must not be taken for its neighbour's."""

import shutil

import pytest

from support.modules import functions_of, mapped, offsets_of
from support.tools import run

DROPPED = (
    "volatile long sink;\nint main(void) { sink = 3; return 0; }\nvoid dropped(void) {\n"
    + "".join(f"sink += sink * {n};\n" for n in range(600))
    + "}\n"
)
BARE = """
__attribute__((noinline)) static int nameless(int n) { return n * n * 77 + 5; }
int exported(int n) { return nameless(n) + nameless(n + 1); }
"""
LABELS = {
    "gcc": "xor %eax, %eax; test %edi, %edi; jz 1f; ret; 1: inc %eax; ret",
    "arm-linux-gnueabihf-gcc": ".thumb; .syntax unified; cmp r0, #0; it eq; addeq r0, #1; bl abort",
    "aarch64-linux-gnu-gcc": "cbz w0, 1f; ret; 1: bl abort",
}


@pytest.mark.usefixtures("dwarf_library")
@pytest.mark.parametrize(
    "command", ["gcc", "gcc -gdwarf-4", "gcc -fuse-ld=gold", "clang -fuse-ld=lld", "i686-linux-gnu-gcc"]
)
def test_lines_of_a_dropped_function_do_not_cover_live_code(command, tmp_path):
    (tmp_path / "app.c").write_text(DROPPED)
    run(
        *command.split(),
        "-O1",
        "-g",
        "-ffunction-sections",
        "-Wl,--gc-sections",
        "app.c",
        "-o",
        "app",
        cwd=tmp_path,
    )
    start, size = functions_of(tmp_path / "app")["main"]
    lines = mapped(tmp_path / "app").lines(offsets_of(tmp_path / "app", range(start, start + size)))
    assert set(lines) == {((str(tmp_path / "app.c"), 2),)}


@pytest.mark.parametrize("how", ["--strip-all", "--discard-all"])
@pytest.mark.parametrize("compiler", LABELS)
def test_a_symbol_without_a_size_ends_with_its_own_code(compiler, how, tmp_path):
    label = (
        f".text\n.globl bare\n.type bare, %function\n{LABELS[compiler].replace('cmp', 'bare: cmp')}\npast:\n"
    )
    (tmp_path / "bare.s").write_text(
        label if "bare:" in label else label.replace("function\n", "function\nbare:")
    )
    (tmp_path / "app.c").write_text(BARE)
    flags = [
        "-O1",
        "-shared",
        "-fno-asynchronous-unwind-tables",
        "-fno-unwind-tables",
        "-fno-toplevel-reorder",
    ]
    run(compiler, *flags, "bare.s", "app.c", "-o", "app", cwd=tmp_path)
    program = tmp_path / "app"
    run(compiler.replace("gcc", "strip"), how, shutil.copy(program, tmp_path / "stripped"))
    listed = {
        row.split()[-1]: int(row.split()[0], 16) & ~("arm" in compiler)
        for row in run("nm", "--defined-only", program).stdout.splitlines()
    }
    own = range(listed["bare"], listed["past"])
    module = mapped(tmp_path / "stripped")
    assert {symbol.name for symbol in module.symbols(offsets_of(program, own))} == {"bare"}
    assert set(module.symbols(offsets_of(program, range(listed["nameless"] + 1, listed["exported"])))) == {
        None
    }
