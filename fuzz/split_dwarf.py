"""Fuzz split DWARF: skeleton units, .dwo files and .dwp packages. atheris leaks arrays, so keep runs short:

    for _ in 1 2 3 4; do python fuzz/split_dwarf.py CORPUS_DIR -max_total_time=150; done

It needs gcc, clang, dwp and llvm-dwp. With PYUNWIND_LIBDW=none, skeletons too are read by pyelftools.
"""

import itertools
import struct
import sys
import tempfile
import warnings
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

with atheris.instrument_imports(include=["pyunwind"]):
    import pyunwind.binary.debuginfo.elftools_entries  # These are imported late, uninstrumented.
    import pyunwind.binary.debuginfo.scopes  # noqa: F401
    from pyunwind.binary.elf.file import Elf
    from pyunwind.binary.finding.finder import FileFinder
    from pyunwind.errors import RecordingWarning
    from support.modules import INLINING, ask_everything, mapped
    from support.tools import run

EDIT = struct.Struct("<BHB")
"""Which debug section, where in it, and the byte to put there."""


class Original:
    def __init__(self, folder, compiler, version, packer):
        folder.mkdir()
        (folder / "app.c").write_text(INLINING)
        run(compiler, "-O2", version, "-gsplit-dwarf", "-ffunction-sections", "-c", "app.c", cwd=folder)
        run(compiler, "app.o", "-o", "app", cwd=folder)
        if packer:
            run(packer, "app.dwo", "-o", "app.dwp", cwd=folder)
            (folder / "app.dwo").unlink()
        self.folder, self.split_name = folder, "app.dwp" if packer else "app.dwo"
        self.files = {name: (folder / name).read_bytes() for name in ("app", self.split_name)}
        self.parts = [
            (name, section.offset, section.size)
            for name, data in self.files.items()
            for section in Elf(data).sections
            if section.name.startswith(".debug_") and section.size
        ]
        text = Elf(self.files["app"]).section(".text")
        self.offsets = list(range(text.offset, text.offset + text.size, 9))
        assert any(mapped(folder / "app", FileFinder(folder), path="/app").inlined(self.offsets))


def test_one_input(data):
    """The first byte chooses a valid build, and the rest are edits to it."""
    if not data:
        return
    original = originals[data[0] % len(originals)]
    damaged = {name: bytearray(contents) for name, contents in original.files.items()}
    for part, at, byte in EDIT.iter_unpack(data[1 : len(data) - (len(data) - 1) % EDIT.size]):
        name, start, size = original.parts[part % len(original.parts)]
        damaged[name][start + at % size] = byte
    (original.folder / original.split_name).write_bytes(damaged[original.split_name])
    ask_everything(original.folder, damaged["app"], original.offsets)


if __name__ == "__main__":
    warnings.simplefilter("error")
    warnings.simplefilter("ignore", RecordingWarning)
    forms = [("-gdwarf-4", None), ("-gdwarf-4", "dwp"), ("-gdwarf-5", None), ("-gdwarf-5", "llvm-dwp")]
    with tempfile.TemporaryDirectory() as root:
        originals = [
            Original(Path(root, str(number)), compiler, *form)
            for number, (compiler, form) in enumerate(itertools.product(["gcc", "clang"], forms))
        ]
        atheris.Setup(sys.argv, test_one_input)
        atheris.Fuzz()
