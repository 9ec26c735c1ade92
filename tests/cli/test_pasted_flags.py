"""The flags of perf's everyday pipelines, beside this machine's perf, and perf 7's stored text."""

import os
import shutil
from pathlib import Path

import pytest

from support.known import DEMO
from support.tools import cli, run

SOURCE = """
#include <pthread.h>
#include <unistd.h>
volatile long sink;
char table[1 << 16] = {1};
namespace work { __attribute__((noinline)) void spin(long n) { for (long i = 0; i < n; i++)
    sink += i; } }
void *other(void *) { work::spin(9000000); return 0; }
int main() {
    pthread_t thread;
    pthread_create(&thread, 0, other, 0);
    work::spin(9000000);
    volatile char deep[60000];
    deep[0] = table[40000] = 1;
    usleep(1000);
    pthread_join(thread, 0);
}
"""


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pasted")

    def make(name, *flags):
        run("perf", "record", "-qN", "--no-bpf-event", "-o", name, *flags, "./app", cwd=folder)
        return folder / name

    (folder / "app.cpp").write_text(SOURCE)
    run("g++", "-O1", "-g", "-static", "app.cpp", "-o", "app", cwd=folder)
    return make


@pytest.fixture(scope="module")
def clocked(record):
    return record("clocked.data", "-e", "cpu-clock:u", "-F", 1000, "--switch-events", "--user-regs=ax,sp")


def assert_same_words(path, *flags):
    """perf 6 and 7 pad some numbers differently."""
    ours, theirs = (
        [line.split() for line in done.stdout.splitlines()]
        for done in (cli("script", "-i", path, *flags), run("perf", "script", "-i", path, *flags))
    )
    assert ours == theirs != []
    return ours


@pytest.mark.parametrize(
    "flags",
    [
        "-F comm,tid,misc,time --show-task-events --show-switch-events --show-lost-events",
        "-F comm,tid,time --show-mmap-events",
        "-F tid,time --reltime --ns",
        "-F tid,time --deltatime --show-task-events",
        "-F tid,uregs -f",
        "-F tid,ip,srccode --symbols work::spin",
        "-F tid,ip,sym --no-demangle -S _ZN4work4spinEl",
        "-F tid,time --dsos app,other --demangle",
    ],
)
def test_text_equals_perfs(clocked, flags):
    assert_same_words(clocked, *flags.split())


def test_a_fault_s_address_is_named(record):
    path = record("faults.data", "-e", "page-faults:u", "-c", 1, "-d")
    lines = [
        line.split()[1:3] for line in cli("script", path, "-F", "addr,ip,sym,symoff,dso").stdout.splitlines()
    ]
    assert [f"table+{40000:#x}", f"({path.with_name('app')})"] in lines
    assert ["[unknown]", "([stack])"] in lines


@pytest.mark.parametrize(
    "events",
    [
        "sched:*",
        "raw_syscalls:*,syscalls:sys_enter_mprotect,syscalls:sys_exit_mprotect",
        "kmem:kmalloc,kmem:kfree,kmem:mm_page_alloc,kmem:mm_page_free,kmem:rss_stat,kmem:kmem_cache_free",
    ],
)
def test_tracepoints_print_by_the_kernel_s_format(record, events):
    assert_same_words(record("traced.data", "-e", events, "-m", 512), "-F", "event,trace")


def test_hiding_the_call_graph_of_a_tracepoint_leaves_no_frame(record):
    path = record("switches.data", "-e", "sched:sched_switch", "-g")
    assert_same_words(path, "-G")
    assert all(
        line.endswith(" [as recorded] ") for line in cli("script", path, "-GF+stop").stdout.splitlines()
    )


def test_the_header_equals_perf_7_s(tmp_path):
    """The stored text is that of `TZ=UTC perf script --header-only -I`, from perf 7.3."""
    os.utime(path := shutil.copy(DEMO, tmp_path), (0, 10**9))
    ours = cli("script", path, "--header-only", "-I", env=os.environ | {"TZ": "UTC"}).stdout
    assert ours == Path(__file__).with_name("demo-header.txt").read_text()
    assert cli("script", path, "--header", "-F", "tid").stdout.endswith(
        cli("script", path, "-F", "tid").stdout
    )


def test_the_text_equals_perf_7_s_to_the_byte():
    """The stored text is that of perf 7.3 with the same flags."""
    flags = "-G --ns --deltatime --show-task-events --show-mmap-events -F +misc,+pid,+addr,+dsoff --time 2%/1"
    ours = cli("script", DEMO, "--symfs", Path(DEMO).with_name("sysroot"), *flags.split()).stdout
    assert ours == Path(__file__).with_name("demo-script.txt").read_text()


def test_report_runs_one_of_perf_s_scripts(clocked):
    assert (
        cli("script", "-i", clocked, "report", "stackcollapse").stdout
        == run(
            "perf",
            "script",
            "-i",
            clocked,
            "-s",
            "stackcollapse.py",
            cwd=Path(run("perf", "--exec-path").stdout.strip()) / "scripts/python",
        ).stdout
    )


def test_verbose_lists_the_files_on_stderr(clocked):
    done = cli("script", clocked, "-v")
    assert done.stdout == cli("script", clocked).stdout
    assert str(clocked.with_name("app")) in done.stderr


def test_filters_keep_stacks_and_frames():
    def stacks(*flags):
        text = cli(
            "script", DEMO, "--symfs", Path(DEMO).with_name("sysroot"), "-F", "tid,ip,sym", *flags
        ).stdout
        return [[line.split()[1] for line in block.splitlines()[1:]] for block in text.split("\n\n")[:-1]]

    whole = stacks()
    assert stacks("--focus", "^find_slot$") == [stack for stack in whole if "find_slot" in stack] != []
    assert stacks("--ignore", "^find_slot$") == [stack for stack in whole if "find_slot" not in stack]
    assert stacks("--only", "main|text") == [
        [name for name in stack if name == "main" or "text" in name] for stack in whole
    ]
