"""Each test breaks stacks, does what `doctor` says, and sees them mend."""

import ctypes
import os
import re
import shutil
import struct
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest

import pyunwind
from pyunwind import Stop
from pyunwind.binary.module import Kind
from pyunwind.doctor import advice
from pyunwind.doctor.findings import SP_GRAIN, File, Findings
from pyunwind.rule import NOT_FOUND, UNFINISHED
from support import capped, cfiwriter
from support.code import MACROS
from support.perfwriter import DWARF_FIELDS, USER, Attr, PerfWriter
from support.roots import PROGRAMS, build, in_leaf, names, read, record
from support.tools import cli, need, run

PERF_EVENT_OPEN = 298
"""On x86-64."""
KERNEL_CODE = 0xFFFF_FFFF_8100_0000
SPINS_IN_JAVASCRIPT = """
    function spin(sum) { for (let i = 0; i < 1e6; i++) sum = sum * 31 + i | 0; return sum; }
    for (let round = 0; round < 100; round++) spin(round);"""
pytestmark = pytest.mark.filterwarnings("ignore::pyunwind.errors.RecordingWarning")


def told(path, stop, **options):
    """Return all the advice for a reason, as one text."""
    with pyunwind.open(path, **options) as recording:
        [entry] = [entry for entry in recording.diagnose()["stops"] if entry["reason"] == stop]
    return " ".join([*entry["advice"], *(file["advice"] or "" for file in entry["files"])])


def stops(path, **options):
    return {sample.stop for sample in in_leaf(path, **options)}


@contextmanager
def return_probe(program, function):
    """Attach a uretprobe to a function of our own program."""
    source = Path("/sys/bus/event_source/devices/uprobe/type")
    address = re.search(rf"(\w+) T {function}\n", run("nm", program).stdout)[1]
    path = ctypes.create_string_buffer(bytes(program))
    # struct perf_event_attr: type, size, config (bit 0 asks for a return probe), path and offset.
    fields = int(source.read_text()), 72, 1, ctypes.addressof(path), int(address, 16)
    attr = ctypes.create_string_buffer(struct.pack("IIQ40xQQ", *fields))
    descriptor = ctypes.CDLL(None, use_errno=True).syscall(PERF_EVENT_OPEN, attr, -1, 0, -1, 0)
    if descriptor < 0:
        pytest.skip(f"uprobes cannot be attached here: {os.strerror(ctypes.get_errno())}")
    try:
        yield
    finally:
        os.close(descriptor)


def test_every_reason_has_advice_or_blames_a_file():
    for stop in UNFINISHED - NOT_FOUND - {Stop.NO_UNWIND_INFO, Stop.BAD_UNWIND_INFO, Stop.DUMP_EXHAUSTED}:
        assert advice.for_reason(stop, Findings(), advice.Circumstances(8192)), stop


def test_a_larger_dump(tmp_path):
    path = record(program := build(tmp_path), "deep")
    assert stops(path) == {Stop.DUMP_EXHAUSTED}
    text = told(path, Stop.DUMP_EXHAUSTED)
    graph = re.search(r"Record with `pyunwind record`.*--call-graph (dwarf,\d+)", text)[1]
    assert stops(record(program, "deep", graph=graph)) == {Stop.COMPLETE}
    assert stops(record_whole(program, "deep")) == {Stop.COMPLETE}


def record_whole(program, *arguments, flags=()):
    path = program.with_name("whole.data")
    options = ["-o", path, "--buildid-dir", program.with_name("cache"), "-e", "cpu-clock:u", *flags]
    cli("record", *options, "--", program, *arguments)
    return path


def test_joining_past_the_largest_dump(tmp_path):
    program = build(tmp_path)
    assert "`pyunwind record --join-stacks`" in told(record_whole(program, "wave"), Stop.DUMP_EXHAUSTED)
    samples = in_leaf(record_whole(program, "wave", flags=["--join-stacks"]))
    joined = [names(sample) for sample in samples if sample.stop is Stop.JOINED]
    assert joined and all(chain.count("wave") == 4 and chain[-1] == "_start" for chain in joined)
    assert Stop.DUMP_EXHAUSTED not in {sample.stop for sample in samples}


