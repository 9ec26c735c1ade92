"""Debian's BusyBox has no tables, symbols or frame pointers, and its applets end by calling exit."""

import pytest

import pyunwind
from support.tools import need, run

APPLETS = {
    "awk": ["awk", 'BEGIN { for (i = 0; i < 300000; i++) seen[i % 100] = sprintf("%d", i) }'],
    "sh": ["sh", "-c", "i=0; while [ $i -lt 100000 ]; do i=$((i + 1)); done"],
}


@pytest.mark.parametrize("applet", APPLETS)
def test_stacks_reach_the_c_librarys_start(applet, tmp_path):
    options = ["-q", "-N", "-e", "cpu-clock:u", "-F", "2000", "--call-graph", "dwarf,32768"]
    run("perf", "record", *options, "-o", tmp_path / "perf.data", "--", need("busybox"), *APPLETS[applet])
    with pyunwind.open(tmp_path / "perf.data") as recording:
        names = [[frame.name or "" for frame in sample.frames] for sample in recording]
    whole = sum(any(name.startswith("__libc_start_main") for name in own) for own in names)
    assert whole > 0.9 * len(names) > 20
