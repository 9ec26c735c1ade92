"""Reading the user's flags for `perf record`, and adding those that whole stacks need."""

from __future__ import annotations

import os
import re
import subprocess
from typing import NamedTuple

from pyunwind.collect import rights
from pyunwind.errors import Error
from pyunwind.perfdata.constants import LARGEST_DUMP

FREQUENCY = 999
FIRST_KERNEL_WITH_BUILD_IDS = (5, 12)
EVERY_SWITCH = "context-switches/period=1,name=context-switches/"
"""Unlike sched:sched_switch, it can have its own period beside -F, and needs no tracefs."""

_TARGETS = {"all-cpus", "cpu", "pid", "tid", "uid", "cgroup"}
_REFUSED = {
    "compression-level": "the result is small without it",
    "max-size": "it would count the stack dumps, which are not kept",
    **dict.fromkeys(
        ("threads", "kcore", "aio", "overwrite", "tail-synthesize", "dry-run"),
        "the samples come through a pipe",
    ),
    **dict.fromkeys(
        ("switch-output", "switch-output-event", "switch-max-files", "timestamp-filename"),
        "it writes one file",
    ),
}
_HELP_LINE = re.compile(r"^ {4}(?:-(\w),? | {4})(?:--([\w-]+))?( <|\[=)?", re.MULTILINE)
_NEEDED = " <"
"""What follows a flag in the help if it needs a value. One that may have one has "[="."""
_TRACEPOINT = re.compile(r"[\w*]:(?![ukhIGHpPSDWebRX]+\b)[a-zA-Z_*]")


class GivenFlag(NamedTuple):
    """One of the flags on a command line."""

    name: str
    """The long one, if there is one, without its dashes."""
    value: str | None = None

    @property
    def word(self) -> str:
        if len(self.name) == 1:
            return f"-{self.name}{self.value or ''}"
        return f"--{self.name}" if self.value is None else f"--{self.name}={self.value}"


class Grammar:
    """Which flags a perf has, and which of them need a value. `ours` tells the same of our own."""

    def __init__(self, perf: str, ours: dict[str, bool]) -> None:
        try:
            done = subprocess.run([perf, "record", "-h"], capture_output=True, stdin=subprocess.DEVNULL)
        except OSError as error:
            remedy = "install it (linux-perf, linux-tools or perf), or name it with --perf"
            raise Error(f"cannot run {perf} ({error.strerror}): {remedy}") from None
        text = (done.stdout + done.stderr).decode(errors="replace")
        if "--call-graph" not in text:  # Ubuntu's perf is a script that looks for the kernel's own.
            raise Error(f"{perf} does not work; install this kernel's perf: {' '.join(text.split())[:200]}")
        lines = [line for line in _HELP_LINE.findall(text) if line[0] or line[1]]
        self._long = {"h": "help"} | {short: long or short for short, long, _ in lines if short}
        self._values = {long or short: value for short, long, value in lines}
        self._values |= {name: _NEEDED * has_value for name, has_value in ours.items()}

    def split(self, words: list[str]) -> tuple[list[GivenFlag], list[str]]:
        """Return the flags and the command."""
        flags, left = [], list(words)
        while left and left[0].startswith("-") and (word := left.pop(0)) != "--":
            if word.startswith("--"):
                name, equals, value = word[2:].partition("=")
                name, attached = self._complete(name), value if equals else None
            else:
                name, attached = self._long.get(word[1:2], ""), word[2:] or None
                if not name:
                    raise Error(f"perf record has no flag {word[:2]}")
                if attached and not self._values[name]:
                    left.insert(0, f"-{attached}")
                    attached = None
            if attached is None and self._values.get(name) == _NEEDED:
                if not left:
                    raise Error(f"{word} needs a value")
                attached = left.pop(0)
            flags.append(GivenFlag(name, attached))
        return flags, left

    def _complete(self, start: str) -> str:
        """perf takes any beginning that only one flag has. What we do not know is left for it to judge."""
        names = [name for name in self._values if name.startswith(start)]
        return names[0] if len(names) == 1 else start


def has_target(flags: list[GivenFlag]) -> bool:
    """Tell whether the flags say what to watch, so that a command only sets the duration."""
    return any(flag.name in _TARGETS for flag in flags)


def watches_cpus(flags: list[GivenFlag]) -> bool:
    """Tell whether the flags ask for all that runs on some CPUs."""
    return any(flag.name in ("all-cpus", "cpu") for flag in flags)


def completed(perf: str, flags: list[GivenFlag], *, off_cpu: bool) -> list[GivenFlag]:
    """Put our defaults around the user's flags. Of two that disagree, perf takes the later."""
    names = {flag.name for flag in flags}
    for name in sorted(names & _REFUSED.keys()):
        raise Error(f"record cannot pass --{name} on to perf: {_REFUSED[name]}")
    events = [flag.value or "" for flag in flags if flag.name == "event"]
    flags = [flag for flag in flags if flag != ("call-graph", "dwarf")]  # With no size, it would mean 8 KiB.
    ours = [GivenFlag("call-graph", f"dwarf,{LARGEST_DUMP}")]
    if "clockid" not in names:  # perf refuses a second one.
        ours.append(GivenFlag("clockid", "monotonic"))
    if "mmap-pages" not in names and (pages := rights.ring_pages(perf)):
        ours.append(GivenFlag("mmap-pages", str(pages)))
    if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= FIRST_KERNEL_WITH_BUILD_IDS:
        ours.append(GivenFlag("buildid-mmap"))
    # A frequency would also thin out tracepoints, of which perf otherwise takes every one.
    if not names & {"freq", "count"} and not any(map(_TRACEPOINT.search, events)):
        ours.append(GivenFlag("freq", str(FREQUENCY)))
    if not rights.may_sample_kernel(perf):
        if off_cpu:  # perf would go on without the waits.
            raise Error(rights.refusal(of_cpus=watches_cpus(flags)))
        # Newer kernels refuse an event that asks for their own frames.
        ours.append(GivenFlag("user-callchains"))
    if not watches_cpus(flags):
        ours.append(GivenFlag("no-bpf-event"))  # Its thread keeps perf from ending for a second.
    if not events:
        # perf's own default is precise, which loses the stacks of some samples. It falls back on cpu-clock.
        ours.append(GivenFlag("event", "cycles"))
    waits = [GivenFlag("event", EVERY_SWITCH), GivenFlag("switch-events")] if off_cpu else []
    return [*ours, *flags, *waits]
