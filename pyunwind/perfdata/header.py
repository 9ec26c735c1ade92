"""What a recording says about itself: its events, its machine and its build ids."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from pyunwind.columnar.byte_order import STRUCT_ORDER, ByteOrder
from pyunwind.columnar.strings import c_string
from pyunwind.errors import FormatError
from pyunwind.perfdata.constants import FILE_HEADER_SIZE, MAGIC, RECORD_HEADER_SIZE, Feature, Misc, Record
from pyunwind.perfdata.event import MIN_ATTR_SIZE, TRACEPOINT, Event

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Buffer

MAX_EVENTS = 1 << 16
MAX_EVENT_IDS = 1 << 22
MAX_ATTR_SIZE = 4096
MAX_HEADER_BYTES = 256 << 20
"""Of all features together, and of what a pipe sends before its first sample."""

PIPE_HEADER_RECORDS = (Record.ATTR, Record.EVENT_TYPE, Record.TRACING_DATA, Record.FEATURE)
"""In a pipe, these stand for the sections of a file's header."""
_AFTER_PIPE_HEADER = (
    Record.SAMPLE,
    Record.FINISHED_ROUND,
    Record.AUXTRACE,
    Record.COMPRESSED,
    Record.COMPRESSED2,
)
_UPDATE_NAME = 2
_BUILD_ID_NAME_AT = 36


def byte_order_of(start: bytes) -> ByteOrder:
    """Tell the byte order from a recording's first 16 bytes, or say why they are not a recording's."""
    for byte_order, magic in MAGIC.items():
        if start.startswith(magic):
            return byte_order
    if start.startswith((b"PERFFILE", b"ELIFFREP")):
        raise FormatError("written by a perf older than 3.2, whose format is not supported")
    raise FormatError("not a perf.data file" if start else "empty, so not a perf.data file")


def build_id_records(table: bytes, order: str) -> Iterator[bytes]:
    """Split a table of build ids, as far as it is whole."""
    at = 0
    while at + _BUILD_ID_NAME_AT < len(table):
        (size,) = struct.unpack_from(order + "H", table, at + 6)
        if not _BUILD_ID_NAME_AT < size <= len(table) - at:
            break
        yield table[at : at + size]
        at += size


