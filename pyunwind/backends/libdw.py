"""The ops table of elfutils' libdw, which knows every architecture. It reads only DWARF CFI.

libdw sees one ELF file, in memory, whose .eh_frame grows as entries are staged. There is no search
table, so libdw reads on from where it stopped whenever it is asked for a new address.
"""

from __future__ import annotations

import mmap
from collections.abc import Iterable, Mapping
from ctypes import addressof, c_char, c_uint64, c_void_p
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pyunwind.backends.python import apply
from pyunwind.backends.sandbox.library import LAST_PC, LibraryBackend, Staged
from pyunwind.backends.sandbox.staging import StagedCie, leb128
from pyunwind.binary.elf.image import made_up_headers
from pyunwind.native import libdw_abi as libdw
from pyunwind.rule import CFA, Place, StackEnds, Value
from pyunwind.tables.cfi import CfiEntry
from pyunwind.tables.cfi_program import SAME_VALUE, VAL_OFFSET_SF
from pyunwind.tables.expression import BREGX, PLUS_UCONST, REGX

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.backends.base import Caller, FrameState
    from pyunwind.tables.cfi_program import Conventions
    from pyunwind.tables.entry import Entry

ARENA_SIZE = 1 << 24
"""Room for some 100,000 distinct rows; any more are left to Python. Untouched pages cost nothing."""
STACK_VALUE = 0x9F  # DW_OP_stack_value
LINK_ALIAS = 108
"""A vector register of PowerPC. libdw takes it for the link register whenever that one is unknown."""
THREAD_ID = 1


