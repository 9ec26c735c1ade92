"""Kernel names as the commands give them, for recordings that are written by hand."""

import os
import re
from pathlib import Path

import pytest

import pyunwind
from pyunwind.binary.finding import host
from pyunwind.errors import Error, RecordingWarning
from support.modules import add_to_cache, build, build_id_of
from support.perfwriter import KERNEL, Attr, PerfWriter
from support.tools import cli, run

TEXT, LOADED = 0xFFFFFFFF81000000, 0xFFFFFFFFC0002000
KSYMBOL, UNREGISTER = 17, 1
KERNEL_ID = "ab" * 20
KALLSYMS = f"""{TEXT:x} T _text
{TEXT + 0x100:x} t schedule
{LOADED + 0x100000:x} t probe\t[net]
{LOADED + 0x100040:x} t send\t[net]
{LOADED + 0x200000:x} t bpf_prog_1_stale\t[bpf]
"""


def recording(build_id=KERNEL_ID, module="[net]", **options):
    event = Attr(fields=frozenset({"ip", "tid", "time", "callchain"}), registers_mask=0, stack_request=0)
    perf = PerfWriter(
        events=[event], build_ids={"[kernel.kallsyms]": build_id} if build_id else None, **options
    )
    perf.mmap(pid=-1, start=TEXT, size=1 << 20, offset=TEXT, path="[kernel.kallsyms]_text")
    perf.mmap(pid=-1, start=LOADED, size=0x1000, path=module)
    return perf


def sample(perf, *addresses, time=1):
    perf.sample(ip=addresses[0], callchain=[KERNEL, *addresses], in_kernel=True, time=time)
    return perf.write(Path("perf.data"))


def names(**options):
    with pyunwind.open(**options) as samples:
        return [frame.name for one in samples for frame in one.frames]


@pytest.mark.parametrize(
    "text",
    [
        *(KALLSYMS.replace("\n", end) for end in ("\n", "\r\n", "\r", "\r\r\n", "  \n", " \t\r\n")),
        KALLSYMS.replace("\t", "    "),
        "\ufeff" + KALLSYMS,
        "# cat /proc/kallsyms\n" + KALLSYMS.rstrip(),
    ],
    ids=["lf", "crlf", "cr", "two terminals", "spaces", "blanks", "no tabs", "bom", "pasted"],
)
def test_a_kallsyms_reads_the_same_however_it_was_copied(text):
    sample(recording(), LOADED + 0x41, TEXT + 0x101, TEXT + 1)
    Path("kallsyms").write_bytes(text.encode())
    assert names(kallsyms="kallsyms") == ["send", "schedule", "_text"]


def test_a_kallsyms_comes_from_a_pipe_for_several_recordings():
    sample(recording(), LOADED + 0x41, TEXT + 0x101)
    folded = cli("fold", "--kallsyms", "/dev/stdin", "perf.data", "perf.data", input=KALLSYMS).stdout
    assert folded.endswith(";schedule;send 2\n")


@pytest.mark.parametrize(("text", "reason"), [(b"", "is empty"), (KALLSYMS.encode("utf-16"), "has no line")])
def test_a_kallsyms_that_cannot_be_read_says_why(text, reason):
    sample(recording(), TEXT + 0x101)
    Path("kallsyms").write_bytes(text)
    with pytest.warns(RecordingWarning, match=reason):
        assert names(kallsyms="kallsyms") == [None]


def test_programs_that_reuse_a_modules_address_are_named_by_time():
    perf = recording()

    def announce(name, time, flags=0):
        perf.side_record(
            kind=KSYMBOL, body=perf.pack("QIHH", LOADED, 128, 1, flags) + name + b"\0", time=time
        )

    announce(b"bpf_prog_2_first", 20)
    announce(b"bpf_prog_2_first", 40, UNREGISTER)
    announce(b"bpf_prog_3_second", 60)
    for time in (10, 30, 50, 70):
        sample(perf, LOADED + 0x41, time=time)
    Path("kallsyms").write_text(KALLSYMS)
    assert names(kallsyms="kallsyms") == ["send", "bpf_prog_2_first", None, "bpf_prog_3_second"]


