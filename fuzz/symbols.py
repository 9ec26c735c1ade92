"""Fuzz ELF headers, symbols, PLT stubs and DWARF. atheris leaks each array that a comparison makes, so:

    for _ in 1 2 3 4; do python fuzz/symbols.py CORPUS_DIR -max_total_time=150; done

It needs gcc, and uses whichever cross compilers are installed. With PYUNWIND_LIBDW=none, DWARF is read
by pyelftools.
"""

import shutil
import struct
import sys
import tempfile
import warnings
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

with atheris.instrument_imports(include=["pyunwind"]):
    from pyunwind.binary.elf.demangle import demangle
    from pyunwind.binary.elf.file import Elf
    from pyunwind.errors import RecordingWarning
    from support.modules import ask_everything, build

COMMANDS = [
    "gcc -g",
    "gcc -gdwarf-3 -gz",
    "clang -g",
    *(
        f"{target}-linux-gnu-gcc -g"
        for target in ("i686", "aarch64", "powerpc", "powerpc64", "s390x", "riscv64")
    ),
    "arm-linux-gnueabihf-gcc -g",
]
EDIT = struct.Struct("<BHB")
"""Which part of the file, where in it, and the byte to put there."""


class Original:
    def __init__(self, path):
        self.data = path.read_bytes()
        elf = Elf(self.data)
        headers = 64 * len(elf.sections)
        self.parts = [(0, 64), (0, 800), *[(len(self.data) - headers, headers)] * 4]
        self.parts += [(s.offset, s.size) for s in elf.sections if s.size and elf.section(s.name)]
        code = filter(None, map(elf.section, (".plt", ".text")))
        self.offsets = [at for s in code for at in range(s.offset, s.offset + min(s.size, 1024), 14)]


def test_one_input(data):
    """The first byte chooses a valid file, and the rest are edits to it. They are also tried as a name."""
    if not data:
        return
    for prefix in ("_Z", "_R"):
        demangle(prefix + data.partition(b"\0")[0].decode(errors="backslashreplace"))
    original = originals[data[0] % len(originals)]
    damaged = bytearray(original.data)
    for part, at, byte in EDIT.iter_unpack(data[1 : len(data) - (len(data) - 1) % EDIT.size]):
        start, size = original.parts[part % len(original.parts)]
        damaged[start + at % size] = byte
    ask_everything(root, damaged, original.offsets)


if __name__ == "__main__":
    warnings.simplefilter("error")
    warnings.simplefilter("ignore", RecordingWarning)
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        commands = [words for words in map(str.split, COMMANDS) if shutil.which(words[0])]
        originals = [
            Original(build(root / "app", *flags, compiler=compiler)) for compiler, *flags in commands
        ]
        atheris.Setup(sys.argv, test_one_input)
        atheris.Fuzz()
