"""Go's table in every link mode, against the symbols and DWARF of the unstripped file.

GO_NEWEST names a second Go to try, such as conda-forge's.
"""

import os
import shutil

import pytest

from pyunwind.binary.debuginfo.sources import Sources
from pyunwind.binary.elf.file import Elf
from pyunwind.binary.elf.gopclntab import GoFunctions
from support.addr2line import addr2line
from support.modules import functions_of, offsets_of
from support.tools import run

SOURCE = """package main
var sink int
func innermost(n int) { sink += n * n }
func middle(n int) { innermost(n); innermost(sink) }
func main() {
    for i := 0; i < 9; i++ { middle(i) }
    println(sink)
}
"""
CGO = 'package main\n// static int one(void) { return 1; }\nimport "C"\nvar one = C.one()'
MODES = {
    "plain": ("", []),
    "pie": ("", ["-buildmode=pie"]),
    "cgo": (CGO, []),
    "cgo-internal": (CGO, ["-ldflags=-linkmode=internal"]),
    "cgo-pie": (CGO, ["-buildmode=pie"]),
    "cgo-pie-lld": (CGO, ["-buildmode=pie", "-ldflags=-extldflags=-fuse-ld=lld"]),
    "shared": (CGO, ["-buildmode=c-shared"]),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("go", ["go", *filter(None, [os.environ.get("GO_NEWEST")])], ids=os.path.normpath)
def test_a_stripped_file_has_the_names_inlining_and_lines_of_its_original(go, mode, tmp_path):
    other, flags = MODES[mode]
    (tmp_path / "main.go").write_text(SOURCE)
    (tmp_path / "other.go").write_text(other or "package main")
    environment = os.environ | {"CGO_ENABLED": "1", "CC": "gcc", "GOTOOLCHAIN": "local"}
    run(go, "build", *flags, "-o", "app", "main.go", "other.go", cwd=tmp_path, env=environment)
    run("strip", shutil.copy(tmp_path / "app", tmp_path / "stripped"))
    elf = Elf((tmp_path / "stripped").read_bytes())
    start, size = functions_of(tmp_path / "app")["main.main"]

    functions = GoFunctions.of(elf)
    assert functions.starts[functions.find(start)] == start
    assert functions.name(functions.find(start)) == "main.main"

    addresses = range(start, start + size)
    names, lines = zip(*addr2line("llvm-addr2line", tmp_path / "app", addresses), strict=True)
    assert ("main.innermost", "main.middle") in names
    sources, offsets = Sources(elf, "app", lambda: None), offsets_of(tmp_path / "app", addresses)
    assert sources.inlined(offsets) == list(names)
    assert sources.lines(offsets) == list(lines)
