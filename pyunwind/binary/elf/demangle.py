"""C++, Rust and OCaml names, spelled as perf spells them."""

from __future__ import annotations

import ctypes
import math
import re
import warnings
from collections import Counter
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache
from typing import Any, cast

from pyunwind.errors import RecordingWarning

MAX_MANGLED_LENGTH = 4096
MAX_EXPANSION = 1 << 15
"""How often a part may be repeated through references for libstdc++ to be given the name."""
HARMLESS_REFERENCES = 28
"""Fewer cannot reach MAX_EXPANSION."""
LINKER_PREFIX, LINKER_LABEL = "__dl_", "[linker]"
"""What Android's dynamic linker has before each of its symbols, and how simpleperf shows that."""
_PREFIXES = ("_Z", "_R", "caml", LINKER_PREFIX + "_Z")
"""The linker's C names cannot be told from glibc's __dl_iterate_phdr, and stay as they are."""
KEEP_MANGLED = ContextVar("KEEP_MANGLED", default=False)
"""Set for the whole of a command, by --no-demangle."""


def demangle(name: str) -> str:
    """Return the name in source form, or as it is if it is not mangled."""
    if not name.startswith(_PREFIXES) or KEEP_MANGLED.get() or len(name) > MAX_MANGLED_LENGTH:
        return name
    if name.startswith(LINKER_PREFIX):
        return LINKER_LABEL + demangle(name.removeprefix(LINKER_PREFIX))
    if name[0] == "c":
        return _ocaml(name)
    if "@" in name:
        name, _, version = name.partition("@")
        return f"{demangle(name)}@{version}"
    # Rust's older scheme is C++'s, with a hash as the last part.
    is_rust = name[1] == "R" or ("17h" in name and re.search(r"17h[0-9a-f]{16}E", name))
    if (
        is_rust
        or (name.count("_") > HARMLESS_REFERENCES and _may_explode(name))
        or not (runtime := _runtime())
    ):
        return str(_portable_demangler()(name))
    result = runtime[0](name.encode(), None, None, None)
    text = result.value
    runtime[1](result)
    return text.decode(errors="backslashreplace") if text else name


def _ocaml(name: str) -> str:
    """ocamlopt writes "caml", a module's name, "__" for each dot, and "$" and two digits for other signs."""
    if not "A" <= name[4:5] <= "Z":
        return name  # Such as the runtime's caml_alloc.
    return re.sub(r"__|\$([0-9a-fA-F]{2})", lambda sign: chr(int(sign[1], 16)) if sign[1] else ".", name[4:])


@cache
def _portable_demangler() -> Callable[[str], object]:
    """multi-demangle is installed only on the hosts for which it has wheels."""
    try:
        from multi_demangle import demangle_symbol  # type: ignore[import-untyped]
    except ImportError:
        text = "Rust names stay mangled: `pip install multi-demangle`, which needs cargo on this host"
        warnings.warn(text, RecordingWarning, stacklevel=2)
        return str
    return cast("Callable[[str], object]", demangle_symbol)


def _may_explode(name: str) -> bool:
    """Parts that each refer twice to the one before make gigabytes of a short name, in libstdc++."""
    return math.prod(Counter(re.findall(r"[ST][0-9A-Z]{0,2}_", name)).values()) > MAX_EXPANSION


class _Allocated(ctypes.c_char_p):
    """As a subclass, it is not turned into bytes, and so can be freed."""


@cache
def _runtime() -> tuple[Any, Any] | None:
    """Return `__cxa_demangle` and `free`. perf uses that demangler, and NumPy has loaded its library."""
    try:
        library = ctypes.PyDLL("libstdc++.so.6")
    except OSError:
        return None
    demangler, free = library["__cxa_demangle"], library["free"]
    demangler.restype, free.restype = _Allocated, None
    return demangler, free
