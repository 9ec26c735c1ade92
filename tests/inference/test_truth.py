"""The benchmark's check of reading instructions must itself see a wrong stack."""

from types import SimpleNamespace

import pytest
import truth

from support.tools import run


def stack(stop, *addresses):
    return SimpleNamespace(stop=stop, frames=[SimpleNamespace(address=address) for address in addresses])


@pytest.mark.parametrize(
    ("found", "is_wrong"),
    [
        (stack("complete", 1, 2, 3), False),
        (stack("no unwind information", 1, 2), False),
        (stack("complete", 1, 3), True),
        (stack("complete", 1, 2), True),
        (stack("no unwind information", 1, 2, 3, 4), True),
    ],
)
def test_a_stack_is_held_against_that_of_the_tables(found, is_wrong):
    assert truth.is_wrong(stack("complete", 1, 2, 3), found) is is_wrong


def test_a_wiped_copy_has_its_code_and_build_id_but_no_tables(tmp_path):
    original, wiped = tmp_path / "original", tmp_path / "wiped"
    run("x86_64-linux-gnu-gcc", "-x", "c", "-o", original, "-", input="int main(void) { return 0; }")
    truth.wipe(original, wiped)

    def shown(path, *options):
        return run("readelf", *options, path, check=False).stdout

    assert "FDE" in shown(original, "-wf")
    assert "FDE" not in shown(wiped, "-wf")
    assert "GNU_EH_FRAME" not in shown(wiped, "-l")
    assert shown(wiped, "-n", "-x", ".text") == shown(original, "-n", "-x", ".text")