def test_frame_pointers_past_the_largest_dump(tmp_path):
    path = record(build(tmp_path), "deep", 80, graph="dwarf,65528")
    assert "-fno-omit-frame-pointer and record with --call-graph fp" in told(path, Stop.DUMP_EXHAUSTED)
    path = record(build(tmp_path, "-fno-omit-frame-pointer"), "deep", 80, graph="fp")
    assert all(names(sample).count("deep") == 81 and "main" in names(sample) for sample in in_leaf(path))


def test_a_higher_limit(tmp_path):
    path = record(build(tmp_path), "main")
    assert "Raise --max-stack" in told(path, Stop.DEPTH_LIMIT, max_stack=2)
    assert stops(path, max_stack=20) == {Stop.COMPLETE}


def test_a_dump_for_a_recorded_chain(tmp_path):
    assert "--call-graph dwarf" in told(record(program := build(tmp_path), "main", graph="fp"), Stop.RECORDED)
    assert stops(record(program, "main")) == {Stop.COMPLETE}


@pytest.mark.parametrize("stop", sorted(NOT_FOUND))
def test_fetching_the_file(stop, tmp_path):
    path = record(program := build(tmp_path), "main")
    (kept := tmp_path / "kept").mkdir()
    shutil.move(program, kept)
    if stop is Stop.BINARY_CHANGED:
        build(tmp_path, "-O0")
    assert "--binaries" in told(path, stop)
    assert stops(path, binaries=[kept]) == {Stop.COMPLETE}


def test_supplying_names(tmp_path):
    (kept := tmp_path / "kept").mkdir()
    run("strip", "-o", program := tmp_path / "program", build(kept))
    with pyunwind.open(path := record(program, "main")) as recording:
        [file] = [file for file in recording.diagnose()["unnamed"] if file["path"] == str(program)]
    assert "unstripped binary" in file["advice"] and "--binaries" in file["advice"]
    assert {tuple(names(sample)[:3]) for sample in in_leaf(path, binaries=[kept])} == {
        ("leaf", "spin", "main")
    }


def test_trusting_a_touched_file(tmp_path):
    path = record(program := build(tmp_path, "-Wl,--build-id=none"), "main")
    os.utime(program, (later := time.time() + 60, later))
    assert "--trust-changed" in told(path, Stop.BINARY_CHANGED)
    assert stops(path, trust_changed=True) == {Stop.COMPLETE}


def test_rebuilding_with_tables(tmp_path):
    source = tmp_path / "lost.c"
    # The code never returns, its frame has no fixed size, and only a computed jump leads to its loop.
    source.write_text("""
        #include <stdlib.h>
        #include <time.h>
        __attribute__((noipa)) void leaf(volatile char *room) { for (int i = 0; i < 99999; i++) *room = i; }
        __attribute__((noipa)) void lost(int size) {
            char room[size];
            void *volatile places[] = {&&loop, &&end};
            goto *places[size > 1];
            loop: while (clock() < CLOCKS_PER_SEC / 20) leaf(room);
            end: exit(0);
        }
        int main(int count, char **arguments) { lost(count); }""")
    bare = [
        "-fno-asynchronous-unwind-tables",
        "-fno-unwind-tables",
        "-rdynamic",
        "-s",
        "-Wl,--version-script",
    ]
    (script := tmp_path / "exported").write_text("{ global: leaf; local: *; };")
    path = record(build(tmp_path, *bare, script, source=source))
    assert stops(path) == {Stop.NO_UNWIND_INFO}
    flags = re.findall(r"-f[a-z-]+tables", told(path, Stop.NO_UNWIND_INFO))
    assert stops(record(build(tmp_path, *bare, script, *flags, source=source))) == {Stop.COMPLETE}


@pytest.mark.parametrize("replay", [True, False])
def test_a_handler_on_the_usual_stack(replay, tmp_path):
    path = record(program := build(tmp_path), "alternate signal")
    assert stops(path, replay=replay) == {Stop.SIGNAL_STACK}
    assert "without SA_ONSTACK" in told(path, Stop.SIGNAL_STACK)
    assert stops(record(program, "signal"), replay=replay) == {Stop.COMPLETE}


