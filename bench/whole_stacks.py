"""Prints how many stacks are whole with perf's default dump and with `pyunwind record`, and what it costs.

    python bench/whole_stacks.py [--perf PROGRAM] [--seconds 5] [PROGRAM ...]
    python bench/whole_stacks.py --load 600

Needs sqlite3, g++, clang++, rustc, node and a JDK on PATH. `--load` keeps every core busy for that many
seconds, and prints the lost samples, our share of CPU time and our memory as it goes.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyunwind

PROGRAMS = Path(__file__).resolve().parent / "programs"
OURS = [sys.executable, "-m", "pyunwind", "record", "-q"]
TICKS = os.sysconf("SC_CLK_TCK")
SOURCES = {
    "query.sql": """
        create table t as with recursive c(x) as (select 1 union all select x + 1 from c where x < 400000)
            select x, hex(x * 2654435761 % 99991) as h from c;
        create index i on t(h);
        select count(*), max(a.h) from t a join t b on a.h = b.h where a.x % 3 = 0;
    """,
    "work.js": """
        const fib = (n) => (n < 2 ? n : fib(n - 1) + fib(n - 2));
        for (let i = 0; i < 300; i++) {
            const row = (_, k) => ({ key: `k${k * 79 % 2003}`, n: fib(k % 16) });
            const rows = Array.from({ length: 2000 }, row);
            JSON.parse(JSON.stringify(rows)).sort((a, b) => (a.key < b.key ? -1 : 1));
        }
    """,
    "Work.java": """
        import java.util.*;
        public class Work {
            static int fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }
            public static void main(String[] arguments) {
                for (int i = 0; i < 1500; i++) {
                    Map<String, Integer> map = new TreeMap<>();
                    for (int k = 0; k < 2000; k++) map.merge("k" + k * 79 % 2003, fib(k % 14), Integer::sum);
                }
            }
        }
    """,
    "generic.rs": "use std::collections::*;\n"
    + "".join(
        f"pub fn f{n}(v: &[[u8; {n}]]) -> String {{ let mut m = BTreeMap::new(); let mut h = HashSet::new();"
        ' for (i, x) in v.iter().enumerate() { m.insert(*x, i); h.insert(*x); } format!("{:?}{:?}", m, h) }\n'
        for n in range(1, 9)
    ),
    "arrays.py": """if True:
        import numpy as np
        a = np.random.default_rng(1).random((400, 400))
        for _ in range(60):
            np.sort(a @ a, axis=0), np.fft.rfft2(a), np.exp(a).sum(), np.unique((a * 999).astype(int))
    """,
}
COMPILE = ["-std=c++17", "-O2", "-S", "-o", "/dev/null", PROGRAMS / "templates.cpp"]
JVM_FLAGS = ["-XX:+PreserveFramePointer", "-XX:+UnlockDiagnosticVMOptions", "-XX:+DumpPerfMapAtExit"]
COMMANDS = {
    "sqlite3": ["sqlite3", ":memory:", ".read query.sql"],
    "CPython": [sys.executable, PROGRAMS / "interpreter.py", "2"],
    "g++": ["g++", *COMPILE],
    "node": ["node", "--perf-basic-prof", "work.js"],
    "JVM": ["java", *JVM_FLAGS, "Work"],
    "rustc": ["rustc", "-O", "--crate-type=lib", "--emit=obj", "generic.rs"],
    "clang": ["clang++", *COMPILE],
    "NumPy": [sys.executable, "arrays.py"],
}


def repeated(command, seconds):
    """Start a command again for as long as the time lasts."""
    loop = f'end=$(($(date +%s) + {seconds})); while "$@" >/dev/null && [ $(date +%s) -lt $end ]; do :; done'
    return ["sh", "-c", loop, "sh", *map(str, command)]


def whole_share(path):
    with pyunwind.open(path, inline=False) as recording:
        recording.profile(lines=False, threads=False)
        stops = recording.stops
    stops.pop(pyunwind.Stop.NO_USER_REGISTERS, None)  # An exiting process has no stack.
    whole = stops.get(pyunwind.Stop.COMPLETE, 0) + stops.get(pyunwind.Stop.JOINED, 0)
    return whole / sum(stops.values()), recording.lost


def cpu_seconds(pid):
    """Return a process's own CPU time, and that of the children that it has waited for."""
    fields = [int(field) for field in Path(f"/proc/{pid}/stat").read_text().split(")")[1].split()[11:15]]
    return sum(fields[:2]) / TICKS, sum(fields[2:]) / TICKS


def run_ours(flags, command, each_second=lambda pid: None):
    """Return our CPU time as a share of the program's."""
    timed = ["bash", "-c", 'TIMEFORMAT="%U %S"; { time "$@" 2>&3; } 3>&2 2>times', "bash", *command]
    with subprocess.Popen([*OURS, *flags, "--", *timed]) as process:
        while not os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            each_second(process.pid)
            time.sleep(1)
        ours, _ = cpu_seconds(process.pid)
    assert process.returncode == 0
    return ours / sum(map(float, Path("times").read_text().split()))


def compare(names, perf, seconds):
    print("| Program | `perf record --call-graph dwarf` | `record` | `--join-stacks` | Lost | Our CPU time |")
    print("|---|---|---|---|---|---|")
    for name in names:
        command = repeated(COMMANDS[name], seconds)
        plain = [perf, "record", "-qN", "-F999", "--call-graph=dwarf", "-o", "plain.data", "--", *command]
        subprocess.run(plain, check=True)
        cost = run_ours(["--perf", perf, "-o", "ours.data"], command)
        run_ours(["--perf", perf, "--join-stacks", "-o", "joined.data"], command)
        (plain, _), (ours, lost), (joined, _) = (
            whole_share(f"{n}.data") for n in ("plain", "ours", "joined")
        )
        print(f"| {name} | {plain:.1%} | {ours:.1%} | {joined:.1%} | {lost} | {cost:.1%} |", flush=True)


def load(perf, seconds):
    began, reported = time.monotonic(), []

    def report(pid):
        if time.monotonic() - began >= seconds * (len(reported) + 0.9) / 10:
            status = dict(line.split(":") for line in Path(f"/proc/{pid}/status").read_text().splitlines())
            reported.append(int(status.get("VmRSS", "0").split()[0]) >> 10)
            print(f"{time.monotonic() - began:4.0f} s: {reported[-1]} MiB", flush=True)

    cores = len(os.sched_getaffinity(0))
    each = f'for _ in $(seq {cores}); do "$@" & done; wait'
    command = ["sh", "-c", each, "sh", *repeated(COMMANDS["sqlite3"], seconds)]
    cost = run_ours(["--perf", perf, "-o", "ours.data"], command, report)
    share, lost = whole_share("ours.data")
    print(f"{cores} cores: {lost} samples lost, {share:.1%} whole, {cost:.1%} of the program's CPU time")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="PROGRAM", default=list(COMMANDS))
    parser.add_argument("--perf", default="perf")
    parser.add_argument("--seconds", type=int, default=5)
    parser.add_argument("--load", type=int, metavar="SECONDS")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["PERF_BUILDID_DIR"] = f"{folder}/cache"
        for name, text in SOURCES.items():
            Path(name).write_text(text)
        if arguments.load:
            load(arguments.perf, arguments.load)
            return
        if "JVM" in arguments.names:
            subprocess.run(["javac", "Work.java"], check=True)
        compare(arguments.names, arguments.perf, arguments.seconds)


if __name__ == "__main__":
    main()
