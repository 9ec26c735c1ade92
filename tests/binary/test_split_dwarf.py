"""Entries in .dwo and .dwp files give the frames that the same code gives when it is built whole."""

import pytest

from support.addr2line import addr2line
from support.modules import INLINING, functions_of, mapped, offsets_of
from support.tools import run

OTHER = "static inline int twice(int n) { return 2 * n; } int other(int n) { return twice(n) ^ 77; }"


def build(folder, compiler, *flags):
    folder.mkdir(exist_ok=True)
    (folder / "other.c").write_text(OTHER)
    (folder / "app.c").write_text(INLINING)
    run(compiler, "-O1", *flags, "-c", "other.c", "app.c", cwd=folder)
    run(compiler, "other.o", "app.o", "-o", "app", cwd=folder)
    return folder / "app"


def own_addresses(program):
    spans = [span for name, span in functions_of(program).items() if name.startswith(("main", "hidden"))]
    return [address for start, size in spans for address in range(start, start + size)]


@pytest.mark.parametrize("layout", ["-fno-function-sections", "-ffunction-sections"])
@pytest.mark.parametrize("version", ["-gdwarf-4", "-gdwarf-5"])
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_frames_equal_those_of_a_whole_build(compiler, version, layout, tmp_path):
    program = build(tmp_path, compiler, "-w", version, layout)
    addresses = own_addresses(program)
    names, lines = zip(*addr2line("llvm-addr2line", program, addresses), strict=True)
    assert max(map(len, names)) >= 2
    build(tmp_path, compiler, "-w", version, layout, "-gsplit-dwarf")
    offsets = offsets_of(program, addresses)
    loose = mapped(program)
    assert (loose.inlined(offsets), loose.lines(offsets)) == (list(names), list(lines))
    run(
        "dwp" if version == "-gdwarf-4" else "llvm-dwp", "other.dwo", "app.dwo", "-o", "app.dwp", cwd=tmp_path
    )
    (tmp_path / "app.dwo").unlink()
    packed = mapped(program)
    assert (packed.inlined(offsets), packed.lines(offsets)) == (list(names), list(lines))


def test_the_dwo_of_another_build_is_not_used(tmp_path):
    program = build(tmp_path, "gcc", "-g", "-gsplit-dwarf")
    (tmp_path / "app.c").write_text(INLINING.replace("hidden", "never_ran"))
    run("gcc", "-O2", "-g", "-gsplit-dwarf", "-c", "app.c", cwd=tmp_path)
    assert set(mapped(program).inlined(offsets_of(program, own_addresses(program)))) == {()}