@pytest.mark.parametrize("replay", [True, False])
def test_a_sound_table_is_not_blamed_for_the_red_zone(replay, tmp_path):
    # The CFA is [rsp - 8] + 8: DW_CFA_def_cfa_expression of breg7 -8, deref, plus_uconst 8.
    (source := tmp_path / "aligned.s").write_text("""
        .globl main; .type leaf, @function
        main: .cfi_startproc; call leaf; xor %eax, %eax; ret; .cfi_endproc
        leaf: .cfi_startproc; mov %rsp, %rax; .cfi_def_cfa_register rax; and $-256, %rsp; sub $256, %rsp
            mov %rax, -8(%rsp); mov $300000000, %ecx; .cfi_escape 0x0f, 5, 0x77, 0x78, 0x06, 0x23, 8
        1:  dec %ecx; jne 1b
            mov -8(%rsp), %rsp; .cfi_def_cfa rsp, 8; ret; .cfi_endproc; .size leaf, . - leaf
        .section .note.GNU-stack, "", @progbits\n""")
    path = record(build(tmp_path, source=source))
    assert stops(path, replay=replay) == {Stop.RED_ZONE}
    assert not re.search("rebuild|damaged", told(path, Stop.RED_ZONE))


@pytest.mark.parametrize("replay", [True, False])
@pytest.mark.parametrize(("slot", "stop"), [(8, Stop.COMPLETE), (16, Stop.RED_ZONE)])
def test_a_second_copy_of_sp_serves_for_the_red_zone(slot, stop, replay, tmp_path):
    """The epilogue's slot has the caller's sp. In the second case, only once the loop has ended."""
    (source := tmp_path / "aligned.s").write_text(f"""
        .globl main; .type leaf, @function
        main: .cfi_startproc; call leaf; xor %eax, %eax; ret; .cfi_endproc
        leaf: .cfi_startproc; mov %rsp, %rax; .cfi_def_cfa_register rax; and $-256, %rsp; sub $256, %rsp
            movq $0, 16(%rsp); mov %rax, 8(%rsp); mov %rax, -8(%rsp); mov $300000000, %ecx
            .cfi_escape 0x0f, 5, 0x77, 0x78, 0x06, 0x23, 8
        1:  dec %ecx; jne 1b
            movq %rax, %xmm0; movq %xmm0, 16(%rsp); mov {slot}(%rsp), %rsp; .cfi_def_cfa rsp, 8; ret
        .cfi_endproc; .size leaf, . - leaf
        .section .note.GNU-stack, "", @progbits\n""")
    assert stops(record(build(tmp_path, source=source)), replay=replay) == {stop}


@pytest.mark.parametrize(
    ("other", "stop"), [("caml_runstack", Stop.STACK_SWITCH), ("f", Stop.BAD_UNWIND_INFO)]
)
def test_ocaml_5_calls_c_on_another_stack(other, stop, tmp_path):
    (source := tmp_path / "calls.s").write_text(f"""
        .globl main; .type leaf, @function; .type {other}, @function; .lcomm room, 4096
        main: .cfi_startproc; push %rbx; .cfi_def_cfa_offset 16; mov %rsp, %rbx; .cfi_def_cfa_register rbx
            lea room+4096(%rip), %rsp; call leaf; mov %rbx, %rsp; pop %rbx; xor %eax, %eax; ret; .cfi_endproc
        leaf: .cfi_startproc; mov $300000000, %ecx
        1:  dec %ecx; jne 1b; ret; .cfi_endproc; .size leaf, . - leaf
        {other}: ret; .size {other}, 1
        .section .note.GNU-stack, "", @progbits\n""")
    assert stops(record(build(tmp_path, source=source))) == {stop}


@pytest.mark.parametrize("replay", [True, False])
@pytest.mark.parametrize(
    ("before", "after", "stop"),
    [
        ("jmp *-8(%r13)", "jmp *0(%rbp)", Stop.STACK_SWITCH),
        ("cmp 856(%r13), %r12", "jmp *-16(%r13)", Stop.STACK_SWITCH),
        ("jmp *-8(%r13); jmp *0(%rbp)", "nop", Stop.COMPLETE),
        ("jmp *0(%rbp)", "jmp *0(%rbp)", Stop.COMPLETE),
    ],
)
def test_haskell_has_its_callers_on_another_stack(before, after, stop, replay, tmp_path):
    (source := tmp_path / "haskell.s").write_text(f"""
        .globl main; .type leaf, @function
        main: .cfi_startproc; call leaf; xor %eax, %eax; ret; .cfi_endproc
        {before}
        leaf: mov $300000000, %ecx
        1:  dec %ecx; jne 1b; ret; .size leaf, . - leaf
        {after}
        .section .note.GNU-stack, "", @progbits\n""")
    assert stops(record(build(tmp_path, source=source)), replay=replay) == {stop}


