"""What an architecture has to say about itself."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from pyunwind.arrays import ByteOrder


class LibunwindTarget(NamedTuple):
    """How libunwind names a target and numbers its registers."""

    name: str
    """As in libunwind-NAME.so and the _UNAME_ prefix."""
    registers: Mapping[int, int]
    """DWARF number to libunwind's number."""
    sampled_pc: int
    """The register that it asks the accessor for as the first pc."""
    cursor_pc: int
    """The register that holds a frame's pc in a cursor."""
    columns: int
    """How many DWARF columns its saved register state has."""


class Arch:
    """An ABI. Register numbers are DWARF's unless their name says otherwise."""

    name: str
    machines: str
    """A regular expression for what `uname -m` prints there."""
    elf_machine: int
    word_size: int
    byte_order: ByteOrder = "little"
    compat: str | None = None
    """The architecture of 32-bit processes on this one's kernel."""

    perf_registers: Mapping[int, int]
    """perf's index to the DWARF number, for each register that unwinding can use, the pc aside."""
    perf_pc: int
    sp: int
    pc: int | None = None
    """The number under which expressions read the pc, if there is one."""
    link: int | None = None
    """The register in which a call leaves its return address, if any."""
    frame_registers: tuple[int, ...]
    """What frames hang on, besides sp. Replay follows only these."""
    cfa_bias: int = 0
    """CFA = the caller's sp + cfa_bias."""
    saves_below_sp: bool = False
    """Whether functions save registers below sp. Where they do not, a slot there has been popped."""
    mode_bits: int = 0
    """Low bits of a code address that select an instruction set."""
    address_widths: tuple[int, ...] = ()
    """Where pointers are signed: the widths that user addresses can have, ascending."""
    libunwind: LibunwindTarget | None = None

    def __repr__(self) -> str:
        return self.name

    @property
    def word_mask(self) -> int:
        return (1 << 8 * self.word_size) - 1

    def perf_pc_in(self, mask: int) -> int:
        """Return perf's index of the pc in a sample that has the registers of `mask`."""
        return self.perf_pc

    def address_mask(self, highest_code_address: int) -> int:
        """Return the bits of a return address that are not a signature."""
        fitting = (width for width in self.address_widths if highest_code_address >> width == 0)
        return (1 << next(fitting, 8 * self.word_size)) - 1
