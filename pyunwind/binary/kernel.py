"""The kernel and its modules."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator
from functools import cached_property
from itertools import chain

from pyunwind.binary.elf.file import Elf
from pyunwind.binary.elf.symbols import ET_REL, ElfSymbols, symbol_section
from pyunwind.binary.finding import host
from pyunwind.binary.finding.candidates import Place, explain
from pyunwind.binary.finding.files import map_file, read_file
from pyunwind.binary.finding.search import USED, Search, first_right, other_build
from pyunwind.binary.kallsyms import PAGE, Kallsyms, Listed
from pyunwind.binary.module import Attempt, Functions, Kind, Module
from pyunwind.binary.symbol_table import SymbolTable
from pyunwind.errors import RecordingWarning

KERNEL = "[kernel.kallsyms]"


class KernelSymbols:
    """The one kallsyms text that names the recorded kernel and all its modules."""

    def __init__(self, search: Search, named: str | None) -> None:
        self.search = search
        self.named = named
        self.attempts: list[Attempt] = []

    def _places(self) -> Iterator[Place]:
        if self.named:
            yield Place(self.named)
            return
        evidence, places = self.search.evidence, self.search.places
        is_running = evidence.is_running_kernel()
        # A copy is much quicker to read than /proc/kallsyms, which the kernel formats line by line.
        build_id = evidence.kernel_build_id or (host.running_kernel_build_id() if is_running else "")
        yield from places.cached(build_id, "kallsyms")
        if is_running:
            yield Place(host.KALLSYMS)
        else:
            self.attempts.append(Attempt(host.KALLSYMS, "is not known to be the recorded kernel's"))

    def _read(self, place: Place) -> Kallsyms | None:
        try:
            path = place.resolve()
            # Files in /proc have no size and cannot be mapped.
            kallsyms = Kallsyms(text := map_file(path) or read_file(path, 0))
            fault = "has no addresses (see kernel.kptr_restrict)" if kallsyms.is_hidden else None
            fault = fault if text else "is empty (scp cannot copy /proc/kallsyms; use cat)"
        except OSError as error:
            fault = explain(error)
        self.attempts.append(Attempt(str(place), fault or USED))
        if fault and self.named:
            warnings.warn(f"kernel frames have no names: {place} {fault}", RecordingWarning, stacklevel=2)
        return None if fault else kallsyms

    @cached_property
    def kallsyms(self) -> Kallsyms | None:
        self.attempts.clear()
        return next(filter(None, map(self._read, self._places())), None)

    @cached_property
    def shift(self) -> int:
        """How far KASLR had moved the recorded kernel from where the text has it."""
        anchor = self.search.evidence.kernel_anchor
        listed = self.kallsyms.address_of(anchor[0]) if self.kallsyms and anchor else None
        return anchor[1] - listed if anchor and listed else 0

    def close(self) -> None:
        vars(self).pop("kallsyms", None)


class KernelModule(Module):
    """The kernel itself, a loaded module, or code that it generated."""

    kind = Kind.KERNEL

    def __init__(self, path: str, build_id: str, start: int, source: KernelSymbols) -> None:
        super().__init__(path, build_id)
        self._start = start
        self._source = source

    def symbol_tables(self) -> Iterator[Functions]:
        if self._listed:
            yield self._listed
        is_settled = self._source.named or (self.path == KERNEL and self._source.kallsyms)
        if not is_settled and self._file_symbols:
            yield self._file_symbols

    @cached_property
    def _listed(self) -> Listed | None:
        kallsyms, shift = self._source.kallsyms, self._source.shift
        self.attempts = self.attempts or self._source.attempts.copy()
        if not kallsyms:
            return None
        if self.path == KERNEL:
            # The kernel's mapping can span modules too, which a text from another boot has elsewhere.
            return Listed(kallsyms, shift, "" if shift else None)
        return Listed(kallsyms, self._shift, self._name)

    @cached_property
    def _file_symbols(self) -> SymbolTable | None:
        """The symbols of vmlinux or of a .ko file, which perf caches in place of kallsyms if it can."""
        search = self._source.search
        places = search.places.debug_files(self.build_id)
        if self.build_id and self.path.startswith("/"):
            places = chain(places, [search.places.recorded(self.path)])

        def check(elf: Elf) -> str | None:
            return other_build(self.build_id, elf) or (None if elf.section(".symtab") else "has no symbols")

        elf = first_right(places, check, self.attempts)
        tables = symbol_section(elf, ".symtab")
        if not elf or not tables:
            return None
        bias = self._start if elf.type == ET_REL else 0
        anchor = search.evidence.kernel_anchor
        if self.path == KERNEL and anchor and (row := tables[0].first_named(anchor[0])) is not None:
            bias = anchor[1] - int(tables[0].entries["value"][row])
        return ElfSymbols(elf, tables, bias).table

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
