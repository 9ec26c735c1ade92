"""Recording small programs whose names say which build they are, and seeing what comes of it."""

import subprocess
import time
import warnings
from collections import defaultdict
from contextlib import contextmanager
from typing import NamedTuple

import pyunwind
from support.tools import run

SPIN = r"""
#include <stdio.h>
#include <sys/prctl.h>
#include <time.h>
#ifndef PADDING
#define PADDING ""
#endif
#define JOIN(a, b) a##_##b
#define NAME(build, name) JOIN(build, name)
volatile long sink;
__attribute__((noinline)) void NAME(BUILD, leaf)(void) { for (long i = 0; i < 300000; i++) sink += i; }
__attribute__((noinline)) void NAME(BUILD, mid)(void) { asm(PADDING); NAME(BUILD, leaf)(); sink++; }
/* The arguments are the thread's name, and any other word to run until it is killed. */
int main(int count, char **words) {
#ifdef PROLOGUE
    PROLOGUE;
#endif
    if (count > 1) prctl(PR_SET_NAME, words[1]);
    if (count > 2) puts("ready"), fflush(stdout);
    asm(PADDING);
    for (clock_t end = clock() + CLOCKS_PER_SEC / 40; count > 2 || clock() < end;) NAME(BUILD, mid)();
    return 0;
}
"""
RECORD = ["record", "-q", "--no-bpf-event", "-e", "cpu-clock:u", "-F1000", "-m1024", "--call-graph", "dwarf"]
NO_IDS = "-B"
"""Leaves the header without build ids, as -z and a pipe do."""


def record(script, *flags, name="perf.data"):
    """Record a shell's script. The clock that stamps files has moved on when this returns."""
    run("perf", *RECORD, *flags, "-o", name, "sh", "-c", script)
    time.sleep(0.03)
    return name


def attach(pids, *flags):
    """Record running processes, for longer each time until all have been sampled."""
    for seconds in (0.1, 1, 10):
        run("perf", *RECORD, *flags, "-o", "perf.data", "-p", ",".join(map(str, pids)), "sleep", seconds)
        sampled = run("perf", "script", "-i", "perf.data", "-G", "-F", "pid").stdout.split()
        if all(sampled.count(str(pid)) > 5 for pid in pids):
            return


@contextmanager
def running(*command):
    """Yield the pid of a command once it has said that it is ready."""
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE) as child:
        try:
            assert child.stdout.readline() == b"ready\n"
            yield child.pid
        finally:
            child.kill()


class Seen(NamedTuple):
    builds: dict
    """For each thread's name, the builds whose names its stacks have."""
    whole: set
    """The threads that have a complete stack from main to a leaf."""
    stops: set
    said: list


def read(source="perf.data", **options):
    builds, whole, stops = defaultdict(set), set(), set()
    with warnings.catch_warnings(record=True) as caught, pyunwind.open(source, **options) as recording:
        warnings.simplefilter("always")
        for sample in recording:
            names = [frame.name or "" for frame in sample.frames]
            stops.add(sample.stop)
            for build, _, role in (name.partition("_") for name in names):
                if role in ("leaf", "mid"):
                    builds[sample.comm].add(build)
            if [name[4:] for name in names[:2]] + names[2:3] == ["leaf", "mid", "main"]:
                whole |= {sample.comm} if sample.stop == pyunwind.Stop.COMPLETE else set()
    said = [str(one.message) for one in caught if "were lost" not in str(one.message)]
    return Seen(dict(builds), whole, stops, said)


def assert_right(seen, **builds):
    """Each thread has whole stacks with its own build's names, and nothing was said."""
    assert seen.builds == {thread: {build} for thread, build in builds.items()}, seen
    assert (seen.whole, seen.said) == (set(builds), []), seen


def assert_refused(seen, reason):
    assert seen.builds == {}, seen
    assert pyunwind.Stop.BINARY_CHANGED in seen.stops
    assert ["/app" in message and reason in message for message in seen.said] == [True], seen
