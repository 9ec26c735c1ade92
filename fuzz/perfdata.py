"""Fuzz the reading and converting of perf.data.

    pip install atheris
    for _ in 1 2 3 4; do python fuzz/perfdata.py CORPUS_DIR -max_total_time=150; done

An empty CORPUS_DIR is given a small recording of each form to start from. atheris leaks each array that a
comparison makes, so one long run would reach its limit on memory.
"""

import contextlib
import io
import sys
import warnings
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

with atheris.instrument_imports(include=["pyunwind.perfdata"]):
    import pyunwind.perfdata.tracepoints  # noqa: F401 (it is imported late, when nothing instruments it)
    from pyunwind.errors import Error, RecordingWarning
    from support.perfwriter import DEFERRED, KERNEL, READ_BITS, SAMPLE_BITS, Attr, PerfWriter
    from support.reading import inject, samples


def seed(byte_order, compressed):
    everything = set(SAMPLE_BITS) - {"weight"}
    events = [
        Attr(fields=everything, read_format=set(READ_BITS), registers_mask=5, stack_request=16),
        Attr(type=2, fields={"identifier", "tid", "time", "callchain", "raw"}),
    ]
    perf = PerfWriter(events=events, byte_order=byte_order, build_ids={"/app": "ab" * 20})
    text = b"name: a\nID: 0\n\tfield:int b;\toffset:0;\tsize:4;\n"
    perf.features[1] = (
        b"\x17\x08Dtracing\0" + bytes(24) + b"\1\0\0\0" + len(text).to_bytes(8, "little") + text
    )
    perf.mmap(pid=-1, start=2**63, size=4096, path="[kernel.kallsyms]_text")
    perf.comm(name="app", is_exec=True)
    perf.mmap(start=4096, size=4096, path="/app")
    perf.sample(time=1, registers=[1, 2], stack=b"stack", counters=[(0, 1), (1, 2)], branches=[(1, 2, 3)])
    perf.fork(time=2, pid=2, parent=1)
    perf.round()
    perf.sample(event=1, pid=2, time=3, callchain=[KERNEL, 1, DEFERRED, 7], raw=b"data")
    perf.deferred(time=4, cookie=7, callchain=[1, 2])
    perf.exit(time=5, pid=2)
    perf.lost(count=1)
    if compressed:
        perf.compress(piece=300)
    perf.record(kind=71, body=perf.pack("Q32x", 8), payload=bytes(8))
    return perf


def read_and_convert(data):
    with contextlib.suppress(Error):
        samples(data)
        inject(data, io.BytesIO())


if __name__ == "__main__":
    corpus = Path(sys.argv[1])
    corpus.mkdir(exist_ok=True)
    if not any(corpus.iterdir()):
        for form in range(8):
            seed("big" if form & 1 else "little", form & 2).write(corpus / f"seed{form}", pipe=form & 4)
    warnings.simplefilter("error")
    warnings.simplefilter("ignore", RecordingWarning)
    atheris.Setup(sys.argv, read_and_convert)
    atheris.Fuzz()
