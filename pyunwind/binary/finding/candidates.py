"""The locations where binaries and debug files may be."""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property

from pyunwind.binary.finding.locations import Location
from pyunwind.binary.finding.trees import Trees
from pyunwind.errors import Error, FormatError

PathName = str | os.PathLike[str]
DEBUG_ROOT = "/usr/lib/debug"
SAVED = "[pyunwind]"
"""The folder of a build-id cache in which `record` and `pack` keep what has no build id."""
PACKED = "pack"
FORMER_LINK = ".linked"
"""Ends the name of a hard link that perf put in its cache, once `record` has put a copy in its place."""
SIMPLEPERF_INDEX = "build_id_list"
"""simpleperf's binary_cache has this file, and may have the others under any name."""


def _folder(path: PathName, option: str) -> str:
    if not os.path.isdir(path):
        raise Error(
            f"{option} {os.fspath(path)}: {'not a folder' if os.path.exists(path) else 'no such folder'}"
        )
    return os.path.abspath(path)


def _id_path(build_id: str) -> str:
    return f".build-id/{build_id[:2]}/{build_id[2:]}"


def _remove(folder: str, owner: int) -> None:
    import shutil

    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


class Candidates:
    """Lists locations, best first. Whether one has the right file is for the caller to check."""

    def __init__(
        self, symfs: Iterable[PathName], buildid_dir: PathName | None, binaries: Iterable[PathName]
    ) -> None:
        self._removals: list[weakref.finalize[..., Candidates]] = []
        folders = [
            os.path.abspath(one) if os.path.isfile(one) else _folder(one, "binaries") for one in binaries
        ]
        self._named_caches = [Location("", _folder(buildid_dir, "buildid-dir"))] if buildid_dir else []
        self.symfs = [self._root(path) for path in symfs]
        for root in self.symfs:
            # `perf archive` unpacks to a cache, with no .debug above it.
            self._named_caches += [Location(".debug", root), Location("", root)]
        folders += [root for root in self.symfs if os.path.isfile(os.path.join(root, SIMPLEPERF_INDEX))]
        self.trees = Trees(folders)
        self.saved_id = PACKED

    def _root(self, path: PathName) -> str:
        if not os.path.isfile(path):
            return _folder(path, "symfs")
        import tempfile

        from pyunwind.binary.finding.archives import unpack

        try:
            folder = tempfile.mkdtemp(prefix="pyunwind-")
            self._removals.append(weakref.finalize(self, _remove, folder, os.getpid()))
            with open(path, "rb") as file:
                unpack(file, folder)
        except (OSError, FormatError) as error:
            self.close()
            raise Error(f"symfs {os.fspath(path)}: {getattr(error, 'strerror', error)}") from None
        # `tar cf root.tar root` puts everything in one folder, which no root file system has alone.
        inner = list(os.scandir(folder))
        is_wrapped = len(inner) == 1 and inner[0].is_dir(follow_symlinks=False) and _is_root(inner[0].path)
        return inner[0].path if is_wrapped else folder

    def close(self) -> None:
        """Remove what was unpacked."""
        for removal in self._removals:
            removal()

    @cached_property
    def _caches(self) -> list[Location]:
        own = os.environ.get("PERF_BUILDID_DIR") or os.path.expanduser("~/.debug")
        named = [
            cache
            for cache in self._named_caches
            if cache.root not in self.symfs or os.path.isdir(os.path.join(str(cache), ".build-id"))
        ]
        return [*named, Location(os.path.abspath(own))]

    def in_symfs(self, path: str) -> list[Location]:
        return [Location(path, root) for root in self.symfs]

    def at_path(self, path: str, container: str = "") -> list[Location]:
        """List where a path of the recording machine is. `container` is the root of a running process."""
        return self.in_symfs(path) or [Location(path, root) for root in dict.fromkeys([container, ""])]

    def saved(self, name: str) -> Iterator[Location]:
        """List a file among those that were saved with this recording."""
        return (folder._replace(path=f"{folder.path}/{name}") for folder in self.saved_folders)

    @property
    def saved_folders(self) -> list[Location]:
        """Those that exist. A pack's is never taken from the user's own cache, where it is another's."""
        caches = self._named_caches + self._caches[-1:] * (self.saved_id != PACKED)
        folders = (Location(f"{cache.path}/{SAVED}/{self.saved_id}", cache.root) for cache in caches)
        return [folder for folder in folders if os.path.isdir(str(folder))]

    def cached(self, build_id: str, name: str) -> Iterator[Location]:
        """List the file `name` of a build in each of perf's build-id caches."""
        for cache in self._caches if build_id else ():
            entry = Location(f"{cache.path}/{_id_path(build_id)}", cache.root)
            # Before perf 4.8, an entry was the file itself.
            is_file = name != "debug" and os.path.isfile(f"{entry.root}/{entry.path}")
            yield entry if is_file else entry._replace(path=f"{entry.path}/{name}")

    def cached_builds(self, path: str) -> Iterator[str]:
        """List the folders in which the caches have a build of the file at a path."""
        for cache in self._caches:
            with suppress(OSError, ValueError):
                folder = Location(f"{cache.path}/{path}", cache.root).resolve()
                yield from [os.path.join(folder, build) for build in sorted(os.listdir(folder))]

    def cached_vdsos(self) -> Iterator[Location]:
        """List every vdso in the caches that were given for this recording."""
        for cache in self._named_caches:
            for name in ("[vdso]", "[vdso32]"):
                folder = Location(f"{cache.path}/{name}", cache.root)
                try:
                    builds = sorted(os.listdir(folder.resolve()))
                except OSError:
                    continue
                yield from (Location(f"{folder.path}/{build}/vdso", cache.root) for build in builds)

    def debug_files(self, build_id: str, container: str = "") -> Iterator[Location]:
        """List where the debug file of a build may be."""
        if build_id:
            yield from self.at_path(f"{DEBUG_ROOT}/{_id_path(build_id)}.debug", container)
            yield from self.cached(build_id, "debug")
            # An unstripped copy is as good as a debug file.
            yield from self.cached(build_id, "elf")
            yield from self.trees.by_build_id(build_id)

    def linked(self, name: str, recorded_path: str, found_path: str, container: str) -> Iterator[Location]:
        """List where GDB would look for the file that a .gnu_debuglink names."""
        folder = os.path.dirname(recorded_path)
        for prefix in (folder, f"{folder}/.debug", DEBUG_ROOT + folder):
            yield from self.at_path(f"{prefix}/{name}", container)
        if found_path:
            yield Location(name, os.path.dirname(found_path) or ".")
        yield from self.trees.by_name(name)


def _is_root(folder: str) -> bool:
    """Tell a folder that holds a root file system from one that is part of it, such as usr."""
    top_level = {"bin", "sbin", "lib", "lib32", "lib64", "usr", "opt", "home", "srv", "var", "tmp", "data"}
    return os.path.basename(folder) not in top_level and not top_level.isdisjoint(os.listdir(folder))