class LibdwBackend(LibraryBackend):
    name = "libdw"

    def __init__(self, arch: Arch) -> None:
        self._lib = lib = libdw.load()
        # libdw tells the CFA only as a register's value. An ABI with a CFA bias gives sp a rule of its
        # own, so there a scratch register stands in.
        self._sp_column = 0 if arch.cfa_bias else arch.sp
        registers = ({*arch.perf_registers.values()} - {self._sp_column}) | {arch.sp}
        super().__init__(arch, lib.dwarf_cfi_addrframe, registers)
        headers = made_up_headers(
            arch.libdw_machine or arch.elf_machine, arch.word_size, arch.byte_order, [".eh_frame"], ARENA_SIZE
        )
        self._arena = mmap.mmap(-1, len(headers) + ARENA_SIZE, flags=mmap.MAP_PRIVATE)
        self._cleanups.append(self._arena.close)
        self._arena.write(headers)
        self._elf = self._own(self._open_elf(), lib.elf_end)
        self._cfi = self._own(lib.dwarf_getcfi_elf(self._elf), lib.dwarf_cfi_end)
        self._answer = libdw.RuleAnswer()
        self._word = (c_uint64 * 1)()
        self._request: tuple[int, Iterable[int], Iterable[int]] = (0, (), ())
        """The made-up pc, the registers to give the library, and those to ask it for."""
        self._frames: list[dict[int, int]] = []

    def step(self, entry: Entry, address: int, frame: FrameState) -> Caller | None:
        caller = super().step(entry, address, frame)
        if caller and type(entry) is CfiEntry and LINK_ALIAS in dict((row := entry.row(address)).saved):
            try:
                apply(row.rule._replace(saved=()), frame)
            except StackEnds:
                return None
        return caller

    def _open_elf(self) -> Any:
        return self._lib.elf_memory(addressof(c_char.from_buffer(self._arena)), len(self._arena))

    def _column(self, number: int) -> int:
        return self._sp_column if number == self.arch.sp else number

    def _make_cie(self, conventions: Conventions) -> StagedCie:
        """libdw's own defaults lose rbx on x86-64, and scratch registers everywhere."""
        arch = self.arch
        defaults = b"".join(bytes([SAME_VALUE, number]) for number in sorted(self._known, reverse=True))
        bias = -arch.cfa_bias // (conventions.data_alignment or 1)
        defaults += bytes([VAL_OFFSET_SF, self._sp_column]) + leb128(bias, signed=True)
        if arch.mode_bits and arch.pc is not None:
            # It clears the mode bit of the return column, so it is told of one whose value we do not need.
            conventions = conventions._replace(return_column=arch.pc)
        return StagedCie(arch, conventions, defaults)

    def _load_table(self, data: bytes, fde_at: int) -> int | None:
        return self._arena.write(data) if self._arena.tell() + len(data) < ARENA_SIZE else None

    def _read_rule(self, entry: Entry, address: int) -> tuple[Place, Mapping[int, Value | None], int] | None:
        lib, answer = self._lib, self._answer
        staged = self._stage(entry, address)
        if staged is None or lib.dwarf_cfi_addrframe(self._cfi, staged.pc, answer.frame_at):
            return None
        frame = answer.frame.value
        try:
            if lib.dwarf_frame_cfa(frame, answer.ops_at, answer.count_at) or answer.count.value != 1:
                return None
            cfa = libdw.DwarfOp.from_address(answer.ops.value or 0)
            if cfa.atom != BREGX:
                return None
            column = staged.return_column
            values = {number: self._read_value(frame, number) for number in {column, *self._replayed}}
            return Place(cfa.number, cfa.number2), values, column
        except _Unreadable:
            return None
        finally:
            lib.free(frame)

    def _read_value(self, frame: int | None, number: int) -> Place | None:
        answer, column = self._answer, self._column(number)
        if self._lib.dwarf_frame_register(frame, column, answer.room_at, answer.ops_at, answer.count_at):
            raise _Unreadable
        count, ops = answer.count.value, answer.ops.value
        if not ops:
            return Place(number)
        if ops != answer.room_at:  # Only an expression is kept elsewhere.
            raise _Unreadable
        if not count:
            return None
        first, second, _ = room = answer.room
        if first.atom == REGX:
            return Place(first.number)
        offset = second.number if count > 1 and second.atom == PLUS_UCONST else 0
        return Place(CFA, offset, room[count - 1].atom != STACK_VALUE)

    @cached_property
    def _dwfl(self) -> int | None:
        """The session that steps. Replay alone never needs it, and before 0.188 it tells no registers."""
        lib, add = self._lib, self._callbacks.add
        if not hasattr(lib, "dwfl_frame_reg"):
            return None
        # Without a way to find debug information, libdw neither searches nor downloads.
        finders = libdw.DwflCallbacks(
            find_elf=add(self._find_elf, *libdw.FIND_ELF_ARGUMENTS, failure=-1),
            find_debuginfo=self._callbacks.constant(-1),
        )
        accessors = libdw.DwflThreadCallbacks(
            next_thread=self._callbacks.constant(0),
            get_thread=self._callbacks.constant(True),
            memory_read=add(self._read_memory, *libdw.MEMORY_READ_ARGUMENTS, failure=False),
            set_initial_registers=add(self._set_registers, c_void_p, failure=False),
        )
        self._on_frame = add(self._take_frame, c_void_p, failure=libdw.DWARF_CB_ABORT)
        self._cleanups.append([finders, accessors].clear)  # libdw keeps pointers to both.
        dwfl = self._own(lib.dwfl_begin(addressof(finders)), lib.dwfl_end)
        lib.dwfl_report_module(dwfl, b"staged", 0, LAST_PC)
        lib.dwfl_report_end(dwfl, None, None)
        lib.dwfl_attach_state(dwfl, self._elf, THREAD_ID, addressof(accessors), None)
        return dwfl

    def _find_elf(self, *arguments: Any) -> int:
        c_void_p.from_address(arguments[-1]).value = self._open_elf()  # The session owns this handle.
        return -1

    def _library_step(self, staged: Staged, numbers: Iterable[int]) -> dict[int, int] | None:
        self._request = staged.pc, staged.inputs or self._known, {staged.return_column, *numbers}
        self._frames = []
        if self._dwfl:
            self._lib.dwfl_getthread_frames(self._dwfl, THREAD_ID, self._on_frame, None)
        return self._frames[1] if len(self._frames) == 2 else None

    def _set_registers(self, thread: int) -> int:
        set_registers, word, at = self._lib.dwfl_thread_state_registers, self._word, addressof(self._word)
        registers = self._frame.registers
        for number in self._request[1]:
            if number in registers:
                word[0] = registers[number]
                set_registers(thread, number, 1, at)
        self._lib.dwfl_thread_state_register_pc(thread, self._request[0])
        return True

    def _read_memory(self, _dwfl: int, address: int, result_at: int) -> int:
        word = self._read_stack(address)
        c_uint64.from_address(result_at).value = word or 0
        return word is not None

    def _take_frame(self, frame: int) -> int:
        """libdw reports the frame that it was given, then the caller."""
        if not self._frames:
            self._frames.append({})
            return libdw.DWARF_CB_OK
        get, word, at = self._lib.dwfl_frame_reg, self._word, addressof(self._word)
        self._frames.append(
            {number: word[0] for number in self._request[2] if not get(frame, self._column(number), at)}
        )
        return libdw.DWARF_CB_ABORT


class _Unreadable(Exception):
    """A register's rule is an expression, or libdw failed to tell it."""
