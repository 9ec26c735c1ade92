"""A thread's registers, by number or by name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from operator import index
from typing import Any, SupportsIndex

from pyunwind.arch import Arch, named
from pyunwind.errors import Error
from pyunwind.tables.cfi_program import MAX_REGISTER
from pyunwind.walk.snapshots import register_layout

_PC, _UNUSED = -1, -2
"""In place of a DWARF number: the pc, which not every ABI numbers; a register such as the flags."""


@dataclass(frozen=True, init=False)
class Registers:
    """A thread's registers at one instant. One that is not listed is unknown, never zero."""

    arch: str
    pc: int | None
    values: dict[int, int]
    """By DWARF register number."""

    def __init__(self, arch: str, pc: SupportsIndex | None, values: Mapping[Any, SupportsIndex]) -> None:
        """The keys of `values` are DWARF numbers or names. The pc may be among them, and `pc` None."""
        target = named(arch)
        if not hasattr(values, "items"):
            raise Error("registers are a dict by number or name; for perf's list use Registers.from_perf")
        words = {} if pc is None else {_PC: _word(target, "pc", pc)}
        for key, value in values.items():
            if (number := _number(target, key)) != _UNUSED:
                word = _word(target, key, value)
                if words.setdefault(number, word) != word:
                    raise Error(f"register {key} is given twice, as {words[number]:#x} and {word:#x}")
        vars(self).update(arch=target.name, pc=words.pop(_PC, None), values=words)

    @classmethod
    def from_perf(cls, arch: str, mask: SupportsIndex, values: Sequence[SupportsIndex]) -> Registers:
        """Take registers as perf samples them: a value for each bit set in `mask`, lowest bit first."""
        target = named(arch)
        try:
            bits, words = index(mask), [index(value) & target.word_mask for value in values]
        except TypeError as error:
            raise Error(f"a register mask and its values are integers: {error}") from None
        if not 0 <= bits < 1 << 64:
            raise Error(f"a register mask has 64 bits, which {bits:#x} does not fit")
        layout = register_layout(target, bits)
        if len(words) != layout.size:
            raise Error(f"the mask {bits:#x} has {layout.size} registers, but {len(words)} were given")
        registers = cls.__new__(cls)
        vars(registers).update(
            arch=target.name,
            pc=None if layout.pc is None else words[layout.pc],
            values={number: words[slot] for number, slot in layout.slots.items()},
        )
        return registers

    @property
    def sp(self) -> int | None:
        return self.get("sp")

    def get(self, register: SupportsIndex | str) -> int | None:
        """Return a register by DWARF number or name, or None if it is unknown."""
        number = _number(named(self.arch), register)
        return self.pc if number == _PC else self.values.get(number)


@cache
def _numbers_by_name(arch: Arch) -> dict[str, int]:
    indices = {name: at for at, name in enumerate(arch.perf_names.lower().split())} | {
        **arch.register_aliases
    }
    by_index = {**arch.perf_registers, arch.perf_pc: _PC}
    common = {"pc": _PC, "sp": arch.sp} | ({} if arch.link is None else {"lr": arch.link})
    return {name: by_index.get(at, _UNUSED) for name, at in indices.items()} | common


def _number(arch: Arch, register: Any) -> int:
    if isinstance(register, str):
        names = _numbers_by_name(arch)
        if register.lower() not in names:
            raise Error(f"{arch} has no register {register!r}; it has {' '.join(names)}")
        return names[register.lower()]
    number = _integer(register)
    if number is None or not 0 <= number < MAX_REGISTER:
        raise Error(f"{register!r} is neither a register's name nor its DWARF number")
    return _PC if number == arch.pc else number


def _word(arch: Arch, register: object, value: object) -> int:
    """A negative value is the same bits, as debuggers and int64 columns have them."""
    word = _integer(value)
    if word is None or not -(arch.word_mask + 1) // 2 <= word <= arch.word_mask:
        raise Error(f"register {register} of {arch} holds a {8 * arch.word_size}-bit integer, not {value!r}")
    return word & arch.word_mask


def _integer(value: Any) -> int | None:
    try:
        return None if isinstance(value, bool) else index(value)
    except TypeError:
        return None
