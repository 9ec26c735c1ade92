"""Turns what a recording says was mapped into modules."""

from __future__ import annotations

import os
from collections.abc import Iterable
from weakref import WeakValueDictionary

from pyunwind.binary.file_module import FileModule
from pyunwind.binary.finding.candidates import PathName, Places
from pyunwind.binary.finding.files import Inode
from pyunwind.binary.finding.host import Origin
from pyunwind.binary.finding.search import VDSO_NAMES, Search, Wanted
from pyunwind.binary.jit import JitModule
from pyunwind.binary.kernel import KERNEL, KernelModule, KernelSymbols
from pyunwind.binary.module import Module
from pyunwind.errors import Error

__all__ = ["FileFinder", "Origin"]


class FileFinder:
    """Hands out one Module per file. Nothing is looked for until a module is asked about its code."""

    def __init__(
        self,
        symfs: PathName | None = None,
        buildid_dir: PathName | None = None,
        binaries: Iterable[PathName] = (),
        kallsyms: PathName | None = None,
    ) -> None:
        if kallsyms and not os.path.isfile(kallsyms):
            raise Error(f"kallsyms {os.fspath(kallsyms)}: no such file")
        folders = [binaries] if isinstance(binaries, str | os.PathLike) else binaries
        self._search = Search(Places(symfs, buildid_dir, folders))
        self._kernel_symbols = KernelSymbols(self._search, os.fspath(kallsyms) if kallsyms else None)
        self._files: dict[object, FileModule] = {}
        self._kernel: dict[object, Module] = {}
        self._generated: WeakValueDictionary[object, Module] = WeakValueDictionary()
        """Every process has one, and few are ever in a stack."""

    @property
    def modules(self) -> list[Module]:
        """All that are in use."""
        return [*self._files.values(), *self._kernel.values(), *self._generated.values()]

    def describe(self, origin: Origin, ended: float | None = None) -> None:
        """Say which machine made the recording, and if known, a time by which it had ended."""
        self._search.evidence.origin = origin
        self._search.evidence.ended = ended

    def module(
        self, path: str, *, start: int, end: int, offset: int, build_id: str = "", inode: Inode | None = None
    ) -> Module:
        """Return the module of an executable mapping."""
        inode = inode if inode and inode[2] else None
        is_low = path in VDSO_NAMES and end <= 1 << 32
        key = (path, build_id or inode, is_low)
        module = self._files.get(key)
        if module is None:
            module = self._files[key] = FileModule(Wanted(path, build_id, inode, set(), is_low), self._search)
            if inode:
                self._search.evidence.unchecked_inodes[path] = inode
        module.wanted.spans.add((offset, offset + end - start))
        return module

    def jit(self, pid: int, parent: Module | None = None) -> Module:
        """Return a process's generated code. `parent` is that of the process it was forked from."""
        module = self._generated.get((pid, parent))
        if module is None:
            module = self._generated[pid, parent] = JitModule(pid, parent, self._search)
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
            self._kernel[key] = KernelModule(path, build_id, start, self._kernel_symbols)
        return self._kernel[key]

    def close(self) -> None:
        """Let go of every file."""
        for module in self.modules:
            module.close()
        self._kernel_symbols.close()
