"""The kernel and its modules."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property
from itertools import chain
from typing import NamedTuple

from pyunwind.binary.debuginfo.sources import Sources
from pyunwind.binary.elf.file import Elf
from pyunwind.binary.elf.symbols import ET_REL, ElfSymbols, code_offsets, symbol_section
from pyunwind.binary.finding import host
from pyunwind.binary.finding.candidates import SAVED
from pyunwind.binary.finding.contents import other_build, other_machine
from pyunwind.binary.finding.files import map_file, read_file
from pyunwind.binary.finding.locations import Location, explain
from pyunwind.binary.finding.search import USED, Search, first_right
from pyunwind.binary.finding.wanted import recorded_form
from pyunwind.binary.kallsyms import PAGE, Kallsyms, Listed
from pyunwind.binary.module import Attempt, Functions, Kind, Line, Module
from pyunwind.binary.symbol_table import SymbolTable
from pyunwind.columnar.arrays import ADDRESS_MASK, unsigned
from pyunwind.errors import Error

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


class _Text(NamedTuple):
    kallsyms: Kallsyms
    path: str
    is_of_recording: bool
    """Whether it was given or saved for this recording. perf's cache has any earlier day's."""


class KernelSymbols:
    """The kallsyms text that names the recorded kernel and its modules, and the files that were given."""

    def __init__(self, search: Search, named: str, vmlinux: str) -> None:
        self.search = search
        self.named, self._named_vmlinux = named, vmlinux
        self.attempts: list[Attempt] = []
        if vmlinux and not os.path.isfile(vmlinux):
            raise Error(f"vmlinux {vmlinux}: no such file")
        try:  # Before any worker is forked.
            is_pipe = named and not os.path.isfile(named)
            self._piped = _drained(named, os.stat(named).st_ino) if is_pipe else None
        except OSError as error:
            raise Error(f"kallsyms {named}: {explain(error)}") from None

    @cached_property
    def vmlinux(self) -> str:
        """The one that was given, now or when the pack was made."""
        with suppress(OSError):
            saved = (one.resolve() for one in self.search.candidates.saved("vmlinux"))
            return self._named_vmlinux or next(filter(os.path.isfile, saved), "")
        return ""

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

    def _read(self, location: Location) -> _Text | None:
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
            self.search.warn(f"kernel frames have no names: {location} {fault}")
        return None if fault else _Text(kallsyms, path, bool(self.named) or SAVED in location.path)

    @cached_property
    def text(self) -> _Text | None:
        self.attempts.clear()
        return next(filter(None, map(self._read, self._locations())), None)

    @cached_property
    def running(self) -> _Text | None:
        """That of the running kernel, if it is the recorded one."""
        if self.text and self.text.path == host.KALLSYMS:
            return self.text
        return self._read(Location(host.KALLSYMS)) if self.search.evidence.is_running_kernel() else None

    def close(self) -> None:
        vars(self).pop("text", None)
        vars(self).pop("running", None)


class KernelModule(Module):
    """A loaded module."""

    kind = Kind.KERNEL

    def __init__(self, path: str, build_id: str, start: int, source: KernelSymbols) -> None:
        super().__init__(path, build_id)
        self._start = start
        self._source = source

    def symbol_tables(self) -> Iterator[Functions]:
        # A module can be rebuilt and loaded again under one kernel. Only its own file has its build id.
        if not self._source.named and self._file_symbols:
            yield self._file_symbols
        if self._listed:
            yield self._listed

    @property
    def _name(self) -> str:
        """As in kallsyms: "/lib/modules/6.1/a-b.ko.xz" and "[a_b]" are both a_b."""
        return os.path.basename(self.path).partition(".ko")[0].strip("[]").replace("-", "_")

    @cached_property
    def _listed(self) -> Listed | None:
        text = self._source.text
        if text and not text.is_of_recording and (text.path == host.KALLSYMS or self._is_newer_than(text)):
            loaded = host.loaded_module_build_id(self._name)
            is_rebuilt = self.build_id and loaded and recorded_form(loaded) != recorded_form(self.build_id)
            text = None if is_rebuilt else self._source.running
        self.attempts += [one for one in self._source.attempts if one not in self.attempts]
        if not text or (first := text.kallsyms.start_of(self._name)) is None:
            return None
        # Each boot loads a module somewhere else. Its first function lies at the start of its mapping.
        shift = self._start - first
        return Listed(text.kallsyms, 0 if shift % PAGE else shift, self._name)

    def _is_newer_than(self, text: _Text) -> bool:
        """perf caches a kernel's text once, with the modules of that day."""
        with suppress(OSError, ValueError):
            if self._source.search.evidence.is_here() and os.path.getmtime(self.path) > os.path.getmtime(
                text.path
            ):
                return True
        return text.kallsyms.start_of(self._name) is None

    def _check(self, elf: Elf) -> str | None:
        return other_build(self.build_id, elf) or (None if elf.section(".symtab") else "has no symbols")

    @cached_property
    def _file(self) -> Elf | None:
        """Its .ko or vmlinux, which perf caches in place of kallsyms if it can."""
        candidates = self._source.search.candidates
        locations = candidates.debug_files(self.build_id)
        if self.build_id and self.path.startswith("/"):
            locations = chain(locations, candidates.at_path(self.path))
        return first_right(locations, self._check, self.attempts)

    @cached_property
    def _bias(self) -> int:
        """What to add to an address in its file."""
        return self._start if self._file and self._file.type == ET_REL else 0

    @cached_property
    def _file_symbols(self) -> SymbolTable | None:
        tables = symbol_section(self._file, ".symtab")
        return ElfSymbols(self._file, tables, self._bias).table if self._file and tables else None


