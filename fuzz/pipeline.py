"""Run the commands on damaged copies of recordings and their binaries.

    python fuzz/pipeline.py --seconds 600 [RECORDING SYSROOT]...

A trial damages one part of one file, and its seed alone decides how. It fails if a command crashes,
prints a traceback or passes a cap; if backends disagree; or if frames or samples are lost that the
damage does not touch. `--seed N --trials 1 --keep DIR` makes a failed trial's files again.
"""

import argparse
import faulthandler
import importlib
import itertools
import os
import pkgutil
import random
import re
import resource
import shutil
import signal
import sys
import tempfile
import traceback
import warnings
from collections import defaultdict
from functools import cache
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ.pop("DEBUGINFOD_URLS", None)

from mutations import binary_parts, damage, recording_parts

import pyunwind
from pyunwind import cli
from pyunwind.backends import NAMES

DEMO = Path(__file__).resolve().parents[1] / "docs" / "demo"
MEMORY_BYTES, CPU_SECONDS, WALL_SECONDS = 2 << 30, 20, 300
STACKS = ["script", "--ns", "--no-inline", "-F", "time,ip,dso,dsoff"]
LINES = ["script", "-F", "+srcline,+stop,+method"]
COMMANDS = [LINES, ["fold"], ["pprof"], ["doctor"], ["inject"], ["report"], ["flamegraph"], ["script", "-s"]]
SCRIPT = "def process_event(sample):\n    repr(sample)\n"


class Finding(Exception):
    pass


class Case:
    """A scratch copy of a recording and its sysroot, and what they give when whole."""

    def __init__(self, recording, sysroot, folder):
        self.name, self.folder = recording, folder
        self.recording, self.sysroot = folder / "perf.data", folder / "sysroot"
        shutil.copytree(sysroot, self.sysroot, symlinks=True, copy_function=shutil.copyfile)
        shutil.copyfile(recording, self.recording)
        (folder / "hooks.py").write_text(SCRIPT)
        self.clean = parse(self.run(STACKS)[1])
        self.backends = [name for name in NAMES if self.run([*STACKS, "--backend", name])[0] == 0]
        sampled = defaultdict(set)
        for _, frames in self.clean:
            for _, path, offset in frames:
                sampled[(self.sysroot / path.lstrip("/")).resolve()].add(offset)
        parts, byte_order, self.samples = recording_parts(self.recording)
        self.targets = [(self.recording, part, byte_order, []) for part in parts]
        for file in sorted(self.sysroot.rglob("*")):
            data = b"" if file.is_symlink() or not file.is_file() else file.read_bytes()
            if data[:4] == b"\x7fELF" and (file in sampled or "debug" in str(file.relative_to(folder))):
                parts, byte_order, notes = binary_parts(data, sorted(sampled[file]))
                self.targets += [(file, part, byte_order, notes) for part in parts]

    def run(self, command, environment=()):
        """Return the exit status and the output of a command, which runs in a child."""
        command = [*command, str(self.folder / "hooks.py")] if command[-1] == "-s" else command
        out, errors = self.folder / "stdout", self.folder / "stderr"
        if (pid := os.fork()) == 0:
            os.environ.update(environment)
            _child([*command, "-i", str(self.recording), "--symfs", str(self.sysroot)], out, errors)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        said = errors.read_text(errors="replace")
        is_plain = all(line.startswith("pyunwind: ") for line in said.split("\n")[:-1])
        if status not in (0, 1) or not is_plain or re.search("out of memory|was killed;", said):
            raise Finding(f"{' '.join(command)}: status {status}\n{said[-900:]}")
        return status, out.read_bytes()

    def check(self, file, part, lowest, chance):
        status, text = self.run(STACKS)
        # A pipe's header is among its records, before the first sample.
        has_sample = file != self.recording or any(end <= lowest for _, end in self.samples)
        if status and has_sample and part.name != "features":
            raise Finding("refused: " + (self.folder / "stderr").read_text())
        stacks = parse(text)
        if file != self.recording:
            self._check_frames(file, stacks)
        elif part.name not in ("header", "features"):
            earlier = {time for time, end in self.samples if end <= lowest}
            if lost := earlier - {time for time, _ in stacks}:
                raise Finding(f"{len(lost)} samples before the damage are lost")
        is_dwarf = re.match(r"\.(debug_(?!frame)|gnu_debug)", part.name)
        other = ["--backend", chance.choice(self.backends), *chance.choice([[], ["--no-replay"]])]
        if not is_dwarf and self.run([*STACKS, *other]) != (status, text):
            raise Finding(f"{' '.join(other)} disagrees")
        name, *flags = LINES if is_dwarf else chance.choice(COMMANDS)
        if chance.random() < 0.1:
            second, _ = self.run([name, *flags], {"PYUNWIND_LIBDW": "none"})
        else:
            second, _ = self.run([name, *other, *flags])
        if second and file != self.recording:
            raise Finding(f"{name} refused: " + (self.folder / "stderr").read_text())

    def _check_frames(self, file, stacks):
        @cache
        def is_sound(frame):
            return frame[1] != "[vdso]" and (self.sysroot / frame[1].lstrip("/")).resolve() != file

        for (_, clean), (_, frames) in zip(self.clean, stacks, strict=True):
            before = [frame[0] for frame in itertools.takewhile(is_sound, clean)]
            if [frame[0] for frame in frames[: len(before)]] != before and "debug" not in str(file):
                raise Finding(f"frames before the damaged file changed: {clean} became {frames}")


