"""The ops table of libunwind.

It reads everything through our accessors, which show it the stack and a table of just one entry. Only its
public interface is used, so rules come from a step of a tagged frame.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable, Mapping
from ctypes import addressof
from typing import TYPE_CHECKING, NamedTuple

from pyunwind.backends.sandbox.library import FIRST_PC, LibraryBackend, Staged
from pyunwind.backends.sandbox.tagged import TaggedFrame
from pyunwind.columnar.byte_order import STRUCT_ORDER
from pyunwind.native import libunwind_abi as libunwind
from pyunwind.native.libunwind_abi import ARM_EXIDX, REMOTE_TABLE, STOP_UNWIND
from pyunwind.rule import CFA, Method, Place, Rule, Value
from pyunwind.tables.cfi_program import VAL_OFFSET, VAL_OFFSET_SF

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.backends.base import Caller, FrameState
    from pyunwind.tables.entry import Entry

TABLE_ADDRESS = FIRST_PC - (1 << 16)
INDEX_SIZE = 8
"""One entry of .eh_frame_hdr's table, or of .ARM.exidx: two 32-bit numbers."""
LONG_COMPACT_MODEL = 0x81
"""EHABI, "The Arm-defined compact model": the top bit, and personality routine 1."""
MAX_EXIDX_INSTRUCTIONS = 21
"""libunwind copies them, with the closing one, to a small buffer without looking at its size."""


class StagedTable(NamedTuple):
    format: int
    words: memoryview
    """In the host's byte order whatever the target's, for libunwind picks bytes out of them that way."""


