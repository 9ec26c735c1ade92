"""Builds the host's capture stub, a plain shared library that `pyunwind.capture` loads with ctypes."""

import shlex
from pathlib import Path

from ci.toolchain import ROOT, compiler, run

SOURCES = [ROOT / "stubs/capture.c", *sorted((ROOT / "stubs").glob("*.S"))]
# The sampled pc lies in the stub, so it needs unwind tables whatever the compiler's default.
FLAGS = ["-O2", "-fasynchronous-unwind-tables", "-shared", "-fPIC", "-Wl,-z,defs,-z,noexecstack"]


def install(directory: Path) -> None:
    """Build the stub into a directory."""
    run(*shlex.split(compiler()), *FLAGS, "-o", directory / "libcapture.so", *SOURCES)
