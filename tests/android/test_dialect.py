"""Recordings as simpleperf writes them give named stacks."""

import io
import zipfile

import pytest

import pyunwind
from pyunwind.binary.elf.demangle import demangle
from support import simpleperf as s
from support.captured import SAMPLES, code_segment, read_samples
from support.modules import build, build_id_of, functions_of, offset_of, put
from support.perfwriter import Attr
from support.simpleperf import AT, SimpleperfWriter
from support.threads import DIRECT
from support.tools import cli

APK, MEMBER = "/data/app/com.example-1/base.apk", "lib/arm64-v8a/libapp.so"


def samples(perf, **options):
    with pyunwind.open(io.BytesIO(perf.bytes()), **options) as recording:
        return list(recording)


def names(sample):
    return [frame.name for frame in sample.frames]


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("form", [1, 2])
def test_the_symbols_in_the_file_name_every_kind_of_code(form, compressed):
    perf = s.app(form=form)
    places = ["read", "nameless", "linker", "interpret", "compiled only", "draw"]
    perf.chain(*map(AT.get, places), kernel=[AT["schedule"]])
    if compressed:
        perf.compress(kind=81)
        del perf.features[27]
    [sample] = samples(perf)
    assert (sample.comm, sample.event, sample.stop) == ("com.example.app", "cpu-clock", "as recorded")
    assert [(frame.name, frame.module, frame.kind) for frame in sample.frames] == [
        ("schedule", "[kernel.kallsyms]", "kernel"),
        ("read", "/system/lib64/libc.so", "user"),
        (None, "/system/lib64/libc.so", "user"),
        ("[linker]load()", "/system/bin/linker64", "user"),
        ("art::Interpret()", "/apex/com.android.art/lib64/libart.so", "user"),
        ("void a.d.e(int)", "[JIT app cache]", "jit"),
        ("a.b.c", "/data/app/base.vdex", "jit"),
    ]


def test_glibc_has_a_name_like_those_of_androids_linker():
    assert demangle("__dl_iterate_phdr") == "__dl_iterate_phdr"


def test_a_caller_is_an_address_in_its_call_so_the_first_byte_of_a_method_is_that_methods():
    perf = s.app()
    perf.chain(AT["read"], s.DEX + 0x200, s.ART + 0x100)
    assert names(samples(perf)[0]) == ["read", "a.b.main", "art_jni_trampoline"]


def test_a_chain_is_as_recorded_though_the_event_asked_for_dumps():
    perf = s.app(events=[Attr(fields=s.FIELDS | {"registers", "stack"}, registers_mask=(1 << 33) - 1)])
    perf.chain(AT["read"], AT["main"])
    assert [(names(sample), sample.stop) for sample in samples(perf)] == [
        (["read", "a.b.main"], "as recorded")
    ]


def test_a_method_that_is_compiled_where_another_was_has_its_own_name():
    perf = s.app()
    perf.chain(AT["compiled draw"], time=5)
    path = "/data/perf.data_jit_zygote_cache:0-900"
    perf.java_mmap(start=s.JIT, size=0x80, path=path, prot=s.PROT_JIT_SYMFILE_MAP)  # It has no time.
    perf.file(path, s.ELF_FILE, {"a.later": (s.JIT, 0x80)})
    perf.chain(AT["compiled draw"], time=6)
    leaves = [(sample.frames[0].name, sample.frames[0].module) for sample in samples(perf)]
    assert leaves == [("a.b.c", "[JIT app cache]"), ("a.later", "[JIT zygote cache]")]


@pytest.mark.parametrize("form", [1, 2])
def test_kernel_modules_and_a_kallsyms_in_pieces(form):
    perf, text, module = SimpleperfWriter(form=form), s.KERNEL_TEXT, s.KERNEL_TEXT + (1 << 30)
    perf.own_record(s.KERNEL_SYMBOL, f"{text:x} T first\n{text + 64:x} t second\n".encode() * 2, piece=32)
    perf.mmap(pid=-1, start=text, size=1 << 20, path="[kernel.kallsyms]")
    perf.mmap(pid=-1, start=module, size=1 << 20, path="/vendor/wlan.ko")
    perf.file("/vendor/wlan.ko", s.MODULE_FILE, {"send": (0x140, 16)}, min_vaddr=0x100, min_offset=0x1000)
    perf.chain(kernel=[module + 0x1044, text + 8, text + 72])
    assert names(samples(perf)[0]) == ["send", "first", "second"]


