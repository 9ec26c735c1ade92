"""Input past a stated limit is refused in little time and memory, with the cause."""

import struct

import pytest

from pyunwind.binary.elf.file import SHF_COMPRESSED, Elf
from pyunwind.binary.jit.sources import MAX_MAP_BYTES
from pyunwind.perfdata.header import MAX_EVENT_IDS, MAX_EVENTS, MAX_HEADER_BYTES
from support import cfiwriter
from support.capped import BASE, binary, capped, map_binary, sample, writer
from support.perfwriter import zstd

HUGE = 1 << 36
"""The size of a sparse file."""


def script(folder, **caps):
    arguments = ["script", "-F", "ip,sym,dso,stop", folder / "perf.data", "--symfs", folder]
    done = capped(*arguments, check=False, **{"mebibytes": 300, "cpu_seconds": 10} | caps)
    assert all(line.startswith("pyunwind: ") for line in done.stderr.splitlines())
    return done


def enlarge(path, size):
    with path.open("ab") as file:
        file.truncate(size)


def two_samples(folder, data):
    """One sample is in a sound file, and the other in `data`."""
    perf = writer()
    for number, (name, content) in enumerate([("sound", binary()), ("other", data)]):
        (folder / name).write_bytes(content)
        pc = map_binary(perf, f"/{name}", base=BASE + (number << 20))
        sample(perf, pc, pc + 5)
    perf.write(folder / "perf.data")
    done = script(folder)
    sound, other = done.stdout.split("\n\n")[:2]
    assert (done.returncode, sound.count("(/sound)"), "[complete]" in sound) == (0, 2, True)
    return other, done.stderr


def test_too_many_events(tmp_path):
    perf = writer()
    perf.events *= MAX_EVENTS + 1
    perf.write(tmp_path / "perf.data")
    done = script(tmp_path)
    assert (done.returncode, f"more than {MAX_EVENTS} events" in done.stderr) == (1, True)


def test_too_many_event_ids(tmp_path):
    data = bytearray(writer().bytes())
    entry_size, attrs_at = struct.unpack_from("<QQ", data, 16)
    struct.pack_into("<Q", data, attrs_at + entry_size - 8, HUGE // 2)
    (tmp_path / "perf.data").write_bytes(data)
    enlarge(tmp_path / "perf.data", HUGE)
    done = script(tmp_path)
    assert (done.returncode, f"{MAX_EVENT_IDS} ids" in done.stderr) == (1, True)


def test_a_feature_past_the_limit_costs_no_sample(tmp_path):
    perf = writer()
    sample(perf, 0x1234)
    data = bytearray(perf.bytes())
    struct.pack_into("<Q", data, sum(struct.unpack_from("<QQ", data, 40)) + 8, HUGE // 2)
    (tmp_path / "perf.data").write_bytes(data)
    enlarge(tmp_path / "perf.data", HUGE)
    done = script(tmp_path)
    assert (done.returncode, "1234" in done.stdout) == (0, True)
    assert f"more than {MAX_HEADER_BYTES >> 20} MiB" in done.stderr


def test_a_record_that_decompresses_past_the_limit_costs_no_sample_before_it(tmp_path):
    perf = writer()
    perf.compress()
    sample(perf, 0x1234)
    # A frame's header, then blocks that each repeat a byte 128 Ki times.
    perf.record(kind=81, body=b"\x28\xb5\x2f\xfd\x00\x58" + b"\x02\x00\x10\x7f" * 16_000)
    perf.write(tmp_path / "perf.data")
    done = script(tmp_path, mebibytes=500)
    assert (done.returncode, "1234" in done.stdout, "decompresses to more" in done.stderr) == (0, True, True)


def test_a_map_file_past_the_limit(tmp_path):
    perf = writer()
    sample(perf, 0x1234)
    perf.write(tmp_path / "perf.data")
    (tmp_path / "tmp").mkdir()
    enlarge(tmp_path / "tmp/perf-1.map", MAX_MAP_BYTES + 1)
    done = script(tmp_path)
    assert (done.returncode, "perf-1.map is not used: larger than the limit" in done.stderr) == (0, True)


@pytest.mark.parametrize("claimed", [1 << 60, 1000])
def test_a_section_that_decompresses_past_the_limit_or_its_stated_size(tmp_path, claimed):
    bomb = struct.pack("<I4xQQ", 2, claimed, 1) + zstd.compress(bytes(1 << 24)) * 1000
    frames = cfiwriter.section({cfiwriter.START: b""})
    data = bytearray(cfiwriter.image(sections={".debug_info": bomb, ".eh_frame": frames}))
    assert Elf(data).sections[1].name == ".debug_info"
    struct.pack_into("<Q", data, struct.unpack_from("<Q", data, 40)[0] + 64 + 8, SHF_COMPRESSED)
    other, said = two_samples(tmp_path, data)
    assert "[complete]" in other
    assert ("past the limit" if claimed > 1000 else "stated size") in said


@pytest.mark.parametrize(
    "program",
    [
        cfiwriter.def_cfa_expression(cfiwriter.OP["skip"] + struct.pack("<h", -3)),
        cfiwriter.def_cfa_offset(1 << 62),
        cfiwriter.offset(1 << 40, 1),
        b"".join(cfiwriter.offset(number, 2) for number in range(100, 8000)),
    ],
    ids=["endless expression", "offset", "register number", "saved registers"],
)
def test_an_unwind_entry_past_a_limit_ends_the_stack(tmp_path, program):
    other, _ = two_samples(tmp_path, binary(program))
    assert ("[bad unwind information]" in other, other.count("(/other)")) == (True, 1)


def test_a_program_too_long_for_the_libraries_is_run_in_python(tmp_path):
    other, _ = two_samples(tmp_path, binary(cfiwriter.REMEMBER_STATE * 1_000_000))
    assert ("[complete]" in other, other.count("(/other)")) == (True, 2)


def test_too_many_segments(tmp_path):
    data = bytearray(binary())
    struct.pack_into("<H", data, 56, 0xFFFF)
    struct.pack_into("<I", data, struct.unpack_from("<Q", data, 40)[0] + 44, 1 << 30)
    other, _ = two_samples(tmp_path, data)
    assert "[binary missing]" in other
    assert "segments" in capped("doctor", tmp_path / "perf.data", "--symfs", tmp_path).stdout


def test_an_empty_kallsyms_is_named_as_the_cause(tmp_path):
    perf, start = writer(), 0xFFFF_FFFF_8100_0000
    perf.mmap(pid=-1, start=start, size=4096, path="[kernel.kallsyms]_text")
    perf.sample(ip=start, in_kernel=True)
    (tmp_path / "kallsyms").touch()
    done = capped("fold", perf.write(tmp_path / "perf.data"), "--kallsyms", tmp_path / "kallsyms")
    assert "kallsyms is empty" in done.stderr
