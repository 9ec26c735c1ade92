"""Checks that the installed pyunwind, with its bundled libraries, unwinds the demo recording."""

import subprocess
import sys
from pathlib import Path

import pyunwind

ROOT = Path(__file__).resolve().parents[1]
DEMO = ROOT / "docs/demo"
PACKAGE = Path(pyunwind.__file__).resolve().parent
TARGETS = ("x86", "x86_64", "arm", "aarch64", "ppc32", "ppc64", "mips", "mips64")
BUNDLED = ["LICENSE.libunwind", "libcapture.so", *(f"libunwind-{target}.so" for target in TARGETS)]
KNOWN_CHAIN = "_start;main;analyse_text;count_words;add_word;find_slot;hash_word"


def output(command: str, *options: str) -> str:
    program = Path(sys.executable).with_name("pyunwind")
    demo = ["-i", str(DEMO / "perf.data"), "--symfs", str(DEMO / "sysroot")]
    return subprocess.check_output([program, command, *demo, *options], text=True)


def main() -> None:
    assert PACKAGE.parent != ROOT, "this is the checkout, not an installed package"
    missing = [name for name in BUNDLED if not (PACKAGE / "native/lib" / name).is_file()]
    assert not missing, f"not bundled: {missing}"

    folded = output("fold")
    assert KNOWN_CHAIN in folded, folded
    assert all("_start;main" in line for line in folded.splitlines()), folded
    for backend in ("libunwind", "python"):
        assert output("fold", "--backend", backend, "--no-replay") == folded, f"{backend} differs"
    assert "hash_word" in output("flamegraph", "-o", "-")
    assert pyunwind.capture().frames[0].name == "pyunwind_capture"
    print(f"{PACKAGE} unwinds the demo recording")


if __name__ == "__main__":
    main()
