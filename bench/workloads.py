"""Records the benchmark's inputs. Each is made once and kept."""

import os
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
PROGRAMS = ROOT / "bench" / "programs"
CHAINS = ROOT / "tests" / "samples"
MACHINES = {path.parent.name: path.parent.name for path in sorted(CHAINS.glob("*/chain"))} | {
    "x86": "i686",
    "arm": "armv7l",
    "ppc32": "ppc",
}
"""What `uname -m` prints on each architecture."""
SYSROOTS = {"aarch64": ROOT / "docs" / "demo" / "sysroot"} | {
    f"chain-{arch}": CHAINS / arch for arch in MACHINES
}
SECONDS = 10
FREQUENCY = 10_000
REPEATED = 400_000
"""Samples. Short stacks then have about as many frames as CPython's, so that start-up weighs the same."""
EXIT, SAMPLE, FINISHED_ROUND = 4, 9, 68


class Workload(NamedTuple):
    data: Path
    flags: tuple[str, ...] = ()


def record(path, command, *flags, frequency=FREQUENCY, piped=False):
    perf = [
        "perf",
        "record",
        "-q",
        "-e",
        "cpu-clock",
        "-F",
        str(frequency),
        "-m",
        "8M",
        "--call-graph",
        "dwarf",
    ]
    with open(path if piped else os.devnull, "wb") as out:
        subprocess.run([*perf, *flags, "-o", "-" if piped else path, "--", *command], check=True, stdout=out)


def _children_seconds():
    return os.times().children_user + os.times().children_system


def _for_a_while(command):
    """Repeat a command until it has had about SECONDS of CPU time."""
    start = _children_seconds()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    repeats = max(1, round(SECONDS / (_children_seconds() - start)))
    return ["sh", "-c", f'for _ in $(seq {repeats}); do "$@"; done', "sh", *command]


def _interpreter(seconds=SECONDS):
    return [sys.executable, PROGRAMS / "interpreter.py", str(seconds)]


def _compiler(name):
    return _for_a_while([name, "-std=c++17", "-O2", "-S", "-o", "/dev/null", PROGRAMS / "templates.cpp"])


def _debug_program(folder):
    def build(unit):
        target = folder / f"unit{unit}.o"
        flags = ["-std=c++17", "-O2", "-g", f"-DUNIT={unit}"]
        subprocess.run(["g++", *flags, "-c", PROGRAMS / "templates.cpp", "-o", target], check=True)
        return target

    with ThreadPoolExecutor(2) as pool:
        objects = list(pool.map(build, range(12)))
    subprocess.run(["g++", *objects, "-o", folder / "templates"], check=True)
    for target in objects:
        target.unlink()
    return [folder / "templates", str(SECONDS)]


def _parallel_build(folder):
    (folder / "small.c").write_text('#include <stdio.h>\nint f(int n) { return printf("%d", n * n); }\n')
    return _for_a_while(["sh", "-c", f"seq 200 | xargs -P 2 -I N gcc -O2 -c {folder}/small.c -o /dev/null"])


def _go_program(folder):
    subprocess.run(["go", "build", "-o", folder / "service", PROGRAMS / "service.go"], check=True)
    return ["env", "GOMAXPROCS=1", folder / "service", str(SECONDS)]


def _java_program(folder):
    subprocess.run(["javac", "-d", folder, PROGRAMS / "Service.java"], check=True)
    flags = ["-XX:+PreserveFramePointer", "-XX:+UnlockDiagnosticVMOptions", "-XX:+DumpPerfMapAtExit"]
    return ["java", *flags, "-cp", folder, "Service", str(SECONDS - 2)]


def _node_program(folder):
    flags = ["--perf-basic-prof", "--interpreted-frames-native-stack", f"--logfile={folder}/node.log"]
    return ["node", *flags, "--no-logfile-per-isolate", PROGRAMS / "service.js", str(SECONDS)]


def _browser(folder):
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update", "--log-level=3"]
    flags += [f"--user-data-dir={folder}/browser", *["--no-sandbox"] * (os.geteuid() == 0)]
    return ["chromium", *flags, "--dump-dom", f"{(PROGRAMS / 'layout.html').as_uri()}#{SECONDS - 2}"]


def _everything(folder):
    """Keep the machine busy with several programs at once."""
    scripts = f"perl {PROGRAMS}/shallow.pl 2; {sys.executable} {PROGRAMS}/interpreter.py 3"
    build = f"for _ in 1 2; do g++ -std=c++17 -O1 -c {PROGRAMS}/templates.cpp -o {folder}/unit.o; done"
    return ["sh", "-c", f"({scripts}) & timeout 5 sh -c '{build}; xz -c /usr/bin/perl'; wait"]


def _already_unwound(path):
    """What `pyunwind record` writes, repeated."""
    ours = [sys.executable, "-m", "pyunwind", "record", "-q", "-e", "cpu-clock", "-F", "4000", "-o", path]
    subprocess.run([*ours, "--", *_interpreter()], check=True)
    scale_up(path, path, 1_000_000)