class Header:
    """Whatever was not recorded is empty."""

    def __init__(self, byte_order: ByteOrder) -> None:
        self.byte_order = byte_order
        self.order = STRUCT_ORDER[byte_order]
        self.events: list[Event] = []
        self.features: dict[int, bytes] = {}
        """The raw sections, by `Feature`."""
        self.announced: set[int] = set()
        """The features that perf meant to write, even if it did not live to."""
        self.build_ids: dict[str, str] = {}
        """In hexadecimal, by path."""
        self.listed_ids: dict[str, list[str]] = {}
        """Likewise, with all the entries of a path that is listed more than once."""
        self.legend = b""
        """The record in which `inject` describes what it stored with each sample."""
        self.data_start = self.data_end = 0
        self.problem = ""
        """How the file is incomplete."""
        self._id_count = 0
        self._starts_compressed = False

    @property
    def machine(self) -> str:
        """As `uname -m` prints it."""
        return self._text(Feature.ARCH)

    @property
    def hostname(self) -> str:
        return self._text(Feature.HOSTNAME)

    @property
    def os_release(self) -> str:
        return self._text(Feature.OS_RELEASE)

    @property
    def cpu_id(self) -> str:
        """The CPU's maker and model, such as "AuthenticAMD,25,1,1"."""
        return self._text(Feature.CPUID)

    @property
    def is_compressed(self) -> bool:
        """Whether it was recorded with -z. simpleperf then compresses every record, and announces nothing."""
        return Feature.COMPRESSED in self.announced or (self._starts_compressed and self.by_simpleperf)

    @property
    def sample_times(self) -> tuple[int, ...]:
        """Of the first and the last sample."""
        return self._unpack("QQ", self.features.get(Feature.SAMPLE_TIME, b"").ljust(16, b"\0"))

    @property
    def to_wall_clock(self) -> int | None:
        """What to add to a time for the time of day. perf notes it when it is told which clock to use."""
        with suppress(struct.error):
            _version, _clockid, wall, own = self._unpack("IIQQ", self.features.get(Feature.CLOCK_DATA, b""))
            return wall - own
        return None

    @cached_property
    def command(self) -> list[str]:
        """The command line that made the recording."""
        table, words, at = self.features.get(Feature.CMDLINE, b""), [], 4
        while at + 4 < len(table) and (size := self._unpack("I", table, at)[0]):
            words.append(c_string(table[at + 4 : at + 4 + size]))
            at += 4 + size
        return words

    @cached_property
    def meta_info(self) -> dict[str, str]:
        """What simpleperf notes of the device and the run, such as `android_version` and `trace_offcpu`."""
        texts = self.features.get(Feature.SIMPLEPERF_META_INFO, b"").split(b"\0")
        return dict(zip(map(c_string, texts[::2]), map(c_string, texts[1::2]), strict=False))

    @cached_property
    def by_simpleperf(self) -> bool:
        """Whether Android's simpleperf wrote it. Before 2017 only its command line showed that."""
        if self.announced & {Feature.SIMPLEPERF_FILE, Feature.SIMPLEPERF_META_INFO, Feature.SIMPLEPERF_FILE2}:
            return True
        return Feature.HOSTNAME not in self.announced and "simpleperf" in "".join(self.command[:1])

    @property
    def callers_are_calls(self) -> bool:
        """Whether recorded chains hold an address within each call, in place of the one it returns to."""
        return bool(self.meta_info) or (self.by_simpleperf and any(e.stack_request for e in self.events))

    def read_file(self, data: Buffer) -> None:
        """Read the header and the sections of a whole file."""
        if len(data) < FILE_HEADER_SIZE:
            raise FormatError("cut short inside its header")
        entry_size, attrs_at, attrs_size, start, size = self._unpack("5Q", data, 16)
        if not MIN_ATTR_SIZE <= entry_size - 16 <= MAX_ATTR_SIZE:
            raise FormatError(f"damaged header: its events take {entry_size} bytes each")
        if attrs_at + attrs_size > len(data):
            raise FormatError("cut short inside its header, or the header is damaged")
        for at in range(attrs_at, attrs_at + attrs_size - entry_size + 1, entry_size):
            ids_at, ids_size = self._unpack("2Q", data, at + entry_size - 16)
            self._add_event(data[at : at + entry_size - 16], memoryview(data)[ids_at : ids_at + ids_size])
        self.announced = self._feature_bits(data)
        self.data_start, self.data_end = min(start, len(data)), min(start + size, len(data))
        kind, first_size = self._unpack("I2xH", bytes(data[start : start + 8]).ljust(8, b"\0"))
        self._starts_compressed = kind == Record.COMPRESSED
        if kind == Record.EVENT_TYPE:
            self.legend = bytes(data[start : start + first_size])
        if not size:
            self.data_end = len(data)
            self.problem = "unfinished (perf was killed, or is still writing it)"
        elif not self._read_features(data, start + size):
            self.problem = self.problem or "cut short"
        self._interpret()

    def read_pipe(self, read: Callable[[int], bytes]) -> bytes:
        """Read a pipe up to its first sample. Return the bytes read that are not part of the header."""
        kept, names, budget = [], {}, MAX_HEADER_BYTES
        while len(record := read(RECORD_HEADER_SIZE)) == RECORD_HEADER_SIZE:
            kind, size = self._unpack("I2xH", record)
            if kind in _AFTER_PIPE_HEADER or size < RECORD_HEADER_SIZE or budget < 0:
                break
            record += read(size - RECORD_HEADER_SIZE)
            if len(record) < size:
                break
            budget -= max(size, 128)  # Tiny records cost more time and memory than their size.
            if kind not in PIPE_HEADER_RECORDS:
                kept.append(record)
            with suppress(struct.error):
                if kind == Record.ATTR:
                    ids_at = 8 + max(self._unpack("I", record, 12)[0], MIN_ATTR_SIZE)
                    self._add_event(record[8:ids_at], record[ids_at:])
                elif kind == Record.FEATURE and (feature := self._unpack("Q", record, 8)[0]) < Feature.COUNT:
                    self.features[feature] = record[16:]
                elif kind == Record.EVENT_TYPE:
                    self.legend = record
                elif kind == Record.TRACING_DATA:
                    payload = min(self._unpack("I", record, 8)[0], max(budget, 0))
                    self.features[Feature.TRACING_DATA] = read(payload)
                    budget -= payload
                elif kind == Record.EVENT_UPDATE and self._unpack("Q", record, 8)[0] == _UPDATE_NAME:
                    names[self._unpack("q", record, 16)[0]] = c_string(record[24:])
        if self.features.get(last := max(self.features, default=0)) == b"":
            del self.features[last]  # An empty feature, one past those that perf knew, ends the list.
        self.announced = set(self.features)
        self._interpret()
        for event in self.events:
            event.name = next((names[key] for key in event.ids if key in names), event.name)
        return b"".join([*kept, record])

    def add_build_ids(self, table: bytes) -> None:
        """Take in build id records: the feature's table of them, or one from a pipe."""
        for record in build_id_records(table, self.order):
            (misc,) = self._unpack("H", record, 4)
            build_id = record[12 : 12 + (min(record[32], 20) if misc & Misc.BUILD_ID_SIZE else 20)]
            if misc & Misc.CPUMODE not in (Misc.GUEST_KERNEL, Misc.GUEST_USER) and any(build_id):
                path = c_string(record[_BUILD_ID_NAME_AT:])
                self.build_ids[path] = build_id.hex()
                self.listed_ids.setdefault(path, []).append(build_id.hex())

    def add_tracing_data(self, tracing_data: bytes) -> None:
        """Give the tracepoint events their names and formats."""
        from pyunwind.perfdata.tracepoints import parse_tracepoints

        formats = parse_tracepoints(tracing_data)
        for event in self.events:
            if event.type == TRACEPOINT and (tracepoint := formats.get(event.config)):
                event.tracepoint, event.name = tracepoint, f"{tracepoint.system}:{tracepoint.name}"

    def _unpack(self, codes: str, data: Buffer, at: int = 0) -> tuple[int, ...]:
        return struct.unpack_from(self.order + codes, data, at)

    def _text(self, feature: int) -> str:
        return c_string(self.features.get(feature, b"")[4:])

    def _add_event(self, attr: Buffer, ids: Buffer) -> None:
        self._id_count += len(ids) // 8
        if len(self.events) == MAX_EVENTS or self._id_count > MAX_EVENT_IDS:
            raise FormatError(f"damaged header: more than {MAX_EVENTS} events or {MAX_EVENT_IDS} ids")
        if not MIN_ATTR_SIZE <= len(attr) <= MAX_ATTR_SIZE:
            raise FormatError(f"damaged header: an event takes {len(attr)} bytes")
        self.events.append(Event(bytes(attr), list(self._unpack(f"{len(ids) // 8}q", ids)), self.byte_order))

    def _feature_bits(self, data: Buffer) -> set[int]:
        """The bitmap is an array of longs, of a size that is not recorded. perf always sets `HOSTNAME`."""
        readings = []
        for codes, width in (("4Q", 64), ("8I", 32)):
            words = self._unpack(codes, data, 72)
            readings.append(
                {bit for bit in range(Feature.COUNT) if (words[bit // width] >> (bit % width)) & 1}
            )
        return next((bits for bits in readings if Feature.HOSTNAME in bits), readings[0])

    def _read_features(self, data: Buffer, table_at: int) -> bool:
        """Keep the sections that are whole, and tell whether all are."""
        if table_at + 16 * len(self.announced) > len(data):
            return False
        budget = MAX_HEADER_BYTES
        for index, feature in enumerate(sorted(self.announced)):
            at, size = self._unpack("2Q", data, table_at + 16 * index)
            if at + size <= len(data) and size <= budget:
                self.features[feature] = bytes(data[at : at + size])
                budget -= size
            elif at + size <= len(data):
                self.problem = f"damaged: its features take more than {MAX_HEADER_BYTES >> 20} MiB"
        return len(self.features) == len(self.announced)

    def _interpret(self) -> None:
        if not self.events:
            raise FormatError("it describes no events: it is damaged, or perf failed to start")
        self.add_build_ids(self.features.get(Feature.BUILD_ID, b""))
        if Feature.TRACING_DATA in self.features:
            self.add_tracing_data(self.features[Feature.TRACING_DATA])
        with suppress(struct.error):
            self._name_events(self.features.get(Feature.EVENT_DESC, b""))

    def _name_events(self, table: bytes) -> None:
        by_id = {key: event for event in self.events for key in event.ids}
        count, attr_size = self._unpack("II", table)
        at = 8
        for event in self.events[:count]:
            id_count, length = self._unpack("II", table, at + attr_size)
            name_at = at + attr_size + 8
            at = name_at + length + 8 * id_count
            named = by_id.get(self._unpack("q", table, name_at + length)[0], event) if id_count else event
            named.name = c_string(table[name_at : name_at + length]) or named.name
