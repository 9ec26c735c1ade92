"""The programs in docs/examples, against gdb and eu-stack."""

import os
import re
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support.captured import TOOLS
from support.modules import build
from support.tools import ROOT, need, run

EXAMPLES = ROOT / "docs/examples"
PROGRAM = """
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>
volatile int ready, *volatile nowhere;
static char other_stack[1 << 16];
void rest(void) { ready++; for (;;) pause(); }
void handler(int number) { rest(); }
int compare(const void *a, const void *b) { raise(SIGUSR1); return 0; }
void sort(int depth) { int pair[2000]; if (depth) sort(depth - 1); else qsort(pair, 2, 4, compare); ready++; }
void *worker(void *unused) {
    stack_t stack = {.ss_sp = other_stack, .ss_size = sizeof other_stack};
    sigaltstack(&stack, 0);
    sort(3);
    return 0;
}
void crash(int depth) { if (depth) crash(depth - 1); else *nowhere = 1; ready++; }
int main(int count, char **words) {
    if (count == 2) crash(2);
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_ONSTACK};
    sigaction(SIGUSR1, &action, 0);
    pthread_t thread;
    pthread_create(&thread, 0, worker, 0);
    while (!ready) usleep(1000);
    write(1, "!", 1);
    rest();
}
"""
FLAGS = ("-O1", "-fno-inline", "-fasynchronous-unwind-tables", "-pthread", "-w")
GDB = ["-nx", "-batch", "-iex", "set debuginfod enabled off", "-iex", "set debug-file-directory /none"]
GDB += ["-ex", "set backtrace past-main on", "-ex", "set print frame-info location-and-address"]


def threads_in(text, heading, frame):
    _, *parts = re.split(heading, text)
    frames = ([int(address, 16) for address in re.findall(frame, part)] for part in parts[1::2])
    return dict(zip(map(int, parts[::2]), frames, strict=True))


def example(name, *arguments):
    text = run(sys.executable, EXAMPLES / name, *arguments).stdout
    return text, threads_in(text, r"thread (\d+)", r"(?m)^  (0x\w+)")


def eu_stack(*arguments):
    text = run("eu-stack", "--debuginfo-path=/none", *arguments, env={"PATH": os.environ["PATH"]}).stdout
    return threads_in(text, r"TID (\d+)", r"(?m)^#\d+ +(0x\w+)")


@pytest.fixture(scope="module")
def waiting(tmp_path_factory):
    """A process whose second thread is in a handler on an alternate stack, under 32 KB of frames."""
    program = build(tmp_path_factory.mktemp("live") / "app", *FLAGS, source=PROGRAM)
    with subprocess.Popen([program], stdout=subprocess.PIPE) as process:
        process.stdout.read(1)
        tasks = list(Path(f"/proc/{process.pid}/task").iterdir())
        while any(") S " not in (task / "stat").read_text() for task in tasks):
            time.sleep(0.01)
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        yield process.pid, program
        process.kill()


@pytest.mark.parametrize("library", ["libdw", "libunwind"])
def test_a_stopped_process_has_the_stacks_that_eu_stack_shows(waiting, library):
    text, threads = example("live_stacks.py", waiting[0], library)
    assert threads == eu_stack("-p", waiting[0])
    assert text.count("(complete)") == len(threads) == 2
    assert re.search(r"(?s) handler\n  \w+ <signal handler called>.* compare\n.*( sort\n.*){4} worker", text)


def test_a_core_of_this_machine_has_the_stacks_that_eu_stack_shows(waiting, tmp_path):
    (pid, program), core = waiting, tmp_path / "core"
    run("gdb-multiarch", *GDB, "-p", pid, "-ex", f"gcore {core}")
    text, threads = example("core_stacks.py", core, program)
    # With -a, it marks the addresses from which one is taken, as we do, to land in the call.
    theirs = run("eu-stack", "-a", "--core", core, "-e", program, env={"PATH": os.environ["PATH"]}).stdout
    theirs = re.sub(r"(0x\w+) - 1", lambda found: hex(int(found[1], 16) - 1), theirs)
    expected = threads_in(theirs, r"TID (\d+)", r"(?m)^#\d+ +(0x\w+)")
    assert threads == expected
    assert text.count("complete") == len(threads) == 2


@pytest.mark.parametrize("arch", ["aarch64", "arm", "ppc64le", "s390x"])
def test_a_core_from_the_emulator_has_the_stack_that_gdb_shows(arch, tmp_path):
    triplet, emulator = TOOLS[arch]
    # In these cores gdb cannot tell where a position-independent program was loaded.
    program = build(tmp_path / "app", *FLAGS, "-no-pie", source=PROGRAM, compiler=f"{triplet}-gcc")
    sysroot = f"/usr/{triplet}"

    def allow_cores():
        resource.setrlimit(resource.RLIMIT_CORE, (1 << 26, 1 << 26))
        Path("/proc/self/coredump_filter").write_text("0")  # The emulator's own core is not wanted.

    command = [need(emulator), "-s", "65536", "-L", sysroot, program, "crash"]
    subprocess.run(command, cwd=tmp_path, preexec_fn=allow_cores, capture_output=True)
    [core] = tmp_path.glob("qemu_app_*.core")
    text, threads = example("core_stacks.py", core, program, sysroot)
    shown = run(
        "gdb-multiarch",
        *GDB,
        "-iex",
        f"set sysroot {sysroot}",
        program,
        core,
        "-ex",
        "echo BT\\n",
        "-ex",
        "bt",
    )
    leaf, *returns = (int(pc, 16) for pc in re.findall(r"(?m)^#\d+ +(0x\w+)", shown.stdout.split("BT")[1]))
    # On PowerPC gdb lists the zero that ends the chain as a frame.
    assert list(threads.values()) == [[leaf, *(address - 1 for address in returns if address)]]
    assert re.findall(r"(?m)^  \w+ (\w+)", text)[:4] == ["crash", "crash", "crash", "main"]
    assert "complete" in text
