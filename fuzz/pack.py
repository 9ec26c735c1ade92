"""Fuzz packs, and the legend and tails of a converted recording inside them. atheris leaks arrays, so:

for _ in 1 2 3 4; do python fuzz/pack.py CORPUS_DIR -max_total_time=150 -max_len=4096; done
"""

import gc
import io
import os
import sys
import tarfile
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["pyunwind"]):
    import pyunwind
    import pyunwind.binary.finding.archives
    import pyunwind.perfdata.stored
    import pyunwind.recording

INJECTED = (Path(__file__).resolve().parent.parent / "tests/collect/stored/injected-1.data").read_bytes()
LEGEND_AT = INJECTED.index(b'{"version"')
NAMES = [
    "pyunwind-pack.json",
    "perf.data",
    "root",
    "binaries",
    "root/.debug",
    "root/usr",
    "..",
    "/",
    "a",
    "a/..",
]
TYPES = [tarfile.REGTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.DIRTYPE, tarfile.FIFOTYPE]


def damaged(source, whole, start=0):
    data = bytearray(whole)
    for _ in range(source.ConsumeIntInRange(0, 4)):
        reach = source.PickValueInList([2048, len(data)])
        data[source.ConsumeIntInRange(start, min(start + reach, len(data)) - 1)] = source.ConsumeUInt(1)
    return bytes(data)


def test_one_input(data):
    source, packed = atheris.FuzzedDataProvider(data), io.BytesIO()
    members = [
        (NAMES[0], tarfile.REGTYPE, "", damaged(source, b'{"version": 1}')),
        (NAMES[1], tarfile.REGTYPE, "", damaged(source, INJECTED[:20_000], LEGEND_AT)),
    ]
    for _ in range(source.ConsumeIntInRange(0, 6)):
        name, link = (
            "/".join(source.PickValueInList(NAMES) for _ in range(source.ConsumeIntInRange(1, 3)))
            for _ in "ab"
        )
        members.append((name, source.PickValueInList(TYPES), link, b""))
    with tarfile.open(None, "w", packed) as archive:
        for name, kind, link, content in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname, member.size = kind, link, len(content)
            archive.addfile(member, io.BytesIO(content))
    read(damaged(source, packed.getvalue()))
    if os.listdir(tempfile.gettempdir()):
        gc.collect()  # Samples can still be named after the end, so the files go with the last of them.
    assert not os.listdir(tempfile.gettempdir())


def read(pack):
    with suppress(pyunwind.Error), pyunwind.open(io.BytesIO(pack)) as recording:
        list(recording)
        recording.diagnose()


if __name__ == "__main__":
    warnings.simplefilter("error")
    warnings.simplefilter("ignore", pyunwind.RecordingWarning)
    tempfile.tempdir = tempfile.mkdtemp()
    gc.freeze()
    atheris.Setup(sys.argv, test_one_input)
    atheris.Fuzz()
