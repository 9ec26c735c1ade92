"""Turns what a recording says was mapped into modules."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from pyunwind.binary.elf.file import Elf
from pyunwind.binary.file_module import FileModule
from pyunwind.binary.finding.candidates import Candidates, PathName
from pyunwind.binary.finding.clock import Clock
from pyunwind.binary.finding.host import Origin
from pyunwind.binary.finding.identity import last_write
from pyunwind.binary.finding.locations import IN_APK
from pyunwind.binary.finding.search import Search
from pyunwind.binary.finding.wanted import VDSO_NAMES, Holder, Inode, Wanted
from pyunwind.binary.jit.process import JitModule, is_injected
from pyunwind.binary.kernel import KERNEL, Kernel, KernelModule, KernelSymbols
from pyunwind.binary.module import Module

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Buffer


def _several(paths: PathName | Iterable[PathName] | None) -> Iterable[PathName]:
    return () if not paths else [paths] if isinstance(paths, str | os.PathLike) else paths


class FileFinder:
    """Hands out one Module per file. No file is read until a module is asked about its code."""

    def __init__(
        self,
        symfs: PathName | Iterable[PathName] | None = None,
        buildid_dir: PathName | None = None,
        binaries: PathName | Iterable[PathName] = (),
        kallsyms: PathName | None = None,
        trust_changed: bool = False,
        vmlinux: PathName | None = None,
    ) -> None:
        candidates = Candidates(_several(symfs), buildid_dir, _several(binaries))
        self._search = Search(candidates, trust_changed=trust_changed)
        self._kernel_symbols = KernelSymbols(
            self._search, os.fspath(kallsyms or ""), os.fspath(vmlinux or "")
        )
        self._files: dict[object, FileModule] = {}
        self._kernel: dict[object, Module] = {}
        self._generated: WeakValueDictionary[object, Module] = WeakValueDictionary()
        """Every process has one, and few are ever in a stack."""
        self._late_writes: dict[tuple[str, Inode], float | None] = {}
        """When each file was last written, if that was after its first mapping."""
        self._apks: dict[str, dict[str, range]] = {}

    @property
    def modules(self) -> list[Module]:
        """All that are in use."""
        return [*self._files.values(), *self._kernel.values(), *self._generated.values()]

    @property
    def held(self) -> Callable[[Wanted], str | None] | None:
        """If set, it gives a path to a file that was opened while its process ran."""
        return self._search.held

    @held.setter
    def held(self, path_of: Callable[[Wanted], str | None] | None) -> None:
        self._search.held = path_of

    def describe(
        self, origin: Origin, ended: float | None = None, clock: Clock | None = None, path: str = ""
    ) -> None:
        """Say which machine made the recording, and if known, a time by which it had ended and its path."""
        evidence = self._search.evidence
        evidence.origin, evidence.clock, evidence.path = origin, clock or Clock(), path
        evidence.ended = ended + 1 if ended and ended % 1 == 0 else ended  # tar and scp keep whole seconds.

    def use_saved(self, recording_id: str) -> None:
        """Say under which name the files that have no build id were saved with the recording."""
        if recording_id.isalnum():
            self._search.candidates.saved_id = recording_id
            self._generated.clear()  # Nothing is to be remembered of a runtime's unfinished list.

    def module(
        self,
        path: str,
        *,
        start: int,
        end: int,
        offset: int,
        build_id: str = "",
        listed: Iterable[str] = (),
        inode: Inode | None = None,
        pid: int | None = None,
        time: int = 0,
    ) -> FileModule:
        """Return the module of an executable mapping. The keywords are the fields of `Wanted`."""
        # `perf inject --jit` writes its files after the code ran, and makes their generation up.
        inode = inode if inode and inode[2] and not is_injected(path) else None
        is_low, listed = end <= 1 << 32, () if build_id else tuple(listed)
        is_early = self.was_written_since(path, inode, time)
        key = (path, build_id or inode or listed, is_low and path in VDSO_NAMES, is_early)
        module = self._files.get(key)
        if module is None:
            holder = None if pid is None else Holder(pid, start, end)
            wanted = Wanted(path, build_id, inode, set(), is_low, listed, holder, time)
            module = self._files[key] = FileModule(wanted, self._search)
            if inode:
                self._search.evidence.add_inode(path, inode)
        module.wanted.spans.add((offset, offset + end - start))
        return module

    def was_written_since(self, path: str, inode: Inode | None, time: int) -> bool:
        """Tell whether a mapping is older than what its inode now holds. Later ones get another module."""
        evidence = self._search.evidence
        if not (inode and time):
            return False

        def is_later(written: float) -> bool:
            return evidence.is_after_mapping(written, time, (path, inode)) is not False

        if (path, inode) not in self._late_writes:
            self._late_writes[path, inode] = None
            with suppress(OSError, ValueError):
                is_same = not evidence.is_elsewhere() and (status := os.stat(path)).st_ino == inode[2]
                if is_same and is_later(written := last_write(path, status)):
                    self._late_writes[path, inode] = written
        return (late := self._late_writes[path, inode]) is not None and is_later(late)

    def image(self, path: str, data: Buffer) -> FileModule:
        """Return the module of an ELF file that is at hand. Raises FormatError."""
        elf = Elf(data)
        module = FileModule(Wanted(path, elf.build_id, None, set()), self._search, elf)
        return self._files.setdefault(module, module)

    def within_apk(self, path: str, offset: int) -> tuple[str, int]:
        """Return the library that an APK has at an offset, and the offset in it; else the arguments."""
        from pyunwind.binary.finding.archives import stored_in_zip

        if path not in self._apks:
            candidates = self._search.candidates
            self._apks[path] = {}
            for location in (*candidates.at_path(path), *candidates.trees.by_name(path)):
                with suppress(OSError):
                    self._apks[path] = stored_in_zip(location.resolve())
                    break
        members = self._apks[path].items()
        found = ((path + IN_APK + name, offset - span.start) for name, span in members if offset in span)
        return next(found, (path, offset))

    def jit(self, pid: int, parent: Module | None = None, started: int = 0) -> Module:
        """Return the generated code of a process that `started` then. `parent` is that of its parent."""
        module = self._generated.get((pid, parent, started))
        if module is None:
            module = self._generated[pid, parent, started] = JitModule(pid, parent, self._search, started)
        return module

    def kernel_module(self, path: str, *, start: int, end: int, offset: int, build_id: str = "") -> Module:
        """Return the module of a kernel mapping.

        The kernel's own is recorded as [kernel.kallsyms]SYMBOL, with that symbol's address as its offset.
        """
        if path.startswith(KERNEL):
            evidence = self._search.evidence
            evidence.kernel_build_id = build_id or evidence.kernel_build_id
            if offset:
                evidence.kernel_anchor = (path.removeprefix(KERNEL) or "_text", offset)
            path = KERNEL
        key = (path, build_id, start)
        if key not in self._kernel:
            kind = Kernel if path == KERNEL else KernelModule
            self._kernel[key] = kind(path, build_id, start, self._kernel_symbols)
        return self._kernel[key]

    def close(self) -> None:
        """Let go of every file."""
        for module in self.modules:
            module.close()
        self._kernel_symbols.close()
        self._search.candidates.close()