class LibunwindBackend(LibraryBackend):
    name = "libunwind"
    # It passes over an unknown opcode, and then runs the operands as instructions.
    _lacking = LibraryBackend._lacking | {VAL_OFFSET, VAL_OFFSET_SF}

    def __init__(self, arch: Arch) -> None:
        self._lib = lib = libunwind.load(arch)
        assert arch.libunwind
        self._target = arch.libunwind
        super().__init__(arch, lib.step, self._target.registers)
        self._dwarf_numbers = {theirs: ours for ours, theirs in self._target.registers.items()}
        self._cursor = libunwind.CursorBytes()
        self._word = lib.word()
        self._index = lib.DynInfo(end_ip=arch.word_mask, segbase=TABLE_ADDRESS, table_data=TABLE_ADDRESS)
        self._pc, self._table = 0, StagedTable(REMOTE_TABLE, memoryview(b""))
        self._skips_search = self._stepping = self._failed = False

        add = self._callbacks.add
        accessors = libunwind.AccessorTable(
            *[self._callbacks.constant(libunwind.NO_INFO)] * len(libunwind.REQUIRED_ACCESSORS)
        )
        accessors.find_proc_info = add(
            self._find_proc_info, *lib.find_proc_info_arguments, failure=STOP_UNWIND
        )
        accessors.access_mem = add(self._access_mem, *lib.access_mem_arguments, failure=STOP_UNWIND)
        accessors.access_reg = add(self._access_reg, *lib.access_reg_arguments, failure=STOP_UNWIND)
        self._space = self._own(lib.new_address_space(accessors, arch.byte_order), lib.destroy_addr_space)
        # The cache keeps its default size: a larger one is not freed with its address space.
        lib.set_caching_policy(self._space, libunwind.CACHE_GLOBAL)

    def step(self, entry: Entry, address: int, frame: FrameState) -> Caller | None:
        if entry.method is Method.EXIDX and _has_slot_at_zero(entry.rule(address), frame):
            return None
        return super().step(entry, address, frame)

    def _accepts(self, entry: Entry) -> bool:
        if entry.method is not Method.EXIDX:
            return super()._accepts(entry)
        saved = entry.rule(entry.start).saved
        return self._lib.has_exidx and all(type(value) is Place and value.base == CFA for _, value in saved)

    def _load_table(self, data: bytes, fde_at: int) -> StagedTable:
        index = struct.pack(STRUCT_ORDER[self.arch.byte_order] + "ii", 0, INDEX_SIZE + fde_at)
        return StagedTable(REMOTE_TABLE, self._as_words(index + data))

    def _stage(self, entry: Entry, address: int, pc_bits: int = 0) -> Staged | None:
        if entry.method is not Method.EXIDX:
            return super()._stage(entry, address, pc_bits)
        from pyunwind.tables.ehabi import FINISH, LR, PC, ExidxEntry

        assert isinstance(entry, ExidxEntry)
        if len(entry.instructions) > MAX_EXIDX_INSTRUCTIONS or not self._finalizer.alive:
            return None
        # One index entry for all addresses, pointing at the next word: personality 1, with its word count.
        count = (len(entry.instructions) + 2) // 4
        data = (bytes([LONG_COMPACT_MODEL, count]) + entry.instructions).ljust(4 + 4 * count, bytes([FINISH]))
        words = struct.pack(f"={count + 3}I", 0, 4, *struct.unpack(f">{count + 1}I", data))
        column = PC if entry.rule(address).signal else LR
        return Staged(FIRST_PC, column, StagedTable(ARM_EXIDX, self._as_words(words)))

    def _as_words(self, data: bytes) -> memoryview:
        padded = memoryview(data + bytes(-len(data) % 8))
        return padded.cast("I") if self.arch.word_size == 4 else padded.cast("Q")

    def _read_rule(self, entry: Entry, address: int) -> tuple[Place, Mapping[int, Value | None], int] | None:
        staged = self._stage_for_step(entry, address)
        frame = TaggedFrame(self.arch, self._known)
        after = staged and self._run(staged, frame, self._replayed)
        if not staged or not after or not all(number in after for number in self._replayed):
            return None
        sp = after[self.arch.sp]
        values = {number: frame.origin(value, sp) for number, value in after.items()}
        cfa, values[self.arch.sp] = values[self.arch.sp], Place(CFA)
        return cfa and (cfa, values, staged.return_column)

    def _library_step(self, staged: Staged, numbers: Iterable[int]) -> dict[int, int] | None:
        lib, cursor, frame = self._lib, addressof(self._cursor), self._frame
        if frame.may_read(TABLE_ADDRESS, staged.pc + 8):
            return None  # The accessor could not tell the stack from what we made up.
        self._pc, self._table, self._failed = staged.pc, staged.table, False
        # On ARM it first looks for EXIDX, and would leak a DWARF entry that it got for an answer.
        self._skips_search = lib.has_exidx and self._table.format != ARM_EXIDX
        # On aarch64 it guesses whenever it cannot read the frame pointer, so any failed access counts.
        if lib.init_remote(cursor, self._space, None) < 0 or not self._step_cursor() or self._failed:
            return None
        return_address = self._return_address()
        if return_address is None or return_address == staged.pc:
            return None
        after = {staged.return_column: return_address}
        theirs, word, at = self._target.registers, self._word, addressof(self._word)
        for number in numbers:
            if number != staged.return_column:
                status = lib.get_reg(cursor, theirs[number], at)
                if status == 0:
                    after[number] = word.value
                elif status != STOP_UNWIND:  # It takes a slot at address zero for an undefined register.
                    return None
        return after

    def _step_cursor(self) -> bool:
        self._stepping = True
        try:
            return bool(self._lib.step(self._cursor) >= 0)
        finally:
            self._stepping = False

    def _cursor_pc(self) -> int:
        self._lib.get_reg(self._cursor, self._target.cursor_pc, addressof(self._word))
        return self._word.value

    def _return_address(self) -> int | None:
        if pc := self._cursor_pc():
            return pc
        # On aarch64 it takes a zero frame pointer for the end of the stack, and forgets the pc.
        location = self._lib.SaveLoc()
        self._lib.get_save_loc(self._cursor, self._target.cursor_pc, addressof(location))
        if location.type == libunwind.IN_REGISTER:
            return self._frame.registers.get(self._dwarf_numbers.get(location.where, -1))
        return self._read_stack(location.where) if location.type == libunwind.IN_MEMORY else None

    def _find_proc_info(self, space: int, pc: int, info: int, need_unwind_info: int) -> int:
        if self._skips_search:
            self._skips_search = False
            return STOP_UNWIND
        index, exidx = self._index, self._table.format == ARM_EXIDX
        self._skips_search = exidx  # If that fails, it asks again for DWARF.
        index.format = self._table.format
        index.table_len = INDEX_SIZE if exidx else INDEX_SIZE // self.arch.word_size
        failed = self._lib.search(space, pc, addressof(index), info, need_unwind_info, None) < 0
        return STOP_UNWIND if failed else 0

    def _access_mem(self, _space: int, address: int, result_at: int) -> int:
        words = self._table.words
        if 0 <= (position := address - TABLE_ADDRESS) < words.nbytes:
            return self._answer(words[position // words.itemsize], result_at)
        # A step looks for a signal trampoline at the pc, and on ppc64 for a TOC load at the caller's.
        is_code = self._stepping and -words.itemsize < address - self._cursor_pc() <= 4
        return self._answer(0 if is_code else self._read_stack(address), result_at)

    def _access_reg(self, _space: int, number: int, result_at: int) -> int:
        if number == self._target.sampled_pc:
            return self._answer(self._pc, result_at)
        return self._answer(self._frame.registers.get(self._dwarf_numbers.get(number, -1)), result_at)

    def _answer(self, word: int | None, result_at: int) -> int:
        if word is None:
            self._failed = True
            return STOP_UNWIND
        self._lib.word.from_address(result_at).value = word
        return 0


def _has_slot_at_zero(rule: Rule, frame: FrameState) -> bool:
    """libunwind takes such a slot for no slot, and its EXIDX step then goes on without an error."""
    assert isinstance(rule.cfa, Place)
    cfa, mask = frame.registers.get(rule.cfa.base, 0) + rule.cfa.offset, frame.arch.word_mask
    return any(type(value) is Place and (cfa + value.offset) & mask == 0 for _, value in rule.saved)
