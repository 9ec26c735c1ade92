"""The kernel and its modules."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Sequence
from functools import cached_property

from pyunwind.binary import host
from pyunwind.binary.files import map_file, read_file
from pyunwind.binary.kallsyms import PAGE, Kallsyms
from pyunwind.binary.module import Attempt, Kind, Module, Symbol
from pyunwind.binary.places import Place, explain
from pyunwind.binary.search import USED, Search
from pyunwind.errors import RecordingWarning

KERNEL = "[kernel.kallsyms]"


class KernelSymbols:
    """The one kallsyms text that names the recorded kernel and all its modules."""

    def __init__(self, search: Search, named: str | None) -> None:
        self._search = search
        self._named = named
        self.attempts: list[Attempt] = []

    def _places(self) -> Iterator[Place]:
        if self._named:
            yield Place(self._named)
            return
        evidence, places = self._search.evidence, self._search.places
        is_running = evidence.is_running_kernel()
        # A copy is much quicker to read than /proc/kallsyms, which the kernel formats line by line.
        build_id = evidence.kernel_build_id or (host.running_kernel_build_id() if is_running else "")
        yield from places.cached(build_id, "kallsyms")
        if places.symfs:
            yield places.recorded(host.KALLSYMS)
        if is_running:
            yield Place(host.KALLSYMS)
        else:
            self.attempts.append(Attempt(host.KALLSYMS, "is not known to be the recorded kernel's"))

    def _read(self, place: Place) -> Kallsyms | None:
        try:
            path = place.resolve()
            # Files in /proc have no size and cannot be mapped.
            kallsyms = Kallsyms(map_file(path) or read_file(path, 0))
            fault = "has no addresses (see kernel.kptr_restrict)" if kallsyms.is_hidden else None
        except OSError as error:
            fault = explain(error)
        self.attempts.append(Attempt(str(place), fault or USED))
        if fault and self._named:
            warnings.warn(f"kernel frames have no names: {place} {fault}", RecordingWarning, stacklevel=2)
        return None if fault else kallsyms

    @cached_property
    def kallsyms(self) -> Kallsyms | None:
        self.attempts.clear()
        return next(filter(None, map(self._read, self._places())), None)

    @cached_property
    def shift(self) -> int:
        """How far KASLR had moved the recorded kernel from where the text has it."""
        anchor = self._search.evidence.kernel_anchor
        listed = self.kallsyms.address_of(anchor[0]) if self.kallsyms and anchor else None
        return anchor[1] - listed if anchor and listed else 0

    def close(self) -> None:
        vars(self).pop("kallsyms", None)


class KernelModule(Module):
    """The kernel itself, a loaded module, or code that it generated."""

    kind = Kind.KERNEL

    def __init__(self, path: str, build_id: str, start: int, source: KernelSymbols) -> None:
        super().__init__(path, build_id)
        self.attempts = source.attempts
        self._start = start
        self._source = source

    def symbols(self, offsets: Sequence[int]) -> list[Symbol | None]:
        kallsyms = self._source.kallsyms if len(offsets) else None
        if not kallsyms:
            return super().symbols(offsets)
        if self.path == KERNEL:
            return kallsyms.symbols(offsets, self._source.shift, None)
        return kallsyms.symbols(offsets, self._shift, self._name)

    @property
    def _name(self) -> str:
        """As in kallsyms: "/lib/modules/6.1/a-b.ko.xz" and "[a_b]" are both a_b."""
        return os.path.basename(self.path).partition(".ko")[0].strip("[]").replace("-", "_")

    @cached_property
    def _shift(self) -> int:
        """Each boot loads a module somewhere else. Its first function lies at the start of its mapping."""
        kallsyms = self._source.kallsyms
        first = kallsyms.start_of(self._name) if kallsyms else None
        return self._start - first if first and (self._start - first) % PAGE == 0 else 0
