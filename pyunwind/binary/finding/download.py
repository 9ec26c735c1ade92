"""One request to a debuginfod server, within the limits of debuginfod-client-config(7)."""

from __future__ import annotations

import math
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from http.client import HTTPException
from threading import Thread
from typing import IO
from urllib.error import HTTPError, URLError
from urllib.request import Request, urlopen

MAX_DOWNLOAD_BYTES = 16 << 30
DEFAULT_TIMEOUT_SECONDS = 90
LEAST_PROGRESS_BYTES = 100 << 10
"""What must arrive within each timeout."""
DEFAULT_RETRIES = 2
PIECE_BYTES = 1 << 20
SECRET_HEADERS = ("authorization", "cookie")
"""They do not follow a redirection, which may lead to another host."""


class Refused(Exception):
    """The file did not arrive, or is not the right one."""


class Unreachable(Refused):
    """Nor is any other likely to."""


class _Passing(Refused):
    """Another try may succeed."""


def _setting(variable: str, default: float) -> float:
    with suppress(ValueError):
        return int(os.environ.get(variable, ""))
    return default


def _limit(variable: str, default: float, lifted: float = math.inf) -> float:
    """A limit that is not positive is lifted."""
    value = _setting(variable, default)
    return value if value > 0 else lifted


def download(url: str, path: str, fault_of: Callable[[str], str | None]) -> bool:
    """Put a file at `path` once it has passed the check. Return False if the server does not have it."""
    retries = _setting("DEBUGINFOD_RETRY_LIMIT", DEFAULT_RETRIES)
    while True:
        try:
            return _attempt(url, path, fault_of)
        except _Passing:
            if (retries := retries - 1) < 0:
                raise


def _attempt(url: str, path: str, fault_of: Callable[[str], str | None]) -> bool:
    folder = os.path.dirname(path)
    try:
        os.makedirs(os.path.dirname(folder), 0o700, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=os.path.dirname(folder)) as scratch:
            with open(os.path.join(scratch, "part"), "wb") as part:
                _watch(_request(url), part)
            if fault := fault_of(part.name):
                raise Refused(f"the file that it sent is of no use: {fault}")
            os.makedirs(folder, 0o700, exist_ok=True)
            os.replace(part.name, path)
    except HTTPError as error:
        error.close()
        if error.code == 404:
            return False
        raise (_Passing if error.code >= 500 else Refused)(f"HTTP status {error.code}") from None
    except (OSError, HTTPException, ValueError) as error:
        if url.startswith("file:") and isinstance(getattr(error, "reason", None), FileNotFoundError):
            return False
        raise Unreachable(
            str(error.reason if isinstance(error, URLError) else error) or repr(error)
        ) from None
    return True


def _request(url: str) -> Request:
    if not url.startswith(("http://", "https://", "file://")):
        raise Unreachable("its scheme is not http, https or file")
    request = Request(url)
    if path := os.environ.get("DEBUGINFOD_HEADERS_FILE"):
        with open(path, encoding="latin-1") as lines:
            for name, colon, value in (line.strip().partition(":") for line in lines):
                if name and colon and value:
                    add = (
                        request.add_unredirected_header
                        if name.lower() in SECRET_HEADERS
                        else request.add_header
                    )
                    add(name, value.strip())
    return request


def _watch(request: Request, part: IO[bytes]) -> None:
    """Receive in another thread: a socket's timeout starts anew with each byte, of the headers too."""
    timeout = _limit("DEBUGINFOD_TIMEOUT", DEFAULT_TIMEOUT_SECONDS)
    deadline = time.monotonic() + _limit("DEBUGINFOD_MAXTIME", math.inf)
    outcome: Future[None] = Future()

    def receive() -> None:
        try:
            outcome.set_result(_receive(request, part, None if timeout == math.inf else timeout))  # type: ignore[func-returns-value]
        except Exception as error:  # Once the file is closed, the next write ends the thread.
            outcome.set_exception(error)

    thread = Thread(target=receive, daemon=True)
    thread.start()
    received = 0
    while True:
        patience = min(timeout, deadline - time.monotonic())
        if wait([outcome], None if patience == math.inf else patience).done:
            thread.join()
            return outcome.result()
        if time.monotonic() >= deadline:
            raise Refused("the download took longer than DEBUGINFOD_MAXTIME")
        if part.tell() - received < LEAST_PROGRESS_BYTES:
            raise Unreachable(f"timed out: less than {LEAST_PROGRESS_BYTES >> 10} KiB came in {timeout} s")
        received = part.tell()


def _receive(request: Request, part: IO[bytes], timeout: float | None) -> None:
    limit = _limit("DEBUGINFOD_MAXSIZE", MAX_DOWNLOAD_BYTES, MAX_DOWNLOAD_BYTES)
    too_large = Refused(f"the file is larger than the limit of {limit} bytes")
    with urlopen(request, timeout=timeout) as response:
        size = int(response.headers.get("Content-Length") or response.headers.get("X-Debuginfod-Size") or 0)
        if size > limit:
            raise too_large
        while piece := response.read1(PIECE_BYTES):
            if part.tell() + len(piece) > limit:
                raise too_large
            part.write(piece)
    if part.tell() < size:
        raise Unreachable("the download was cut short")
