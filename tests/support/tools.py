"""Running the outside tools that tests build with and compare against."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PYUNWIND = [sys.executable, "-m", "pyunwind"]


def need(tool):
    """Return the tool's path, or skip the test and name it."""
    return shutil.which(tool) or pytest.skip(f"{tool} is not installed")


def run(tool, *args, check=True, text=True, **options):
    done = subprocess.run([need(str(tool)), *map(str, args)], capture_output=True, text=text, **options)
    assert not (check and done.returncode), f"{tool} exited with {done.returncode}: {done.stderr}"
    return done


def cli(*args, **options):
    return run(*PYUNWIND, *args, **options)
