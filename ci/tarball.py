"""Getting libunwind's release tarball, and checking it."""

import hashlib
import http.client
import os
import tempfile
import urllib.request
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ci import debian
from ci.toolchain import BuildError

VERSION = "1.8.1"
SHA256 = "ddf0e32dd5fafe5283198d37e4bf9decf7ba1770b6e7e006c33e6df79e6a6157"
DEBIAN_SUITE = "trixie"
UPSTREAM = f"https://github.com/libunwind/libunwind/releases/download/v{VERSION}/libunwind-{VERSION}.tar.gz"
SOURCE_VARIABLE = "PYUNWIND_LIBUNWIND_TARBALL"
MAX_TARBALL_BYTES = 4 << 20


def fetch() -> bytes:
    """Return the tarball from the file or URL in the environment; else from Debian, else from upstream."""
    sources: dict[str, Callable[[], bytes]]
    if chosen := os.environ.get(SOURCE_VARIABLE):
        sources = {chosen: partial(_from_url, chosen) if "://" in chosen else Path(chosen).read_bytes}
    else:
        sources = {"Debian's source package": _from_debian, UPSTREAM: partial(_from_url, UPSTREAM)}
    failures = []
    for name, read in sources.items():
        try:
            data = read()
        except (BuildError, OSError, http.client.HTTPException) as error:
            failures.append(f"{name}: {error}")
            continue
        if hashlib.sha256(data).hexdigest() == SHA256:
            return data
        failures.append(f"{name}: its SHA-256 is not {SHA256}")
    advice = f"no tarball of libunwind {VERSION}; {SOURCE_VARIABLE} can name a file or a URL"
    raise BuildError("\n".join([advice, *failures]))


def _from_debian() -> bytes:
    with tempfile.TemporaryDirectory() as directory:
        return debian.download_source("libunwind", DEBIAN_SUITE, Path(directory)).read_bytes()


def _from_url(url: str) -> bytes:
    with urllib.request.urlopen(url, timeout=debian.SILENCE_SECONDS) as response:
        return bytes(response.read(MAX_TARBALL_BYTES))
