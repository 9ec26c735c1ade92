"""Copying what a recording may need from the board that made it, into a folder that serves as a symfs."""

from __future__ import annotations

import os
import posixpath
import re
import time
import warnings
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from pyunwind.binary.elf.file import Elf, noted_build_id
from pyunwind.binary.file_module import FileModule
from pyunwind.binary.finding.candidates import DEBUG_ROOT, PACKED, SAVED
from pyunwind.binary.finding.contents import other_build
from pyunwind.binary.finding.debug_files import MAX_LINK_BYTES
from pyunwind.binary.finding.locations import Location
from pyunwind.binary.finding.wanted import VDSO_NAMES, recorded_form
from pyunwind.binary.jit.process import JitModule
from pyunwind.binary.kernel import KERNEL
from pyunwind.collect.board import Board, quoted
from pyunwind.collect.cache import Cache, link_of, listed_name
from pyunwind.columnar.strings import c_string
from pyunwind.errors import FormatError, RecordingWarning
from pyunwind.perfdata.stored import Legend

if TYPE_CHECKING:
    from pyunwind.binary.module import Module
    from pyunwind.perfdata.reader import PerfData

BOARD_CACHE = '"${PERF_BUILDID_DIR:-$HOME/.debug}"'


class Fetcher:
    """`ended` is when the recording was last written, there or here."""

    def __init__(self, board: Board, data: PerfData, root: str, ended: float, *, trusts: bool) -> None:
        self._board, self._data, self._root, self._trusts = board, data, root, trusts
        self._now = now = board.now()
        self._ended = ended if now is None or ended <= now + 1 else now - (time.time() - ended)
        """By the board's clock."""
        self._is_same_name = board.answer("uname -n").strip() == data.header.hostname.encode()
        legend = Legend.of(data.header)
        self._saved = legend.saved if legend else ""
        self._cache = Cache(os.path.join(root, ".debug"), self._saved or PACKED)
        self._tried: set[str] = set()

    def fetch(self, *, with_kallsyms: bool) -> None:
        """Only unwinding tells which files are needed, so all that sampled processes map is fetched."""
        mapped: dict[FileModule, int] = {}
        runtimes: set[JitModule] = set()
        for batch in self._data.batches(warns=False):
            for number, pid in dict(zip(batch.space.tolist(), batch.pid.tolist(), strict=True)).items():
                space = batch.spaces[number]
                for item in space.items:
                    if isinstance(item.module, FileModule):
                        mapped.setdefault(item.module, pid)
                runtime: Module | None = space.jit
                while isinstance(runtime, JitModule) and runtime not in runtimes:
                    runtimes.add(runtime)
                    runtime = runtime.parent
        for module, pid in mapped.items():
            if module.path not in VDSO_NAMES:
                self._binary(module)
            elif not (_build_ids(module) and module.elf):
                self._vdso(module, pid)
        self._generated(runtimes)
        if with_kallsyms:
            self._kallsyms()

    def _file(self, path: str) -> Elf | None:
        """Copy a file to its own path, and open it if it is a binary."""
        if path not in self._tried and "\0" not in path:
            self._tried.add(path)
            self._board.fetch(quoted(Location(path).resolve()), Location(path, self._root).resolve())
        with suppress(OSError, FormatError):
            return Location(path, self._root).open()
        return None

    def _cached(self, build_id: str, name: str) -> None:
        link = link_of(build_id)
        self._board.fetch(f"{BOARD_CACHE}/{link}/{name}", os.path.join(self._cache.folder, link, name))

    def _binary(self, module: FileModule) -> None:
        path, build_ids = module.wanted.present_path, _build_ids(module)
        elf = module.elf if build_ids else None  # It may be at hand already.
        if not elf and path.startswith("/") and (build_ids or self._is_unchanged(module)):
            elf = self._file(path)
        for build_id in build_ids:
            if not elf or other_build(build_id, elf):
                self._cached(build_id, "elf")
        if self._saved and not build_ids:
            name = f"{SAVED}/{self._saved}/{module.wanted.saved_name}"
            self._board.fetch(f"{BOARD_CACHE}/{quoted(name)}", os.path.join(self._cache.folder, name))
        if not elf or elf.section(".debug_info"):
            return
        places = [f"{DEBUG_ROOT}/{link_of(elf.build_id)}.debug"] if elf.build_id else []
        if name := posixpath.basename(_linked(elf, ".gnu_debuglink")):
            folder = posixpath.dirname(path)
            places += [f"{above}/{name}" for above in (folder, f"{folder}/.debug", DEBUG_ROOT + folder)]
        debug = next(filter(None, map(self._file, (place for place in places if place != path))), None)
        if debug and (supplement := _linked(debug, ".gnu_debugaltlink")).startswith("/"):
            self._file(supplement)

    def _is_unchanged(self, module: FileModule) -> bool:
        """A copy has neither the inode nor the board's clock, so a file with no build id is judged here."""
        wanted = module.wanted
        if self._trusts or not (
            status := self._board.status(quoted(Location(wanted.present_path).resolve()))
        ):
            return True
        times, is_other = [status.written], False
        if self._is_same_kernel and self._is_same_name:  # Any other board has copies, as a symfs does.
            times.append(status.changed)
            is_other = bool(wanted.inode and status.inode not in (None, wanted.inode[2]))
        last_sample = self._data.header.sample_times[1]
        mapped = self._ended + 1 - (max(last_sample - wanted.time, 0) / 1e9 if wanted.time else 0)
        # A time that is still to come was set by the clock of whoever built the image.
        if is_other or any(one and mapped < one <= (self._now or one) for one in times):
            text = f"{module.path} on {self._board.host} may have changed since it ran, and is left there"
            warnings.warn(f"{text}; --trust-changed takes it", RecordingWarning, stacklevel=2)
            return False
        return True

    def _vdso(self, module: FileModule, pid: int) -> None:
        for build_id in _build_ids(module):
            self._cached(build_id, "vdso")
            if self._cache.has(build_id, "vdso"):
                return
        if not (self._is_same_kernel or _build_ids(module)):
            return
        # A 32-bit process has another vdso than a 64-bit shell, so it is asked first, if it still runs.
        for process in (pid, None):
            maps = self._board.answer(f"grep -F '[vdso]' /proc/{process or '$$'}/maps")
            if span := re.match(rb"([0-9a-f]{1,16})-([0-9a-f]{1,16}) ", maps):
                image = self._board.memory(process, int(span[1], 16), int(span[2], 16))
                with suppress(FormatError):
                    elf = Elf(image)
                    if elf.build_id:
                        name = listed_name(module.path, elf, self._data.header.machine)
                        self._cache.add(name, elf.build_id, "vdso", image)

    def _generated(self, runtimes: set[JitModule]) -> None:
        # Few processes have a map, and each question takes a round trip.
        present = self._board.answer("ls /tmp/perf-*.map").decode(errors="replace").split()
        for path in {runtime.path for runtime in runtimes}.intersection(present):
            self._file(path)
        for path in {runtime.jitdump[0] for runtime in runtimes if runtime.jitdump}:
            self._file(path)
        if self._saved:
            folder = f"{SAVED}/{self._saved}"
            for name in (
                self._board.answer(f"ls {BOARD_CACHE}/{quoted(folder)}").decode(errors="replace").split()
            ):
                if re.fullmatch(r"(perf|jit)-\d+\.(map|times|dump)|kallsyms", name):
                    self._board.fetch(f"{BOARD_CACHE}/{quoted(folder)}/{name}", self._cache.saved_path(name))

    def _kernel_build_id(self) -> str:
        return next((module.build_id for module in self._data.files.modules if module.path == KERNEL), "")

    @cached_property
    def _is_same_kernel(self) -> bool:
        """The recorded one's build id is known only once the records have been read."""
        header, recorded = self._data.header, self._kernel_build_id()
        running = noted_build_id(self._board.answer("cat /sys/kernel/notes"), header.byte_order)
        if recorded and running:
            return recorded_form(recorded) == recorded_form(running)
        return self._board.answer("uname -mr").split() == [
            header.os_release.encode(),
            header.machine.encode(),
        ]

    def _kallsyms(self) -> None:
        if not any(module.path == KERNEL for module in self._data.files.modules):
            return
        if build_id := self._kernel_build_id():
            self._cached(build_id, "kallsyms")
            # The board may have been booted since, so its kernel's text is no better than a cached one.
            place = os.path.join(self._cache.folder, link_of(build_id), "kallsyms")
        else:
            place = self._cache.saved_path("kallsyms")
        if self._is_same_kernel and not os.path.exists(place):
            self._board.fetch("/proc/kallsyms", place)


def _linked(elf: Elf, section: str) -> str:
    """Return the file name that a section starts with."""
    link = elf.section(section)
    return c_string(elf.data[link.offset : link.offset + min(link.size, MAX_LINK_BYTES)]) if link else ""


def _build_ids(module: FileModule) -> list[str]:
    return [module.wanted.build_id] if module.wanted.build_id else list(dict.fromkeys(module.wanted.listed))
