"""What simpleperf's reports do to the Java frames of a call chain (its report_utils.cpp)."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from typing import TYPE_CHECKING

from pyunwind.columnar.strings import c_string
from pyunwind.compat.simpleperf.entries import Call, Role
from pyunwind.perfdata.simpleperf.file_table import FileType, ListedFile

if TYPE_CHECKING:
    from pyunwind.compat.simpleperf.proguard import Renamings

_JAVA = (Role.INTERPRETED, Role.JIT_COMPILED)
_ART = (Role.RUNTIME, Role.JNI_TRAMPOLINE)
_AHEAD_OF_TIME_FILES = (".oat", ".odex", ".dex")


def without_art_frames(chain: list[Call]) -> list[Call]:
    """Drop each run of the runtime's frames that has a Java method at either end.

    What a JNI trampoline calls stays: it is a native method, even if the runtime has it.
    """
    runs = [list(run) for _, run in groupby(chain, lambda call: call.role in _ART)]
    kept: list[Call] = []
    for index, run in enumerate(runs):
        neighbours = (kept[-1:] if index else []) + (runs[index + 1][:1] if index + 1 < len(runs) else [])
        if run[0].role in _ART and any(call.role in _JAVA for call in neighbours):
            run = [call for call, caller in pairwise(run) if caller.role is Role.JNI_TRAMPOLINE]
        kept += run
    return kept


class Bytecode:
    """The interpreted methods that a recording lists."""

    def __init__(self, files: Iterable[ListedFile]) -> None:
        self._methods = {
            c_string(name): (file.path, start, size)
            for file in files
            if file.type == FileType.DEX
            for start, size, name in reversed(file.symbols)  # Of overloads, the first stands for all.
        }

    def merged(self, chain: list[Call]) -> Iterator[Call]:
        """Show a compiled method as its bytecode, so that both count as one function."""
        for index, call in enumerate(chain):
            name = _method_name(call) if call.role is Role.JIT_COMPILED else None
            if name not in self._methods:
                yield call
                continue
            path, start, size = self._methods[name]
            # The interpreter calls a method's compiled form, which would look like recursion.
            callers = (each.entry.symbol for each in chain[index + 1 : index + 2])
            if not any((symbol.dso_name, symbol.symbol_addr) == (path, start) for symbol in callers):
                yield call.replaced(
                    dso_name=path, vaddr_in_file=start, symbol_name=name, symbol_addr=start, symbol_len=size
                )


def with_source_names(chain: list[Call], renamings: Renamings) -> Iterator[Call]:
    """Undo an obfuscator's renaming. simpleperf's variable drops the methods that R8 made up."""
    drops = os.environ.get("REMOVE_R8_SYNTHESIZED_FRAME") in ("1", "y", "yes", "on", "true")
    for call in chain:
        is_java = call.role in _JAVA or call.entry.symbol.dso_name.endswith(_AHEAD_OF_TIME_FILES)
        original = renamings.original(_method_name(call)) if is_java else None
        if not original:
            yield call
        elif not (drops and original.is_synthesized):
            yield call.replaced(symbol_name=original.name)


def _method_name(call: Call) -> str:
    """Compiled code may have a whole signature for its name, such as "void a.b.c(int)"."""
    name, parenthesis, _ = call.entry.symbol.symbol_name.partition("(")
    return name.rpartition(" ")[2] if parenthesis else name
