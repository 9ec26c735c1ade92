"""Sampled registers in perf's words."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

from pyunwind.arch import for_machine

if TYPE_CHECKING:
    from pyunwind.columnar.byte_order import ByteOrder
    from pyunwind.perfdata.fields import SampledRegisters
    from pyunwind.perfdata.header import Header


@cache
def _names(machine: str, byte_order: ByteOrder) -> dict[int, str]:
    arch = for_machine(machine, byte_order)
    return dict(enumerate(arch.perf_names.split())) if arch else {}


def register_text(header: Header, registers: SampledRegisters) -> str:
    names = _names(header.machine, header.byte_order)
    return "".join(f"{names.get(number, 'unknown'):>5}:{value:#x} " for number, value in registers.by_number)