class TestChainsAsTheKernelWritesThem:
    """As on arm64, no padding parts a function's last call from the next function."""

    BOOT = TEXT + 0x2000000
    LIST = f"""{TEXT:x} T _text
{TEXT + 0x100:x} T do_exit
{TEXT + 0x200:x} T do_group_exit
{TEXT + 0x280:x} T __arm64_sys_exit_group
{TEXT + 0x2A0:x} T __wake_up_parent
{TEXT + 0x300:x} t invoke_syscall
{TEXT + 0x400:x} t el1h_64_irq
{TEXT + 0x500:x} T rest_init
{TEXT + 0x600:x} T _etext
{BOOT - 0x100:x} t not_boot_code
{BOOT:x} T _sinittext
{BOOT + 0x100:x} T start_kernel
{BOOT + 0x200:x} t other_setup
{BOOT + 0x300:x} T _einittext
"""

    @pytest.fixture(autouse=True)
    def listed(self):
        Path("kallsyms").write_text(self.LIST)

    def test_a_last_call_belongs_to_the_function_that_it_ends(self):
        sample(recording(), TEXT + 0x110, TEXT + 0x280, TEXT + 0x2A0, TEXT + 0x310)
        assert names(kallsyms="kallsyms") == [
            "do_exit",
            "do_group_exit",
            "__arm64_sys_exit_group",
            "invoke_syscall",
        ]

    def test_the_same_address_starts_a_function_if_it_was_sampled_or_interrupted(self):
        perf = recording()
        sample(perf, TEXT + 0x2A0, time=1)
        sample(perf, TEXT + 0x410, TEXT + 0x2A0, time=2)
        sample(perf, TEXT + 0x290, TEXT + 0x2A0, time=3)
        assert names(kallsyms="kallsyms") == [
            *("__wake_up_parent", "el1h_64_irq", "__wake_up_parent"),
            *("__arm64_sys_exit_group", "__arm64_sys_exit_group"),
        ]

    @pytest.mark.parametrize("slide", [0, 0x200000])
    def test_boot_code_is_named_outside_the_recorded_mapping(self, slide):
        lines = [f"{int(line[:16], 16) - slide:x}{line[16:]}" for line in self.LIST.splitlines()]
        Path("kallsyms").write_text("\n".join(lines))
        sample(recording(), TEXT + 0x510, self.BOOT + 0x200, self.BOOT + 0x210)
        assert names(kallsyms="kallsyms") == ["rest_init", "start_kernel", "other_setup"]

    def test_other_unmapped_code_is_unknown_and_yet_the_kernels(self):
        sample(recording(), self.BOOT - 0x10, self.BOOT + 0x310, LOADED + 0x5000)
        with pyunwind.open(kallsyms="kallsyms") as samples:
            frames = [(frame.name, frame.module, frame.kind) for one in samples for frame in one.frames]
        assert frames == [(None, "[unknown]", "kernel")] * 3
        printed = cli("script", "--kallsyms", "kallsyms", "-F", "ip,dsoff,srcline").stdout
        assert printed.split()[1::2] == ["([unknown])"] * 3
        assert "kallsyms" not in cli("doctor", "--kallsyms", "kallsyms").stdout


class TestCachedTextOfAnEarlierDay:
    @pytest.fixture(autouse=True)
    def running(self, monkeypatch):
        Path("running").write_text(KALLSYMS)
        monkeypatch.setattr(host, "KALLSYMS", "running")
        monkeypatch.setattr(host, "running_kernel_build_id", lambda: KERNEL_ID)

    @staticmethod
    def cache(text):
        Path("earlier").write_text(text)
        add_to_cache(Path(".debug"), "earlier", build_id=KERNEL_ID, name="kallsyms", path="[kernel.kallsyms]")

    def test_a_module_that_it_lacks_is_named_by_the_running_kernel(self):
        self.cache(KALLSYMS.replace("[net]", "[other]").replace("send", "stale"))
        sample(recording(), LOADED + 0x41)
        assert names() == ["send"]

    def test_so_is_one_that_was_built_since(self):
        self.cache(KALLSYMS.replace("send", "stale"))
        module = Path("net.ko").absolute()
        module.touch()
        os.utime(module, (module.stat().st_mtime + 1,) * 2)
        sample(recording(module=str(module), hostname=os.uname().nodename), LOADED + 0x41)
        assert names() == ["send"]


