"""Builds recordings in simpleperf's dialect, from its record_file_format.h, record.h and .proto files."""

from support.perfwriter import KERNEL, USER, Attr, PerfWriter

KERNEL_FILE, MODULE_FILE, ELF_FILE, DEX_FILE = range(4)
KERNEL_SYMBOL, SPLIT, SPLIT_END, EVENT_ID, TRACING_DATA = 0x8001, 0x8004, 0x8005, 0x8006, 0x8009
PROT_READ, PROT_JIT_SYMFILE_MAP = 1, 0x4000
FIELDS = frozenset({"ip", "tid", "time", "id", "cpu", "period", "callchain"})
CLOCK = Attr(name="cpu-clock", fields=FIELDS)
SWITCH = Attr(name="sched:sched_switch", type=2, config=42, fields=FIELDS | {"raw"})
SWITCH_FORMAT = b"""name: sched_switch
ID: 42
format:
\tfield:char prev_comm[4];\toffset:0;\tsize:4;\tsigned:0;
\tfield:int prev_pid;\toffset:4;\tsize:4;\tsigned:1;
\tfield:short loads[2];\toffset:8;\tsize:4;\tsigned:1;
\tfield:__data_loc char[] why;\toffset:12;\tsize:4;\tsigned:0;

print fmt: "%s", __get_str(why)
"""


def _varint(number):
    return bytes([number & 0x7F | 0x80]) + _varint(number >> 7) if number >> 7 else bytes([number])


def _message(*fields):
    """As in proto3, a number that is zero is left out."""
    return b"".join(
        _varint(number << 3 | 2) + _varint(len(value)) + value
        if isinstance(value, bytes)
        else _varint(number << 3) + _varint(value)
        for number, value in fields
        if value != 0
    )


class SimpleperfWriter(PerfWriter):
    """`form` is that of the table of files: 1 for structs, and 2 for protobuf, as since 2021."""

    def __init__(self, *, events=(CLOCK,), form=2, machine="aarch64", build_ids=None, **meta_info):
        super().__init__(events=list(events), machine=machine, build_ids=build_ids)
        del self.features[3], self.features[12]  # It names neither the host nor, in perf's way, the events.
        self.form = form
        words = ["/data/local/tmp/simpleperf", "record", "-o", "my app.data"]
        self.features[11] = self.pack("I", len(words)) + b"".join(map(self._string, words))
        types = "\n".join(f"{event.name},{event.type},{event.config}" for event in events)
        pairs = {"event_type_info": types, "clockid": "monotonic", **meta_info}.items()
        self.features[129] = "".join(f"{key}\0{value}\0" for key, value in pairs).encode()

    def file(self, path, kind, symbols, *, min_vaddr=0, min_offset=0):
        """List a file. `symbols` gives each name's address and size."""
        if self.form == 1:
            entry = path.encode() + b"\0" + self.pack("IQI", kind, min_vaddr, len(symbols))
            entry += b"".join(
                self.pack("QI", *span) + name.encode() + b"\0" for name, span in symbols.items()
            )
            entry += self.pack("IQ", 1, 0) if kind == DEX_FILE else self.pack("Q", min_offset) * (kind > 0)
        else:
            rows = [
                (4, _message((1, at), (2, size), (3, name.encode()))) for name, (at, size) in symbols.items()
            ]
            details = {ELF_FILE: 6, MODULE_FILE: 7}.get(kind)
            rows += [(details, _message((1, min_offset)))] if details else []
            entry = _message((1, path.encode()), (2, kind), (3, min_vaddr), *rows)
        feature = 128 if self.form == 1 else 132
        self.features[feature] = self.features.get(feature, b"") + self.pack("I", len(entry)) + entry

    def java_mmap(self, *, start, size, path, offset=0, prot=PROT_READ):
        body = self.pack("iiQQQ24xII", 1, 1, start, size, offset, prot, 0) + path.encode() + b"\0"
        self.side_record(kind=10, body=body, misc=2)

    def chain(self, *user, kernel=(), **fields):
        """Add a sample that was unwound on the device."""
        callchain = [*[KERNEL] * bool(kernel), *kernel, USER, *user]
        self.sample(ip=(*kernel, *user)[0], callchain=callchain, in_kernel=bool(kernel), **fields)

    def switch(self, *, time, tid=1, out=False):
        self.side_record(kind=14, body=b"", misc=out << 13, tid=tid, time=time)

    def own_record(self, kind, data, *, piece=None):
        """One that is too large for a header's size goes in pieces."""
        body = self.pack("I", len(data)) + data + bytes(-(len(data) + 4) % 8)
        if not piece:
            self.record(kind=kind, body=body)
            return
        whole = self.pack("IHH", kind, (8 + len(body)) >> 16, (8 + len(body)) & 0xFFFF) + body
        for at in range(0, len(whole), piece):
            self.record(kind=SPLIT, body=whole[at : at + piece])
        self.record(kind=SPLIT_END)

    def switch_format(self, *, piece=None):
        head = b"\x17\x08Dtracing0.5\0" + self.pack("BBI", 0, 8, 4096)
        head += b"".join(name + self.pack("Q", 0) for name in (b"header_page\0", b"header_event\0"))
        formats = self.pack("II", 0, 1) + b"sched\0" + self.pack("IQ", 1, len(SWITCH_FORMAT)) + SWITCH_FORMAT
        self.own_record(TRACING_DATA, head + formats, piece=piece)


