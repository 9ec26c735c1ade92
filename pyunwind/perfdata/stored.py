"""What `inject` and `record` store beyond perf's own fields: why each stack ended, and how it was found.

perf refuses record types that it does not know, but passes over two things:

- The retired record type EVENT_TYPE. One of them, ahead of all samples, holds the *legend*: after
  `SIGNATURE`, JSON that names the numbers in the tails.
- Whatever follows a sample's last field. There each converted sample has a *tail*: a byte per unwound
  frame for its method and backend, zeros up to a whole word, and a word for each of the legend's columns.
"""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from pyunwind.columnar.arrays import WordArray, runs
from pyunwind.columnar.byte_order import ByteOrder
from pyunwind.errors import FormatError
from pyunwind.perfdata.constants import RECORD_HEADER_SIZE
from pyunwind.rule import STOPS, Method, Stop
from pyunwind.walk.node import HOWS, how_number

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Flags, Ints
    from pyunwind.perfdata.batch import Batch
    from pyunwind.perfdata.header import Header

Sizes = TypeVar("Sizes", int, "Ints")

VERSION = 1
SIGNATURE = bytes(8) + b"pyunwind"
"""The zeros are the record's event id, the only bytes of it that perf swaps."""
COLUMNS = ("stop", "depth", "stack_size", "sp", "last_sp")
RECORD_SIZE_AT = 6
"""offsetof(struct perf_event_header, size)"""
MOST_HOWS = 256
MOST_BACKENDS = 16


class StoredStacks(NamedTuple):
    """The tails of a batch. All but `hows` have an item per sample, which is 0 where there is no tail."""

    present: Flags
    stop: Ints
    """Indices into `STOPS`."""
    depth: Ints
    """How many frames at the end of the chain were unwound."""
    stack_size: Ints
    """The valid part of the dump that there was."""
    sp: Ints
    last_sp: Ints
    hows: Ints
    """Indices into `HOWS`, of the unwound frames of all samples in a row."""


@dataclass(frozen=True)
class Legend:
    """How to read a recording's tails."""

    byte_order: ByteOrder
    dump_sizes: list[int]
    """How much of the stack each event asked for. The samples of those with 0 have no tail."""
    saved: str
    """The name under which `record` saved files that have no build id, or empty."""
    stops: list[str]
    hows: list[tuple[str, str | None]]
    columns: list[str]

    @classmethod
    def new(cls, header: Header, saved: str = "") -> Legend:
        """Return the legend for converting a recording's samples."""
        dump_sizes = [event.stack_request if event.registers_mask else 0 for event in header.events]
        hows = [(str(method), backend) for method, backend in HOWS[:MOST_HOWS]]
        return cls(header.byte_order, dump_sizes, saved, list(map(str, STOPS)), hows, list(COLUMNS))

    @classmethod
    def of(cls, header: Header) -> Legend | None:
        """Return the legend that a recording has, if any."""
        body = header.legend[RECORD_HEADER_SIZE:]
        if not body.startswith(SIGNATURE):
            return None
        try:
            fields = json.loads(body.removeprefix(SIGNATURE).rstrip(b"\0"))
            if fields["version"] > VERSION:
                raise FormatError("written by a newer pyunwind; upgrade to read it")
            legend = cls(
                header.byte_order,
                [int(np.uint32(size)) for size in fields["dump_sizes"]],
                str(fields["saved"]),
                list(map(str, fields["stops"])),
                [(str(method), str(backend) if backend else None) for method, backend in fields["hows"]],
                list(map(str, fields["columns"])),
            )
        except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
            legend = None
        if not (legend and legend._fits(header)):
            raise FormatError("damaged header: its table of stop reasons cannot be read")
        return legend

    def _fits(self, header: Header) -> bool:
        return (
            len(self.dump_sizes) == len(header.events)
            and set(COLUMNS) <= set(self.columns)
            and len(self.hows) <= MOST_HOWS
            and len({backend for _, backend in self.hows}) <= MOST_BACKENDS
            and bool(re.fullmatch("[0-9a-f]{0,40}", self.saved))
        )

    def body(self) -> bytes:
        """Return the contents of its record."""
        names = ("dump_sizes", "saved", "stops", "hows", "columns")
        fields: dict[str, Any] = {"version": VERSION} | {name: getattr(self, name) for name in names}
        return SIGNATURE + json.dumps(fields, separators=(",", ":")).encode()

    def tail_sizes(self, depth: Sizes) -> Sizes:
        """Return the bytes that the tails of stacks of these depths take."""
        return depth + (-depth % 8) + 8 * len(self.columns)

    def write(self, output: bytearray, ends: Ints, stacks: StoredStacks) -> None:
        """Fill in the tails of the records that end at `ends`."""
        numbers = {pair: number for number, pair in enumerate(self.hows)}
        # A backend that was first met after the legend had been written goes unnamed.
        codes = np.array([numbers.get(pair, numbers[pair[0], None]) for pair in HOWS], np.uint8)
        places = runs(ends - self.tail_sizes(stacks.depth), stacks.depth)
        np.frombuffer(output, np.uint8)[places] = codes.take(stacks.hows)
        words = WordArray(output, "i8", self.byte_order)
        for name in self.columns:
            words[ends[stacks.present] - self._from_end(name)] = getattr(stacks, name)[stacks.present]

    def read(self, batch: Batch) -> StoredStacks:
        """Return a batch's tails. One that cannot be right counts as absent."""
        words = WordArray(batch.data, "i8", self.byte_order)
        sizes = WordArray(batch.data, "u2", self.byte_order)[batch.record_at + RECORD_SIZE_AT]
        ends = batch.record_at + sizes
        stop, depth, *others = (words[ends - self._from_end(name)] for name in COLUMNS)
        present = (
            (np.array(self.dump_sizes).take(batch.writer) != 0)
            & (stop.view(np.uint64) < len(self.stops))
            & (depth.view(np.uint64) <= batch.chain_length.view(np.uint64))
            & (self.tail_sizes(depth) + 8 * depth < sizes)
        )
        depth = depth * present
        codes = np.frombuffer(batch.data, np.uint8).take(runs(ends - self.tail_sizes(depth), depth))
        # Reasons and methods of a later version read as "as recorded" and "recorded".
        stops = [STOPS.index(text if text in STOPS else Stop.RECORDED) for text in self.stops]
        methods = {str(method): method for method in Method}
        hows = np.full(MOST_HOWS, how_number(Method.RECORDED))
        hows[: len(self.hows)] = [
            how_number(methods.get(method, Method.RECORDED), backend) for method, backend in self.hows
        ]
        stop = np.array([*stops, 0]).take(stop * present) * present
        stack_size, sp, last_sp = (column * present for column in others)
        return StoredStacks(present, stop, depth, stack_size, sp, last_sp, hows.take(codes))

    def _from_end(self, column: str) -> int:
        return 8 * (len(self.columns) - self.columns.index(column))
