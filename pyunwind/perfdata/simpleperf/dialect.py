"""Code as simpleperf describes it: Java's, and native code whose files stayed on the device."""

from __future__ import annotations

import struct
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.binary.kallsyms import PAGE, Kallsyms, Listed
from pyunwind.binary.kernel import KERNEL
from pyunwind.binary.mappings import Mapping
from pyunwind.binary.module import Functions, Kind, Module
from pyunwind.columnar.arrays import ADDRESS_MASK
from pyunwind.columnar.strings import c_string
from pyunwind.perfdata.constants import Misc, Record
from pyunwind.perfdata.mmaps import NAME, PROT
from pyunwind.perfdata.simpleperf.file_table import FileType, ListedFile
from pyunwind.rule import Stop

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Ints
    from pyunwind.perfdata.header import Header
    from pyunwind.perfdata.layout import Words
    from pyunwind.perfdata.records import Records

_PROT_JIT_SYMFILE_MAP = 0x4000
"""From thread_tree.h: the mapping is a method that ART compiled, and its "file" was made for its symbols."""
_BYTECODE_FILES = (".dex", ".vdex", ".jar")


class JavaCode(Module):
    """Compiled methods, or bytecode: ART's unwind tables make each interpreted method a frame."""

    kind = Kind.JIT

    def __init__(self, path: str, listed: ListedFile | None, *, is_compiled: bool) -> None:
        super().__init__(_jit_cache_name(path) if is_compiled else path)
        self._listed, self.is_compiled = listed, is_compiled

    @property
    def problem(self) -> Stop:
        return Stop.NO_UNWIND_INFO

    @cached_property
    def _tables(self) -> list[Functions]:
        return [self._listed.table(0)] if self._listed else []

    def symbol_tables(self) -> list[Functions]:
        return self._tables


class Dialect:
    """`listed` are the files that the recording has symbols for, by their path."""

    def __init__(self, header: Header, listed: dict[str, ListedFile], kallsyms: bytes) -> None:
        self._header, self.listed, self._kallsyms = header, listed, kallsyms
        self._java: dict[str, Module] = {}
        self.shifts: dict[Module, int] = {}
        """For each of them that is mapped, what turns its own addresses into the module's offsets."""

    def managed_code(self, words: Words, records: Records) -> tuple[Records, Ints, list[int], list[Mapping]]:
        """Return the batch with Java code's mappings blanked out, and the row, pid and change of each."""
        rows, pids, changes = [], [], []
        fixed = struct.Struct(self._header.order + "4xH2xi4xQQQ")
        mmaps = np.flatnonzero((records.kind == Record.MMAP) | (records.kind == Record.MMAP2))
        own = records.take(mmaps)
        are_compiled = (own.kind == Record.MMAP2) & (words(own.at + PROT, "u4") & _PROT_JIT_SYMFILE_MAP != 0)
        columns = (mmaps, own.at, own.size, own.kind, are_compiled)
        for row, at, size, kind, is_compiled in zip(*(column.tolist() for column in columns), strict=True):
            path = c_string(words.data[at + NAME[kind] : at + size])
            listed = self.listed.get(path)
            is_bytecode = listed.type == FileType.DEX if listed else path.endswith(_BYTECODE_FILES)
            if not path or not (is_compiled or is_bytecode):
                continue
            misc, pid, start, length, offset = fixed.unpack_from(words.data, at)
            end = min(start + length, ADDRESS_MASK)
            if start < end and misc & Misc.CPUMODE == Misc.USER:
                if path not in self._java:
                    self._java[path] = JavaCode(path, listed, is_compiled=is_compiled)
                rows.append(row)
                pids.append(pid)
                # The symbols of compiled methods have runtime addresses.
                changes.append(Mapping(start, end, start if is_compiled else offset, self._java[path]))
        kinds = records.kind.copy()
        kinds[rows] = 0
        return records._replace(kind=kinds), np.array(rows, np.int64), pids, changes

    def lend_symbols(self, changes: list[Mapping]) -> None:
        """Give each mapped file the functions that the recording lists for it."""
        for mapping in changes:
            module = mapping.module
            if not module:
                continue
            listed = self.listed.get(module.path)
            if module.kind == Kind.KERNEL:
                module.recorded_tables = self._kernel_tables
                if listed and module.path != KERNEL:
                    shift = self.shifts[module] = _kernel_shift(listed, mapping)
                    module.recorded_tables = [listed.table(shift), *self._kernel_tables]
            elif listed and listed.type == FileType.ELF:
                shift = _file_shift(listed, mapping)
                # Old recordings do not say which mapping is code: the first, unless another fits better.
                if module not in self.shifts or (self.shifts[module] and not shift):
                    self.shifts[module], module.recorded_tables = shift, [listed.table(shift)]

    @cached_property
    def _kernel_tables(self) -> list[Functions]:
        """These have runtime addresses, and also name the modules whose files simpleperf did not find."""
        tables: list[Functions] = [self.listed[KERNEL].table(0)] if KERNEL in self.listed else []
        kallsyms = Kallsyms(self._kallsyms) if self._kallsyms else None
        return [*tables, Listed(kallsyms, 0, None)] if kallsyms and not kallsyms.is_hidden else tables


def _jit_cache_name(path: str) -> str:
    """simpleperf's name for the place of a compiled method. The path is that of a temporary file."""
    return "[JIT zygote cache]" if "jit_zygote_cache" in path else "[JIT app cache]"


def _file_shift(listed: ListedFile, mapping: Mapping) -> int:
    """Return what turns the addresses that a file gives to its code into offsets in it."""
    if listed.min_offset is None:
        return mapping.offset - listed.min_vaddr // PAGE * PAGE
    return listed.min_offset - listed.min_vaddr


def _kernel_shift(listed: ListedFile, mapping: Mapping) -> int:
    """Return what turns the addresses in a kernel module's file into runtime addresses."""
    return 0 if listed.min_offset is None else mapping.start + listed.min_offset - listed.min_vaddr
