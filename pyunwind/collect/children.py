"""The two processes that `record` starts: the user's command, and perf.

perf would give a command that it started its stderr in place of stdout, and hide how it ended. So we start
the command, and hold it back until perf has attached to it.
"""

from __future__ import annotations

import ctypes
import errno
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from typing import NoReturn

from pyunwind.collect.perf_flags import GivenFlag, watches_cpus
from pyunwind.collect.rights import refusal
from pyunwind.errors import Error

PR_SET_PDEATHSIG = 1
BUFFER_BYTES = 4 << 20
KILLED_BY, CANNOT_RUN = 128, 126
"""Exit statuses, as a shell has them."""


class Command:
    """A process that runs `words` once it is released. It never does if we end first."""

    def __init__(self, words: list[str]) -> None:
        if not shutil.which(words[0]):
            raise Error(f"{words[0]}: no such command")
        gate, self._gate = os.pipe()
        self.pid = os.fork()
        if not self.pid:
            os.close(self._gate)
            _run(words, gate)
        os.close(gate)
        self._status: int | None = None

    def release(self) -> None:
        with suppress(BrokenPipeError):
            os.write(self._gate, b"!")

    def has_ended(self) -> bool:
        # It is left unreaped, so that its pid stays its own.
        options = os.WEXITED | os.WNOHANG | os.WNOWAIT
        return self._status is not None or os.waitid(os.P_PID, self.pid, options) is not None

    def send(self, number: int) -> None:
        if self._status is None:
            os.kill(self.pid, number)

    def ends_within(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not self.has_ended() and time.monotonic() < deadline:
            time.sleep(0.005)
        return self.has_ended()

    def wait(self) -> int:
        """Return its exit status."""
        if self._status is None:
            os.close(self._gate)
            code = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
            self._status = code if code >= 0 else KILLED_BY - code
        return self._status


def _run(words: list[str], gate: int) -> NoReturn:
    try:
        # Python ignores these two, and in the C locale adds to the environment.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        for number in signal.valid_signals():  # One that comes before the exec must end it all the same.
            if callable(signal.getsignal(number)):
                signal.signal(number, signal.SIG_DFL)
        with open("/proc/self/environ", "rb") as file:
            environment = dict(
                entry.split(b"=", 1) for entry in file.read().split(b"\0") if entry.find(b"=") > 0
            )
        if os.read(gate, 1):
            try:
                os.execvpe(words[0], words, environment)
            except OSError as error:
                if error.errno != errno.ENOEXEC:
                    raise
                # A script with no #! line, which C's execvp gives to the shell.
                os.execve("/bin/sh", ["sh", shutil.which(words[0]) or words[0], *words[1:]], environment)
    except OSError as error:
        os.write(2, os.fsencode(f"pyunwind: {words[0]}: {error.strerror}\n"))
    finally:
        os._exit(CANNOT_RUN)


class Perf:
    """A running `perf record`, which writes to the descriptor `output`. It does not outlive us."""

    def __init__(self, program: str, flags: list[GivenFlag]) -> None:
        self._messages = tempfile.TemporaryFile()  # noqa: SIM115
        orders, self._orders = os.pipe()
        self._answers, answers = os.pipe()
        for end in (self._orders, self._answers):
            os.set_blocking(end, False)
        if not any(flag.name == "control" for flag in flags):
            flags = [*flags, GivenFlag("control", f"fd:{orders},{answers}")]
        words = [program, "record", *(flag.word for flag in flags), "--output=-"]
        prctl = ctypes.CDLL(None).prctl
        for end in (orders, answers):
            os.set_inheritable(end, True)
        # A socket is a quarter cheaper to read than a pipe: it has larger pages, and no shared lock.
        self._socket, theirs = socket.socketpair()
        theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, BUFFER_BYTES)
        self._process = subprocess.Popen(
            words,
            stdin=subprocess.DEVNULL,
            stdout=theirs.fileno(),
            stderr=self._messages,
            close_fds=False,  # The user's own --control may name some.
            start_new_session=True,  # Ctrl-C is for us to pass on.
            preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGKILL),
        )
        os.close(orders)
        os.close(answers)
        theirs.close()
        self.output = self._socket.fileno()
        self._was_stopped, self._watches_cpus = False, watches_cpus(flags)

    def ping(self) -> bool:
        """Have it hand over what it has, not only half-full rings. Tell whether it has answered a ping."""
        with suppress(OSError):
            os.write(self._orders, b"ping\n")
            return bool(os.read(self._answers, 4096))
        return False

    def stop(self) -> None:
        """Have it finish its output and end."""
        if not self._was_stopped:
            self._was_stopped = True
            self._process.send_signal(signal.SIGINT)

    def close(self) -> None:
        """End it now, if it has not ended."""
        self._process.kill()
        self._process.wait()

    def has_failed(self) -> bool:
        """Call this once its output has ended."""
        return self._process.wait() not in (0, -signal.SIGINT)

    def messages(self) -> list[str]:
        """Return the lines of its stderr, without its account of what it wrote."""
        self._messages.seek(0)
        lines = self._messages.read().decode(errors="replace").splitlines()
        return [line for line in lines if line.strip() and not line.startswith("[ perf record: ")]

    def failure(self) -> Error:
        """Say in one line why it failed."""
        text = " ".join(" ".join(self.messages()).partition(" Usage: ")[0].split())
        if re.search("perf_event_paranoid|No permission to enable", text):
            return Error(refusal(of_cpus=self._watches_cpus))
        return Error(f"perf record failed: {text or f'it ended with status {self._process.wait()}'}")
