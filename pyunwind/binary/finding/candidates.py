"""The places where binaries and debug files may be."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from pyunwind.binary.elf.file import Elf
from pyunwind.binary.finding.files import inside, map_file
from pyunwind.binary.finding.host import recorded_form
from pyunwind.errors import Error, FormatError

PathName = str | os.PathLike[str]
DEBUG_ROOT = "/usr/lib/debug"


class Place(NamedTuple):
    """A path, which if there is a `root` is resolved inside it."""

    path: str
    root: str = ""

    def __str__(self) -> str:
        path = os.path.join(self.root, self.path.lstrip("/")) if self.root else self.path
        return os.fsencode(path).decode(errors="backslashreplace")

    def resolve(self) -> str:
        path = self.path
        if "\\x" in path:
            # Bytes that are not UTF-8 were escaped when the name became text.
            path = re.sub(r"\\x([89a-f][0-9a-f])", lambda escape: chr(0xDC00 + int(escape[1], 16)), path)
        return inside(self.root, path) if self.root else path

    def open(self) -> Elf:
        """Raises OSError or FormatError."""
        path = self.resolve()
        return Elf(map_file(path), path)


def explain(error: OSError | FormatError) -> str:
    """Say in a few words why a place gave nothing."""
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return "not found"
    return error.strerror.lower() if isinstance(error, OSError) and error.strerror else str(error)


def _folder(path: PathName, option: str) -> str:
    if not os.path.isdir(path):
        raise Error(f"{option} {os.fspath(path)}: no such folder")
    return os.path.abspath(path)


def _id_path(build_id: str) -> str:
    return f".build-id/{build_id[:2]}/{build_id[2:]}"


class Places:
    """Lists candidates, best first. Whether one is the right file is for the caller to check."""

    def __init__(
        self, symfs: PathName | None, buildid_dir: PathName | None, binaries: Iterable[PathName]
    ) -> None:
        self.symfs = _folder(symfs, "symfs") if symfs else ""
        self._binaries = [_folder(folder, "binaries") for folder in binaries]
        self._named_caches = [Place("", _folder(buildid_dir, "buildid-dir"))] if buildid_dir else []
        if self.symfs:
            # `perf archive` unpacks to a cache, with no .debug above it.
            self._named_caches += [Place(".debug", self.symfs), Place("", self.symfs)]

    @cached_property
    def _caches(self) -> list[Place]:
        own = os.environ.get("PERF_BUILDID_DIR") or os.path.expanduser("~/.debug")
        caches = [*self._named_caches, Place("", own)]
        return [
            c
            for c in caches
            if c.root != self.symfs or os.path.isdir(os.path.join(c.root, c.path, ".build-id"))
        ]

    def recorded(self, path: str) -> Place:
        """Return where a path of the recording machine is."""
        return Place(path, self.symfs)

    def cached(self, build_id: str, name: str) -> Iterator[Place]:
        """List the file `name` of a build in each of perf's build-id caches."""
        for cache in self._caches if build_id else ():
            entry = Place(f"{cache.path}/{_id_path(build_id)}", cache.root)
            # Before perf 4.8, an entry was the file itself.
            is_file = name != "debug" and os.path.isfile(f"{entry.root}/{entry.path}")
            yield entry if is_file else entry._replace(path=f"{entry.path}/{name}")

    def cached_vdsos(self) -> Iterator[Place]:
        """List every vdso in the caches that were given for this recording."""
        for cache in self._named_caches:
            for name in ("[vdso]", "[vdso32]"):
                folder = Place(f"{cache.path}/{name}", cache.root)
                try:
                    builds = sorted(os.listdir(folder.resolve()))
                except OSError:
                    continue
                yield from (Place(f"{folder.path}/{build}/vdso", cache.root) for build in builds)

    def by_build_id(self, build_id: str) -> Iterator[Place]:
        """List the files under the `binaries` folders that have a build id."""
        return iter(self._index.get(recorded_form(build_id), ()))

    def by_name(self, path: str) -> Iterator[Place]:
        """List the files under the `binaries` folders that have the same last name as `path`."""
        return (Place(file) for file in self._files if os.path.basename(file) == os.path.basename(path))

    def debug_files(self, build_id: str) -> Iterator[Place]:
        """List where the debug file of a build may be."""
        if build_id:
            yield self.recorded(f"{DEBUG_ROOT}/{_id_path(build_id)}.debug")
            yield from self.cached(build_id, "debug")
            # An unstripped copy is as good as a debug file.
            yield from self.cached(build_id, "elf")
            yield from self.by_build_id(build_id)

    def linked(self, name: str, recorded_path: str, found_path: str) -> Iterator[Place]:
        """List where GDB would look for the file that a .gnu_debuglink names."""
        folder = os.path.dirname(recorded_path)
        for prefix in (folder, f"{folder}/.debug", DEBUG_ROOT + folder):
            yield self.recorded(f"{prefix}/{name}")
        if found_path:
            yield Place(name, os.path.dirname(found_path) or ".")
        yield from self.by_name(name)

    @cached_property
    def _files(self) -> list[str]:
        walks = (entry for folder in self._binaries for entry in os.walk(folder))
        return [os.path.join(parent, name) for parent, _, names in walks for name in sorted(names)]

    @cached_property
    def _index(self) -> dict[str, list[Place]]:
        index: dict[str, list[Place]] = {}
        for place in map(Place, self._files):
            try:
                if build_id := place.open().build_id:
                    index.setdefault(recorded_form(build_id), []).append(place)
            except (OSError, FormatError):
                continue
        return index
