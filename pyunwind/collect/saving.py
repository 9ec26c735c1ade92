"""Saving the files that stacks have run through, so that they can be named whatever happens to them."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from pyunwind.binary.file_module import FileModule
from pyunwind.binary.finding import host
from pyunwind.binary.kallsyms import Kallsyms
from pyunwind.binary.kernel import KERNEL, KernelModule
from pyunwind.binary.module import Module
from pyunwind.collect.cache import Cache, listed_name
from pyunwind.collect.mapped import VDSO, HeldFiles
from pyunwind.errors import Error, RecordingWarning

if TYPE_CHECKING:
    from pyunwind.binary.elf.file import Elf
    from pyunwind.binary.finding.wanted import Wanted


class Saver:
    """Copies in the background, as a compiler's libraries take longer than samples can wait."""

    def __init__(self, cache: Cache, held: HeldFiles, *, copies: bool) -> None:
        self._cache, self._held, self._copies = cache, held, copies
        self._copier = ThreadPoolExecutor(1)
        self._failure: BaseException | None = None
        self._files: list[FileModule] = []
        self._ids: dict[tuple[str, bool], set[str]] = {}
        self._kernel_parts: set[bool] = set()

    def add(self, module: Module) -> None:
        """Save a module that a stack has reached."""
        if isinstance(module, KernelModule):
            self._add_kernel(module)
        elif isinstance(module, FileModule) and (elf := module.elf):
            name = listed_name(module.path, elf, os.uname().machine)
            self._ids.setdefault((name, False), set()).add(elf.build_id)
            if not self._copies:
                return
            if not module.wanted.build_id and self._held.path(module.wanted):
                self._files.append(module)
                self.later(partial(self._cache.save, module.wanted.saved_name, elf.data))
            if elf.build_id:
                kind = "vdso" if module.path == VDSO else "elf"
                self.later(partial(self._cache.add, name, elf.build_id, kind, elf.data))
                if module.wanted.build_id:
                    self.later(partial(self._keep_twin, module.wanted, kind, elf))
                if debug := module.debug_elf:
                    self.later(partial(self._cache.add, name, elf.build_id, "debug", debug.data))

    def build_ids(self) -> list[tuple[str, str, bool]]:
        """List the path and build id of each file so far, and whether it is the kernel's.

        The table has no place for two builds at one path. Their mappings tell them apart.
        """
        single = {key: next(iter(ids)) for key, ids in self._ids.items() if len(ids) == 1}
        return [(path, build_id, in_kernel) for (path, in_kernel), build_id in single.items() if build_id]

    def later(self, job: Callable[[], object]) -> None:
        """Write to the cache in the background."""

        def note_failure(done: Future[object]) -> None:
            self._failure = self._failure or done.exception()

        self._copier.submit(job).add_done_callback(note_failure)

    def finish(self) -> None:
        """Wait for the copies. More can be added afterwards."""
        self._copier.submit(int).result()
        for module in self._files:
            if self._held.was_rewritten(module.wanted):
                with suppress(OSError):
                    os.unlink(self._cache.saved_path(module.wanted.saved_name))
        if isinstance(self._failure, OSError | Error):
            text = f"cannot save the recorded programs in {self._cache.folder}: {self._failure}"
            warnings.warn(text, RecordingWarning, stacklevel=2)
        elif self._failure:
            raise self._failure

    def _add_kernel(self, module: Module) -> None:
        is_image = module.path == KERNEL
        build_id = module.build_id or (host.running_kernel_build_id() if is_image else "")
        self._ids.setdefault((module.path, True), set()).add(build_id)
        # The kernel's own symbols move as one, but each boot has other modules at other addresses.
        is_shared = is_image and bool(build_id)
        if self._copies and is_shared not in self._kernel_parts and module.path.startswith(("/", "[")):
            self._kernel_parts.add(is_shared)
            if not (is_shared and self._cache.has(build_id, "kallsyms")):
                self.later(partial(self._copy_kallsyms, build_id if is_shared else ""))

    def _copy_kallsyms(self, build_id: str) -> None:
        with open(host.KALLSYMS, "rb") as file:
            text = file.read()
        if Kallsyms(text).is_hidden:
            return
        if build_id:
            self._cache.add(KERNEL, build_id, "kallsyms", text)
        else:
            self._cache.save("kallsyms", text)

    def _keep_twin(self, wanted: Wanted, kind: str, elf: Elf) -> None:
        """The cache has room for one file per build id, and builds that differ only in names share theirs."""
        if not self._cache.has_names_of(elf, kind):
            self._cache.save(wanted.saved_name, elf.data)
