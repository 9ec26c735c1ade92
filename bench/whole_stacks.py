"""Prints how many stacks are whole with perf's default dump and with `pyunwind record`, and what it costs.

    python bench/whole_stacks.py [--perf PROGRAM] [--seconds 5] [--keep DIR] [PROGRAM ...]
    python bench/whole_stacks.py --load 600

Needs sqlite3, g++, clang++, rustc, node and a JDK on PATH. `--load` keeps every core busy for that many
seconds, and prints our memory as it goes, then the lost samples and our share of CPU time.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyunwind
from pyunwind.rule import UNFINISHED

PROGRAMS = Path(__file__).resolve().parent / "programs"
OURS = [sys.executable, "-m", "pyunwind", "record", "-q"]
TICKS = os.sysconf("SC_CLK_TCK")
COMPILE = ["-std=c++17", "-O2", "-S", "-o", "/dev/null", PROGRAMS / "templates.cpp"]
JVM_FLAGS = ["-XX:+PreserveFramePointer", "-XX:+UnlockDiagnosticVMOptions", "-XX:+DumpPerfMapAtExit"]


def repeated(command, seconds):
    """Start a command again for as long as the time lasts."""
    loop = f'while "$@" >/dev/null && ((SECONDS < {seconds})); do :; done'
    return ["bash", "-c", loop, "bash", *command]


def commands(seconds):
    arrays = [sys.executable, PROGRAMS / "arrays.py", str(seconds)]
    return {
        "sqlite3": repeated(["sqlite3", ":memory:", f".read {PROGRAMS}/queries.sql"], seconds),
        "CPython": [sys.executable, PROGRAMS / "interpreter.py", str(seconds)],
        "g++": repeated(["g++", *COMPILE], seconds),
        "node": ["node", "--perf-basic-prof", PROGRAMS / "service.js", str(seconds)],
        "JVM": ["java", *JVM_FLAGS, PROGRAMS / "Service.java", str(seconds)],
        "rustc": repeated(["rustc", "-O", "--crate-type=lib", PROGRAMS / "generics.rs"], seconds),
        "clang": repeated(["clang++", *COMPILE], seconds),
        "NumPy": ["env", "OPENBLAS_NUM_THREADS=1", *arrays],
        "NumPy-threads": arrays,  # OpenBLAS then has single frames that are larger than any dump.
    }


def whole_share(path):
    """Return it, and the number of lost samples."""
    with pyunwind.open(path, inline=False) as recording:
        recording.profile(lines=False, threads=False)
        stops = recording.stops
    stops.pop(pyunwind.Stop.NO_USER_REGISTERS, None)  # An exiting process has no stack.
    return 1 - sum(stops.get(stop, 0) for stop in UNFINISHED) / sum(stops.values()), recording.lost


def compare(names, perf, seconds):
    print("| Program | `perf record --call-graph dwarf` | `record` | `record --join-stacks` | Lost |")
    print("|---|---|---|---|---|")
    recorders = {
        "plain": [perf, "record", "-qN", "-F999", "--call-graph=dwarf"],
        "ours": [*OURS, "--perf", perf],
        "joined": [*OURS, "--perf", perf, "--join-stacks"],
    }
    for name in names:
        results = []
        for kind, recorder in recorders.items():
            path = f"{name}-{kind}.data"
            subprocess.run([*recorder, "-o", path, "--", *commands(seconds)[name]], check=True)
            results.append(whole_share(path))
        shares = " | ".join(f"{share:.1%}" for share, _ in results)
        print(f"| {name} | {shares} | {sum(lost for _, lost in results[1:])} |", flush=True)


def load(perf, name, seconds):
    cores = len(os.sched_getaffinity(0))
    each = f'TIMEFORMAT="%U %S"; {{ time {{ for _ in $(seq {cores}); do "$@" & done; wait; }} }} 2>times'
    command = ["bash", "-c", each, "bash", *commands(seconds)[name]]
    with subprocess.Popen([*OURS, "--perf", perf, "-o", "load.data", "--", *command]) as process:
        began, reports, own = time.monotonic(), 0, Path(f"/proc/{process.pid}")
        # It is left unreaped, as only /proc has its CPU time without its children's.
        while not os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            if (passed := time.monotonic() - began) >= seconds * (reports + 0.9) / 10:
                resident = int((own / "statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
                print(f"{passed:4.0f} s: {resident >> 20} MiB", flush=True)
                reports += 1
            time.sleep(0.5)
        ours = sum(map(int, (own / "stat").read_text().split(")")[1].split()[11:13])) / TICKS
    assert process.returncode == 0
    theirs = sum(map(float, Path("times").read_text().splitlines()[-1].split()))
    share, lost = whole_share("load.data")
    print(
        f"{cores} cores: {lost} lost, {share:.1%} whole, {ours / theirs:.1%} of the program's {theirs:.0f} s"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="PROGRAM", default=list(commands(0)))
    parser.add_argument("--perf", default="perf")
    parser.add_argument("--seconds", type=int, default=5)
    parser.add_argument("--load", type=int, metavar="SECONDS", help="with the first PROGRAM")
    parser.add_argument("--keep", metavar="DIR", help="leave the recordings in this folder")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(arguments.keep or folder)
        os.environ["PERF_BUILDID_DIR"] = os.path.abspath("cache")
        if arguments.load:
            load(arguments.perf, arguments.names[0], arguments.load)
        else:
            compare(arguments.names, arguments.perf, arguments.seconds)


if __name__ == "__main__":
    main()