class TestVmlinux:
    SOURCE = """asm(".globl _text; _text: .fill 64");
        volatile int sink;
        static inline __attribute__((always_inline)) void helper(void) { sink = 1; }
        void function(void) { helper(); }
        __attribute__((noipa)) void callee(void) {}
        void caller(void) { callee(); helper(); }
        __attribute__((section(".init.text"))) void start_kernel(void) { sink = 2; }
    """

    @pytest.fixture(scope="class")
    @classmethod
    def vmlinux(cls, builds):
        flags = ["-g", "-nostdlib", "-static", "-fcf-protection=none", "-Wl,--build-id,-e,function"]
        flags += ["-fno-toplevel-reorder", "-Wl,--section-start=.init.text=0x800000"]
        return build(builds / "vmlinux", *flags, source=cls.SOURCE)

    def test_it_gives_names_inlined_frames_and_lines_wherever_the_kernel_lay(self, vmlinux):
        sample(recording(build_id_of(vmlinux)), TEXT + 64)
        assert names(vmlinux=vmlinux) == ["helper", "function"]
        printed = cli("script", "-k", vmlinux, "-F", "ip,sym,srcline").stdout
        assert "vmlinux.c:3" in printed and "vmlinux.c:4" in printed

    @staticmethod
    def place(vmlinux, name):
        rows = map(str.split, run("nm", vmlinux).stdout.splitlines())
        values = {row[2]: int(row[0], 16) for row in rows}
        return TEXT + values[name] - values["_text"]

    def test_a_caller_is_not_in_the_function_that_was_inlined_after_its_call(self, vmlinux):
        code = run("objdump", "--disassemble=caller", "--no-show-raw-insn", vmlinux).stdout
        start, after = re.search(r"(\w+) <caller>:.*call .*?\n +(\w+):", code, re.DOTALL).groups()
        returns_to = self.place(vmlinux, "caller") + int(after, 16) - int(start, 16)
        sample(recording(build_id_of(vmlinux)), returns_to, returns_to)
        assert names(vmlinux=vmlinux) == ["helper", "caller", "caller"]

    def test_it_names_boot_code(self, vmlinux):
        boot = self.place(vmlinux, "start_kernel")
        assert boot > TEXT + (1 << 20)
        sample(recording(build_id_of(vmlinux)), boot)
        assert names(vmlinux=vmlinux) == ["start_kernel"]

    def test_a_pack_keeps_it(self, vmlinux):
        sample(recording(""), TEXT + 64)
        cli("pack", "-k", vmlinux, "-o", "pack.tar")
        assert names(source="pack.tar") == ["helper", "function"]

    def test_names_are_perfs(self, vmlinux):
        sample(recording(""), TEXT + 65)
        flags = ["script", "-i", "perf.data", "-k", vmlinux, "-F", "ip,sym,symoff", "--no-inline"]
        assert cli(*flags).stdout.split() == run("perf", *flags).stdout.split()

    def test_one_of_another_build_is_not_used(self, vmlinux):
        sample(recording(), TEXT + 64)
        with pytest.warns(RecordingWarning, match=f"has build id {build_id_of(vmlinux)}, not {KERNEL_ID}"):
            assert names(vmlinux=vmlinux) == [None]

    def test_a_kallsyms_that_is_given_comes_first(self, vmlinux):
        sample(recording(build_id_of(vmlinux)), TEXT + 64)
        Path("kallsyms").write_text(KALLSYMS)
        assert names(vmlinux=vmlinux, kallsyms="kallsyms") == ["_text"]

    def test_a_mistyped_path_is_an_error(self):
        with pytest.raises(Error, match="vmlinux nowhere"):
            names(source=sample(recording(), TEXT), vmlinux="nowhere")
