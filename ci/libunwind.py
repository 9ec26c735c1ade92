"""Builds a remote-only libunwind for each target, with the host's compiler alone."""

import hashlib
import os
import platform
import shlex
import shutil
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

from ci import tarball
from ci.toolchain import ROOT, compiler, run

PATCHES = sorted((ROOT / "ci/patches").glob("*.patch"))
LICENSE_NAME = "LICENSE.libunwind"

MIPS_FLAGS = "-D_ABIO32=1 -D_ABIN32=2 -D_ABI64=3 -D_GNU_SOURCE -include link.h"
"""The sources ask the compiler for the ABI, as <sgidefs.h> numbers it, and use ElfW without its header."""
TARGETS = {
    "x86": ["--target=i686-linux-gnu"],
    "x86_64": ["--target=x86_64-linux-gnu"],
    "arm": ["--target=arm-linux-gnu"],
    "aarch64": ["--target=aarch64-linux-gnu"],
    # For any "powerpc*" target, configure asks the host's compiler for the width. These names bypass that.
    "ppc32": ["--target=powerpc-linux-gnu", "ac_cv_target=ppc32-unknown-linux-gnu"],
    "ppc64": ["--target=powerpc64-linux-gnu", "ac_cv_target=ppc64-unknown-linux-gnu"],
    "mips": ["--target=mips-linux-gnu", f"CPPFLAGS={MIPS_FLAGS} -D_MIPS_SIM=_ABIO32"],
    "mips64": ["--target=mips-linux-gnu", f"CPPFLAGS={MIPS_FLAGS} -D_MIPS_SIM=_ABI64"],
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


def install(directory: Path) -> None:
    """Put the libraries and their licence into a directory, building them unless they are cached."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "pyunwind")
    cached = cache / f"libunwind-{_recipe_digest()}"
    if os.path.isdir(cached):
        _copy(cached.iterdir(), directory)
        return
    with tempfile.TemporaryDirectory() as source:
        built = _build_all(Path(source))
        _copy(built, directory)
        # The cache may be read-only, or another build may have filled it meanwhile.
        with suppress(OSError):
            cache.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=cache) as staging:
                _copy(built, Path(staging))
                os.rename(staging, cached)


def _copy(files: Iterable[Path], directory: Path) -> None:
    for file in files:
        # Writing into a library that a process has loaded would crash that process.
        (directory / file.name).unlink(missing_ok=True)
        shutil.copy(file, directory)


def _recipe_digest() -> str:
    toolchain = compiler(), run(*shlex.split(compiler()), "--version")
    recipe = [tarball.SHA256, TARGETS, OPTIONS, toolchain, platform.machine(), platform.libc_ver()]
    return hashlib.sha256(repr(recipe + [patch.read_text() for patch in PATCHES]).encode()).hexdigest()[:16]


def _build_all(source: Path) -> list[Path]:
    for tool in ("make", "patch"):  # Without them, spare the download.
        run(tool, "--version")
    (source / "source.tar.gz").write_bytes(tarball.fetch())
    run("tar", "-xf", "source.tar.gz", "--strip-components=1", "--no-same-owner", cwd=source)
    for patch in PATCHES:
        run("patch", "-p1", "--input", patch, cwd=source)
    # The tarball ships these generated for x86-64, where they hide each target's own.
    (source / "include/libunwind.h").unlink()
    (source / "include/tdep/libunwind_i.h").unlink()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        libraries = list(pool.map(partial(_build, source), TARGETS))
    return [*libraries, (source / "COPYING").rename(source / LICENSE_NAME)]


def _build(source: Path, target: str) -> Path:
    directory = source / f"build-{target}"
    directory.mkdir()
    run("../configure", *OPTIONS, *TARGETS[target], f"CC={compiler()}", cwd=directory)
    built = "libunwind-mips" if target == "mips64" else f"libunwind-{target}"
    run("make", "-C", "src", f"{built}.la", cwd=directory)
    return Path(shutil.copy(directory / f"src/.libs/{built}.so", directory / f"libunwind-{target}.so"))
