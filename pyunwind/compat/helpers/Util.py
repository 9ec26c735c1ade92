"""Times, running statistics, and the names of system calls and errors."""

import errno
from typing import Any

NSECS_PER_SEC = 1_000_000_000

# From linux/futex.h.
FUTEX_WAIT, FUTEX_WAKE = 0, 1
FUTEX_PRIVATE_FLAG, FUTEX_CLOCK_REALTIME = 1 << 7, 1 << 8
FUTEX_CMD_MASK = ~(FUTEX_PRIVATE_FLAG | FUTEX_CLOCK_REALTIME)


def avg(total: float, n: int) -> float:
    """Return the mean of `n` values that add up to `total`."""
    return total / n


def nsecs(secs: int, nsecs: int) -> int:
    """Join seconds and nanoseconds into nanoseconds."""
    return NSECS_PER_SEC * secs + nsecs


def nsecs_secs(nsecs: int) -> int:
    """Return the whole seconds."""
    return nsecs // NSECS_PER_SEC


def nsecs_nsecs(nsecs: int) -> int:
    """Return what is left over from the whole seconds."""
    return nsecs % NSECS_PER_SEC


def nsecs_str(nsecs: int) -> str:
    """Return the time as seconds with nine decimals."""
    return f"{nsecs_secs(nsecs):5}.{nsecs_nsecs(nsecs):09}"


def add_stats(dict: dict[Any, tuple[float, float, float, int]], key: Any, value: float) -> None:
    """Keep (least, most, average, count) under `key`. As in perf, the newest value is half the average."""
    if key in dict:
        least, most, average, count = dict[key]
        dict[key] = min(least, value), max(most, value), (average + value) / 2, count + 1
    else:
        dict[key] = value, value, value, 1


def clear_term() -> None:
    """Clear the terminal."""
    print("\x1b[H\x1b[2J")


def syscall_name(id: int) -> str:
    """Return a system call's name on this machine if the `audit` module is installed, else its number."""
    from importlib import import_module

    try:
        audit = import_module("audit")
    except ImportError:
        return str(id)
    return str(audit.audit_syscall_to_name(id, audit.audit_detect_machine()) or id)


def strerror(nr: int) -> str:
    """Return the name of an error number of either sign, such as "ENOENT"."""
    return errno.errorcode.get(abs(nr), f"Unknown {nr} errno")
