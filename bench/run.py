"""Times pyunwind beside its peers, and prints the table of docs/performance.md.

    python bench/run.py [--folder build/bench] [--runs 5] [--brief] [WORKLOAD ...]

Needs perf 6.1 as `perf`, perf 7 as `perf7`, `samply` and the programs in TOOLS on PATH, and 35 GB of disk.
"""

import argparse
import compileall
import os
import shutil
import signal
import statistics
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import NamedTuple

import checks
from workloads import MAKERS, ROOT, SYSROOTS, add_case, workload

OURS = [sys.executable, "-m", "pyunwind"]
TOOLS = (
    "perf",
    "perf7",
    "samply",
    "g++",
    "clang++",
    "perl",
    "sqlite3",
    "go",
    "rustc",
    "node",
    "javac",
    "chromium",
    "zstd",
)
MAIN = (
    "cpython",
    "g++",
    "clang",
    "debug-info",
    "perl",
    "sqlite3",
    "go",
    "numpy",
    "rustc",
    "node",
    "jvm",
    "system",
)
DETAILED = ("cpython", "clang", "perl")
"""The other backends and outputs are timed on these."""
UNCHECKED = ("tenfold", "recorded", "chromium", "go", "node", "jvm", "numpy", "rustc")
"""perf does not unwind these, or guesses its way through their code."""
PATIENCE_SECONDS = 15
"""A peer is stopped after this long, and its time given as a lower bound."""
LONG_SECONDS = 2.5
"""A command that takes longer is run once."""
LOOP = """
import sys, pyunwind
for sample in pyunwind.open(sys.argv[1], inline=False):
    for frame in sample.frames:
        frame.name
"""


class Timing(NamedTuple):
    seconds: float
    megabytes: float
    finished: bool = True


def run_once(command, piped):
    """With `piped`, that file arrives on standard input through a pipe."""
    start = time.perf_counter()
    feeder = subprocess.Popen(["cat", piped], stdout=subprocess.PIPE) if piped else None
    quiet = dict.fromkeys(["stdout", "stderr"], subprocess.DEVNULL)
    with subprocess.Popen(
        command, stdin=feeder and feeder.stdout, **quiet, start_new_session=True
    ) as process:
        alarm = threading.Timer(PATIENCE_SECONDS, os.killpg, [process.pid, signal.SIGKILL])
        alarm.start()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        alarm.cancel()
    if feeder:
        feeder.stdout.close()
        feeder.wait()
    if status and seconds < PATIENCE_SECONDS:
        print(f"failed: {' '.join(map(str, command))}", file=sys.stderr)
        # perf 7.3's inject can abort on a corrupt heap. The time that it took until then is a lower bound.
        if command[0] == sys.executable or not os.WIFSIGNALED(status):
            sys.exit(1)
    return Timing(seconds, usage.ru_maxrss / 1024, not status)


