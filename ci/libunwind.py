"""Builds a remote-only libunwind for each target, with the host's compiler alone."""

import hashlib
import os
import platform
import shlex
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from ci import tarball
from ci.toolchain import ROOT, compiler, run

PATCHES = sorted((ROOT / "ci/patches").glob("*.patch"))
LICENSE_NAME = "LICENSE.libunwind"

TARGETS = {
    "x86": ["--target=i686-linux-gnu"],
    "x86_64": ["--target=x86_64-linux-gnu"],
    "arm": ["--target=arm-linux-gnu"],
    "aarch64": ["--target=aarch64-linux-gnu"],
    # For any "powerpc*" target, configure asks the host's compiler for the width. These names bypass that.
    "ppc32": ["--target=powerpc-linux-gnu", "ac_cv_target=ppc32-unknown-linux-gnu"],
    "ppc64": ["--target=powerpc64-linux-gnu", "ac_cv_target=ppc64-unknown-linux-gnu"],
}
OPTIONS = [
    # A host that is no target makes every library remote-only, so none needs libunwind.so.8.
    "--host=none-linux-gnu",
    "--disable-static",
    "--disable-dependency-tracking",
    "--disable-tests",
    "--disable-documentation",
    "--disable-coredump",
    "--disable-ptrace",
    "--disable-setjmp",
    "--disable-minidebuginfo",
    "--disable-zlibdebuginfo",
    "--disable-block-signals",  # Two system calls per step, for callers in signal handlers.
    "CFLAGS=-O2",
    "CPPFLAGS=",
    "LDFLAGS=-s -Wl,-z,defs",
]


def install(package: Path) -> None:
    """Put the libraries and their licence into a copy of the package, building them unless cached."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pyunwind"
    cached = cache / f"libunwind-{_recipe_digest()}"
    if not cached.is_dir():
        _build_all(cached)
    destination = package / "backends/lib"
    destination.mkdir(parents=True, exist_ok=True)
    for built in cached.iterdir():
        # Writing into a library that a process has loaded would crash that process.
        (destination / built.name).unlink(missing_ok=True)
        shutil.copy(built, destination)


def _recipe_digest() -> str:
    toolchain = run(*shlex.split(compiler()), "--version")
    recipe = [tarball.SHA256, TARGETS, OPTIONS, toolchain, platform.machine(), platform.libc_ver()]
    return hashlib.sha256(repr(recipe + [patch.read_text() for patch in PATCHES]).encode()).hexdigest()[:16]


def _build_all(cached: Path) -> None:
    run("make", "--version")  # Without it, spare the download.
    # libunwind's makefiles cannot take a space in a path, and the cache's may have one.
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch)
        (source / "source.tar.gz").write_bytes(tarball.fetch())
        run("tar", "-xf", "source.tar.gz", "--strip-components=1", "--no-same-owner", cwd=source)
        for patch in PATCHES:
            run("patch", "-p1", "--input", patch, cwd=source)
        # The tarball ships these generated for x86-64, where they hide each target's own.
        (source / "include/libunwind.h").unlink()
        (source / "include/tdep/libunwind_i.h").unlink()
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            libraries = list(pool.map(partial(_build, source), TARGETS))
        cached.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cached.parent) as staging:
            for library in libraries:
                shutil.copy(library, staging)
            shutil.copy(source / "COPYING", Path(staging, LICENSE_NAME))
            if not cached.is_dir():  # Another build may have finished meanwhile.
                os.rename(staging, cached)


def _build(source: Path, target: str) -> Path:
    directory = source / f"build-{target}"
    directory.mkdir()
    run("../configure", *OPTIONS, *TARGETS[target], f"CC={compiler()}", cwd=directory)
    run("make", "-C", "src", f"libunwind-{target}.la", cwd=directory)
    return directory / f"src/.libs/libunwind-{target}.so"
