"""Reading `perf record -o -` while the runtime still generates code."""

import os
import subprocess
from collections import Counter

import pytest

import pyunwind
from support.tools import need, need_perf_record

# The fillers make the runtime write out its buffer.
PHASES = """
for (const name of ["early", "later"]) {
    const f = eval(`(function ${name}(n) { return n < 2 ? n : ${name}(n - 1) + ${name}(n - 2); })`);
    for (let i = 0; i < 50; i++) f(18);
    for (let i = 0; i < 50; i++) eval(`(function ${name}_filler${i}() { return ${i}; })`)();
    process.title = name;
    for (const end = process.cpuUsage().user + 400000; process.cpuUsage().user < end; ) f(24);
    process.title = "between";
}
"""


@pytest.mark.filterwarnings("ignore:.*samples were lost")
@pytest.mark.parametrize("flag", ["--perf-basic-prof", "--perf-prof"])
def test_code_that_is_generated_after_the_first_samples_were_read(flag, tmp_path):
    need_perf_record()
    perf = ["perf", "record", "-q", "--no-bpf-event", "-k1", "-e", "cpu-clock:u", "-F2000", "-m2048"]
    node = [need("node"), flag, "--no-opt", "--sparkplug", "--interpreted-frames-native-stack", "-e", PHASES]
    command = [*perf, "--call-graph", "dwarf,32768", "-o", "-", *node]
    named = Counter()
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, cwd=tmp_path) as process,
        pyunwind.open(process.stdout, inline=False) as recording,
    ):
        for sample in recording:
            if sample.comm == "later":
                named[any("later" in (frame.name or "") for frame in sample.frames)] += 1
    if flag == "--perf-basic-prof":
        os.unlink(f"/tmp/perf-{sample.pid}.map")
    assert named[True] > 0.8 * named.total() > 0
