"""Times the ways to unwind one sample at a time, on the raw samples of a recording.

    python bench/library.py [--samples 2000] [--symfs DIR] PERF_DATA

Each way goes over the same samples twice: "first" includes learning their addresses, and "again" does not.
"Same" is the share of stacks that have the addresses that the recording itself gives.
"""

import argparse
import time
from functools import partial
from itertools import islice

import pyunwind
from pyunwind.native import libdw, libunwind

BACKENDS = ("libdw", "libunwind", "python")


class Thread:
    """The accessors of a raw sample."""

    def __init__(self, raw):
        self.registers, self.stack, self.space, self.sp = *raw[1:], raw.registers.sp
        self.expected = [frame.address for frame in raw.sample.frames if frame.kind != "kernel"]

    def pc(self):
        return self.registers.pc

    def register(self, number):
        return self.registers.values.get(number)

    def read(self, address, size):
        at = address - self.sp
        return self.stack[at : at + size] if at >= 0 else b""


def by_unwinder(arch, memory, **options):
    unwinder = pyunwind.Unwinder(pyunwind.AddressSpace(arch), inline=False, **options)
    return lambda thread: (
        unwinder.unwind(thread.registers, getattr(thread, memory), space=thread.space).frames
    )


def by_cursor(library, thread):
    cursor = library.Cursor(thread.space, thread)
    pcs = [cursor.pc]
    while cursor.step():
        pcs.append(cursor.pc)
    return pcs


def ways(arch):
    for memory, label in (("stack", "dump"), ("read", "function")):
        yield f"Unwinder, {label}", by_unwinder(arch, memory)
        for backend in BACKENDS:
            yield (
                f"Unwinder, {label}, {backend} steps",
                by_unwinder(arch, memory, backend=backend, replay=False),
            )
    for library in (libdw, libunwind):
        yield f"Cursor, {library.Cursor.library}", partial(by_cursor, library)


def is_same(stack, expected):
    """A cursor stands at a return address, one past a frame's."""
    addresses = [getattr(frame, "address", frame) for frame in stack]
    return len(addresses) == len(expected) and all(
        0 <= a - b <= 1 for a, b in zip(addresses, expected, strict=True)
    )


def timed(unwind, threads):
    start = time.process_time()
    stacks = list(map(unwind, threads))
    return stacks, (time.process_time() - start) * 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("recording")
    parser.add_argument("--symfs")
    parser.add_argument("--samples", type=int, default=2000)
    arguments = parser.parse_args()
    with pyunwind.open(arguments.recording, symfs=arguments.symfs, inline=False) as recording:
        raws = (raw for raw in recording.raw_samples() if raw.stack)
        threads = list(map(Thread, islice(raws, arguments.samples)))
        frames = sum(len(thread.expected) for thread in threads)
        print(f"{len(threads)} samples of {frames / len(threads):.0f} frames; microseconds of CPU time\n")
        print(
            "| Way | First, per sample | Again, per sample | Again, per frame | Same |\n|---|--:|--:|--:|--:|"
        )
        for name, unwind in ways(threads[0].space.arch):
            (_, first), (stacks, again) = timed(unwind, threads), timed(unwind, threads)
            same = sum(map(is_same, stacks, (thread.expected for thread in threads))) / len(threads)
            times = first / len(threads), again / len(threads), again / sum(map(len, stacks))
            print("| {} | {:.0f} | {:.0f} | {:.1f} | {:.1%} |".format(name, *times, same))


if __name__ == "__main__":
    main()
