"""Writing jitdumps, after Linux's tools/perf/Documentation/jitdump-specification.txt."""

import struct

TIME_OF_DAY = 1_700_000_000_000_000
"""V8 and CPython put this, in microseconds, into the header."""


class JitDumpWriter:
    def __init__(self, *, order="<", machine=62, created=TIME_OF_DAY, flags=0, pad=0):
        self._order, self._count = order, 0
        self.data = self._pack("6IQQ", 0x4A695444, 1, 40, machine, pad, 1, created, flags)

    def _pack(self, fields, *values):
        return struct.pack(self._order + fields, *values)

    def record(self, kind, time, body):
        self.data += self._pack("IIQ", kind, 16 + len(body), time) + body

    def load(self, *, name, start, code, time, lines=(), eh_frame=b""):
        """Return the function's index. Each of `lines` is an offset, a file and a number."""
        if lines:
            entries = (self._pack("QII", start + at, number, 0) + file + b"\0" for at, file, number in lines)
            self.record(2, time, self._pack("QQ", start, len(lines)) + b"".join(entries))
        if eh_frame:
            self.record(4, time, self._pack("3Q", len(eh_frame) + 20, 20, 0) + eh_frame + bytes(20))
        self._count += 1
        fields = self._pack("II4Q", 1, 1, start, start, len(code), self._count)
        self.record(0, time, fields + name.encode() + b"\0" + code)
        return self._count

    def move(self, *, index, old, new, size, time):
        self.record(1, time, self._pack("II5Q", 1, 1, new, old, new, size, index))
