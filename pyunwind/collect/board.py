"""Reading another machine's files over the user's own ssh. It needs no more than busybox has."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
from contextlib import suppress
from io import BytesIO
from typing import IO, NamedTuple

from pyunwind.errors import Error

MAX_FILE_BYTES = 64 << 30
MAX_ANSWER_BYTES = 1 << 20
PIECE_BYTES = 1 << 16
PAGE = 4096


class Status(NamedTuple):
    """Of a file on the board. A busybox may have been built without the means to tell."""

    inode: int | None
    written: int | None
    changed: int | None
    """Unlike `written`, this cannot be set back. None also if a new link may have moved it."""


def quoted(path: str) -> str:
    """Make one word of a shell's of a path, which no program takes for a flag."""
    return shlex.quote(path if path.startswith("/") else f"./{path}")


class Board:
    """One shell on the board runs all commands, so a password is asked for once."""

    def __init__(self, host: str) -> None:
        self.host = host
        try:
            self._ssh = subprocess.Popen(
                ["ssh", "-T", "--", host, "sh"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
        except OSError as error:
            raise Error(f"cannot run ssh: {error.strerror}") from None
        try:
            self.answer(":")  # Start-up files may have printed something.
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        with self._ssh:
            self._ssh.terminate()

    def answer(self, command: str) -> bytes:
        """Return what a command prints, or nothing if it fails."""
        output = BytesIO()
        return output.getvalue() if self._run(command, output, MAX_ANSWER_BYTES) else b""

    def status(self, word: str) -> Status | None:
        """Describe the regular file that a shell's `word` names, if it can be read."""
        facts = f"$(ls -iL {word})/written $(date -r {word} +%s)/links $(stat -Lc '%h %Z' {word})"
        if not (text := self.answer(f'test -f {word} && test -r {word} && echo "{facts}/"')):
            return None
        patterns = rb"^\s*(\d{1,20}) ", rb"/written (\d{1,11})/links [\d ]*/$", rb"/links 1 (\d{1,11})/$"
        return Status(*(int(found[1]) if (found := re.search(one, text)) else None for one in patterns))

    def now(self) -> int | None:
        """Return the time by the board's clock, which many boards start at 1970."""
        text = self.answer("date +%s").strip()
        return int(text[:11]) if text.isdigit() else None

    def fetch(self, word: str, destination: str) -> bool:
        """Copy such a file, with its time. Tell whether there was one."""
        if not (status := self.status(word)):
            return False
        os.makedirs(os.path.dirname(destination), exist_ok=True)
        with open(destination, "wb") as copy:
            is_whole = self._run(f"cat {word}", copy, MAX_FILE_BYTES)
        if not is_whole:
            os.unlink(destination)
        elif status.written is not None:
            os.utime(destination, (status.written, status.written))
        return is_whole

    def memory(self, pid: int | None, start: int, end: int) -> bytes:
        """Read some pages of a process, or of the shell, which opens the file itself and so always may."""
        pages = f"bs={PAGE} skip={start // PAGE} count={(end - start) // PAGE}"
        return self.answer(f"{{ dd {pages}; }} </proc/{pid or '$$'}/mem")

    def _run(self, command: str, output: IO[bytes], limit: int) -> bool:
        """Files in /proc have no size to announce, so a line that no file holds ends each output."""
        assert self._ssh.stdin
        assert self._ssh.stdout
        mark = os.urandom(16).hex()
        script = f"if {{ {command}; }} </dev/null 2>/dev/null; then echo {mark}+; else echo {mark}-; fi\n"
        with suppress(BrokenPipeError):
            os.write(self._ssh.stdin.fileno(), os.fsencode(script))
        ending, rest = len(mark) + 2, b""
        while not (len(rest) == ending and rest.startswith(mark.encode())):
            piece = os.read(self._ssh.stdout.fileno(), PIECE_BYTES)
            if not piece:
                raise Error(f"cannot run a shell on {self.host}: ssh ended with status {self._ssh.wait()}")
            rest += piece
            output.write(rest[:-ending])
            rest = rest[-ending:]
            if output.tell() > limit:
                raise Error(f"{self.host} sent more than the limit of {limit >> 20} MiB for one file")
        return rest.endswith(b"+\n")
