"""Fuzz jitdumps. atheris leaks each array that a comparison makes, so keep runs short:

for _ in $(seq 20); do python fuzz/jitdump.py CORPUS_DIR -max_total_time=30; done
"""

import struct
import sys
import warnings

import atheris
import numpy as np

with atheris.instrument_imports(include=["pyunwind"]):
    from pyunwind.arch import named
    from pyunwind.binary.jit.jitdump import JitDump
    from pyunwind.binary.jit.listing import NO_LAYER
    from pyunwind.errors import FormatError
    from pyunwind.walk.runtimes import images  # noqa: F401 (else imported too late to be instrumented)
    from pyunwind.walk.runtimes.jit import jit_rule

ARCH, START = named("x86_64"), 0x1000
HEADER = struct.pack("<6IQQ", 0x4A695444, 1, 40, ARCH.elf_machine, 0, 1, 0, 0)
ADDRESSES = np.array([0, 1, START, START + 1, START + 9, START + 40, 2**57 - 1, -1])
TIMES = np.array([0, 1, 5, 50, 100, 255, 2**40, 2**62])


def records(data):
    """Each has a byte for its kind, one for its time, one for its place, and then the rest up to a 0xFE."""
    for index, piece in enumerate(data.split(b"\xfe")):
        kind, time, shift, rest = *piece[:3].ljust(3, b"\0"), piece[3:]
        start = START + shift % 48
        fixed = {
            0: struct.pack("<II4Q", 1, 1, start, start, len(rest.partition(b"\0")[2]), index),
            1: struct.pack("<II5Q", 1, 1, start, START, start, 8, shift % 4),
            2: struct.pack("<QQ", start, shift),
            4: struct.pack("<3Q", len(rest), 0, 0),
        }.get(kind % 8, b"")
        yield struct.pack("<IIQ", kind % 5, 16 + len(fixed + rest), time) + fixed + rest


def test_one_input(data):
    """The input is a whole file, then what follows a valid header, and then the insides of valid records."""
    for contents in (data, HEADER + data, HEADER + b"".join(records(data))):
        try:
            dump = JitDump("jit-1.dump", contents, 7 if len(data) % 2 else None)
        except FormatError:
            continue
        moments = dump.moments(TIMES, ADDRESSES)
        numbers = dump.layer_numbers(ADDRESSES, TIMES * 0 if moments is None else moments)
        for address, number in zip(ADDRESSES.tolist(), numbers.tolist(), strict=True):
            if number != NO_LAYER:
                layer = dump.layers[number]
                symbol = layer.symbol(address)
                assert layer.candidates(address)
                assert not symbol or symbol.start <= address < symbol.end
                layer.lines([address])
                jit_rule(ARCH, layer, address, True)
                jit_rule(ARCH, layer, address + 1, False)


if __name__ == "__main__":
    warnings.simplefilter("error")
    atheris.Setup(sys.argv, test_one_input)
    atheris.Fuzz()