@pytest.mark.parametrize("piece", [None, 64])
def test_a_tracepoint_has_its_format_from_a_record(piece, tmp_path):
    perf = s.app(events=[s.CLOCK, s.SWITCH])
    perf.switch_format(piece=piece)
    perf.chain(AT["read"], event=1, raw=b"app\0" + perf.pack("ihhHH", -7, 1, 2, 16, 4) + b"nap\0")
    [sample] = samples(perf)
    assert (sample.event, sample.fields["prev_pid"], sample.fields["why"]) == (
        "sched:sched_switch",
        -7,
        "nap",
    )
    assert "sched:sched_switch: nap" in cli("script", perf.write(tmp_path / "perf.data")).stdout


def test_an_id_that_came_later_belongs_to_its_event():
    perf = s.app(events=[s.CLOCK, Attr(name="page-faults", config=2, fields=s.FIELDS)])
    perf.record(kind=s.EVENT_ID, body=perf.pack("3Q", 1, 1, 777))
    perf.chain(AT["read"], id=777)
    assert samples(perf)[0].event == "page-faults"


@pytest.mark.parametrize("form", [1, 2])
def test_a_damaged_table_is_reported_and_costs_only_its_rest(form):
    perf = s.app(form=form)
    perf.chain(AT["read"], AT["compiled only"])
    feature = 128 if form == 1 else 132
    perf.features[feature] = perf.features[feature][:-5]
    with pytest.warns(pyunwind.RecordingWarning, match="damaged in its symbol tables"):
        assert names(samples(perf)[0]) == ["read", None]


def write_apk(path, library):
    """Return where the library lies. As zipalign does, padding in the extra field puts it on a page."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("classes.dex", b"dex\n" * 3000)
        member = zipfile.ZipInfo(MEMBER)
        member.extra = bytes(-(archive.fp.tell() + 30 + len(MEMBER)) % 4096)
        archive.writestr(member, library.read_bytes())
    return path.read_bytes().index(library.read_bytes())


@pytest.mark.parametrize("recorded_as", ["member", "archive"])
@pytest.mark.parametrize("kept_as", ["symfs", "binaries"])
def test_a_dump_is_unwound_through_a_library_inside_an_apk(recorded_as, kept_as, tmp_path):
    folder = SAMPLES / "aarch64"
    at = write_apk(tmp_path / (APK[1:] if kept_as == "symfs" else "base.apk"), folder / "chain")
    (start, end, offset), captured = code_segment(folder), read_samples(folder)[0]
    perf = SimpleperfWriter(events=[Attr(registers_mask=captured.mask)])
    path, offset = (f"{APK}!/{MEMBER}", offset) if recorded_as == "member" else (APK, at + offset)
    perf.mmap(start=start, size=end - start, offset=offset, path=path)
    perf.sample(registers=captured.registers, stack=captured.stack)
    [sample] = samples(perf, **{kept_as: [tmp_path]})
    assert (names(sample), sample.stop) == (DIRECT, "complete")
    assert {frame.module for frame in sample.frames} == {f"{APK}!/{MEMBER}"}


@pytest.mark.parametrize("place", ["apk", "by path", "by build id", "other build"])
def test_a_binary_cache_adds_lines_if_it_has_the_file_that_ran(place, tmp_path):
    flags = ["-g", "-shared", "-fPIC", "-Wl,--build-id=md5"]
    library = build(tmp_path / "libapp.so", *flags, compiler="aarch64-linux-gnu-gcc")
    path, cache, offset = f"{APK}!/{MEMBER}", tmp_path / "binary_cache", offset_of(library, "hidden")
    perf = SimpleperfWriter(build_ids={path: build_id_of(library).ljust(40, "0")})
    perf.mmap(start=1 << 20, size=4096, path=path)
    perf.file(path, s.ELF_FILE, {"as_listed": functions_of(library)["hidden"]})
    perf.chain((1 << 20) + offset)
    if place == "other build":
        build(library, *flags, "-O0", compiler="aarch64-linux-gnu-gcc")
    if place == "apk":
        write_apk(cache / APK[1:], library)
    else:
        put(library, cache / ("1234/any.so" if place == "by build id" else path[1:]))
    (cache / "build_id_list").touch()
    if place == "other build":
        with pytest.warns(pyunwind.RecordingWarning, match="build id"):
            frame = samples(perf, symfs=cache)[0].frames[-1]
        assert (frame.name, frame.file) == ("as_listed", None)
    else:
        frame = samples(perf, symfs=cache)[0].frames[-1]
        assert (frame.name, frame.file) == ("hidden", str(tmp_path / "libapp.c"))
