"""Fuzz perf-PID.map and kallsyms. atheris leaks each array that a comparison makes, so keep runs short:

for _ in $(seq 20); do python fuzz/mapfile.py CORPUS_DIR -max_total_time=30; done
"""

import sys
import warnings

import atheris

with atheris.instrument_imports(include=["pyunwind"]):
    from pyunwind.binary.jit.hotspot_map import HotSpotMap
    from pyunwind.binary.jit.perf_map import PerfMap
    from pyunwind.binary.kallsyms import Kallsyms, Listed
    from pyunwind.columnar.arrays import unsigned
    from pyunwind.errors import RecordingWarning

WORDS = [
    *(b"%016x " % address for address in (0, 0x1000, 0x1010, 2**63, 2**64 - 16, 2**64 - 1)),
    *(b"00001000 ", b"0x", b"10 ", b"T ", b"t ", b"D ", b"_text", b"$x", b"_Z1fv", b"\t[m]", b"\r\n", b"\n"),
]
ADDRESSES = [0, 1, 0x1000, 0x100F, 0x1010, 0x5000, 2**63, 2**64 - 2, 2**64 - 1]


def test_one_input(data):
    """Bytes from 0xC0 up stand for whole words of the two formats."""
    text = b"".join(WORDS[byte % len(WORDS)] if byte >= 0xC0 else bytes([byte]) for byte in data)
    perf_map, addresses = PerfMap(""), unsigned(ADDRESSES).view("i8")
    perf_map.add(text, [(1, len(text) // 2)])
    perf_map.layer_numbers(addresses, perf_map.moments(addresses & 3, addresses))
    snapshot = HotSpotMap("", text, lambda _: False)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RecordingWarning)
        snapshot.review(addresses, (addresses & 3) << 30)
    snapshot.layer_numbers(
        addresses, snapshot.moments(addresses & 3, addresses) if snapshot.attempts else addresses & 0
    )
    kallsyms = Kallsyms(text)
    kallsyms.address_of("_text")
    kallsyms.start_of("m")
    tables = [Listed(kallsyms, shift, owner) for shift in (0, 4096, -4096) for owner in (None, "m")]
    for table in (
        *(layer.tenants for layer in perf_map.layers + snapshot.layers),
        *(() if kallsyms.is_hidden else tables),
    ):
        for address in ADDRESSES:
            row = table.find(unsigned([address]))
            symbol = table.describe(row)[0] if row[0] >= 0 else None
            assert not symbol or symbol.start <= address < symbol.end


if __name__ == "__main__":
    warnings.simplefilter("error")
    atheris.Setup(sys.argv, test_one_input)
    atheris.Fuzz()
