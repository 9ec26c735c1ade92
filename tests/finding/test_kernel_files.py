"""Kernel names as the commands give them, for recordings that are written by hand."""

import os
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
    """

    @pytest.fixture(scope="class")
    @classmethod
    def vmlinux(cls, builds):
        flags = ["-g", "-nostdlib", "-static", "-fcf-protection=none", "-Wl,--build-id,-e,function"]
        return build(builds / "vmlinux", *flags, source=cls.SOURCE)

    def test_it_gives_names_inlined_frames_and_lines_wherever_the_kernel_lay(self, vmlinux):
        sample(recording(build_id_of(vmlinux)), TEXT + 64)
        assert names(vmlinux=vmlinux) == ["helper", "function"]
        printed = cli("script", "-k", vmlinux, "-F", "ip,sym,srcline").stdout
        assert "vmlinux.c:3" in printed and "vmlinux.c:4" in printed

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
