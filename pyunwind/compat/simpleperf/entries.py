"""Frames as the entries of simpleperf's call chains."""

from __future__ import annotations

from enum import Enum, auto
from typing import TYPE_CHECKING, NamedTuple

from pyunwind.binary.elf.demangle import LINKER_LABEL, LINKER_PREFIX
from pyunwind.binary.module import UNKNOWN_NAME, Kind
from pyunwind.columnar.arrays import ADDRESS_MASK
from pyunwind.compat.simpleperf.structs import (
    CallChainEntryStructure,
    MappingPointer,
    MappingStruct,
    SymbolStruct,
)
from pyunwind.perfdata.simpleperf.dialect import JavaCode

if TYPE_CHECKING:
    from pyunwind.binary.module import Module
    from pyunwind.compat.simpleperf.samples import Pending
    from pyunwind.engine.naming import Names

UNKNOWN = "unknown"
"""What simpleperf calls a function, a file or a thread that it does not know."""
_NOWHERE = MappingStruct(0, ADDRESS_MASK, 0)


class Role(Enum):
    """What a frame is to ART, Android's Java runtime."""

    NATIVE = auto()
    RUNTIME = auto()
    JNI_TRAMPOLINE = auto()
    INTERPRETED = auto()
    JIT_COMPILED = auto()


class Call(NamedTuple):
    entry: CallChainEntryStructure
    role: Role

    def replaced(self, **fields: object) -> Call:
        """Return it with other fields in its symbol."""
        ip, symbol = self.entry
        return Call(CallChainEntryStructure(ip, symbol._replace(**fields)), self.role)  # type: ignore[arg-type]


class CallMaker:
    """Makes each distinct frame once. `shifts` are those of the recording's `Dialect`."""

    def __init__(self, names: Names, shifts: dict[Module, int]) -> None:
        self._names, self._shifts = names, shifts
        self._known: dict[tuple[int, int, bool], Call] = {}

    def of(self, sample: Pending, *, shows_ips: bool) -> list[Call]:
        keys = ((site, address, shows_ips) for site, address in sample.frames)
        return [self._known.get(key) or self._known.setdefault(key, self._make(sample, *key)) for key in keys]

    def _make(self, sample: Pending, site: int, address: int, shows_ips: bool) -> Call:
        names = self._names
        (module, offset), symbol = names.sites[site], names.symbols[names.symbol.item(site)]
        path = UNKNOWN if module.path == UNKNOWN_NAME else module.path
        own_address = self._own_address(module, offset) if path != UNKNOWN else address
        if symbol:
            start = (own_address - (offset - symbol.start)) & ADDRESS_MASK
            function = _spelled(symbol.name, path), start, symbol.end - symbol.start
        elif shows_ips:
            function = f"{path.rpartition('/')[2]}[+{own_address:x}]", own_address, 1
        else:
            function = UNKNOWN, 0, ADDRESS_MASK
        is_kernel = module.kind is Kind.KERNEL
        found = (sample.kernel_space if is_kernel else sample.space).find(address)
        mapping = (
            MappingStruct(found.start, found.end, 0 if is_kernel else found.offset) if found else _NOWHERE
        )
        described = SymbolStruct(path, own_address, *function, MappingPointer(mapping))
        return Call(CallChainEntryStructure(address, described), _role(module, function[0]))

    def _own_address(self, module: Module, offset: int) -> int:
        """Return the address that the module's file gives to an offset, which scripts pass to addr2line."""
        address = module.elf.code_address(offset) if module.elf else None
        return (offset - self._shifts.get(module, 0)) & ADDRESS_MASK if address is None else address


def _spelled(name: str, path: str) -> str:
    is_linkers = name.startswith(LINKER_PREFIX) and path.endswith(("/linker", "/linker64"))
    return LINKER_LABEL + name.removeprefix(LINKER_PREFIX) if is_linkers else name


def _role(module: Module, function: str) -> Role:
    if isinstance(module, JavaCode):
        return Role.JIT_COMPILED if module.is_compiled else Role.INTERPRETED
    if function.endswith("jni_trampoline"):
        return Role.JNI_TRAMPOLINE
    return Role.RUNTIME if module.path.endswith(("/libart.so", "/libartd.so")) else Role.NATIVE
