"""Running the outside tools that tests build with and compare against."""

import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PYUNWIND = [sys.executable, "-m", "pyunwind"]


def need(tool):
    """Return the tool's path, or skip the test and name it."""
    return shutil.which(tool) or pytest.skip(f"{tool} is not installed")


@cache
def _perf_refusal():
    probe = [need("perf"), "record", "-qN", "--no-bpf-event", "-e", "cpu-clock:k", "-o", "-", "true"]
    done = subprocess.run(probe, capture_output=True)
    return done.stderr.decode() or "it failed" if done.returncode else None


def need_perf_record():
    """Return perf's path, or skip the test if this user may not sample the kernel with it."""
    if refusal := _perf_refusal():
        pytest.skip(f"perf cannot record here (see kernel.perf_event_paranoid): {refusal[:200]}")
    return need("perf")


def run(tool, *args, check=True, text=True, **options):
    if (tool, *args[:1]) == ("perf", "record"):
        need_perf_record()
    done = subprocess.run([need(str(tool)), *map(str, args)], capture_output=True, text=text, **options)
    assert not (check and done.returncode), f"{tool} exited with {done.returncode}: {done.stderr}"
    return done


def cli(*args, **options):
    return run(*PYUNWIND, *args, **options)
