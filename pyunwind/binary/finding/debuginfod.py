"""Fetching files by build id. https://sourceware.org/elfutils/Debuginfod.html

The variables and the cache's layout are those of elfutils' client, so GDB and perf share the files.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator
from typing import Literal

from pyunwind.binary.finding.candidates import Place
from pyunwind.binary.module import Attempt
from pyunwind.errors import RecordingWarning

MAX_DOWNLOAD_BYTES = 16 << 30
DEFAULT_TIMEOUT_SECONDS = 90


def _number(variable: str, default: int) -> int:
    value = os.environ.get(variable, "")
    return (int(value) if value.isdecimal() else 0) or default


class Debuginfod:
    """Does nothing unless DEBUGINFOD_URLS is set. A server that cannot be reached is not asked again."""

    def __init__(self) -> None:
        self._servers = [url.rstrip("/") for url in os.environ.get("DEBUGINFOD_URLS", "").split()]
        self._unreachable: set[str] = set()

    def fetch(
        self, build_id: str, kind: Literal["executable", "debuginfo"], attempts: list[Attempt]
    ) -> Iterator[Place]:
        """Yield the file from the cache, then from each server. Failures go to `attempts`."""
        if not self._servers or not build_id.isalnum():
            return
        caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        cache = os.environ.get("DEBUGINFOD_CACHE_PATH") or os.path.join(caches, "debuginfod_client")
        path = os.path.join(cache, build_id, kind)
        if os.path.isfile(path):
            yield Place(path)
        for server in self._servers:
            url = f"{server}/buildid/{build_id}/{kind}"
            failure = "server unreachable" if server in self._unreachable else self._get(server, url, path)
            if failure:
                attempts.append(Attempt(url, failure))
            else:
                yield Place(path)

    def _get(self, server: str, url: str, path: str) -> str | None:
        from http.client import HTTPException
        from urllib.error import HTTPError

        try:
            _download(url, path)
        except HTTPError as error:
            error.close()
            return "not found" if error.code == 404 else f"HTTP status {error.code}"
        except OverflowError as error:
            return str(error)
        except (OSError, HTTPException, ValueError) as error:
            self._unreachable.add(server)
            warnings.warn(f"cannot fetch from debuginfod {server}: {error}", RecordingWarning, stacklevel=2)
            return str(error)
        return None


def _download(url: str, path: str) -> None:
    import tempfile
    from urllib.request import urlopen

    limit = _number("DEBUGINFOD_MAXSIZE", MAX_DOWNLOAD_BYTES)
    with urlopen(url, timeout=_number("DEBUGINFOD_TIMEOUT", DEFAULT_TIMEOUT_SECONDS)) as response:
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=os.path.dirname(path)) as scratch:
            with open(os.path.join(scratch, "part"), "wb") as part:
                while chunk := response.read(1 << 20):
                    if part.tell() + len(chunk) > limit:
                        raise OverflowError(f"larger than the limit of {limit} bytes")
                    part.write(chunk)
                if part.tell() < int(response.headers.get("Content-Length", 0)):
                    raise OSError("the download was cut short")
            os.replace(part.name, path)
