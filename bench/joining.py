"""Prints what `--join-stacks` gains, how often it is wrong, and what it costs.

    python bench/joining.py [--seconds 8] [--frequency 999] [PROGRAM ...]

Each program is recorded with perf's largest dumps, whose complete stacks are the truth. The same samples
are then unwound with shorter dumps. Shares are of the stacks that are complete in the truth.
"""

import argparse
import mmap
import struct
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from run import run_once
from workloads import PROGRAMS, SAMPLE, record

import pyunwind

SIZES = (65528, 32768, 16384, 8192)
DATA_SRC = 1 << 15
"""The one field that `perf record --call-graph dwarf` may ask for after the dump."""
COMPILE = ["-std=c++17", "-O2", "-S", "-o", "/dev/null", PROGRAMS / "templates.cpp"]
COMMANDS = {
    "clang": ["clang++", *COMPILE],
    "rustc": ["rustc", "-O", "--crate-type=lib", "--emit=obj", PROGRAMS / "generics.rs"],
    "g++": ["g++", *COMPILE],
    "CPython": [sys.executable, PROGRAMS / "interpreter.py", "2"],
}


def record_repeated(path, command, seconds, frequency):
    """Start the command again until it has had that much CPU time: field 16 of stat is the children's."""
    loop = 'while "$@" && [ $(cut -d " " -f 16 /proc/$$/stat) -lt $(($0 * $(getconf CLK_TCK))) ]; do :; done'
    repeated = ["env", "-C", path.parent, "sh", "-c", loop, str(seconds), *command]
    record(path, repeated, "-m32M", f"--call-graph=dwarf,{SIZES[0]}", frequency=frequency)


def cut(path, size):
    """Lower each sample's `dyn_size`, which says how much of its dump is valid."""
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as data:
        attrs, _, at, length = struct.unpack_from("4Q", data, 24)
        (sample_type,) = struct.unpack_from("Q", data, attrs + 24)
        end, from_the_end = at + length, 16 if sample_type & DATA_SRC else 8
        while at < end:
            kind, record_size = struct.unpack_from("I2xH", data, at)
            at += record_size
            if kind == SAMPLE and struct.unpack_from("Q", data, at - from_the_end)[0] > size:
                struct.pack_into("Q", data, at - from_the_end, size)


def stacks(path, **options):
    """Return each sample's stop reason, and a hash of its addresses."""
    with pyunwind.open(path, inline=False, **options) as recording:
        return [(sample.stop, hash(tuple(frame.address for frame in sample.frames))) for sample in recording]


def apart(function, *arguments, **options):
    """In a process of its own, or its memory would count as that of every command started later."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(function, *arguments, **options).result()


def judge(truth, found):
    """Return the share that is complete, the share that is whole once joined, and how many are wrong."""
    known = [(*ours, true) for (stop, true), ours in zip(truth, found, strict=True) if stop == "complete"]
    complete = sum(stop == "complete" for stop, _, _ in known)
    joined = [addresses == true for stop, addresses, true in known if stop == "joined"]
    return complete / len(known), (complete + sum(joined)) / len(known), joined.count(False)


def cost(path, *flags):
    command = [sys.executable, "-m", "pyunwind", "fold", "-q", path, *flags]
    best = min(run_once(command, None) for _ in range(3))
    return f"{best[0]:.2f} s, {best[1]:.0f} MiB"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="PROGRAM", default=list(COMMANDS))
    parser.add_argument("--seconds", type=int, default=8)
    parser.add_argument("--frequency", type=int, default=999)
    arguments = parser.parse_args()
    print(
        "| Program | Samples | Dump | Complete | Whole when joined | Wrong | `fold` | `fold --join-stacks` |"
    )
    print("|---|---|---|---|---|---|---|---|")
    for name in arguments.names:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "perf.data")
            record_repeated(path, COMMANDS[name], arguments.seconds, arguments.frequency)
            truth = apart(stacks, path)
            for size in SIZES[1:]:
                apart(cut, path, size)
                complete, whole, wrong = judge(truth, apart(stacks, path, join_stacks=True))
                shares = f"{complete:.1%} | {whole:.1%} | {wrong}"
                costs = f"{cost(path)} | {cost(path, '--join-stacks')}"
                print(f"| {name} | {len(truth)} | {size >> 10} KiB | {shares} | {costs} |", flush=True)


if __name__ == "__main__":
    main()