class Bench:
    def __init__(self, folder, runs):
        self.folder, self.runs = folder, runs
        self._timings = {}

    def time(self, *command, piped=None):
        if (command, piped) not in self._timings:
            timings = [run_once(command, piped)]
            if timings[0].seconds < LONG_SECONDS:
                timings = [run_once(command, piped) for _ in range(self.runs)]
            self._timings[command, piped] = statistics.median_low(timings)
        return self._timings[command, piped]

    def ours(self, name, words):
        data, flags = self.input(name)
        return self.time(*OURS, *words.split(), "-i", data, *flags)

    def peer(self, name, words):
        return self.time(*words.split(), "-i", self.input(name).data)

    def input(self, name):
        """Have the recording in the page cache."""
        found = workload(name, self.folder)
        subprocess.run(["cat", found.data], stdout=subprocess.DEVNULL, check=True)
        return found

    def samply(self, name):
        output = self.folder / "scratch.json.gz"
        return self.time("samply", "import", "--save-only", "-o", output, self.input(name).data)

    def brief_rows(self, name):
        faster(name, "fold --no-inline", self.ours(name, "fold --no-inline"), "samply", self.samply(name), 2)
        plain = self.peer(name, "perf7 script --no-inline")
        faster(name, "script --no-inline", self.ours(name, "script --no-inline"), "perf 7", plain, 5)
        loop = self.time(sys.executable, "-c", LOOP, self.input(name).data)
        faster(name, "Python loop", loop, "perf 7", plain, 3)

    def main_rows(self, name):
        self.brief_rows(name)
        inlined, script = self.peer(name, "perf7 script"), f"script -s {stackcollapse()}"
        for command in ("script", "fold"):
            faster(name, command, self.ours(name, command), "perf 7", inlined, 5)
            peak = self.ours(name, command).megabytes
            at_most(name, f"{command}, peak memory", peak, "400 MB", 400, 1, "MB")
        theirs = self.peer(name, f"perf7 {script}")
        faster(name, "script -s stackcollapse.py", self.ours(name, script), "perf 7", theirs, 2.5)
        if name in DETAILED:
            self.detailed_rows(name)

    def detailed_rows(self, name):
        scratch, samply = self.folder / "scratch", self.samply(name)
        faster(
            name,
            "fold --no-inline --backend python",
            self.ours(name, "fold --no-inline --backend python"),
            "samply",
            samply,
            1.5,
        )
        for ours, label, theirs, target in (
            ("fold --no-inline --backend libunwind", "perf 6.1", "perf script --no-inline", 1.5),
            (f"inject -o {scratch}.ours", "perf 7", f"perf7 inject --convert-callchain -o {scratch}", 4),
        ):
            faster(
                name, ours.partition(" -o")[0], self.ours(name, ours), label, self.peer(name, theirs), target
            )
        for command in (
            "flamegraph",
            "report",
            "report --sort dso,sym",
            "fold --focus main",
            "pprof",
            "doctor",
        ):
            at_most(
                name, command, self.ours(name, command).seconds, "fold", self.ours(name, "fold").seconds, 1.5
            )
        fold, data = self.ours(name, "fold").seconds, self.input(name).data
        at_most(name, "diff", self.time(*OURS, "diff", data, data).seconds, "two folds", 2 * fold, 1.5)
        at_most(name, "fold --join-stacks", self.ours(name, "fold --join-stacks").seconds, "fold", fold, 3)
        packing = self.ours(name, "pack -o /dev/null").seconds
        at_most(name, "pack", packing, "zstd", self.time("zstd", "-c", "-T0", data).seconds, 3)

    def other_rows(self, name):
        data = self.input(name).data
        if name in ("zstd", "pipe"):
            source, piped = ("-", data) if name == "pipe" else (data, None)
            words = ("script", "--no-inline", "-i", source)
            ours, theirs = self.time(*OURS, *words, piped=piped), self.time("perf7", *words, piped=piped)
            faster(name, "script --no-inline", ours, "perf 7", theirs, 3)
        elif name == "chromium":
            fold = self.ours(name, "fold --no-inline")
            faster(name, "fold --no-inline", fold, "samply", self.samply(name), 0.5)
            at_most(name, "fold --no-inline, peak memory", fold.megabytes, "400 MB", 400, 1, "MB")
        elif name == "recorded":
            faster(
                name, "fold", self.ours(name, "fold"), "perf 7", self.peer(name, "perf7 report --stdio"), 2
            )
        elif name == "small":
            numpy = self.time(sys.executable, "-c", "import numpy").seconds
            for command in ("fold --no-inline", "fold", "script"):
                at_most(name, command, self.ours(name, command).seconds, "import numpy", numpy, 3)
        elif name == "tenfold":
            large, once = self.ours(name, "fold"), self.ours("cpython", "fold")
            at_most(name, "fold", large.seconds, "cpython", once.seconds, 11)
            at_most(name, "fold, peak memory", large.megabytes, "400 MB", 400, 1, "MB")
        else:
            ours, baseline = (
                1e9 * self.ours(one, "fold --no-inline").seconds / checks.frame_count(*self.input(one))
                for one in (name, "cpython")
            )
            at_most(name, "fold --no-inline, per frame", ours, "cpython", baseline, 2, "ns")


def stackcollapse():
    found = sorted(Path("/usr/lib").glob("perf*/scripts/python/stackcollapse.py"))
    return found[0] if found else sys.exit("perf's stackcollapse.py is not installed")


def faster(name, ours, timing, peer, theirs, target):
    ratio, bound = theirs.seconds / timing.seconds, "" if theirs.finished else "over "
    cells = (
        f"{timing.seconds:.2f} s",
        peer,
        f"{bound}{theirs.seconds:.2f} s",
        f"{bound}{ratio:.{2 if ratio < 10 else 0}f}x faster",
    )
    row(name, ours, *cells, f"{target}x", "met" if ratio >= target else "MISSED")


def at_most(name, ours, value, peer, theirs, target, unit="s"):
    digits, ratio = 2 if theirs < 20 else 0, value / theirs
    cells = (f"{value:.{digits}f} {unit}", peer, f"{theirs:.{digits}f} {unit}", f"{ratio:.2f} of it")
    row(name, ours, *cells, f"at most {target}", "met" if ratio <= target else "MISSED")


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", default=list(MAKERS), metavar="WORKLOAD", help=", ".join(MAKERS))
    parser.add_argument(
        "--folder", type=Path, default=ROOT / "build" / "bench", help="where recordings are kept"
    )
    parser.add_argument("--runs", type=int, default=5, help="each figure is the median of this many")
    parser.add_argument(
        "--brief", action="store_true", help="only the rows without inlined frames, unchecked"
    )
    parser.add_argument(
        "--case",
        type=Path,
        nargs="+",
        default=[],
        help="time these instead: folders with perf.data and root/",
    )
    arguments = parser.parse_args()
    if arguments.case:
        arguments.names = list(map(add_case, arguments.case))
    if missing := [tool for tool in TOOLS if not shutil.which(tool)]:
        sys.exit(f"not on PATH: {', '.join(missing)}")
    compileall.compile_dir(ROOT / "pyunwind", quiet=1)  # As installing it would.
    bench = Bench(arguments.folder.resolve(), arguments.runs)
    for name in arguments.names:
        if arguments.case:
            break
        if name in SYSROOTS:
            checks.all_complete(*bench.input(name))
        elif name not in UNCHECKED and not arguments.brief:
            checks.agree_with_perf(bench.input(name).data)
    row("Workload", "Ours", "Takes", "Against", "Takes", "Ratio", "Target", "")
    row(*["---"] * 8)
    for name in arguments.names:
        (bench.other_rows if name not in MAIN else bench.brief_rows if arguments.brief else bench.main_rows)(
            name
        )


if __name__ == "__main__":
    main()
