"""Ending a forked process."""

import os
import signal
from contextlib import suppress


def end_child(pid: int) -> None:
    """Kill it if it still runs, and leave no zombie."""
    with suppress(ChildProcessError, ProcessLookupError):  # With SIGCHLD ignored, the kernel reaps it.
        if os.waitpid(pid, os.WNOHANG)[0] == 0:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
