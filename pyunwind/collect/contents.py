"""Working out which files a pack needs, and where in it each one goes."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Collection
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.binary.elf.file import Elf
from pyunwind.binary.file_module import FileModule
from pyunwind.binary.finding.candidates import DEBUG_ROOT, PACKED, SAVED
from pyunwind.binary.finding.files import map_file, read_file
from pyunwind.binary.finding.locations import Location
from pyunwind.binary.finding.search import USED, USED_FOR_DEBUG
from pyunwind.binary.finding.wanted import VDSO_NAMES
from pyunwind.binary.jit.process import JitModule
from pyunwind.binary.kernel import KERNEL
from pyunwind.binary.module import Kind, Module
from pyunwind.collect.cache import entry_of, link_of, listed_name
from pyunwind.columnar.arrays import distinct, groups
from pyunwind.perfdata.packs import BINARIES, KALLSYMS, ROOT
from pyunwind.perfdata.stored import Legend
from pyunwind.rule import NOT_FOUND, STOPS, Stop

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Buffer
    from pyunwind.engine.passes import Passes

CACHE = f"{ROOT}/.debug"
ELF_MAGIC = b"\x7fELF"
_MAY_GO_ON = [STOPS.index(stop) for stop in (*NOT_FOUND, Stop.VECTOR_LENGTH_UNKNOWN)]
"""Whoever opens the pack may supply what these stacks lack, and they then reach files that no other has."""


class Contents:
    """Unwinds and names every sample, and lists the files that were used for it.

    `given` has the files that the user named for the kernel.
    """

    def __init__(self, passes: Passes, given: Collection[str | None]) -> None:
        self.files: dict[str, Buffer] = {}
        """By name in the pack. One that has several names is the same object under each."""
        self.links: dict[str, str] = {}
        self.missing: list[str] = []
        self._machine, self._given = passes.header.machine, given
        self._saved = f"{CACHE}/{SAVED}/{getattr(Legend.of(passes.header), 'saved', '') or PACKED}"
        self._read: dict[str, Buffer] = {}
        self._extras: dict[tuple[str, str], str] = {}

        used = _unwind_all(passes)
        sites = passes.names.sites
        for number, rows in groups(sites.module):
            self._name(sites.modules[number], sites.offset[rows].tolist())
        self.missing = sorted(set(self.missing))

        modules = dict.fromkeys([*sites.modules, *used, *passes.data.files.modules])
        kernel_id = next((module.build_id for module in modules if module.path == KERNEL), "")
        by_path = defaultdict(list)
        for module in modules:
            if isinstance(module, FileModule) and module.attempts:
                by_path[module.wanted.present_path].append(module)
            elif module.kind is Kind.KERNEL:
                self._add_kernel(module, kernel_id)
            elif isinstance(module, JitModule):
                self._add_runtime(module)
        for path, own in by_path.items():
            self._add_binaries(path, own)

    def _name(self, module: Module, offsets: list[int]) -> None:
        """Have a module look for all that names these offsets, and note it if there is nothing."""
        if isinstance(module, FileModule) and module.elf:
            # Only split DWARF takes the work of looking addresses up to tell which files are needed.
            if (dwarf := module.dwarf_files) and dwarf[0].section(".debug_addr"):
                module.inlined(offsets)
        elif isinstance(module, JitModule):
            if module.attempts and not _used(module, USED):
                self.missing.append(f"{module.path}, which names generated code")
        elif any(module.symbols(offsets)):
            return
        elif module.path == KERNEL:
            self.missing.append("the kernel's symbols")
        elif isinstance(module, FileModule) and module.raw is None:
            self.missing.append(module.path + f" (build id {module.build_id})" * bool(module.build_id))

    def _add_binaries(self, path: str, modules: list[FileModule]) -> None:
        """Several files can have run from one path. None is put where it could be taken for another."""
        found = {one: one.elf for one in modules if one.elf}
        absent = [module for module in modules if module not in found]
        for module in absent:
            if module.raw is not None:
                self.files[f"{self._saved}/{module.wanted.saved_name}"] = module.raw
            elif module.problem is Stop.BINARY_CHANGED:
                self.files[f"{self._saved}/{module.wanted.saved_name}.changed"] = b""
        is_alone = not absent and len({elf.build_id or elf.path for elf in found.values()}) == 1
        for module, elf in found.items():
            data = self._read.setdefault(elf.path or str(id(elf)), elf.data)
            name, own_id = listed_name(module.path, elf, self._machine), module.wanted.build_id
            if not own_id and all(other.wanted.saved_name != module.wanted.saved_name for other in absent):
                self.files[f"{self._saved}/{module.wanted.saved_name}"] = data
            if elf.build_id and (own_id or not any(other.wanted.listed for other in absent)):
                self._cache(name, elf.build_id, "vdso" if name in VDSO_NAMES else "elf", data)
            debug = self._contents(module.debug_elf.path) if module.debug_elf else None
            if debug is not None and elf.build_id:
                self._cache(name, elf.build_id, "debug", debug)
            if is_alone and path.startswith("/"):
                self.files[_in_root(path)] = data
                if debug is not None and not elf.build_id:  # One of the places where perf looks.
                    self.files[_in_root(f"{DEBUG_ROOT}/{_in_root(path).removeprefix(ROOT)}.debug")] = debug
            self._add_debug_files(module)

    def _add_debug_files(self, module: FileModule) -> None:
        for path in _used(module, USED_FOR_DEBUG):
            # An unstripped copy has the name that it was found by, but the packages of split DWARF have many.
            last_name = posixpath.basename(f"{module.path}.dwp" if path.endswith(".dwp") else path)
            place = self._extras.setdefault((path, last_name), f"{BINARIES}/{len(self._extras)}/{last_name}")
            self.files[place] = self._contents(path)

    def _add_kernel(self, module: Module, kernel_id: str) -> None:
        for path in _used(module, USED):
            data = self._contents(path)
            if bytes(data[: len(ELF_MAGIC)]) == ELF_MAGIC:
                if build_id := module.build_id or Elf(data).build_id:
                    self._cache(module.path, build_id, "elf", data)
                if SAVED in path or path in self._given:
                    self.files[f"{self._saved}/vmlinux"] = data
                continue
            self.files[KALLSYMS] = data
            if kernel_id:
                self._cache(KERNEL, kernel_id, "kallsyms", data)
            # A saved text is trusted to have the modules where they were. Any other may be of another boot.
            if not kernel_id or SAVED in path or path in self._given:
                self.files[f"{self._saved}/kallsyms"] = data

    def _add_runtime(self, youngest: JitModule) -> None:
        runtime: JitModule | None = youngest
        while runtime:  # A forked child still runs what its parent generated.
            for path in _used(runtime, USED):
                ending = next((end for end in (".dump", ".times") if path.endswith(end)), ".map")
                name = f"{'jit' if ending == '.dump' else 'perf'}-{runtime.pid}{ending}"
                self.files[f"{self._saved}/{name}"] = self._contents(path)
                if ending == ".map":
                    self.files[f"{ROOT}/tmp/{name}"] = self._contents(path)
            runtime = runtime.parent

    def _cache(self, path: str, build_id: str, name: str, data: Buffer) -> None:
        link = self.links.setdefault(f"{CACHE}/{link_of(build_id)}", f"../../{entry_of(path, build_id)}")
        self.files[f"{CACHE}/{link.removeprefix('../../')}/{name}"] = data

    def _contents(self, path: str) -> Buffer:
        if path not in self._read:
            resolved = Location(path).resolve()
            # Files in /proc have no size and cannot be mapped.
            self._read[path] = map_file(resolved) or read_file(resolved, 0)
        return self._read[path]


def _unwind_all(passes: Passes) -> list[Module]:
    """Return the modules that are needed though no frame may lie in them."""
    used: dict[Module, None] = {}
    for batch, stacks in passes.unwound():
        used |= {space.jit: None for space in batch.spaces if space.jit.attempts}
        for number in distinct(batch.space[np.isin(stacks.stop, _MAY_GO_ON)]).tolist():
            mapped = (item.module for item in batch.spaces[number].items)
            used |= {module: None for module in mapped if module and module.elf}
    return list(used)


def _in_root(path: str) -> str:
    return f"{ROOT}/{posixpath.normpath(path).lstrip('/')}"


def _used(module: Module, outcome: str) -> list[str]:
    return [attempt.path for attempt in module.attempts if attempt.outcome == outcome]
