"""What the fuzzers of unwind tables share: every backend must step an entry as Python does, or not at all."""

import sys
from contextlib import suppress
from functools import cache
from itertools import count
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

with atheris.instrument_imports(include=["pyunwind"]):
    from pyunwind import backends
    from pyunwind.backends import libdw, libunwind  # noqa: F401
    from pyunwind.backends.python import apply
    from pyunwind.errors import BackendError, FormatError
    from pyunwind.rule import StackEnds
    from pyunwind.tables import ehabi, sframe  # noqa: F401
    from support import cfiwriter

ADDRESSES = [cfiwriter.START + distance for distance in (0, 1, 4, 17, 0x100, 0xFFF)]
FILES_PER_BACKEND = 2000
"""A backend keeps every row that it has seen."""

_files = count()


@cache
def _setting(arch):
    """Return a frame whose words point into its own stack, and the native backends that load."""
    words = [cfiwriter.STACK + 24 * index % 1024 for index in range(256)]
    loaded = []
    for name in backends.NAMES[:-1]:
        with suppress(BackendError):
            loaded.append(backends.load(name, arch))
    return cfiwriter.frame(arch=arch, words=words), loaded


def check(arch, sections, segment_types):
    """Step through a file that has these tables. FormatError is the only exception allowed."""
    if next(_files) % FILES_PER_BACKEND == 0:
        _setting.cache_clear()
    frame, native = _setting(arch)
    tables = cfiwriter.tables(cfiwriter.image(arch=arch, sections=sections, segment_types=segment_types))
    for address in ADDRESSES:
        with suppress(FormatError):
            if entry := tables.find(address):
                expected = None
                with suppress(StackEnds):
                    expected = apply(entry.rule(address), frame)
                for backend in native:
                    backend.rule(entry, address)
                    assert backend.step(entry, address, frame) in (None, expected), backend.name
    cfiwriter.check_rows_found_together(tables, ADDRESSES)


def run(test_one_input):
    atheris.Setup(sys.argv, test_one_input)
    atheris.Fuzz()
