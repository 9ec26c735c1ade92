"""The fields of `perf script` that take Python for each sample: tracepoints, registers and source code."""

from __future__ import annotations

import linecache
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from pyunwind.columnar.arrays import pick
from pyunwind.outputs.script.registers import register_text
from pyunwind.outputs.text import printable
from pyunwind.perfdata.fields import SampleFields
from pyunwind.perfdata.tracing.printing import TracePrinter

if TYPE_CHECKING:
    from pyunwind.binary.mappings import Mappings
    from pyunwind.columnar.arrays import Ints
    from pyunwind.engine.naming import Names
    from pyunwind.perfdata.batch import Batch
    from pyunwind.perfdata.header import Header
    from pyunwind.perfdata.tracepoints import Tracepoint


def source_text(file: str | None, number: int) -> str | None:
    """Return a line of a source file, if that is on this machine."""
    text = linecache.getline(file, number) if file and os.path.isfile(file) else ""
    return text.rstrip("\n") if text else None


class Details:
    def __init__(self, header: Header, names: Names) -> None:
        self._header, self._names = header, names
        self._printers: dict[tuple[Tracepoint, Mappings], TracePrinter] = {}
        self._last_lines: dict[int, tuple[str | None, int]] = {}

    def _decoded(self, batch: Batch, samples: Ints) -> Iterator[SampleFields]:
        for writer, at in zip(batch.writer[samples].tolist(), batch.record_at[samples].tolist(), strict=True):
            yield SampleFields(self._header.events[writer], batch.data, at)

    def traces(self, tracepoint: Tracepoint, batch: Batch, samples: Ints) -> Iterator[str]:
        printers = [self._printer(tracepoint, kernel) for kernel in batch.kernel_spaces]
        rows = zip(pick(printers, batch.kernel_space[samples]), self._decoded(batch, samples), strict=True)
        return (printer.text(fields.raw) for printer, fields in rows)

    def _printer(self, tracepoint: Tracepoint, kernel: Mappings) -> TracePrinter:
        def kernel_name(address: int) -> tuple[str, int] | None:
            found = kernel.locate(address)
            symbol = found and found[0].symbol(found[1])
            return (symbol.name, found[1] - symbol.start) if found and symbol else None

        if (tracepoint, kernel) not in self._printers:
            self._printers[tracepoint, kernel] = TracePrinter(tracepoint, kernel_name)
        return self._printers[tracepoint, kernel]

    def registers(self, batch: Batch, samples: Ints) -> Iterator[bytes]:
        for fields in self._decoded(batch, samples):
            abi = fields.user_registers.abi
            yield f" ABI:{abi} {register_text(self._header, fields.user_registers)}".encode() * bool(abi)

    def source_code(self, tids: Ints, leaves: Ints) -> Iterator[bytes]:
        """As in perf, a thread's line is shown only when it is another than its last."""
        self._names.update()
        files, numbers = self._names.lines(self._names.first_scope.take(leaves))
        lines = zip(pick(self._names.files, files), numbers.tolist(), strict=True)
        for tid, line in zip(tids.tolist(), lines, strict=True):
            text = None if self._last_lines.get(tid) == line else source_text(*line)
            if text is None:
                yield b""
            else:
                self._last_lines[tid] = line
                code = "\t".join(map(printable, text.split("\t")))
                yield f"\n|{line[1]:<8} {code}".encode()
