"""Fuzz simpleperf's dialect and ReportLib. atheris leaks each array that a comparison makes, so:

    for _ in 1 2 3 4; do python fuzz/simpleperf.py CORPUS_DIR -max_total_time=150; done

An empty CORPUS_DIR is given a small recording with each form of the table of files. Each input is also
tried as a ProGuard mapping.
"""

import contextlib
import io
import sys
import warnings
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

with atheris.instrument_imports(include=["pyunwind.perfdata", "pyunwind.compat"]):
    import pyunwind.perfdata.simpleperf.own_records  # These are imported late, uninstrumented.
    import pyunwind.perfdata.tracepoints  # noqa: F401
    from pyunwind.compat.simpleperf import ReportLib
    from pyunwind.compat.simpleperf.proguard import Renamings
    from pyunwind.errors import Error, RecordingWarning
    from support import simpleperf as s


def seed(form):
    perf = s.app(form=form, events=[s.CLOCK, s.SWITCH], trace_offcpu="true" if form == 1 else "false")
    perf.own_record(s.KERNEL_SYMBOL, b"ffffff8000002000 T idle\n", piece=16)
    perf.switch_format()
    perf.record(kind=s.EVENT_ID, body=perf.pack("3Q", 1, 1, 777))
    perf.mmap(pid=-1, start=1 << 63, size=4096, path="/wlan.ko")
    perf.file("/wlan.ko", s.MODULE_FILE, {"send": (0, 16)})
    *user, kernel = s.AT.values()
    perf.chain(*user, kernel=[1 << 63, kernel], time=1)
    perf.chain(*user[:2], event=1, time=2, raw=bytes(range(20)))
    perf.switch(time=3)
    perf.features[200] = b"\nx.Y -> a.b:\n 1:2:void f():3 -> c\n"
    return perf


def test_one_input(data):
    renamings = Renamings()
    renamings.add(io.StringIO(data.decode(errors="replace")))
    renamings.original("a.b.c")
    library = ReportLib(source=io.BytesIO(data), backend="python")
    with contextlib.suppress(Error):
        while library.GetNextSample():
            library.GetBuildIdForPath(library.GetSymbolOfCurrentSample().dso_name)
            library.GetTracingDataOfCurrentSample()
            library.GetEventCountersOfCurrentSample()
    library.Close()


if __name__ == "__main__":
    corpus = Path(sys.argv[1])
    corpus.mkdir(exist_ok=True)
    if not any(corpus.iterdir()):
        for form in (1, 2):
            seed(form).write(corpus / f"seed{form}")
    warnings.simplefilter("error")
    warnings.simplefilter("ignore", RecordingWarning)
    atheris.Setup(sys.argv, test_one_input)
    atheris.Fuzz()
