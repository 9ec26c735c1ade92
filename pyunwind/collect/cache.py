"""Writing to a folder in the layout of perf's build-id cache."""

from __future__ import annotations

import os
from contextlib import suppress
from glob import escape, glob
from typing import TYPE_CHECKING

from pyunwind.arch import for_machine
from pyunwind.binary.finding.candidates import FORMER_LINK, SAVED
from pyunwind.binary.finding.contents import other_build
from pyunwind.binary.finding.locations import Location
from pyunwind.errors import FormatError
from pyunwind.outputs.files import open_output

if TYPE_CHECKING:
    from pyunwind.binary.elf.file import Elf
    from pyunwind.columnar.arrays import Buffer

BUILD_ID_DIGITS = 40
"""perf cuts longer ones short."""
PIECE_BYTES = 1 << 18


def listed_name(path: str, elf: Elf, machine: str) -> str:
    """Return what perf calls a file in its table of build ids and in its cache."""
    kernel = for_machine(machine)
    return "[vdso32]" if path == "[vdso]" and kernel and elf.word_size < kernel.word_size else path


def entry_of(path: str, build_id: str) -> str:
    """Return a file's folder within a cache. No recorded path leads out of it."""
    parts = [part for part in path.removesuffix(" (deleted)").split("/") if part not in ("", ".", "..")]
    return "/".join([*parts, build_id[:BUILD_ID_DIGITS]])


def link_of(build_id: str) -> str:
    """Return the place of the symbolic link to that folder."""
    return f".build-id/{build_id[:2]}/{build_id[2:BUILD_ID_DIGITS]}"


def _holds(path: str, data: Buffer) -> bool:
    with open(path, "rb") as file:
        pieces = (bytes(data[at : at + PIECE_BYTES]) for at in range(0, len(data), PIECE_BYTES))
        return all(piece == file.read(PIECE_BYTES) for piece in pieces) and not file.read(1)


class Cache:
    """The user's own. What we add can be read only by them: it may come from anyone's process."""

    def __init__(self, folder: str | None, saved: str) -> None:
        self.folder = folder or os.environ.get("PERF_BUILDID_DIR") or os.path.expanduser("~/.debug")
        self._saved = os.path.join(self.folder, SAVED, saved)

    def has(self, build_id: str, name: str) -> bool:
        return os.path.isfile(os.path.join(self.folder, link_of(build_id), name))

    def has_names_of(self, elf: Elf, name: str) -> bool:
        """Tell whether the stored file of a build id would name code as `elf` does."""
        if not (own := elf.section(".strtab")):
            return True
        with suppress(OSError, FormatError):
            stored = Location(os.path.join(self.folder, link_of(elf.build_id), name)).open()
            if names := stored.section(".strtab"):
                return bytes(stored.contents(names)) == bytes(elf.contents(own))
        return False

    def add(self, path: str, build_id: str, name: str, data: Buffer) -> None:
        """Store a copy. What perf stored is a hard link, which changes when the original is overwritten."""
        link = os.path.join(self.folder, link_of(build_id))
        with suppress(OSError, FormatError):
            earlier = Location(os.path.join(link, name)).open()
            if is_linked := os.stat(earlier.path).st_nlink > 1:
                # With its last link gone, the original would seem changed to perf's earlier recordings.
                with suppress(OSError):
                    os.link(earlier.path, earlier.path + FORMER_LINK)
            if not other_build(build_id, earlier) and len(earlier.data) >= len(data):  # Else it is stripped.
                if not is_linked:
                    return
                data = earlier.data
        if not os.path.isdir(link):
            os.makedirs(os.path.join(self.folder, entry_of(path, build_id)), exist_ok=True)
            os.makedirs(os.path.dirname(link), exist_ok=True)
            scratch = f"{link}.{os.getpid()}"
            os.symlink(f"../../{entry_of(path, build_id)}", scratch)
            os.replace(scratch, link)
        with open_output(os.path.join(link, name), mode=0o600) as file:
            file.write(data)

    def save(self, name: str, data: Buffer) -> None:
        """Store a file with this recording. It shares the latest one's copy if that is the same."""
        path = self.saved_path(name)
        with suppress(OSError):
            copies = glob(os.path.join(escape(os.path.dirname(self._saved)), "*", name))
            if copies and _holds(latest := max(copies, key=os.path.getmtime), data):
                os.link(latest, path)
                return
        with open_output(path, mode=0o600) as file:
            file.write(data)

    def saved_path(self, name: str) -> str:
        """Return the place for a file that belongs to this recording alone."""
        os.makedirs(self._saved, mode=0o700, exist_ok=True)
        return os.path.join(self._saved, name)
