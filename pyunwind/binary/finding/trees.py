"""The files under the `binaries` folders, which may have any name."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain, takewhile
from operator import eq
from typing import TYPE_CHECKING

from pyunwind.binary.finding.locations import IN_APK, Location
from pyunwind.binary.finding.wanted import MEMFD, recorded_form
from pyunwind.errors import FormatError

if TYPE_CHECKING:
    from pyunwind.binary.elf.file import Elf

VDSO_SONAMES = (b"\0linux-vdso", b"\0linux-gate.so")
"""How they start on every architecture, by vdso(7)."""
MAX_VDSO_HEAD = 1 << 12
"""A vdso has its dynamic strings in its first page."""
_VDSO = "vdso"


def _shape(elf: Elf) -> tuple[int, ...]:
    """What strip leaves as it is, and few different programs share."""
    return elf.entry, *(segment.address + segment.memory_size for segment in elf.code_segments[:1])


class Trees:
    """Nothing is read before the first question."""

    def __init__(self, folders: list[str]) -> None:
        self._folders = folders

    def by_build_id(self, build_id: str) -> list[Location]:
        return self._by_content.get(recorded_form(build_id), [])

    def shaped_like(self, elf: Elf) -> list[Location]:
        """List the files that may be the same program."""
        return self._by_content.get(_shape(elf), [])

    def vdsos(self) -> list[Location]:
        return self._by_content.get(_VDSO, [])

    def by_name(self, path: str) -> list[Location]:
        """List the files that have the last name of `path`. The more of its folders, the earlier."""
        files = self._by_name.get(os.path.basename(path.removeprefix(MEMFD)), [])
        found = [Location(file) for file in sorted(files, key=lambda file: -shared_names(file, path))]
        archive, is_member, member = path.partition(IN_APK)
        if is_member:
            # Every app is installed as base.apk, whatever it was built as.
            apks = [file for name, files in self._by_name.items() if name.endswith(".apk") for file in files]
            apks.sort(key=lambda file: -shared_names(file, archive))
            found += [Location(file + IN_APK + member) for file in apks]
        return found

    def _everything(self) -> Iterator[Location]:
        """List the files, and the libraries inside those that are APKs."""
        for file in chain.from_iterable(self._by_name.values()):
            yield Location(file)
            if file.endswith(".apk"):
                from pyunwind.binary.finding.archives import stored_in_zip

                with suppress(OSError):
                    yield from [
                        Location(file + IN_APK + name) for name in stored_in_zip(file) if name.endswith(".so")
                    ]

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        files = defaultdict(list)
        for top in self._folders:
            if os.path.isfile(top):
                files[os.path.basename(top)].append(top)
            for parent, folders, names in os.walk(top):
                folders.sort()
                for name in sorted(names):
                    files[name].append(os.path.join(parent, name))
        return files

    @cached_property
    def _by_content(self) -> dict[object, list[Location]]:
        index: dict[object, list[Location]] = defaultdict(list)
        for location in self._everything():
            with suppress(OSError, FormatError):
                elf = location.open()
                index[_shape(elf)].append(location)
                if elf.build_id:
                    index[recorded_form(elf.build_id)].append(location)
                head = bytes(elf.data[:MAX_VDSO_HEAD])
                if not elf.interpreter and any(name in head for name in VDSO_SONAMES):
                    index[_VDSO].append(location)
        return index


def shared_names(one: str, other: str) -> int:
    """Count the names that two paths have in common at their ends."""
    return sum(takewhile(bool, map(eq, reversed(one.split("/")), reversed(other.split("/")))))
