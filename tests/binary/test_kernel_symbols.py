import pytest

from pyunwind.binary.finding import host
from pyunwind.binary.finding.finder import FileFinder
from pyunwind.binary.finding.host import Origin
from pyunwind.errors import RecordingWarning
from support.modules import add_to_cache, build, build_id_of, functions_of, names

TEXT, MODULE = 0xFFFFFFFF81000000, 0xFFFFFFFFC0002000
BUILD_ID = "ab" * 20
KALLSYMS = f"""0000000000000000 A fixed_percpu_data
{TEXT:x} T _text
{TEXT:x} T startup
{TEXT + 0x100:x} t schedule
{TEXT + 0x180:x} t $x
{TEXT + 0x200:x} W idle
{TEXT + 0x300:x} D jiffies
{MODULE + 0x40:x} t send\t[my_net]
{MODULE:x} t probe\t[my_net]
{MODULE + 0x100000:x} t mount\t[myfs]
"""


def kernel(finder, text=TEXT, build_id=""):
    path = "[kernel.kallsyms]_text"
    return finder.kernel_module(path, start=text, end=2**64 - 1, offset=text, build_id=build_id)


@pytest.fixture
def kallsyms(tmp_path):
    (tmp_path / "kallsyms").write_text(KALLSYMS)
    return tmp_path / "kallsyms"


@pytest.mark.parametrize(
    "text",
    [
        KALLSYMS,
        KALLSYMS.replace("\n", "\r\n\r\n"),
        KALLSYMS.replace("\n", "\n                 U undefined\n"),
        "\n".join(sorted(KALLSYMS.splitlines(), key=lambda line: line[:16], reverse=True)),
    ],
    ids=["plain", "crlf", "nm", "unsorted"],
)
@pytest.mark.parametrize("slide", [0, 0x1E00000, -0x200000])
def test_functions_are_named_wherever_kaslr_put_the_kernel(text, slide, kallsyms):
    kallsyms.write_bytes(text.encode())
    module = kernel(FileFinder(kallsyms=kallsyms), TEXT + slide)
    addresses = [TEXT + slide + offset for offset in (-1, 0xFF, 0x100, 0x1FF, 0x200, 0x300)]
    assert names(module, addresses) == [None, "startup", "schedule", "schedule", "idle", None]
    assert (module.path, module.symbols(addresses)[2].start) == ("[kernel.kallsyms]", addresses[2])


def test_a_32_bit_kernel(kallsyms):
    kallsyms.write_text("c1000000 T _text\nc1000010 T schedule\n")
    assert names(kernel(FileFinder(kallsyms=kallsyms), 0xC1000000), [0xC1000014, 0xC2000000]) == [
        "schedule",
        None,
    ]


@pytest.mark.parametrize("path", ["/lib/modules/6.1/kernel/my-net.ko.xz", "[my_net]"])
@pytest.mark.parametrize("start", [MODULE, MODULE + 0x100000])
def test_a_module_has_its_own_names_wherever_it_was_loaded(path, start, kallsyms):
    finder = FileFinder(kallsyms=kallsyms)
    module = finder.kernel_module(path, start=start, end=start + 0x8000, offset=0)
    assert names(module, [start + 1, start + 0x41, start + 0x7000]) == ["probe", "send", None]
    unlisted = finder.kernel_module("[other]", start=start, end=start + 0x8000, offset=0)
    assert names(unlisted, [start + 1]) == [None]


def test_hidden_addresses_name_nothing_and_say_why(kallsyms):
    kallsyms.write_text("0000000000000000 T _text\n0000000000000000 T schedule\n")
    with pytest.warns(RecordingWarning, match="kptr_restrict"):
        assert names(kernel(FileFinder(kallsyms=kallsyms)), [TEXT, 1]) == [None, None]


class TestRunningKernel:
    @pytest.fixture(autouse=True)
    def running(self, kallsyms, monkeypatch):
        monkeypatch.setattr(host, "KALLSYMS", str(kallsyms))
        monkeypatch.setattr(host, "running_kernel_build_id", lambda: BUILD_ID)

    @pytest.mark.parametrize(
        ("origin", "build_id", "name"),
        [
            (Origin(), BUILD_ID, "schedule"),
            (Origin.here(), "", "schedule"),
            (Origin.here(), "cd" * 20, None),
            (Origin.here()._replace(hostname="elsewhere"), "", None),
            (Origin(), "", None),
        ],
    )
    def test_it_is_used_only_when_it_is_the_recorded_one(self, origin, build_id, name):
        finder = FileFinder()
        finder.describe(origin)
        assert names(kernel(finder, build_id=build_id), [TEXT + 0x100]) == [name]

    def test_the_cached_copy_comes_first(self, tmp_path):
        (tmp_path / "copy").write_text(KALLSYMS.replace("schedule", "cached"))
        add_to_cache(
            tmp_path, tmp_path / "copy", build_id=BUILD_ID, name="kallsyms", path="[kernel.kallsyms]"
        )
        assert names(kernel(FileFinder(buildid_dir=tmp_path), build_id=BUILD_ID), [TEXT + 0x100]) == [
            "cached"
        ]


SOURCE = """asm(".globl _text; _text: .fill 64");
    __attribute__((section(".init.text"))) int init(int n) { return n * n * n + n / 7; }
    int first(int n) { return n + 1; }
    int second(int n) { return n * 3; }"""


def test_a_cached_vmlinux_names_a_moved_kernel(tmp_path):
    file = build(tmp_path / "vmlinux", "-nostdlib", "-static", "-Wl,--build-id,-e,first", source=SOURCE)
    add_to_cache(tmp_path, file, build_id=build_id_of(file))
    module = kernel(FileFinder(buildid_dir=tmp_path), build_id=build_id_of(file))
    functions = functions_of(file)
    second = TEXT + 64 + functions["second"][0] - functions["first"][0]
    assert names(module, [TEXT + 64, second]) == ["first", "second"]


def test_a_cached_ko_file_names_its_module(tmp_path):
    file = build(tmp_path / "my.ko", "-nostdlib", "-r", "-Wl,--build-id", source=SOURCE)
    add_to_cache(tmp_path, file, build_id=build_id_of(file))
    finder = FileFinder(buildid_dir=tmp_path)
    module = finder.kernel_module(
        "/my.ko", start=MODULE, end=MODULE + 4096, offset=0, build_id=build_id_of(file)
    )
    assert names(module, [MODULE, MODULE + functions_of(file)["second"][0]]) == ["_text", "second"]


def test_a_function_does_not_wrap_around_the_end_of_memory(kallsyms):
    kallsyms.write_text("0000000000001000 T _text\nffffffffffffeff0 T last\n")
    assert names(kernel(FileFinder(kallsyms=kallsyms), 0x2000), [1, 0x2000]) == [None, "_text"]


def test_a_mapping_symbol_does_not_wrap_around_the_end_of_memory(kallsyms):
    kallsyms.write_text("0000000000001000 T _text\nffffffffffffeff0 T last\nfffffffffffff000 t $x\n")
    assert names(kernel(FileFinder(kallsyms=kallsyms), 0x2000), [1, 0x2000]) == [None, "_text"]
