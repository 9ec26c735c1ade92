"""Finding the files that have a binary's symbols and debug information."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain

from pyunwind.binary.elf.file import Elf
from pyunwind.binary.finding import live
from pyunwind.binary.finding.candidates import DEBUG_ROOT
from pyunwind.binary.finding.contents import has_code_of, other_build
from pyunwind.binary.finding.locations import Location
from pyunwind.binary.finding.search import USED_FOR_DEBUG, Check, Search, first_right
from pyunwind.binary.finding.trees import shared_names
from pyunwind.binary.finding.wanted import Wanted
from pyunwind.binary.module import Attempt
from pyunwind.columnar.strings import c_string

MAX_LINK_BYTES = 8192


class DebugFiles:
    """Those of `elf`, which was found for `wanted`."""

    def __init__(self, search: Search, wanted: Wanted, elf: Elf, attempts: list[Attempt]) -> None:
        self._candidates, self._debuginfod = search.candidates, search.debuginfod
        self._path, self._elf, self._attempts = wanted.present_path, elf, attempts
        holder = None if search.evidence.is_elsewhere() else wanted.holder
        self._container = live.container_of(holder.pid, elf.path) if holder else ""

    def _first(self, locations: Iterable[Location], check: Check) -> Elf | None:
        return first_right(locations, check, self._attempts, USED_FOR_DEBUG)

    def separate(self) -> Elf | None:
        """Find a separate debug file, or an unstripped copy."""
        elf, candidates = self._elf, self._candidates
        name, checksum = _link(elf, ".gnu_debuglink") or ("", b"")

        def check(debug: Elf) -> str | None:
            if elf.build_id and debug.build_id and (fault := other_build(elf.build_id, debug)):
                return fault
            adds = any(debug.section(part) and not elf.section(part) for part in (".debug_info", ".symtab"))
            return None if adds else "adds no debug information"

        def check_id(debug: Elf) -> str | None:
            return other_build(elf.build_id, debug) or check(debug)

        def check_crc(debug: Elf) -> str | None:
            import zlib

            if fault := check(debug):
                return fault
            is_same = zlib.crc32(debug.data).to_bytes(4, elf.byte_order) == checksum[-4:]
            return None if is_same else "has another CRC than .gnu_debuglink states"

        def check_code(copy: Elf) -> str | None:
            return check(copy) or (None if has_code_of(copy, elf) else "has other code")

        linked = (
            candidates.linked(os.path.basename(name), self._path, elf.path, self._container) if name else ()
        )
        by_id = (
            one for one in candidates.debug_files(elf.build_id, self._container) if not self._is_own(one)
        )
        return (
            self._first(by_id, check_id)
            or self._first(linked, check_crc)
            or self._first(self._copies(), check_code)
            or self._first(self._debuginfod.fetch(elf.build_id, "debuginfo", self._attempts), check_id)
        )

    def _is_own(self, location: Location) -> bool:
        """perf's cache mostly has a link to the very file."""
        with suppress(OSError, ValueError):
            return os.path.samefile(str(location), self._elf.path)
        return False

    def _copies(self) -> Iterator[Location]:
        """List files that may be the binary before it was stripped."""
        candidates = self._candidates
        alike = sorted(
            candidates.trees.shaped_like(self._elf), key=lambda one: -shared_names(one.path, self._path)
        )
        others = candidates.in_symfs(self._path) if len(candidates.symfs) > 1 else []
        return (one for one in (*others, *alike) if not self._is_own(one))

    def supplement(self, debug: Elf) -> Elf | None:
        """Find the file into which dwz moved what `debug` shares with others."""
        link = _link(debug, ".gnu_debugaltlink")
        if not link:
            return None
        path, build_id = link[0], link[1].hex()
        if not path.startswith("/"):
            path = os.path.join(os.path.dirname(self._as_recorded(debug.path)), path)
        locations = chain(
            self._candidates.at_path(path, self._container),
            self._candidates.debug_files(build_id, self._container),
            self._debuginfod.fetch(build_id, "debuginfo", self._attempts),
        )
        return self._first(locations, lambda elf: other_build(build_id, elf))

    def split(self, name: str, debug: Elf | None) -> Iterator[Elf]:
        """List what may be the .dwo file `name`, or without a name the package of them."""
        if name:
            paths = [name]
        else:
            paths = [f"{self._path}.dwp", f"{DEBUG_ROOT}{self._path}.dwp"]
            if debug and debug.path:
                stem = self._as_recorded(debug.path)
                paths += [f"{stem}.dwp", f"{stem.removesuffix('.debug')}.dwp"]
        last_name = os.path.basename(paths[0])
        locations = [
            location for path in paths for location in self._candidates.at_path(path, self._container)
        ]
        locations += [
            Location(last_name, os.path.dirname(one.path)) for one in (self._elf, debug) if one and one.path
        ]
        locations += self._candidates.trees.by_name(paths[0])
        # A program has thousands of units, which are not all worth a line in `doctor`.
        attempts = self._attempts if not name else []
        for location in dict.fromkeys(locations):
            if elf := first_right([location], lambda _: None, attempts, USED_FOR_DEBUG):
                if name:
                    self._attempts.append(attempts[-1])
                yield elf

    def _as_recorded(self, found: str) -> str:
        """Return the path that a file has on the recording machine."""
        if self._container and found.startswith(self._container + "/"):
            return found.removeprefix(self._container)
        path = os.path.realpath(found)
        roots = (os.path.realpath(root).rstrip("/") for root in self._candidates.symfs)
        return next((path.removeprefix(root) for root in roots if path.startswith(root + "/")), path)


def _link(elf: Elf, name: str) -> tuple[str, bytes] | None:
    """Split a section into the file name that it starts with and the rest."""
    section = elf.section(name)
    data = elf.data[section.offset : section.offset + min(section.size, MAX_LINK_BYTES)] if section else None
    return (c_string(data), bytes(data).partition(b"\0")[2]) if data else None
