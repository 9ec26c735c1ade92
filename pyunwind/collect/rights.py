"""What the kernel lets this user record. See Linux's Documentation/admin-guide/perf-security.rst."""

from __future__ import annotations

import mmap
import os
import resource
import subprocess
from contextlib import suppress

RING_BYTES, ALL_RINGS_BYTES = 16 << 20, 256 << 20
"""At most, for each CPU and for all. One busy CPU fills 16 MiB in a quarter of a second."""
CAP_IPC_LOCK, CAP_PERFMON = 14, 38
KERNEL_LEVEL, CPU_LEVEL, ANY_LEVEL = 1, 0, -1
"""The highest perf_event_paranoid at which anyone may sample the kernel, whole CPUs, and anything."""
_ALL_USER_IDS = ["0", "0", "4294967295"]


def may_sample_kernel(perf: str) -> bool:
    """The program may have been given capabilities that we lack."""
    is_free = _setting("paranoid") <= KERNEL_LEVEL or _is_capable(CAP_PERFMON)
    return is_free or _can_record(perf, "--event=cpu-clock:k")


def ring_pages(perf: str) -> int | None:
    """Return the largest ring that each CPU may have, unless perf's default is as large."""
    cpus, shared = os.cpu_count() or 1, _setting("mlock_kb") << 10
    size = own = min(RING_BYTES, ALL_RINGS_BYTES // cpus)
    limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    if _setting("paranoid") > ANY_LEVEL and limit != resource.RLIM_INFINITY and not _is_capable(CAP_IPC_LOCK):
        own = limit // cpus - mmap.PAGESIZE  # Each ring has a page for its header.
    pages = _pages_within(min(size, own + shared))
    # The shared allowance is for all of a user's recordings together, and others may have used it up.
    if pages * mmap.PAGESIZE > max(own, shared) and not _can_record(
        perf, "--event=cpu-clock:u", f"-m{pages}"
    ):
        pages = _pages_within(own)
    return pages if pages * mmap.PAGESIZE > shared else None


def refusal(*, of_cpus: bool) -> str:
    """Say in one line what to do now that the kernel has refused. The remedy allows no more than it must."""
    level, needed = _setting("paranoid"), CPU_LEVEL if of_cpus else KERNEL_LEVEL
    if os.geteuid() == 0:
        remedy = "in a container, add CAP_PERFMON and let seccomp allow perf_event_open"
    elif level > needed:
        remedy = f"run as root, or `sudo sysctl kernel.perf_event_paranoid={needed}`"
    else:
        remedy = "run as root, which tracepoints and other users' processes need"
    return f"perf may not record this (kernel.perf_event_paranoid is {level}): {remedy}"


def _pages_within(size: int) -> int:
    """A ring has a power of two of them."""
    return 1 << (max(size // mmap.PAGESIZE, 1).bit_length() - 1)


def _can_record(perf: str, *flags: str) -> bool:
    words = [perf, "record", "--no-bpf-event", *flags, "--output=-", "true"]
    return not subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True).returncode


def _setting(name: str) -> int:
    """Return 0 if the kernel has no perf events, as perf will then say."""
    with suppress(OSError), open(f"/proc/sys/kernel/perf_event_{name}") as file:
        return int(file.read())
    return 0


def _is_capable(capability: int) -> bool:
    with suppress(FileNotFoundError), open("/proc/self/uid_map") as users:
        if users.read().split() != _ALL_USER_IDS:  # Those of a rootless container do not count.
            return False
    with open("/proc/self/status", "rb") as status:
        held = next(int(line.split()[1], 16) for line in status if line.startswith(b"CapEff:"))
    return bool((held >> capability) & 1)
