"""Choosing among the candidates: the right file or none."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from pyunwind.arch import for_machine
from pyunwind.binary.elf.file import Elf, text_at
from pyunwind.binary.finding.candidates import Place, Places, explain
from pyunwind.binary.finding.debuginfod import Debuginfod
from pyunwind.binary.finding.files import Inode, has_inode
from pyunwind.binary.finding.host import Evidence, own_vdso, recorded_form
from pyunwind.binary.module import Attempt
from pyunwind.errors import FormatError, RecordingWarning
from pyunwind.rule import Stop

VDSO_NAMES = ("[vdso]", "[vdso32]", "[vdsox32]")
PAGE_SIZES = (1, 1 << 12, 1 << 14, 1 << 16)
USED = "used"
USED_FOR_DEBUG = "used for debug information"

Check = Callable[[Elf], str | None]
"""Returns what is wrong with a file, if anything."""


class Wanted(NamedTuple):
    """What the recording says of a file."""

    path: str
    build_id: str
    inode: Inode | None
    spans: set[tuple[int, int]]
    """The offsets from and up to which it was mapped as executable."""
    is_low: bool = False
    """Whether a vdso lay in the first 4 GiB, as only a 32-bit process's does."""


def fits(elf: Elf, spans: Collection[tuple[int, int]], *, exactly: bool) -> bool:
    """Tell whether mapping the file could have given these spans.

    A loader maps a segment's pages, or the whole object or file. Spans made by hand need not be exact.
    """
    code = [(s.offset, s.offset + s.size) for s in elf.code_segments]
    if not exactly:
        return any(low < end and start < high for start, end in spans for low, high in code)
    starts, ends = {start for start, _ in spans}, {end for _, end in spans}
    for first in elf.loads[:1] if code else ():
        length = max(s.address + s.memory_size for s in elf.loads) - first.address
        code.append((first.offset, first.offset + length))
    code += [(0, len(elf.data))] if code else []
    return any(
        low & -page in starts and -(-high & -page) in ends for page in PAGE_SIZES for low, high in code
    )


def first_right(
    places: Iterable[Place], check: Check, attempts: list[Attempt], outcome: str = USED
) -> Elf | None:
    """Open the first of `places` that passes, and note every one tried in `attempts`."""
    for place in places:
        try:
            elf = place.open()
            fault = check(elf)
        except (OSError, FormatError) as error:
            fault = explain(error)
        attempts.append(Attempt(str(place), fault or outcome))
        if not fault:
            return elf
    return None


def other_build(build_id: str, elf: Elf) -> str | None:
    """Say how a file's build id differs from the one wanted."""
    if elf.build_id and recorded_form(build_id) == recorded_form(elf.build_id):
        return None
    return f"has {'build id ' + elf.build_id if elf.build_id else 'no build id'}, not {build_id}"


