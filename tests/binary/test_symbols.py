import os
import re
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyunwind.binary.elf.demangle import demangle
from pyunwind.binary.symbol_table import SymbolTable
from support.modules import build, functions_of, mapped, module_of, names, offset_of, offsets_of
from support.tools import run

TARGETS = ["x86_64", "i686", "aarch64", "arm", "powerpc", "powerpc64", "powerpc64le", "s390x", "riscv64"]


def tool(target, name):
    return f"{target}-linux-{'gnueabihf' if target == 'arm' else 'gnu'}-{name}"


def instructions(target, file, *options):
    """Return the address of each instruction, by the label that objdump puts above it."""
    text = run(tool(target, "objdump"), "-d", *options, file).stdout
    blocks = re.findall(r"(?m)^[0-9a-f]+ <(.*)>:\n((?:.+\n)+)", text)
    return {label: [int(a, 16) for a in re.findall(r"(?m)^ *([0-9a-f]+):\t", body)] for label, body in blocks}


@pytest.mark.parametrize("target", TARGETS)
def test_functions_are_named_from_first_byte_to_last(target, tmp_path):
    file = build(tmp_path / "app", compiler=tool(target, "gcc"))
    module, code = mapped(file), {k.lstrip("."): v for k, v in instructions(target, file).items()}
    for name in ("main", "hidden"):
        # What objdump shows after the last instruction may be padding.
        offsets = offsets_of(file, code[name][: len(code[name]) * 2 // 3])
        assert set(names(module, offsets)) == {name}
        assert module.offset_of(name) == module.function(offsets[-1]).start == offsets[0]


@pytest.mark.parametrize(
    ("target", "flags"),
    [(target, "") for target in TARGETS if "powerpc" not in target]
    + [
        ("x86_64", "-fcf-protection -Wl,-z,ibtplt"),
        ("x86_64", "-Wl,-z,now"),
        ("x86_64", "-fuse-ld=gold"),
        ("i686", "-no-pie -fno-pie"),
        ("aarch64", "-no-pie -Wl,-z,force-bti,-z,pac-plt"),
        ("arm", "-Wl,--long-plt"),
        ("powerpc", "-no-pie -fno-pie"),
        ("powerpc64", ""),
        ("powerpc64le", ""),
    ],
)
def test_plt_stubs_are_named_as_binutils_names_them(target, flags, tmp_path):
    file = build(tmp_path / "app", *flags.split(), compiler=tool(target, "gcc"))
    labels = instructions(target, file)
    # On 64-bit PowerPC the linker leaves a symbol on each stub, which stripping removes.
    pattern = r"plt_call\w*\.(\w+)" if "powerpc64" in target else r"^(\w+)@plt$"
    stubs = {found[1]: code[:3] for label, code in labels.items() if (found := re.search(pattern, label))}
    assert {"abort", "strtol"} <= set(stubs)
    run(tool(target, "strip"), file)
    for name in ("abort", "strtol"):
        assert set(names(mapped(file), offsets_of(file, stubs[name][:2]))) == {f"{name}@plt"}


def test_a_stub_of_an_indirect_function_is_named_for_it(tmp_path):
    source = """static int one(void) { return 1; }
        static void *choose(void) { return one; }
        static int chosen_at_run_time(void) __attribute__((ifunc("choose")));
        int main(void) { return chosen_at_run_time(); }"""
    file = build(tmp_path / "app", source=source, compiler=tool("x86_64", "gcc"))
    (code,) = [
        code for label, code in instructions("x86_64", file).items() if re.fullmatch(r"\*ABS.*@plt", label)
    ]
    assert names(mapped(file), offsets_of(file, code[:1])) == ["chosen_at_run_time@plt"]


def test_thumb_functions_are_told_from_arm_ones(tmp_path):
    source = """__attribute__((target("arm"))) int wide(int n) { return n * 3; }
        __attribute__((target("thumb"))) int main(int n) { return n * 5; }"""
    module = mapped(build(tmp_path / "app", source=source, compiler=tool("arm", "gcc")))
    assert [module.function(module.offset_of(name) + 2).mode for name in ("wide", "main")] == [0, 1]


def library(tmp_path, assembly, *flags):
    return build(tmp_path / "lib.so", "-shared", "-nostdlib", *flags, source=assembly, suffix=".s")


def function(name, binding="globl"):
    return f".{binding} {name}; .type {name}, %function; .size {name}, 16; {name}:\n"


@pytest.mark.parametrize(
    ("loser", "winner"),
    [
        (function("a_weak_one", "weak"), function("__local", "local")),
        (function("a_local_one", "local"), function("__global")),
        (function("__underscored"), function("_less")),
        (function("short"), function("longer")),
        (".globl a_label_without_size; a_label_without_size:\n", function("__sized", "weak")),
    ],
)
def test_aliases_are_chosen_as_perf_chooses(loser, winner, tmp_path):
    expected = winner.split()[-1].rstrip(":")
    module = mapped(library(tmp_path, f"{loser}{winner}.fill 16\n"))
    assert names(module, [module.offset_of(expected) + 4]) == [expected]


def test_code_outside_any_symbol_gets_no_neighbours_name(tmp_path):
    assembly = f"""{function("sized")} .fill 8; inner_label: .fill 8
        .fill 16
        .globl bare; bare: .cfi_startproc; .fill 16; .cfi_endproc
        .cfi_startproc; .fill 16; .cfi_endproc
        .globl last; last: .fill 16
        .section other, "ax"; .fill 16
    """
    file = library(tmp_path, assembly, "-Wl,--eh-frame-hdr")
    offsets = [offset_of(file, "sized") + 16 * slot + 12 for slot in range(6)]
    assert names(mapped(file), offsets) == ["sized", None, "bare", None, "last", None]


def test_a_label_ends_where_code_declared_as_a_variable_starts(tmp_path):
    assembly = f"{function('sized')} .fill 16; bare: .fill 16; .type area, @object; area: .fill 16\n"
    start = offset_of(file := library(tmp_path, assembly), "sized")
    assert names(mapped(file), [start + 31, start + 32]) == ["bare", None]


def test_offsets_in_one_function_share_one_symbol(program):
    module, start = mapped(program), offset_of(program, "hidden")
    first, second, before, beyond = module.symbols([start, start + 1, -1, 2**64 - 1])
    assert first is second is module.symbols([start + 2])[0]
    assert (first.start, first.end - start, before, beyond) == (
        start,
        functions_of(program)["hidden"][1],
        None,
        None,
    )


@given(st.dictionaries(st.integers(0, 60), st.integers(0, 20)))
def test_an_offset_is_named_by_a_function_that_covers_it_if_any_does(sizes):
    starts = np.array(list(sizes), np.uint64)
    ends = starts + np.array(list(sizes.values()), np.uint64)
    table = SymbolTable(starts, ends, lambda rows: ([str(starts[row]) for row in rows], [0] * len(rows)))
    module = module_of(table)
    for offset, symbol in enumerate(module.symbols(range(85))):
        covering = {str(start) for start, size in sizes.items() if start <= offset < start + size}
        assert symbol.name in covering if covering else symbol is None
        assert module_of(table).symbol(offset) == symbol


def test_a_stripped_go_program_is_named_from_its_runtime_table(tmp_path):
    (tmp_path / "app.go").write_text("package main\nfunc main() { println(1) }\n")
    environment = os.environ | {"GOCACHE": str(tmp_path / "cache"), "CGO_ENABLED": "0"}
    run("go", "build", "-o", "app", "app.go", cwd=tmp_path, env=environment)
    wanted = ["main.main", "runtime.(*mheap).alloc"]
    offsets = [offset_of(tmp_path / "app", name) + 1 for name in wanted]
    run("strip", tmp_path / "app")
    assert names(mapped(tmp_path / "app"), offsets) == wanted


@pytest.mark.parametrize(
    "name",
    [
        "_ZN3app4GridIdLi4EE10leaf_sweepEd",
        "_ZNSt17_Function_handlerIFvvEZN3app8run_heapEvEUlvE_E9_M_invokeERKSt9_Any_data",
        "_ZN3app9leaf_heapERSt6vectorIjSaIjEE.cold",
        "_ZNSt6localeC1Ev@@GLIBCXX_3.4",
        "_Znot_mangled",
        "_Reserved",
    ],
)
def test_cpp_names_are_spelled_as_cxxfilt_spells_them(name):
    assert demangle(name) == run("c++filt", input=name).stdout.strip()


def test_rust_names_lose_their_escapes_and_hashes():
    legacy = "_ZN40_$LT$prog..Job$u20$as$u20$prog..Work$GT$4work17h0123456789abcdefE"
    assert demangle(legacy) == demangle(legacy + ".llvm.123") == "<prog::Job as prog::Work>::work"
    assert demangle("_RNvCs15kBYyAo9fc_7mycrate7example") == "mycrate::example"


@pytest.mark.parametrize(
    ("name", "source_form"),
    [
        ("camlStdlib__List__map_236", "Stdlib.List.map_236"),
        ("camlGeometry.area_271", "Geometry.area_271"),  # Since OCaml 5.1.
        ("camlVector__$2b$2e_81", "Vector.+._81"),
        ("camlMain__cost$_1", "Main.cost$_1"),
        ("caml_alloc_small", "caml_alloc_small"),
        ("caml", "caml"),
    ],
)
def test_ocaml_names_have_their_dots_and_operators(name, source_form):
    assert demangle(name) == source_form


def test_without_multi_demangle_only_rust_names_stay_mangled_and_one_warning_says_why():
    program = """
import sys
sys.modules["multi_demangle"] = None
from pyunwind.binary.elf.demangle import demangle
print(*map(demangle, sys.argv[1:]))
"""
    rust = ["_RNvCs15kBYyAo9fc_7mycrate7example", "_ZN4prog4work17h0123456789abcdefE"]
    done = run(sys.executable, "-Walways", "-c", program, *rust, "_ZN3app4spinEv", "camlA__b_1")
    assert done.stdout.split() == [*rust, "app::spin()", "A.b_1"]
    assert done.stderr.count("RecordingWarning: Rust names stay mangled: `pip install multi-demangle`") == 1


def test_a_name_that_doubles_with_each_part_does_not_fill_memory():
    parts = "".join(f"S_IS{digit}_S{digit}_E" for digit in "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ")
    assert len(demangle(f"_Z1f1AIiiE{parts}")) < 1 << 20
