"""SBCL's Lisp code, whose frames are not left: it breaks what reading instructions and the evidence go by.

A caller points the frame pointer at its callee's frame, and only the callee moves the return address there.
Until it has, the record holds that of an earlier call. Assembly routines run in their caller's frame.
"""

from __future__ import annotations

from pyunwind.binary.jit.layer import Layer
from pyunwind.binary.module import Module

CORE_MAGIC = b"LCBS"
"""How a core file starts: "SBCL" as a little-endian word."""
OWN_FUNCTION = r"SB-(KERNEL|IMPL):"
"""sb-perf lists all functions, and so these too."""


def is_lisp(module: Module) -> bool:
    if isinstance(module, Layer):
        return not module.listing.is_from_v8 and module.listing.has(OWN_FUNCTION)
    return module.raw is not None and module.raw[: len(CORE_MAGIC)] == CORE_MAGIC