class Search:
    """Finds one recording's files."""

    def __init__(self, places: Places) -> None:
        self.places = places
        self.evidence = Evidence()
        self.debuginfod = Debuginfod()

    def binary(self, wanted: Wanted, attempts: list[Attempt]) -> Elf | Stop:
        """Find the file that ran, or say why not. Warns when another stands in its place."""
        if wanted.path in VDSO_NAMES:
            return self._vdso(wanted, attempts) or Stop.BINARY_MISSING
        path = wanted.path.removesuffix(" (deleted)")
        in_place = self.places.recorded(path)
        changes: list[str] = []

        def check(elf: Elf) -> str | None:
            return self._wrong_file(wanted, elf)

        def check_in_place(elf: Elf) -> str | None:
            if not (wanted.build_id or self.places.symfs) and self.evidence.is_elsewhere():
                return "is this machine's file, and the recording is another's"
            if change := self._wrong_file(wanted, elf, is_local=not self.places.symfs):
                changes.append(f"{in_place} {change}")
            return change

        elsewhere = self._copies(wanted.build_id, attempts) if wanted.build_id else self.places.by_name(path)
        elf = first_right([] if path.startswith("[") else [in_place], check_in_place, attempts)
        elf = elf or first_right(elsewhere, check, attempts)
        if elf and elf.is_cut_short:
            warnings.warn(
                f"{attempts[-1].path} is cut short and has lost names", RecordingWarning, stacklevel=2
            )
        if elf or not changes:
            return elf or Stop.BINARY_MISSING
        message = f"{wanted.path} is not the file that was recorded, and is not used: {changes[0]}"
        warnings.warn(message, RecordingWarning, stacklevel=2)
        return Stop.BINARY_CHANGED

    def _copies(self, build_id: str, attempts: list[Attempt]) -> Iterator[Place]:
        yield from self.places.cached(build_id, "elf")
        yield from self.places.by_build_id(build_id)
        yield from self.debuginfod.fetch(build_id, "executable", attempts)

    def _wrong_file(self, wanted: Wanted, elf: Elf, *, is_local: bool = False) -> str | None:
        if wanted.build_id and (fault := other_build(wanted.build_id, elf)):
            return fault
        # A separate debug file has the same id, and segments with nothing in them.
        if not elf.section(".text") and any(s.name == ".text" for s in elf.sections):
            return "holds no code"
        if elf.is_cut_short and any(s.offset + s.size > len(elf.data) for s in elf.code_segments):
            return "is cut short"
        if wanted.build_id:
            return None
        machine = for_machine(self.evidence.origin.machine)
        if machine and not (elf.arch and elf.arch.name in (machine.name, machine.compat)):
            return f"is not for {machine.name}"
        if is_local and wanted.inode and not has_inode(elf.path, wanted.inode):
            return "has taken the recorded file's place (its inode or generation differs)"
        if is_local and wanted.inode and self.evidence.postdates(elf.path):
            return "was written after the recording"
        if not fits(elf, wanted.spans, exactly=bool(wanted.inode) and not is_local):
            return "has segments that do not fit the recorded mappings"
        return None

    def _vdso(self, wanted: Wanted, attempts: list[Attempt]) -> Elf | None:
        def check(elf: Elf) -> str | None:
            if not wanted.build_id and (elf.word_size == 4) != wanted.is_low:
                return "is for another word size"
            return self._wrong_file(wanted, elf)

        if wanted.build_id:
            elf = first_right(self.places.cached(wanted.build_id, "vdso"), check, attempts)
            elf = elf or self._own_vdso(check, attempts)
            return elf or first_right(self._copies(wanted.build_id, attempts), check, attempts)
        fitting = [(p, elf) for p in self.places.cached_vdsos() if (elf := first_right([p], check, []))]
        is_certain = len({elf.build_id for _, elf in fitting}) == 1
        if is_certain:
            return first_right([fitting[0][0]], check, attempts)
        attempts += [
            Attempt(str(place), "is one of several, and no build id tells which") for place, _ in fitting
        ]
        if self.evidence.is_running_kernel():
            return self._own_vdso(check, attempts)
        attempts.append(Attempt("this machine's vdso", "is not known to be the recorded one"))
        return None

    def _own_vdso(self, check: Check, attempts: list[Attempt]) -> Elf | None:
        try:
            elf = Elf(own_vdso())
            fault = check(elf)
        except (OSError, FormatError) as error:
            fault = explain(error)
        attempts.append(Attempt("this machine's vdso", fault or USED))
        return None if fault else elf

    def debug_file(self, path: str, elf: Elf, attempts: list[Attempt]) -> Elf | None:
        """Find the separate debug file of `elf`, which was recorded as `path`."""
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

        linked = self.places.linked(os.path.basename(name), path, elf.path) if name else ()
        return (
            first_right(self.places.debug_files(elf.build_id), check_id, attempts, USED_FOR_DEBUG)
            or first_right(linked, check_crc, attempts, USED_FOR_DEBUG)
            or first_right(
                self.debuginfod.fetch(elf.build_id, "debuginfo", attempts), check_id, attempts, USED_FOR_DEBUG
            )
        )

    def supplement(self, debug: Elf, attempts: list[Attempt]) -> Elf | None:
        """Find the file into which dwz moved what `debug` shares with others."""
        link = _link(debug, ".gnu_debugaltlink")
        if not link:
            return None
        path, build_id = link[0], link[1].hex()
        symfs = self.places.symfs
        if not path.startswith("/"):
            path = os.path.join(os.path.dirname(os.path.realpath(debug.path)), path)
            path = path.removeprefix(os.path.realpath(symfs)) if symfs else path
        places = chain(
            [self.places.recorded(path)],
            self.places.debug_files(build_id),
            self.debuginfod.fetch(build_id, "debuginfo", attempts),
        )
        return first_right(places, lambda elf: other_build(build_id, elf), attempts, USED_FOR_DEBUG)


def _link(elf: Elf, name: str) -> tuple[str, bytes] | None:
    """Split a section into the file name that it starts with and the rest."""
    section = elf.section(name)
    data = elf.data[section.offset : section.offset + min(section.size, 8192)] if section else None
    return (text_at(data), bytes(data).partition(b"\0")[2]) if data else None
