"""Running the compiler and the other build tools."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SHOWN_OUTPUT_LINES = 20


class BuildError(Exception):
    """A native library cannot be built on this machine."""


def compiler() -> str:
    """Return the C compiler's command line."""
    return os.environ.get("CC", "cc")


def run(*command: str | Path, cwd: Path | None = None, timeout: float | None = None) -> str:
    """Return a command's output, or raise BuildError with the end of it."""
    try:
        done = subprocess.run(
            command,
            cwd=cwd,
            timeout=timeout,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="backslashreplace",
        )
    except OSError as error:
        raise BuildError(f"cannot run {command[0]}: {error.strerror}") from error
    except subprocess.TimeoutExpired as error:
        raise BuildError(f"{command[0]} did not finish in {timeout} seconds") from error
    if done.returncode:
        tail = "\n".join(done.stdout.splitlines()[-SHOWN_OUTPUT_LINES:])
        raise BuildError(f"{command[0]} exited with status {done.returncode}:\n{tail}")
    return done.stdout
