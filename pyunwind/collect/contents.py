"""Working out which files a pack needs, and where in it each one goes."""

from __future__ import annotations

import os
import posixpath
from collections import defaultdict
from typing import TYPE_CHECKING

from pyunwind.binary.elf.file import Elf
from pyunwind.binary.file_module import FileModule
from pyunwind.binary.finding.candidates import PACKED, SAVED
from pyunwind.binary.finding.files import map_file, read_file
from pyunwind.binary.finding.locations import Location
from pyunwind.binary.finding.search import USED, USED_FOR_DEBUG
from pyunwind.binary.finding.wanted import VDSO_NAMES
from pyunwind.binary.jit.process import JitModule
from pyunwind.binary.kernel import KERNEL
from pyunwind.binary.module import Kind, Module
from pyunwind.collect.cache import entry_of, link_of, listed_name
from pyunwind.columnar.arrays import groups
from pyunwind.perfdata.packs import BINARIES, KALLSYMS, ROOT
from pyunwind.perfdata.stored import Legend

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Buffer
    from pyunwind.engine.passes import Passes

CACHE = f"{ROOT}/.debug"
ELF_MAGIC = b"\x7fELF"


class Contents:
    """Unwinds and names every sample, and lists the files that were used for it."""

    def __init__(self, passes: Passes) -> None:
        self.files: dict[str, Buffer] = {}
        """By name in the pack. One that has several names is the same object under each."""
        self.links: dict[str, str] = {}
        self.missing: list[str] = []
        self._machine = passes.header.machine
        self._saved = f"{CACHE}/{SAVED}/{getattr(Legend.of(passes.header), 'saved', '') or PACKED}"
        self._read: dict[str, Buffer] = {}
        self._extras: dict[tuple[str, str], str] = {}

        runtimes: dict[JitModule, None] = {}
        for batch, _ in passes.unwound():
            runtimes |= {s.jit: None for s in batch.spaces if isinstance(s.jit, JitModule) and s.jit.attempts}
        sites = passes.names.sites
        for number, rows in groups(sites.module):
            module, offsets = sites.modules[number], sites.offset[rows].tolist()
            symbols = module.symbols(offsets)
            if module.debug_size:
                module.inlined(offsets)  # This finds the split DWARF that is needed.
            if isinstance(module, JitModule):
                runtimes[module] = None
                if module.attempts and not any(attempt.outcome == USED for attempt in module.attempts):
                    self.missing.append(f"{module.path}, which names generated code")
            elif module.path == KERNEL and not any(symbols):
                self.missing.append("the kernel's symbols")
            elif isinstance(module, FileModule) and not module.elf and not any(symbols):
                self.missing.append(module.path + f" (build id {module.build_id})" * bool(module.build_id))

        by_path = defaultdict(list)
        for module in dict.fromkeys([*sites.modules, *passes.data.files.modules]):
            if isinstance(module, FileModule):
                by_path[module.wanted.present_path].append(module)
            elif module.kind is Kind.KERNEL:
                self._add_kernel(module)
            elif isinstance(module, JitModule):
                runtimes[module] = None
        for path, modules in by_path.items():
            self._add_binaries(path, [module for module in modules if module.attempts])
        for runtime in runtimes:
            self._add_runtime(runtime)
        self.missing = sorted(set(self.missing))

    def _add_binaries(self, path: str, modules: list[FileModule]) -> None:
        """Several files can have run from one path. None is put where it could be taken for another."""
        absent = [module for module in modules if not module.elf]
        places = set()
        for module in modules:
            if not (elf := module.elf):
                continue
            data = self._read.setdefault(elf.path or str(id(elf)), elf.data)
            name, own_id = listed_name(module.path, elf, self._machine), module.wanted.build_id
            places.add(elf.build_id or elf.path)
            if not own_id and all(other.wanted.saved_name != module.wanted.saved_name for other in absent):
                self.files[f"{self._saved}/{module.wanted.saved_name}"] = data
            if elf.build_id and (own_id or not any(other.wanted.listed for other in absent)):
                self._cache(name, elf.build_id, "vdso" if name in VDSO_NAMES else "elf", data)
            self._add_debug_files(module, elf, name)
        if len(places) == 1 and not absent and path.startswith("/"):
            self.files[f"{ROOT}/{posixpath.normpath(path).lstrip('/')}"] = data

    def _add_debug_files(self, module: FileModule, elf: Elf, name: str) -> None:
        for path in _used(module, USED_FOR_DEBUG):
            # An unstripped copy has the name that it was found by, but the packages of split DWARF have many.
            last_name = posixpath.basename(f"{module.path}.dwp" if path.endswith(".dwp") else path)
            place = self._extras.setdefault((path, last_name), f"{BINARIES}/{len(self._extras)}/{last_name}")
            self.files[place] = self._contents(path)
        if elf.build_id and (debug := module.debug_elf) and debug.path:
            self._cache(name, elf.build_id, "debug", self._contents(debug.path))

    def _add_kernel(self, module: Module) -> None:
        for path in _used(module, USED):
            data = self._contents(path)
            is_elf = bytes(data[: len(ELF_MAGIC)]) == ELF_MAGIC
            if not is_elf:
                self.files[KALLSYMS] = self.files[f"{self._saved}/kallsyms"] = data
            if module.build_id and (is_elf or module.path == KERNEL):
                self._cache(module.path, module.build_id, "elf" if is_elf else "kallsyms", data)

    def _add_runtime(self, youngest: JitModule) -> None:
        runtime: JitModule | None = youngest
        while runtime:  # A forked child still runs what its parent generated.
            for path in _used(runtime, USED):
                name = f"jit-{runtime.pid}.dump" if path.endswith(".dump") else f"perf-{runtime.pid}.map"
                self.files[f"{self._saved}/{name}"] = self.files[f"{ROOT}/tmp/{name}"] = self._contents(path)
                if SAVED in path and os.path.isfile(times := path.removesuffix(".map") + ".times"):
                    self.files[f"{self._saved}/perf-{runtime.pid}.times"] = self._contents(times)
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


def _used(module: Module, outcome: str) -> list[str]:
    return [attempt.path for attempt in module.attempts if attempt.outcome == outcome]
