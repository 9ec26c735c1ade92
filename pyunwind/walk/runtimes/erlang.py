"""Where the stacks of Erlang's JIT end. https://www.erlang.org/doc/apps/erts/beamasm.html

Each Erlang process has a stack in its heap. The JIT's shared fragments change to the thread's to call C.
"""

from __future__ import annotations

import re

from pyunwind.rule import Stop

_FRAGMENT = re.compile(r"\$?global::\w+$")
"""A map puts the dollar before each name, and a jitdump does not."""
_ROOT = re.compile(r"\$?erts_beamasm:normal_exit/0")
"""The first function of each process returns there."""


def is_fragment(name: str) -> bool:
    return bool(_FRAGMENT.match(name))


def ending(name: str) -> Stop | None:
    """Return why a stack ends at a caller of this name, if it must."""
    return Stop.STACK_SWITCH if is_fragment(name) else Stop.COMPLETE if _ROOT.match(name) else None