class Kernel(KernelModule):
    """The kernel itself. As in perf, only a given kallsyms is tried, or else only a given vmlinux."""

    def symbol_tables(self) -> Iterator[Functions]:
        yield from filter(None, [self._listed if self._goes_by_list else self._file_symbols])

    @property
    def _goes_by_list(self) -> bool:
        return bool(self._source.named or (not self._source.vmlinux and self._listed))

    @cached_property
    def init_text(self) -> range:
        """The code that it started with, which lies apart from the rest. Empty if that is not known."""
        if self._goes_by_list:
            return self._listed.between("_sinittext", "_einittext") if self._listed else range(0)
        section = self._file.section(".init.text") if self._file else None
        start = (section.address + self._bias) & ADDRESS_MASK if section else 0
        return range(start, min(start + (section.size if section else 0), ADDRESS_MASK))

    @cached_property
    def _listed(self) -> Listed | None:
        text, anchor = self._source.text, self._source.search.evidence.kernel_anchor
        self.attempts += [one for one in self._source.attempts if one not in self.attempts]
        if not text:
            return None
        listed = text.kallsyms.address_of(anchor[0]) if anchor else None
        shift = anchor[1] - listed if anchor and listed else 0  # KASLR moves the kernel at each boot.
        # The kernel's mapping can span modules too, which a text from another time has elsewhere.
        return Listed(text.kallsyms, shift, None if text.is_of_recording and not shift else "")

    def _check(self, elf: Elf) -> str | None:
        if self.build_id:
            return super()._check(elf)
        machine = self._source.search.evidence.origin.machine
        return other_machine(machine, elf) or (None if elf.section(".symtab") else "has no symbols")

    @cached_property
    def _file(self) -> Elf | None:
        source = self._source
        locations = (
            [Location(source.vmlinux)]
            if source.vmlinux
            else source.search.candidates.debug_files(self.build_id)
        )
        elf = first_right(locations, self._check, self.attempts)
        if source.vmlinux and not elf:
            source.search.warn(f"kernel frames have no names: {source.vmlinux} {self.attempts[-1].outcome}")
        return elf

    @cached_property
    def _bias(self) -> int:
        anchor = self._source.search.evidence.kernel_anchor
        for table in symbol_section(self._file, ".symtab") if anchor else ():
            if anchor and (row := table.first_named(anchor[0])) is not None:
                return anchor[1] - int(table.entries["value"][row])
        return 0

    @cached_property
    def _sources(self) -> Sources | None:
        """A kernel's DWARF takes seconds to read, so only that of a vmlinux that was given is."""
        elf = self._file if self._source.vmlinux and not self._source.named else None
        return Sources(elf, self.path, lambda: (elf, None)) if elf and elf.section(".debug_info") else None

    def _in_file(self, addresses: Sequence[int]) -> list[int]:
        assert self._file
        offsets, _ = code_offsets(
            self._file, unsigned([(one - self._bias) & ADDRESS_MASK for one in addresses])
        )
        return offsets.tolist()  # type: ignore[no-any-return]

    @property
    def debug_size(self) -> int:
        return self._sources.size if self._sources else 0

    def inlined(self, offsets: Sequence[int]) -> list[tuple[str, ...]]:
        return self._sources.inlined(self._in_file(offsets)) if self._sources else super().inlined(offsets)

    def lines(self, offsets: Sequence[int]) -> list[tuple[Line, ...]]:
        return self._sources.lines(self._in_file(offsets)) if self._sources else super().lines(offsets)
