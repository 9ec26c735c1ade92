"""The numbers of perf.data, from linux/perf_event.h and perf's perf.data-file-format.txt."""

from __future__ import annotations

from pyunwind.columnar.byte_order import ByteOrder

MAGIC: dict[ByteOrder, bytes] = {"little": b"PERFILE2", "big": b"2ELIFREP"}
PIPE_HEADER_SIZE = 16
FILE_HEADER_SIZE = 104
RECORD_HEADER_SIZE = 8
MAX_RECORD_SIZE = 0xFFFF
LARGEST_DUMP = 65528
"""The largest multiple of 8 that the 16-bit size of a record can hold."""

PROT_EXEC, MAP_SHARED = 4, 1
"""Bits of an MMAP2 record's `prot` and `flags`, from asm-generic/mman-common.h and linux/mman.h."""

LATEST_TIME = (1 << 63) - 1

CONTEXT_KERNEL = -128
CONTEXT_USER = -512
CONTEXT_USER_DEFERRED = -640
"""In a callchain, followed by the cookie of the record that holds the user frames."""


class Record:
    """Record types. The kernel writes those below `FIRST_OF_TOOL`; only they carry a time."""

    MMAP = 1
    LOST = 2
    COMM = 3
    EXIT = 4
    FORK = 7
    SAMPLE = 9
    MMAP2 = 10
    LOST_SAMPLES = 13
    SWITCH = 14
    SWITCH_CPU_WIDE = 15
    NAMESPACES = 16
    KSYMBOL = 17
    CALLCHAIN_DEFERRED = 22
    FIRST_OF_TOOL = 64
    ATTR = 64
    EVENT_TYPE = 65
    TRACING_DATA = 66
    BUILD_ID = 67
    FINISHED_ROUND = 68
    AUXTRACE = 71
    EVENT_UPDATE = 78
    FEATURE = 80
    COMPRESSED = 81
    FINISHED_INIT = 82
    COMPRESSED2 = 83
    BPF_METADATA = 84
    LAST_PLAUSIBLE = 0xFFFF
    """simpleperf numbers its own records from 0x8000."""


class Misc:
    """Bits of a record header's `misc`. The high ones depend on the record's type."""

    CPUMODE = 7
    KERNEL = 1
    USER = 2
    GUEST_KERNEL = 4
    GUEST_USER = 5
    MMAP_DATA = COMM_EXEC = FORK_EXEC = SWITCH_OUT = 1 << 13
    MMAP_BUILD_ID = EXACT_IP = SWITCH_OUT_PREEMPT = 1 << 14
    BUILD_ID_SIZE = LOST_BY_FILTER = 1 << 15


class SampleType:
    """Bits of an attr's `sample_type`."""

    IP = 1 << 0
    TID = 1 << 1
    TIME = 1 << 2
    ADDR = 1 << 3
    READ = 1 << 4
    CALLCHAIN = 1 << 5
    ID = 1 << 6
    CPU = 1 << 7
    PERIOD = 1 << 8
    STREAM_ID = 1 << 9
    RAW = 1 << 10
    BRANCH_STACK = 1 << 11
    REGS_USER = 1 << 12
    STACK_USER = 1 << 13
    WEIGHT = 1 << 14
    DATA_SRC = 1 << 15
    IDENTIFIER = 1 << 16
    TRANSACTION = 1 << 17
    REGS_INTR = 1 << 18
    PHYS_ADDR = 1 << 19
    AUX = 1 << 20
    CGROUP = 1 << 21
    DATA_PAGE_SIZE = 1 << 22
    CODE_PAGE_SIZE = 1 << 23
    WEIGHT_STRUCT = 1 << 24


class Abi:
    """Bits of the word before a sample's registers: enum perf_sample_regs_abi."""

    BITS_32 = 1 << 0
    BITS_64 = 1 << 1
    SIMD = 1 << 2
    """Vector and predicate registers follow the others."""


class ReadFormat:
    """Bits of an attr's `read_format`."""

    TIME_ENABLED = 1 << 0
    TIME_RUNNING = 1 << 1
    ID = 1 << 2
    GROUP = 1 << 3
    LOST = 1 << 4


class Branch:
    """The bits of an attr's `branch_sample_type` that change the layout."""

    HW_INDEX = 1 << 17
    COUNTERS = 1 << 19


class Flag:
    """Positions in an attr's bit field."""

    INHERIT = 1
    EXCLUDE_USER = 4
    EXCLUDE_KERNEL = 5
    EXCLUDE_HV = 6
    PRECISE_LOW = 15
    PRECISE_HIGH = 16
    SAMPLE_ID_ALL = 18
    EXCLUDE_HOST = 19
    EXCLUDE_CALLCHAIN_USER = 22
    USE_CLOCKID = 25
    CONTEXT_SWITCH = 26
    DEFER_CALLCHAIN = 38
    DEFER_OUTPUT = 39


class Feature:
    """The optional sections of the header."""

    TRACING_DATA = 1
    BUILD_ID = 2
    HOSTNAME = 3
    OS_RELEASE = 4
    ARCH = 6
    CPUID = 9
    CMDLINE = 11
    EVENT_DESC = 12
    CPU_TOPOLOGY = 13
    AUXTRACE = 18
    SAMPLE_TIME = 21
    DIR_FORMAT = 24
    COMPRESSED = 27
    CLOCK_DATA = 29
    SIMPLEPERF_FILE = 128
    SIMPLEPERF_META_INFO = 129
    SIMPLEPERF_FILE2 = 132
    COUNT = 256
