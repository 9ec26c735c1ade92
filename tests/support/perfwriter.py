"""Builds perf.data files, written from linux/perf_event.h and independent of the reader.

    perf = PerfWriter(events=[Attr(fields={"ip", "tid", "time", "callchain"})])
    perf.comm(pid=7, name="app")
    perf.mmap(pid=7, start=0x1000, size=0x1000, path="/bin/app")
    perf.sample(pid=7, time=5, ip=0x1234, callchain=[USER, 0x1234])
    path = perf.write(tmp_path / "perf.data")

`Attr()` alone is what `perf record -e cpu-clock --call-graph dwarf` asks for on x86-64.
"""

import struct
import sys
from dataclasses import dataclass

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

KERNEL, USER, DEFERRED = (2**64 - number for number in (128, 512, 640))
SAMPLE_BITS = [
    *(
        "ip",
        "tid",
        "time",
        "addr",
        "read",
        "callchain",
        "id",
        "cpu",
        "period",
        "stream_id",
        "raw",
        "branches",
    ),
    *("registers", "stack", "weight", "data_src", "identifier", "transaction", "interrupt_registers"),
    *("phys_addr", "aux", "cgroup", "data_page_size", "code_page_size", "weight_struct"),
]
READ_BITS = ["time_enabled", "time_running", "id", "group", "lost"]
FLAG_BITS = {"inherit": 1, "exclude_kernel": 5, "exclude_hv": 6, "sample_id_all": 18, "defer_callchain": 38}
DWARF_FIELDS = frozenset({"ip", "tid", "time", "period", "callchain", "registers", "stack"})


@dataclass(kw_only=True)
class Attr:
    """An event. With several, give each the field "identifier". Event i has the id 100 + i."""

    name: str | None = "cpu-clock"
    type: int = 1
    config: int = 0
    period: int = 1000
    fields: frozenset = DWARF_FIELDS
    read_format: frozenset = frozenset()
    flags: frozenset = frozenset({"sample_id_all"})
    registers_mask: int = 0xFF0FFF
    interrupt_mask: int = 0
    stack_request: int = 8192
    branch_hw_index: bool = False
    branch_counters: bool = False
    size: int = 128


def _padded(data):
    return data + bytes(-len(data) % 8)