LIBC, ART, LINKER, DEX, JIT, KERNEL_TEXT = 0x10000, 0x20000, 0x30000, 0x40000, 0x50000, 0xFFFF_FF80_0000_0000
AT = {
    "read": LIBC + 0x10,
    "nameless": LIBC + 0x800,
    "interpret": ART + 0x10,
    "trampoline": ART + 0x110,
    "native method": ART + 0x210,
    "linker": LINKER + 0x10,
    "draw": DEX + 0x110,
    "main": DEX + 0x210,
    "compiled draw": JIT + 0x10,
    "compiled only": JIT + 0x110,
    "schedule": KERNEL_TEXT + 0x1010,
}
"""Addresses in `app`."""


def app(**options):
    """Return a recording, as yet without samples, of a process with every kind of code."""
    perf = SimpleperfWriter(build_ids={"/system/lib64/libc.so": "ab" * 16}, **options)
    perf.mmap(pid=-1, start=0, size=2**64 - 1, path="[kernel.kallsyms]")
    perf.file("[kernel.kallsyms]", KERNEL_FILE, {"schedule": (KERNEL_TEXT + 0x1000, 0x100)})
    perf.comm(name="com.example.app")
    art = {"_ZN3art9InterpretEv": 0x5000, "art_jni_trampoline": 0x5100, "_ZN3art11Object_waitEv": 0x5200}
    for start, path, symbols in (
        (LIBC, "/system/lib64/libc.so", {"read": 0x5000}),
        (ART, "/apex/com.android.art/lib64/libart.so", art),
        (LINKER, "/system/bin/linker64", {"__dl__Z4loadv": 0x5000, "__dl_mmap": 0x5100}),
    ):
        perf.mmap(start=start, size=0x1000, offset=0x4000, path=path)
        spans = {name: (at, 0x100) for name, at in symbols.items()}
        perf.file(path, ELF_FILE, spans, min_vaddr=0x5000, min_offset=0x4000)
    perf.java_mmap(start=DEX, size=0x1000, offset=0x2000, path="/data/app/base.vdex")
    perf.file("/data/app/base.vdex", DEX_FILE, {"a.b.c": (0x2100, 0x40), "a.b.main": (0x2200, 0x40)})
    for index, name in enumerate(("a.b.c", "void a.d.e(int)")):
        start, path = JIT + 0x100 * index, f"/data/perf.data_jit_app_cache:{900 * index}-{900 * index + 900}"
        perf.java_mmap(start=start, size=0x80, offset=900 * index, path=path, prot=PROT_JIT_SYMFILE_MAP)
        perf.file(path, ELF_FILE, {name: (start, 0x80)}, min_vaddr=start)
    return perf
