"""The kernel and its modules."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator
from functools import cache, cached_property
from itertools import chain

from pyunwind.binary.elf.file import Elf
from pyunwind.binary.elf.symbols import ET_REL, ElfSymbols, symbol_section
from pyunwind.binary.finding import host
from pyunwind.binary.finding.candidates import SAVED
from pyunwind.binary.finding.contents import other_build
from pyunwind.binary.finding.files import map_file, read_file
from pyunwind.binary.finding.locations import Location, explain
from pyunwind.binary.finding.search import USED, Search, first_right
from pyunwind.binary.finding.wanted import recorded_form
from pyunwind.binary.kallsyms import PAGE, Kallsyms, Listed
from pyunwind.binary.module import Attempt, Functions, Kind, Module
from pyunwind.binary.symbol_table import SymbolTable
from pyunwind.errors import Error, RecordingWarning

KERNEL = "[kernel.kallsyms]"
MAX_KALLSYMS_BYTES = 256 << 20
"""A distribution's kernel with all its modules has about 20 MB."""


@cache
def _drained(path: str, inode: int) -> bytes:
    """Read a pipe. It can be read only once, and one command may open several recordings."""
    with open(path, "rb") as pipe:
        text = pipe.read(MAX_KALLSYMS_BYTES + 1)
    if len(text) > MAX_KALLSYMS_BYTES:
        raise Error(f"kallsyms {path}: larger than the limit of {MAX_KALLSYMS_BYTES >> 20} MiB")
    return text


class KernelSymbols:
    """The one kallsyms text that names the recorded kernel and all its modules."""

    def __init__(self, search: Search, named: str, vmlinux: str) -> None:
        self.search = search
        self.named, self.vmlinux = named, vmlinux
        self.attempts: list[Attempt] = []
        try:  # Before any worker is forked.
            is_pipe = named and not os.path.isfile(named)
            self._piped = _drained(named, os.stat(named).st_ino) if named and is_pipe else None
        except OSError as error:
            raise Error(f"kallsyms {named}: {explain(error)}") from None

    def _locations(self) -> Iterator[Location]:
        if self.named:
            yield Location(self.named)
            return
        evidence, candidates = self.search.evidence, self.search.candidates
        yield from candidates.saved("kallsyms")
        is_running = evidence.is_running_kernel()
        # A copy is much quicker to read than /proc/kallsyms, which the kernel formats line by line.
        build_id = evidence.kernel_build_id or (host.running_kernel_build_id() if is_running else "")
        yield from candidates.cached(build_id, "kallsyms")
        if is_running:
            yield Location(host.KALLSYMS)
        else:
            self.attempts.append(Attempt(host.KALLSYMS, "is not known to be the recorded kernel's"))

    def _read(self, location: Location) -> Kallsyms | None:
        try:
            path = location.resolve()
            # Files in /proc have no size and cannot be mapped.
            text = (map_file(path) or read_file(path, 0)) if self._piped is None else self._piped
            kallsyms = Kallsyms(text)
            fault = "has no addresses (see kernel.kptr_restrict)" if kallsyms.is_hidden else None
            fault = fault if len(kallsyms.lines) else 'has no line of the form "ADDRESS TYPE name"'
            fault = fault if text else "is empty (scp cannot copy /proc/kallsyms; use cat)"
        except OSError as error:
            fault = explain(error)
        self.attempts.append(Attempt(str(location), fault or USED))
        if fault and self.named:
            warnings.warn(f"kernel frames have no names: {location} {fault}", RecordingWarning, stacklevel=2)
        return None if fault else kallsyms

    @cached_property
    def kallsyms(self) -> Kallsyms | None:
        self.attempts.clear()
        return next(filter(None, map(self._read, self._locations())), None)

    @property
    def is_of_recording(self) -> bool:
        """Whether the text was given or saved for this recording. perf's cache has any earlier day's."""
        return bool(self.named) or any(SAVED in one.path for one in self.attempts if one.outcome == USED)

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
        source = self._source
        # A module can be rebuilt and loaded again under one kernel. Only its own file has its build id.
        if self.path != KERNEL and not source.named and self._file_symbols:
            yield self._file_symbols
        if self._listed:
            yield self._listed
        if self.path == KERNEL and not (source.named or source.kallsyms) and self._file_symbols:
            yield self._file_symbols

    @cached_property
    def _listed(self) -> Listed | None:
        source = self._source
        kallsyms, shift = source.kallsyms, source.shift
        self.attempts += [one for one in source.attempts if one not in self.attempts]
        if not kallsyms:
            return None
        if self.path == KERNEL:
            # The kernel's mapping can span modules too, which a text from another time has elsewhere.
            return Listed(kallsyms, shift, None if source.is_of_recording and not shift else "")
        return None if self._is_rebuilt() else Listed(kallsyms, self._shift, self._name)

    def _is_rebuilt(self) -> bool:
        """Tell whether the running kernel now has another build of the module, which its text would list."""
        source = self._source
        if not self.build_id or source.is_of_recording or source.attempts[-1].path != host.KALLSYMS:
            return False
        loaded = host.loaded_module_build_id(self._name)
        return bool(loaded) and recorded_form(loaded) != recorded_form(self.build_id)

    @cached_property
    def _file_symbols(self) -> SymbolTable | None:
        """The symbols of vmlinux or of a .ko file, which perf caches in place of kallsyms if it can."""
        search = self._source.search
        locations = search.candidates.debug_files(self.build_id)
        if self.build_id and self.path.startswith("/"):
            locations = chain(locations, search.candidates.at_path(self.path))

        def check(elf: Elf) -> str | None:
            return other_build(self.build_id, elf) or (None if elf.section(".symtab") else "has no symbols")

        elf = first_right(locations, check, self.attempts)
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