def scale_up(source, target, samples):
    """Write a recording that repeats all samples of `source`, each time later, up to about `samples`."""
    # Imported only in the process that makes the file: see `workload`.
    from pyunwind.binary.finding.finder import FileFinder
    from pyunwind.perfdata.constants import SampleType
    from pyunwind.perfdata.layout import fixed_offsets
    from pyunwind.perfdata.reader import PerfData

    with PerfData(source, FileFinder()) as recording:
        header = recording.header
    data, order = source.read_bytes(), header.order
    start, size = header.data_start, header.data_end - header.data_start
    [time_at] = {fixed_offsets(event, SampleType.TIME)[0] for event in header.events}
    records, at = [], start
    while at < start + size:
        kind, length = struct.unpack_from(order + "I2xH", data, at)
        records.append((kind, data[at : at + length]))
        at += length
    own = [record for kind, record in records if kind == SAMPLE]
    times = [struct.unpack_from(order + "Q", record, time_at)[0] for record in own]
    duration = max(times) - min(times) + 1
    # In pieces as large as perf's: the page cache keeps a file in the pieces that it was written in.
    with target.open("wb", buffering=4 << 20) as out:
        out.write(data[:start])
        out.writelines(record for kind, record in records if kind not in (SAMPLE, FINISHED_ROUND, EXIT))
        for copy in range(samples // len(own)):
            for record, when in zip(own, times, strict=True):
                later = when + copy * duration
                out.write(record[:time_at] + struct.pack(order + "Q", later) + record[time_at + 8 :])
            out.write(struct.pack(order + "IHH", FINISHED_ROUND, 0, 8))
        growth = out.tell() - start - size
        features = sum(byte.bit_count() for byte in data[72:104])
        for offset, length in struct.iter_unpack(order + "QQ", data[at : at + 16 * features]):
            out.write(struct.pack(order + "QQ", offset + growth, length))
        out.write(data[at + 16 * features :])
        out.seek(48)
        out.write(struct.pack(order + "Q", size + growth))


def _chain(arch, path):
    """Repeat the stack that the tests hold for an architecture."""
    sys.path.insert(0, str(ROOT / "tests"))
    from pyunwind.arch import named
    from support.captured import code_segment, read_samples
    from support.perfwriter import Attr, PerfWriter

    mask, registers, stack, *_ = read_samples(CHAINS / arch)[0]
    start, end, offset = code_segment(CHAINS / arch)
    events, target = [Attr(registers_mask=mask, stack_request=2048)], named(arch)
    perf = PerfWriter(events=events, byte_order=target.byte_order, machine=MACHINES[arch])
    perf.mmap(start=start, size=end - start, offset=offset, path="/chain")
    for time in range(1, 1001):
        perf.sample(time=time, abi=target.word_size // 4, registers=registers, stack=stack)
    scale_up(perf.write(path), path, 300_000)


MAKERS = {
    "cpython": lambda path: record(path, _interpreter()),
    "g++": lambda path: record(path, _compiler("g++")),
    "clang": lambda path: record(path, _compiler("clang++")),
    "debug-info": lambda path: record(path, _debug_program(path.parent)),
    "perl": lambda path: record(path, ["perl", PROGRAMS / "shallow.pl", str(SECONDS)]),
    "sqlite3": lambda path: record(
        path, _for_a_while(["sqlite3", ":memory:", f".read {PROGRAMS}/queries.sql"])
    ),
    "go": lambda path: record(path, _go_program(path.parent)),
    "numpy": lambda path: record(
        path, ["env", "OPENBLAS_NUM_THREADS=1", sys.executable, PROGRAMS / "arrays.py", str(SECONDS)]
    ),
    "rustc": lambda path: record(
        path,
        _for_a_while(["rustc", "-O", "--crate-type=lib", "--out-dir", path.parent, PROGRAMS / "generics.rs"]),
    ),
    "node": lambda path: record(path, _node_program(path.parent)),
    "jvm": lambda path: record(path, _java_program(path.parent)),
    "system": lambda path: record(path, _everything(path.parent), "-a"),
    "chromium": lambda path: record(path, _browser(path.parent)),
    "recorded": _already_unwound,
    "build": lambda path: record(path, _parallel_build(path.parent)),
    "aarch64": lambda path: scale_up(ROOT / "docs" / "demo" / "perf.data", path, REPEATED),
    **{f"chain-{arch}": partial(_chain, arch) for arch in MACHINES},
    "small": lambda path: record(path, _interpreter(0.3), frequency=1000),
    "zstd": lambda path: record(path, _interpreter(), "-z"),
    "pipe": lambda path: record(path, _interpreter(), piped=True),
    "tenfold": lambda path: scale_up(workload("cpython", path.parent).data, path, 10 * SECONDS * FREQUENCY),
}


def add_case(folder):
    """Make a workload of a small recording with its root file system, by repeating it. Return its name."""
    name = f"case-{folder.name}"
    MAKERS[name], SYSROOTS[name] = partial(scale_up, folder / "perf.data", samples=REPEATED), folder / "root"
    return name


def workload(name, folder):
    path = folder / f"{name}.data"
    if not path.exists():
        print(f"making {path}", file=sys.stderr)
        folder.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(".part")
        # In a process of its own, or its memory would count as that of every command started later.
        maker = get_context("fork").Process(target=MAKERS[name], args=[unfinished])
        maker.start()
        maker.join()
        if maker.exitcode:
            sys.exit(f"could not make {path}")
        unfinished.rename(path)
    return Workload(path, ("--symfs", str(SYSROOTS[name])) if name in SYSROOTS else ())
