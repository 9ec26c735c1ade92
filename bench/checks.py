"""What the benchmark needs to know about a recording's stacks. Each check runs as a process of its own,
because a child's peak memory is never reported as less than its parent's at the fork."""

import re
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import wraps
from multiprocessing import get_context

LEAST_AGREEMENT = 0.99
"""perf guesses where tables end, so some of its stacks are wrong."""
_CHECKS = {}


def _call(name, *arguments):
    import warnings

    warnings.simplefilter("ignore")
    return _CHECKS[name](*arguments)


def in_own_process(check):
    _CHECKS[check.__name__] = check

    @wraps(check)
    def call(*arguments):
        with ProcessPoolExecutor(1, get_context("fork")) as pool:
            return pool.submit(_call, check.__name__, *arguments).result()

    return call


def _open(data, flags=()):
    import pyunwind

    return pyunwind.open(data, inline=False, symfs=flags[1] if flags else None)


@in_own_process
def agree_with_perf(data):
    """Each of perf 7's stacks must be ours, or a beginning of it."""
    command = [
        "perf7",
        "script",
        "--no-inline",
        "--max-stack",
        "10000",
        "--ns",
        "-F",
        "tid,time,ip",
        "-i",
        data,
    ]
    theirs = {}
    for block in subprocess.run(command, capture_output=True, text=True, check=True).stdout.split("\n\n")[
        :-1
    ]:
        head, *lines = block.split("\n")
        tid, when = re.search(r"(\d+) +([\d.]+:)", head).groups()
        addresses = [line.split()[0] for line in lines]  # On a piped recording, perf adds fields of its own.
        theirs[int(tid), int(when[:-1].replace(".", ""))] = [int(a, 16) for a in addresses if a != "f" * 16]
    agreeing = longer = 0
    with _open(data) as recording:
        for sample in recording:
            known = theirs[sample.tid, sample.time]
            same = [
                abs(frame.address - address) <= 1
                for frame, address in zip(sample.frames, known, strict=False)
            ]
            agreeing += len(same) == len(known) and all(same)
            longer += len(sample.frames) > len(known) and all(same)
    print(
        f"{data.name}: {agreeing} of {len(theirs)} stacks agree with perf 7; {longer} go further",
        file=sys.stderr,
    )
    if agreeing < LEAST_AGREEMENT * len(theirs):
        sys.exit("too few to time them")


@in_own_process
def all_complete(data, flags):
    """perf cannot unwind all of these. Their call chains are checked by the tests."""
    with _open(data, flags) as recording:
        recording.profile()
        if set(recording.stops) - {"complete", "no user registers"}:
            sys.exit(f"{data.name} has unfinished stacks: {recording.stops}")


@in_own_process
def frame_count(data, flags):
    with _open(data, flags) as recording:
        return sum(len(sample.frames) for sample in recording)