class PerfWriter:
    """Each method adds a record to `records`; `bytes`, `write` and `write_directory` wrap them up."""

    def __init__(self, *, events=None, byte_order="little", machine="x86_64", hostname="far", build_ids=None):
        self.events = events or [Attr()]
        self.byte_order = byte_order
        self.records = []
        self.features = {3: self._string(hostname), 6: self._string(machine)}
        if build_ids:
            self.features[2] = b"".join(self._build_id(*item) for item in build_ids.items())
        if all(event.name for event in self.events):
            self.features[12] = self.pack("II", len(self.events), self.events[0].size) + b"".join(
                self._attr(event) + self.pack("I", 1) + self._string(event.name) + self.pack("Q", 100 + index)
                for index, event in enumerate(self.events)
            )

    def pack(self, codes, *values):
        return struct.pack({"little": "<", "big": ">"}[self.byte_order] + codes, *values)

    def record(self, *, kind, body=b"", misc=0, payload=b""):
        self.records.append(self._record(kind, body, misc) + payload)

    def round(self):
        self.record(kind=68)

    def side_record(self, *, kind, body, misc=0, pid=1, tid=None, time=0, event=0):
        """Add one of the kernel's records, which end with the ids of a sample."""
        attr, parts = self.events[event], self._plain(event, pid, tid, time, 0)
        names = (
            ("tid", "time", "id", "stream_id", "cpu", "identifier") if "sample_id_all" in attr.flags else ()
        )
        trailer = b"".join(parts[name] for name in names if name in attr.fields)
        self.record(kind=kind, body=_padded(body) + trailer, misc=misc)

    def comm(self, *, name, pid=1, tid=None, is_exec=False, time=0):
        body = self.pack("ii", pid, tid or pid) + _encoded(name)
        self.side_record(kind=3, body=body, misc=is_exec << 13, pid=pid, tid=tid, time=time)

    def fork(self, *, pid, parent, tid=None, parent_tid=None, made_up=False, time=0):
        body = self.pack("iiiiQ", pid, parent, tid or pid, parent_tid or parent, time)
        self.side_record(kind=7, body=body, misc=made_up << 13, pid=parent, time=time)

    def exit(self, *, pid, tid=None, time=0):
        self.side_record(kind=4, body=self.pack("iiiiQ", pid, 0, tid or pid, 0, time), pid=pid, time=time)

    def mmap(
        self, *, start, size, path, offset=0, pid=1, executable=True, build_id="", inode=(0, 0, 0, 0), time=0
    ):
        """A pid of -1 maps the kernel or a module."""
        body = self.pack("iiQQQ", pid, pid, start, size, offset)
        if pid == -1:
            self.side_record(kind=1, body=body + _encoded(path), misc=1, time=time)
            return
        known = bytes.fromhex(build_id)
        body += struct.pack("B3x20s", len(known), known) if known else self.pack("IIQQ", *inode)
        body += self.pack("II", 5 if executable else 3, 2) + _encoded(path)
        misc = 2 | (not executable) << 13 | bool(known) << 14
        self.side_record(kind=10, body=body, misc=misc, pid=pid, time=time)

    def lost(self, *, count, time=0):
        self.side_record(kind=2, body=self.pack("QQ", 100, count), time=time)

    def deferred(self, *, cookie, callchain, pid=1, time=0):
        self.side_record(kind=22, body=self._words([cookie, len(callchain), *callchain]), pid=pid, time=time)

    def sample(
        self,
        *,
        event=0,
        pid=1,
        tid=None,
        time=0,
        cpu=0,
        in_kernel=False,
        counters=((0, 0),),
        callchain=(),
        raw=b"",
        branches=(),
        abi=2,
        registers=None,
        stack=b"",
        interrupt_registers=None,
        aux=b"",
        **words,
    ):
        """`registers` are the values for the bits of the mask, and `counters` pairs of event and value.

        `words` are one-word fields such as ip and period. A branch is (source, target, word of flags).
        """
        attr = self.events[event]
        dump = stack.ljust(attr.stack_request, b"\0") + self.pack("Q", len(stack)) if stack else b""
        raw += bytes(-(len(raw) + 4) % 8)
        parts = self._plain(event, pid, tid, time, cpu) | {
            "read": self._counters(attr, counters),
            "callchain": self._words([len(callchain), *callchain]),
            "raw": self.pack("I", len(raw)) + raw,
            "branches": self._words([len(branches), *[9] * attr.branch_hw_index, *sum(branches, ())])
            + bytes(8 * len(branches) * attr.branch_counters),
            "registers": self._words([0] if registers is None else [abi, *registers]),
            "stack": self.pack("Q", max(len(dump) - 8, 0)) + dump,
            "interrupt_registers": self._words(
                [0] if interrupt_registers is None else [abi, *interrupt_registers]
            ),
            "aux": self.pack("Q", len(aux)) + aux,
        }
        parts |= {name: self.pack("Q", value) for name, value in ({"period": 1} | words).items()}
        order = (
            *(
                "identifier",
                "ip",
                "tid",
                "time",
                "addr",
                "id",
                "stream_id",
                "cpu",
                "period",
                "read",
                "callchain",
            ),
            *("raw", "branches", "registers", "stack", "weight", "weight_struct", "data_src", "transaction"),
            *("interrupt_registers", "phys_addr", "cgroup", "data_page_size", "code_page_size", "aux"),
        )
        body = b"".join(parts.get(name, bytes(8)) for name in order if name in attr.fields)
        self.record(kind=9, body=body, misc=1 if in_kernel else 2)

    def compress(self, *, kind=83, piece=1000):
        """Compress the records so far, cutting every `piece` bytes. Ends of rounds stay plain, as in perf."""
        compressor, plain, records, self.records = zstd.ZstdCompressor(), b"", self.records, []
        self.features[27] = self.pack("5I", 0, 1, 1, 1, 1 << 20)
        for record in [*records, None]:
            is_round = record == self._record(68, b"")
            plain += b"" if is_round or record is None else record
            while plain and (len(plain) >= piece or record is None):
                data, plain = compressor.compress(plain[:piece], compressor.FLUSH_BLOCK), plain[piece:]
                self.record(kind=kind, body=data if kind == 81 else self.pack("Q", len(data)) + _padded(data))
            if is_round and not plain:
                self.round()

    def bytes(self, *, pipe=False, killed=False):
        magic, data = self.pack("Q", 0x32454C4946524550), b"".join(self.records)
        ids = [self.pack("Q", 100 + index) for index in range(len(self.events))]
        features = dict(sorted(self.features.items()))
        if pipe:
            head = [
                self._record(64, self._attr(event) + own) for event, own in zip(self.events, ids, strict=True)
            ]
            head += [self._record(80, self.pack("Q", key) + _padded(body)) for key, body in features.items()]
            return magic + self.pack("Q", 16) + b"".join(head) + data
        attrs = b"".join(
            self._attr(event) + self.pack("QQ", 104 + 8 * i, 8) for i, event in enumerate(self.events)
        )
        attrs_at = 104 + 8 * len(ids)
        data_at = attrs_at + len(attrs)
        bits = sum(1 << key for key in features)
        sizes = [104, len(attrs) // len(ids), attrs_at, len(attrs), data_at, 0 if killed else len(data), 0, 0]
        head = magic + self._words([*sizes, *(bits >> shift & 2**64 - 1 for shift in (0, 64, 128, 192))])
        table, at = b"", data_at + len(data) + 16 * len(features)
        for body in features.values():
            table, at = table + self.pack("QQ", at, len(body)), at + len(body)
        return head + b"".join(ids) + attrs + data + (b"" if killed else table + b"".join(features.values()))

    def write(self, path, **options):
        path.write_bytes(self.bytes(**options))
        return path

    def write_directory(self, path, *, parts):
        """Write what `--threads` does: the records so far in `data`, and each list of records in a file."""
        path.mkdir()
        self.features[24] = self.pack("Q", 1)
        self.write(path / "data")
        for index, records in enumerate(parts):
            (path / f"data.{index}").write_bytes(b"".join(records))
        return path

    def _record(self, kind, body, misc=0):
        return self.pack("IHH", kind, misc, 8 + len(body)) + body

    def _words(self, values):
        return self.pack(f"{len(values)}Q", *values)

    def _string(self, text):
        return self.pack("I", len(_encoded(text))) + _encoded(text)

    def _build_id(self, path, build_id):
        known = bytes.fromhex(build_id)
        return self._record(0, self.pack("i20sB3x", -1, known, len(known)) + _encoded(path), 1 << 15 | 2)

    def _plain(self, event, pid, tid, time, cpu):
        own = self.pack("Q", 100 + event)
        return {
            "identifier": own,
            "id": own,
            "stream_id": own,
            "time": self.pack("Q", time),
            "tid": self.pack("ii", pid, pid if tid is None else tid),
            "cpu": self.pack("II", cpu, 0),
        }

    def _counters(self, attr, counters):
        """The times are always 11 and 12, and the lost count 13."""
        times = [
            time for name, time in (("time_enabled", 11), ("time_running", 12)) if name in attr.read_format
        ]
        rows = [
            [value, *[100 + event] * ("id" in attr.read_format), *[13] * ("lost" in attr.read_format)]
            for event, value in counters
        ]
        if "group" in attr.read_format:
            return self._words([len(rows), *times, *(word for row in rows for word in row)])
        return self._words([rows[0][0], *times, *rows[0][1:]])

    def _attr(self, attr):
        sample_type = sum(1 << SAMPLE_BITS.index(name) for name in attr.fields)
        read_format = sum(1 << READ_BITS.index(name) for name in attr.read_format)
        flags = sum(
            1 << (FLAG_BITS[f] if self.byte_order == "little" else 63 - FLAG_BITS[f]) for f in attr.flags
        )
        data = self.pack(
            "II5Q24x", attr.type, attr.size, attr.config, attr.period, sample_type, read_format, flags
        )
        branch_type = attr.branch_hw_index << 17 | attr.branch_counters << 19
        data += self.pack("QQI4xQ", branch_type, attr.registers_mask, attr.stack_request, attr.interrupt_mask)
        return data.ljust(attr.size, b"\0")[: attr.size]


def _encoded(text):
    return _padded((text if isinstance(text, bytes) else text.encode()) + b"\0")