def test_frame_pointers_across_the_switches_of_go(tmp_path):
    program = tmp_path / "program"
    run("go", "build", "-o", program, PROGRAMS / "switches.go", env=os.environ | {"CGO_ENABLED": "0"})
    path = record(program)
    switched = [sample for sample in read(path) if "systemstack" in (names(sample)[-1] or "")]
    assert {sample.stop for sample in switched} == {Stop.STACK_SWITCH}
    assert "--call-graph fp" in (text := told(path, Stop.STACK_SWITCH)) and "rebuild" not in text
    chains = map(names, read(record(program, graph="fp")))
    assert any(
        "main.main" in chain and any("systemstack" in (name or "") for name in chain) for chain in chains
    )


def test_the_dump_size_for_stacks_that_move_between_threads():
    top, far_away = 0xC000_0000, 0xC100_0000
    found = Findings(tops=Counter({(1, 0, top): 1, (2, 0, far_away): 1}))
    found.exhausted[2, 0, (top - 10_000) // SP_GRAIN] = 5
    assert advice.dump_size_needed(found, 8192) == (12288, 1)


def test_removing_a_return_probe(tmp_path):
    program = build(tmp_path)
    with return_probe(program, "spin"):
        path = record(program, "main")
    assert stops(path) == {Stop.RETURN_PROBE}
    assert "no such probe" in told(path, Stop.RETURN_PROBE)
    assert stops(record(program, "main")) == {Stop.COMPLETE}


def test_a_process_in_exec_has_no_user_stack(tmp_path):
    perf = capped.writer()
    perf.sample(ip=KERNEL_CODE, in_kernel=True, registers=[0x7000, 0x1000])
    perf.sample(ip=KERNEL_CODE, in_kernel=True, registers=[0x7000, 0x1000], stack=bytes(8))
    gone, unmapped = read(path := perf.write(tmp_path / "made.data"))
    assert (len(gone.frames), gone.stop) == (1, Stop.NO_USER_REGISTERS)
    assert (len(unmapped.frames), unmapped.stop) == (2, Stop.NO_UNWIND_INFO)
    assert "exec" in (text := told(path, Stop.NO_USER_REGISTERS)) and "--user-regs" not in text
    assert not re.search("rebuild|lost", told(path, Stop.NO_UNWIND_INFO))


def test_a_process_in_exec_is_not_in_the_new_program_that_has_its_old_address(tmp_path):
    old, call_end = bytearray(capped.binary()), cfiwriter.START + 10
    old[call_end - 2 : call_end] = bytes.fromhex("0f05")  # syscall
    (tmp_path / "old").write_bytes(old)
    (tmp_path / "new").write_bytes(capped.binary())
    perf = capped.writer()
    capped.map_binary(perf, "/old", time=1)
    perf.fork(pid=2, parent=1, time=2)
    perf.comm(pid=2, name="new", is_exec=True, time=3)
    capped.map_binary(perf, "/new", pid=2, time=4)
    # The second has faulted on a page of its stack, which therefore could not be copied.
    for pc in (capped.BASE + call_end, capped.BASE + call_end + 1):
        perf.sample(pid=2, ip=KERNEL_CODE, in_kernel=True, registers=[0x7000, pc], time=5)
    in_exec, faulting = read(perf.write(tmp_path / "made.data"), symfs=tmp_path)
    assert (len(in_exec.frames), in_exec.stop) == (1, Stop.NO_USER_REGISTERS)
    assert (faulting.frames[1].module, faulting.stop) == ("/new", Stop.DUMP_EXHAUSTED)


def test_unmapped_code_after_lost_records(tmp_path):
    def recorded(*, loses):
        perf = capped.writer()
        if loses:
            perf.lost(count=1, time=0)
        else:
            capped.map_binary(perf, "/app")
        pc = capped.BASE + cfiwriter.START
        perf.sample(ip=pc, time=1, registers=[0x7000, pc], stack=bytes(8))
        return perf.write(tmp_path / "made.data")

    (tmp_path / "app").write_bytes(capped.binary())
    assert "Raise perf record's -m" in told(recorded(loses=True), Stop.NO_UNWIND_INFO, symfs=tmp_path)
    assert [sample.stop for sample in read(recorded(loses=False), symfs=tmp_path)] == [Stop.COMPLETE]


def test_an_address_that_held_two_files_around_a_loss(tmp_path):
    def recorded(*, loses):
        perf = capped.writer()
        pc = capped.map_binary(perf, "/first", time=1)
        if loses:
            perf.lost(count=1, time=2)
        capped.sample(perf, pc, time=3)
        capped.map_binary(perf, "/second", time=4)
        return perf.write(tmp_path / "made.data")

    (tmp_path / "first").write_bytes(capped.binary())
    assert "Raise perf record's -m" in told(recorded(loses=True), Stop.MAPPING_LOST, symfs=tmp_path)
    assert [sample.stop for sample in read(recorded(loses=False), symfs=tmp_path)] == [Stop.COMPLETE]


def test_writing_a_jitdump_and_supplying_it(tmp_path):
    def record_node(*flags):
        options = ["-qN", "--no-bpf-event", "-e", "cpu-clock:u", "-F", 500, "--call-graph", "dwarf,32768"]
        command = [need("node"), *flags, "-e", SPINS_IN_JAVASCRIPT]
        run("perf", "record", *options, "-o", "perf.data", *command, cwd=tmp_path)
        return tmp_path / "perf.data"

    flag = re.search(r"node (--[a-z-]+)", told(record_node(), Stop.NO_UNWIND_INFO))[1]
    path = record_node(flag)
    [dump] = tmp_path.glob("jit-*.dump")
    (kept := tmp_path / "kept").mkdir()
    shutil.move(dump, kept)
    text = cli("doctor", path).stdout
    assert "jitdump not read:" in text and f"{dump}: not found" in text and "write a jitdump" not in text
    assert "--binaries" in told(path, Stop.JITDUMP_UNREAD)
    samples = read(path, binaries=[kept])
    spinning = [sample.stop for sample in samples if "spin" in (names(sample)[0] or "")]
    assert spinning.count(Stop.COMPLETE) > 0.8 * len(spinning) > 5
    assert Stop.JITDUMP_UNREAD not in {sample.stop for sample in samples}


def test_nobody_is_told_to_rebuild_the_builtins_of_v8():
    node = File("/usr/bin/node", "", Kind.USER)
    assert "rebuild" in advice.for_file(Stop.NO_UNWIND_INFO, node, [], "sha256_block")
    assert "rebuild" not in advice.for_file(Stop.NO_UNWIND_INFO, node, [], "Builtins_CallVarargs")


def test_all_user_registers(tmp_path):
    perf = PerfWriter(events=[Attr(registers_mask=1, stack_request=64)])
    perf.sample(ip=0x1000, registers=[0], stack=bytes(64))
    text = told(perf.write(tmp_path / "made.data"), Stop.NO_USER_REGISTERS)
    assert "without --user-regs" in text and "kernel threads" not in text


@pytest.mark.parametrize(
    ("machine", "mask", "stop", "cure"),
    [
        ("aarch64", 0xFFFF, Stop.PERF_TOO_NARROW, "64-bit perf"),
        ("sparc64", 0xFFFF, Stop.UNSUPPORTED_ARCHITECTURE, "--call-graph fp"),
    ],
)
def test_registers_that_cannot_be_used_blame_no_file(machine, mask, stop, cure, tmp_path):
    perf = PerfWriter(events=[Attr(registers_mask=mask, stack_request=64)], machine=machine)
    perf.mmap(start=0x1000, size=0x1000, path="/app")
    perf.sample(ip=0x1000, registers=[0x1000] * 16, stack=bytes(64))
    text = told(perf.write(tmp_path / "made.data"), stop)
    assert cure in text and not re.search("rebuild|Fetch|kernel threads", text)


def test_frame_pointer_chains_are_read_for_any_architecture(tmp_path):
    perf = PerfWriter(events=[Attr(fields=DWARF_FIELDS - {"registers", "stack"})], machine="sparc64")
    perf.sample(ip=0x1000, callchain=[USER, 0x1000, 0x2000, 0x3000])
    [sample] = read(perf.write(tmp_path / "made.data"))
    assert [frame.address for frame in sample.frames] == [0x1000, 0x2000, 0x3000]


def aarch64_program(folder, text):
    """Return the path of a program, and the addresses of its labels."""
    (source := folder / "program.s").write_text(text)
    run("aarch64-linux-gnu-gcc", "-nostdlib", "-static", source, "-o", program := folder / "program")
    listed = re.findall(r"(\w+) \w (\w+)", run("aarch64-linux-gnu-nm", program).stdout)
    return str(program), {name: int(address, 16) for address, name in listed}


AARCH64 = (
    MACROS
    + """
    function _start; .cfi_undefined x30; bl outer; in_start: brk 0; end _start
    function outer
        stp x29, x30, [sp, -16]!; .cfi_def_cfa_offset 16; .cfi_offset x29, -16; .cfi_offset x30, -8
        mov x29, sp; bl leaf; in_outer: ldp x29, x30, [sp], 16; ret
    end outer
    function leaf; nop; ret; end leaf
    function scalable
        .arch armv8-a+sve; addvl sp, sp, -1
        // The CFA is sp + 8 * VG: DW_CFA_def_cfa_expression of breg31 0, bregx 46 0, lit8, mul, plus.
        .cfi_escape 0x0f, 8, 0x8f, 0, 0x92, 46, 0, 0x38, 0x1e, 0x22
        in_scalable: addvl sp, sp, 1; ret
    end scalable
"""
)
LINK, SP, PC = (1 << number for number in (30, 31, 32))


def test_a_short_dump_has_the_same_advice_once_it_is_injected(tmp_path):
    program, at = aarch64_program(tmp_path, AARCH64)
    perf = PerfWriter(events=[Attr(registers_mask=LINK | SP | PC, stack_request=64)], machine="aarch64")
    perf.mmap(start=0x400000, size=0x1000, path=program)
    perf.sample(ip=at["in_outer"], registers=[0, 0x7000, at["in_outer"]], stack=bytes(8))
    path = perf.write(tmp_path / "made.data")
    cli("inject", "-i", path, "--symfs", "/", "-o", tmp_path / "injected.data")
    for each in (path, tmp_path / "injected.data"):
        assert "`pyunwind record` brings such pages in" in told(each, Stop.DUMP_EXHAUSTED, symfs="/")


def test_giving_the_vector_length(tmp_path):
    program, at = aarch64_program(tmp_path, AARCH64)
    perf = PerfWriter(events=[Attr(registers_mask=LINK | SP | PC, stack_request=64)], machine="aarch64")
    perf.mmap(start=0x400000, size=0x1000, path=program)
    stack = bytes(32) + struct.pack("<2Q", 0, at["in_start"])
    perf.sample(ip=at["in_scalable"], registers=[at["in_outer"], 0x7000, at["in_scalable"]], stack=stack)
    path = perf.write(tmp_path / "made.data")
    assert "--vector-length BITS" in told(path, Stop.VECTOR_LENGTH_UNKNOWN, symfs="/")
    assert [sample.stop for sample in read(path, symfs="/", replay=False)] == [Stop.VECTOR_LENGTH_UNKNOWN]
    [sample] = read(path, symfs="/", vector_length=256)
    assert (names(sample), sample.stop) == (["scalable", "outer", "_start"], Stop.COMPLETE)
    [sample] = read(path, symfs="/", vector_length=128)
    assert sample.stop is not Stop.COMPLETE


def test_a_frame_pointer_chain_gains_the_caller_in_the_link_register(tmp_path):
    program, at = aarch64_program(tmp_path, AARCH64)
    event = Attr(fields=DWARF_FIELDS - {"stack"}, registers_mask=LINK, stack_request=0)
    perf = PerfWriter(events=[event], machine="aarch64")
    perf.mmap(start=0x400000, size=0x1000, path=program)
    signature = 0x2A << 48
    for pc, link, callers in [
        (at["leaf"], at["in_outer"] | signature, [at["in_start"]]),
        (at["leaf"], at["in_outer"], [at["in_outer"], at["in_start"]]),
        (at["in_outer"], at["in_outer"], [at["in_start"]]),  # The register is left over from the call.
        (at["leaf"], 0, [at["in_start"]]),
    ]:
        perf.sample(ip=pc, registers=[link], callchain=[USER, pc, *callers])
    samples = read(perf.write(tmp_path / "made.data"), symfs="/")
    whole = ["leaf", "outer", "_start"]
    assert list(map(names, samples)) == [whole, whole, whole[1:], ["leaf", "_start"]]
    assert [frame.method for frame in samples[0].frames] == ["recorded", "link register", "recorded"]
