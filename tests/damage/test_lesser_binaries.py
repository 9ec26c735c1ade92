"""Binaries that lack a part, by design."""

import pytest

from pyunwind.binary.elf.file import Elf
from support.modules import build, functions_of, mapped, names, offset_of, offsets_of

LIBRARY = "".join(f"int f{number}(int x) {{ return x * x + {number}; }}\n" for number in range(40))


@pytest.mark.parametrize("compiler", ["gcc", "arm-linux-gnueabihf-gcc", "powerpc-linux-gnu-gcc"])
@pytest.mark.parametrize("style", ["gnu", "sysv"])
def test_without_section_headers_the_dynamic_segment_names_functions(tmp_path, compiler, style):
    flags = ["-shared", "-fPIC", "-nostdlib", f"-Wl,--hash-style={style}"]
    file = build(tmp_path / "lib.so", *flags, source=LIBRARY, compiler=compiler)
    functions = functions_of(file)
    offsets = offsets_of(file, [address + 2 for address, _ in functions.values()])
    module = mapped(file)
    data = bytearray(file.read_bytes())
    elf = Elf(bytes(data))
    word = elf.word_size
    data[24 + 2 * word : 24 + 3 * word], data[36 + 3 * word : 40 + 3 * word] = bytes(word), bytes(4)
    file.write_bytes(data[: max(segment.offset + segment.size for segment in elf.segments)])
    assert (module.elf.sections, len(functions)) == ([], 40)
    assert names(module, offsets) == list(functions)


def test_without_libdw_split_dwarf_gives_names_but_no_inlined_frames(tmp_path, monkeypatch):
    monkeypatch.setenv("PYUNWIND_LIBDW", "none")
    file = build(tmp_path / "app", "-g", "-gsplit-dwarf")
    start = offset_of(file, "hidden")
    offsets, module = range(start, start + functions_of(file)["hidden"][1]), mapped(file)
    assert (set(names(module, offsets)), set(module.inlined(offsets))) == ({"hidden"}, {()})
    assert {line.file for (line,) in module.lines(offsets)} == {str(tmp_path / "app.c")}
