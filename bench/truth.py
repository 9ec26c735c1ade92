"""Checks that reading instructions finds the stacks that unwind tables do.

    python bench/truth.py [--folder build/bench] [--percent 100] [CASE ...]

Each recording is unwound twice: as it is, and with copies of its programs whose tables are wiped.
"""

import argparse
import os
import struct
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from checks import in_own_process
from workloads import PROGRAMS, ROOT, record, workload

LEAST_WHOLE = 0.97
"""Of the stacks that tables follow to their start in libc."""
SECONDS = 3
CASES = {
    "g++": ("cc1plus",),
    "perl": ("perl", "libperl"),
    "node": ("node", "libnode"),
    "g++-frame-pointers": ("g++-frame-pointers",),
    "clang++-frame-pointers": ("clang++-frame-pointers",),
}
"""For each recording, how the names of the files to wipe begin."""
TABLE_SECTIONS = {".eh_frame", ".eh_frame_hdr", ".debug_frame", ".sframe"}
TABLE_SEGMENTS = {0x6474E550, 0x6474E554}  # PT_GNU_EH_FRAME, PT_GNU_SFRAME
PT_NULL, SHT_NOBITS = 0, 8


class Verdict(NamedTuple):
    """Counts of stacks."""

    stacks: int
    read: int
    """Those with a frame that was found by reading the instructions of a wiped file."""
    by_tables: int
    """Those for which such a file still had a table, as it would if the copy were not used."""
    wrong: int
    whole_by_tables: int
    whole: int
    """Those among `whole_by_tables` that are whole without them."""
    examples: list[str]

    @property
    def holds(self):
        is_enough = self.whole >= LEAST_WHOLE * self.whole_by_tables > 0
        return is_enough and self.wrong == 0 and self.read > self.by_tables == 0


def wipe(source, target):
    """Copy a 64-bit ELF file without its tables. All else stays in place, the build id too."""
    from pyunwind.binary.elf.file import Elf

    data = bytearray(source.read_bytes())
    elf = Elf(bytes(data))
    segments_at, sections_at, _, _, segment_size, _, section_size = struct.unpack_from("=QQIHHHH", data, 32)
    for index, segment in enumerate(elf.segments):
        if segment.type in TABLE_SEGMENTS:
            struct.pack_into("=I", data, segments_at + index * segment_size, PT_NULL)
    for index, section in enumerate(elf.sections):
        if section.name in TABLE_SECTIONS:
            struct.pack_into("=I", data, sections_at + index * section_size + 4, SHT_NOBITS)
            data[section.offset : section.offset + section.size] = bytes(section.size)
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(data)


def recording_of(name, folder):
    compiler, has_frame_pointers, _ = name.partition("-frame-pointers")
    if not has_frame_pointers:
        return workload(name, folder).data
    program, data = folder / name, folder / f"{name}.data"
    if not data.exists():
        folder.mkdir(parents=True, exist_ok=True)
        # As Chromium is built: with frame pointers but for leaves, and without symbols.
        flags = ["-std=c++17", "-O2", "-s", "-fno-omit-frame-pointer", "-momit-leaf-frame-pointer"]
        subprocess.run([compiler, *flags, PROGRAMS / "templates.cpp", "-o", program], check=True)
        record(data.with_suffix(".part"), [program, str(SECONDS)])
        data.with_suffix(".part").rename(data)
    return data


def is_wrong(known, found):
    """A stack may be shorter than the tables' if it says so, and longer where they end early."""
    pairs = zip(known.frames, found.frames, strict=False)
    if any(ours.address != theirs.address for theirs, ours in pairs):
        return True
    shorter, longer = sorted((known, found), key=lambda sample: len(sample.frames))
    return shorter.stop == "complete" and len(shorter.frames) < len(longer.frames)


def describe(sample):
    return " < ".join(f"{Path(f.module).name}+{f.offset:#x}" for f in sample.frames) + f" ({sample.stop})"


@in_own_process
def compare(data, names, percent):
    import pyunwind

    def samples(**options):
        with pyunwind.open(data, inline=False, time=f"0%-{percent}%", **options) as recording:
            yield from recording

    modules = {frame.module for sample in samples() for frame in sample.frames}
    wiped = {path for path in modules if Path(path).name.startswith(names) and os.path.isfile(path)}
    counts, examples = Counter(), []
    with tempfile.TemporaryDirectory() as root:
        for path in wiped:
            wipe(Path(path), Path(root + path))
        # The build-id cache has the files as they were.
        for known, found in zip(samples(), samples(symfs=[root, "/"], buildid_dir=root), strict=True):
            steps = zip(found.frames, found.frames[1:], strict=False)
            methods = {caller.method for callee, caller in steps if callee.module in wiped}
            counts["stacks"] += 1
            counts["read"] += bool(methods)
            counts["by_tables"] += "cfi" in methods
            counts["whole_by_tables"] += known.stop == "complete"
            counts["whole"] += known.stop == found.stop == "complete"
            counts["wrong"] += (wrong := is_wrong(known, found))
            if wrong and len(examples) < 5:
                examples.append(f"{describe(found)}, not {describe(known)}")
    return Verdict(**counts, examples=examples)


def check(folder, names=tuple(CASES), percent=100):
    """Print a line for each case, and return whether all hold."""
    verdicts = []
    for name in names:
        verdicts.append(verdict := compare(recording_of(name, folder), CASES[name], percent))
        print(
            f"{name} without tables: {verdict.wrong} of {verdict.stacks} stacks are wrong; "
            f"{verdict.read} were read, {verdict.by_tables} by a table; "
            f"{verdict.whole / max(verdict.whole_by_tables, 1):.1%} of the "
            f"{verdict.whole_by_tables} that tables finish are whole",
            *verdict.examples,
            sep="\n  ",
            file=sys.stderr,
        )
    return all(verdict.holds for verdict in verdicts)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(CASES), metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--folder", type=Path, default=ROOT / "build" / "bench", help="for the recordings")
    parser.add_argument("--percent", type=int, default=100, help="how much of each recording to use")
    arguments = parser.parse_args()
    if not check(arguments.folder.resolve(), arguments.names, arguments.percent):
        sys.exit("reading instructions falls short")


if __name__ == "__main__":
    main()