def _child(arguments, out, errors):
    try:
        for descriptor, path in ((1, out), (2, errors)):
            os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), descriptor)
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS + 1))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.alarm(WALL_SECONDS)
        faulthandler.enable()
        faulthandler.register(signal.SIGXCPU, chain=True)
        warnings.simplefilter("error", RuntimeWarning)  # NumPy's word for an overflow.
        sys.argv[1:] = arguments
        cli.main()
    except SystemExit as end:
        os._exit(end.code)
    except BaseException:
        traceback.print_exc()
    os._exit(70)


def parse(text):
    """Return each sample's time and frames. A frame is an address as printed, a path and an offset."""
    stacks = []
    for line in text.decode(errors="replace").split("\n"):
        if head := re.match(r" *(\d+)\.(\d{9}):", line):
            stacks.append((int(head[1] + head[2]), []))
        elif stacks and (frame := re.match(r"\s+(\w+) \((.*?)(?:\+0x(\w+))?\)$", line)):
            stacks[-1][1].append((frame[1], frame[2], int(frame[3] or "0", 16)))
    return stacks


def trial(cases, seed, wanted, keep):
    """Return whether the trial passed."""
    chance = random.Random(seed)
    case = chance.choice(cases)
    targets = [target for target in case.targets if re.search(wanted, target[1].name)]
    own = [target for target in targets if target[0] == case.recording]
    file, part, byte_order, notes = chance.choice(own if own and chance.random() < 0.3 else targets)
    original = file.read_bytes()
    data = bytearray(original)
    lowest = damage(data, part, byte_order, chance)
    for start, size in notes:  # With its build id the file is still used.
        data[start : start + size] = original[start : min(start + size, len(data))]
    file.write_bytes(data)
    try:
        case.check(file, part, lowest, chance)
    except Finding as finding:
        print(f"seed {seed}: {case.name}: {part.name} of {file.name}: {finding}\n", flush=True)
        if keep:
            shutil.copytree(case.folder, keep / str(seed), symlinks=True, dirs_exist_ok=True)
        return False
    finally:
        file.write_bytes(original)
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("inputs", nargs="*", type=Path, metavar="RECORDING SYSROOT")
    parser.add_argument("--seed", type=int, default=0, help="of the first trial")
    parser.add_argument("--trials", type=int, default=sys.maxsize)
    parser.add_argument("--seconds", type=float, default=60, help="of CPU time")
    parser.add_argument("--parts", default="", help="a regular expression, such as 'debug_|registers'")
    parser.add_argument("--keep", type=Path, help="a folder for the files of failed trials")
    options = parser.parse_args()
    inputs = options.inputs or [DEMO / "perf.data", DEMO / "sysroot"]
    for module in pkgutil.walk_packages(pyunwind.__path__, "pyunwind."):  # Once, not in every child.
        if not re.search("__main__|helpers", module.name):
            importlib.import_module(module.name)
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        pairs = enumerate(zip(inputs[::2], inputs[1::2], strict=True))
        cases = [Case(*pair, Path(scratch).resolve() / str(number)) for number, pair in pairs]
        cases = [c for c in cases if any(re.search(options.parts, target[1].name) for target in c.targets)]
        count = failed = 0
        while count < options.trials and (used := sum(os.times()[:4])) < options.seconds:
            failed += not trial(cases, options.seed + count, options.parts, options.keep)
            count += 1
    print(f"{failed} of {count} trials failed, in {used:.0f} s of CPU time")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
