"""Fuzz the print formats of tracepoints, and the fields that they print.

    python fuzz/print_formats.py CORPUS_DIR -max_total_time=600 -timeout=5

An input is a format, a NUL, and a sample's raw bytes. An empty CORPUS_DIR is given a few to start from.
"""

import sys
import warnings
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["pyunwind.perfdata"]):
    from pyunwind.perfdata.tracepoints import TraceField, Tracepoint
    from pyunwind.perfdata.tracing.printing import MAX_WIDTH, TracePrinter

FIELDS = (
    TraceField("a", "unsigned long a", 0, 8, False),
    TraceField("n", "int n", 8, 4, True),
    TraceField("s", "__data_loc char[] s", 12, 4, False),
    TraceField("r", "__rel_loc u16[] r", 16, 4, False),
    TraceField("c", "char c[4]", 20, 4, False),
    TraceField("m", "u8 m[16]", 24, 16, False),
    TraceField("z", "u32 z[0]", 40, 0, False),
)
SEEDS = [
    r'"%lx %-5d \"%s\" %c%%", REC->a, REC->n, __get_str(s), REC->c[1]',
    '"%*d %.*s %#*.*o", REC->n, 1, REC->n, REC->c, REC->a, REC->a, 8',
    '"%pS %ps %p %pI4 %pI6c %pM", (void *)REC->a, REC->a, 0, REC->m, REC->m, REC->m',
    "\"%d\", REC->n < 0 ? (u8)REC->n << 3 : ~REC->a / sizeof(int) % 'x' || !__builtin_expect(1, 0)",
    '"%s %s", __print_flags(REC->a, "|", {0x10, "A"}, {1, "B"}), __print_symbolic(REC->n, {-2, "E"})',
    '"%s %s", __print_hex(REC->m, 2), __print_array(__get_dynamic_array(r), __get_dynamic_array_len(r), 2)',
]


def test_one_input(data):
    text, _, raw = data.partition(b"\0")
    byte_order = "big" if len(raw) & 1 else "little"
    tracepoint = Tracepoint("probe", "x", FIELDS, text.decode(errors="backslashreplace"), byte_order)
    printed = TracePrinter(tracepoint, lambda address: ("start", 1) if address & 1 else None).text(raw)
    assert len(printed) <= (len(text) + 1) * (MAX_WIDTH + 8 * len(data))


if __name__ == "__main__":
    corpus = Path(sys.argv[1])
    corpus.mkdir(exist_ok=True)
    if not any(corpus.iterdir()):
        for number, seed in enumerate(SEEDS):
            (corpus / f"seed{number}").write_bytes(seed.encode() + bytes(range(49)))
    warnings.simplefilter("error")
    atheris.Setup(sys.argv, test_one_input)
    atheris.Fuzz()
