"""What a file's own bytes say about whether it can be the one that ran."""

from __future__ import annotations

from collections.abc import Collection

from pyunwind.arch import for_machine
from pyunwind.binary.elf.file import SHF_EXECINSTR, SHT_NOBITS, Elf
from pyunwind.binary.elf.symbols import symbol_section
from pyunwind.binary.finding.wanted import Wanted, recorded_form

PAGE_SIZES = (1, 1 << 12, 1 << 14, 1 << 16)
ET_DYN = 3


def other_build(build_id: str, elf: Elf) -> str | None:
    """Say how a file's build id differs from the one wanted."""
    if elf.build_id and recorded_form(build_id) == recorded_form(elf.build_id):
        return None
    return f"has {'build id ' + elf.build_id if elf.build_id else 'no build id'}, not {build_id}"


def lack_of_code(elf: Elf) -> str | None:
    # A separate debug file has the same id, and segments with nothing in them.
    if not elf.section(".text") and any(s.name == ".text" for s in elf.sections):
        return "holds no code"
    if elf.is_cut_short and any(s.offset + s.size > len(elf.data) for s in elf.code_segments):
        return "is cut short"
    return None


def other_machine(machine: str, elf: Elf) -> str | None:
    """Say why a machine cannot have run a file. `machine` is what `uname -m` printed."""
    arch = for_machine(machine, elf.byte_order) or for_machine(machine)
    if arch and not (elf.arch and elf.arch.name in (arch.name, arch.compat)):
        return f"is not for {arch.name}"
    return None


def other_process(machine: str, wanted: Wanted, elf: Elf) -> str | None:
    """Say why the process cannot have run a file."""
    if wanted.inode and elf.word_size == 4 and not wanted.is_low:
        return "is a 32-bit file, and the process was 64-bit"
    return other_machine(machine, elf)


def misfit(wanted: Wanted, elf: Elf) -> str | None:
    """Say why a loader would not have mapped a file as it was recorded."""
    if wanted.inode and wanted.is_low and (elf.word_size, elf.type) == (8, ET_DYN):
        return "is a 64-bit file, and lay where a 32-bit process has its own"
    if not fits(elf, wanted.spans, exactly=bool(wanted.inode)):
        return "has segments that do not fit the recorded mappings"
    return None


def fits(elf: Elf, spans: Collection[tuple[int, int]], *, exactly: bool) -> bool:
    """Tell whether mapping the file could have given these spans.

    A loader maps a segment's pages, or the whole object or file. Spans made by hand need not be exact.
    """
    code = [(s.offset, s.offset + s.size) for s in elf.code_segments]
    if not exactly:
        return any(low < end and start < high for start, end in spans for low, high in code)
    starts, ends = {start for start, _ in spans}, {end for _, end in spans}
    for first in elf.loads[:1] if code else ():
        length = max(s.address + s.memory_size for s in elf.loads) - first.address
        code.append((first.offset, first.offset + length))
    code += [(0, len(elf.data))] if code else []
    return any(
        low & -page in starts and -(-high & -page) in ends for page in PAGE_SIZES for low, high in code
    )


def has_code_of(copy: Elf, elf: Elf) -> bool:
    """Tell whether `copy` has the instructions of `elf`, at the same addresses.

    Segments are not compared, since they can hold the ELF header, which strip changes, and the run path.
    """

    def is_within(one: Elf, other: Elf) -> bool:
        code = (s for s in one.sections if s.flags & SHF_EXECINSTR and s.type != SHT_NOBITS)
        return all(
            bytes(one.data[s.offset : s.offset + s.size]) == bytes(other.read(s.address, s.size))
            for s in code
        )

    if (copy.arch, copy.entry) != (elf.arch, elf.entry) or not copy.section(".text"):
        return False
    return is_within(copy, elf) and is_within(elf, copy) and _dynamic_names(copy) == _dynamic_names(elf)


def _dynamic_names(elf: Elf) -> set[str]:
    """Small libraries of one pattern can differ in nothing else."""
    tables = symbol_section(elf, ".dynsym")
    return {name for table in tables for name in table.names(table.entries["section"].nonzero()[0])}
