"""Go's function table, against the DWARF and the symbols that its linker writes beside it."""

import os
import random
from contextlib import suppress
from pathlib import Path

import pytest

from pyunwind.binary.elf.file import Elf
from pyunwind.binary.elf.gopclntab import GoFunctions
from pyunwind.errors import FormatError
from pyunwind.rule import StackEnds, Stop
from pyunwind.tables.cfi import CfiTable
from pyunwind.tables.go import GoTable
from support.tools import run


@pytest.fixture(scope="module", params=["amd64", "arm64"])
def program(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("go")
    environment = {"GOCACHE": str(directory / "cache"), **os.environ, "GOARCH": request.param}
    run(
        "go", "build", "-o", directory / "chain", Path(__file__).parent / "programs/chain.go", env=environment
    )
    return directory / "chain"


def test_names_and_rules_equal_the_linker_s(program):
    elf = Elf(program.read_bytes())
    functions = GoFunctions.of(elf)
    table = GoTable(elf.arch, functions)
    dwarf = CfiTable(elf.arch, elf.contents(elf.section(".debug_frame")), 0, {}, debug=True).scanned()
    symbols = [line.split() for line in run("go", "tool", "nm", "-size", program).stdout.splitlines()]
    own = [
        (int(s[0], 16), int(s[1]), s[3])
        for s in symbols
        if s[2] == "T" and s[3].startswith(("main.", "time."))
    ]
    assert len(own) > 10
    for start, size, name in own:
        if name.startswith("time.now"):  # On x86-64 it switches stacks, to call the vdso.
            continue
        assert functions.name(functions.starts.tolist().index(start)) == name
        for address in range(start, start + size - 16, 4):  # The last bytes may be padding.
            assert table.find(address).rule(address)[:2] == dwarf.find(address).rule(address)[:2]


@pytest.mark.parametrize(
    ("name", "stop"), [("runtime.systemstack", Stop.STACK_SWITCH), ("runtime.sigtramp", Stop.SIGNAL_STACK)]
)
def test_a_function_whose_caller_is_on_another_stack_is_no_root(program, name, stop):
    elf = Elf(program.read_bytes())
    functions = GoFunctions.of(elf)
    names = [functions.name(index) for index in range(len(functions.starts))]
    start = int(functions.starts[names.index(name)])
    with pytest.raises(StackEnds) as end:
        GoTable(elf.arch, functions).find(start).rule(start)
    assert end.value.stop is stop


def test_damage_raises_nothing_but_a_format_error(program):
    elf, dice = Elf(program.read_bytes()), random.Random(1)
    clean = elf.contents(elf.section(".gopclntab"))
    first = elf.section(".gopclntab").offset
    addresses = GoFunctions.of(elf).starts[::20].tolist()
    for attempt in range(150):
        data = bytearray(clean[: dice.randrange(len(clean))] if attempt % 5 == 0 else clean)
        for position in [dice.randrange(72), *(dice.randrange(len(data)) for _ in range(2000))]:
            data[position] = dice.randrange(256)
        rest = b"" if len(data) < len(clean) else elf.data[first + len(clean) :].tobytes()
        with suppress(FormatError):
            damaged = Elf(elf.data[:first].tobytes() + data + rest)
            table = GoTable(elf.arch, GoFunctions(damaged, elf.section(".gopclntab").address))
            for address in addresses:
                with suppress(FormatError, StackEnds):
                    entry = table.find(address)
                    assert entry is None or entry.rule(address).cfa.offset >= 0
