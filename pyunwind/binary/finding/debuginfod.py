"""Fetching files by build id. https://sourceware.org/elfutils/Debuginfod.html

The variables and the cache are those of debuginfod-client-config(7), so GDB and perf share the files.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Literal

from pyunwind.binary.finding.contents import lack_of_code, other_build
from pyunwind.binary.finding.locations import Location, explain
from pyunwind.binary.module import Attempt
from pyunwind.errors import FormatError, RecordingWarning

Artifact = Literal["executable", "debuginfo"]
NOT_FOUND = "not found"
UNVERIFIABLE = "it is listed under ima:enforcing, and pyunwind cannot check IMA signatures"


def _servers() -> dict[str, bool]:
    """Return each server, and whether its files must have a valid signature."""
    servers: dict[str, bool] = {}
    is_enforced = False
    for word in os.environ.get("DEBUGINFOD_URLS", "").split():
        if word.startswith("ima:"):
            is_enforced = {"ima:enforcing": True, "ima:ignore": False}.get(word, is_enforced)
        else:
            servers.setdefault((word if "://" in word else f"http://{word}").rstrip("/"), is_enforced)
    return servers


def _cache() -> str:
    legacy = os.path.expanduser("~/.debuginfod_client_cache")
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    default = legacy if os.path.isdir(legacy) else os.path.join(caches, "debuginfod_client")
    return os.environ.get("DEBUGINFOD_CACHE_PATH") or default


def _fault(path: str, build_id: str, artifact: Artifact) -> str | None:
    try:
        elf = Location(path).open()
    except (OSError, FormatError) as error:
        return explain(error)
    if elf.is_cut_short:
        return "is cut short"
    return other_build(build_id, elf) or (lack_of_code(elf) if artifact == "executable" else None)


class _Failures:
    """What has failed, in a file that forked workers share: all get the same answer from one request."""

    def __init__(self) -> None:
        import tempfile
        import weakref

        self._file: IO[bytes] = tempfile.TemporaryFile("ab+", buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    @contextmanager
    def turn(self, key: str) -> Iterator[None]:
        """Keep other workers from the same key. Each has one byte of the file's range to lock."""
        import fcntl
        import zlib

        byte = zlib.crc32(key.encode()) >> 1
        fcntl.lockf(self._file, fcntl.LOCK_EX, 1, byte)
        try:
            yield
        finally:
            fcntl.lockf(self._file, fcntl.LOCK_UN, 1, byte)

    def add(self, key: str, reason: str) -> None:
        self._file.write(f"{key} {' '.join(reason.split())}\n".encode(errors="backslashreplace"))

    def read(self) -> dict[str, str]:
        text = os.pread(self._file.fileno(), os.fstat(self._file.fileno()).st_size, 0).decode()
        return dict(line.partition(" ")[::2] for line in text.splitlines())


class Debuginfod:
    """Does nothing unless DEBUGINFOD_URLS is set. A server that cannot be reached is not asked again."""

    def __init__(self) -> None:
        self._servers = _servers()
        self._failures = _Failures() if self._servers else None
        self._reported: set[str] = set()

    def fetch(self, build_id: str, artifact: Artifact, attempts: list[Attempt]) -> Iterator[Location]:
        """Yield the file, if the cache or a server has it. Failures go to `attempts`."""
        if self._failures and build_id.isalnum():
            path = os.path.join(_cache(), build_id, artifact)
            with self._failures.turn(path):
                is_there = not _fault(path, build_id, artifact) or any(
                    self._ask(server, self._failures, build_id, artifact, attempts)
                    for server in self._servers
                )
            if is_there:
                yield Location(path)

    def _ask(
        self, server: str, failures: _Failures, build_id: str, artifact: Artifact, attempts: list[Attempt]
    ) -> bool:
        from pyunwind.binary.finding.download import Refused, Unreachable, download

        url, known = f"{server}/buildid/{build_id}/{artifact}", failures.read()
        reason = UNVERIFIABLE if self._servers[server] else known.get(url) or known.get(server)
        if not reason:
            try:
                path = os.path.join(_cache(), build_id, artifact)
                if download(url, path, lambda part: _fault(part, build_id, artifact)):
                    return True
                failures.add(url, reason := NOT_FOUND)
            except Refused as error:
                failures.add(server if isinstance(error, Unreachable) else url, reason := str(error))
        attempts.append(Attempt(url, reason))
        if reason != NOT_FOUND and server not in self._reported:
            self._reported.add(server)
            warnings.warn(f"cannot fetch from debuginfod {server}: {reason}", RecordingWarning, stacklevel=2)
        return False
