"""What a script may rely on, and what it is told when we fall short. None of this needs perf."""

import os

import pytest

from pyunwind.compat.data_source import describe
from pyunwind.compat.trace_fields import ValueNames, value_names
from pyunwind.perfdata.tracepoints import Tracepoint
from support.known import DEMO, DEMO_SYSROOT
from support.tools import cli


@pytest.fixture
def script(tmp_path):
    def run_it(source, *arguments, data=DEMO, name="script.py", **options):
        (tmp_path / "script.py").write_text(source)
        command = ["script", "-q", "-i", data, "--symfs", DEMO_SYSROOT, "-s", name, "--", *arguments]
        return cli(*command, check=False, cwd=tmp_path, **options)

    return run_it


def test_the_script_is_main_with_its_arguments_and_neighbours(script, tmp_path):
    (tmp_path / "Util.py").write_text("mine = True")
    source = (
        "import sys, Util, __main__\nx = 1\ndef trace_end(): print(__name__, sys.argv, Util.mine, __main__.x)"
    )
    done = script(source, "-i", "two words", name="python:script.py")
    assert done.stdout == "__main__ ['script.py', '-i', 'two words'] True 1\n"


def test_the_helpers_need_no_perf(script):
    source = "import Core, EventClass, Util, perf_trace_context\nprint(repr(Util.nsecs_str(2_500_000_001)))"
    done = script(source, env=os.environ | {"PERF_EXEC_PATH": "/nowhere"})
    assert done.stdout == "'    2.500000001'\n"


def test_samples_share_nothing_that_a_script_can_change(script):
    source = """
kept = []
def process_event(event):
    chain = event["callchain"]
    kept.extend([event["sample"], event["sample"]["values"], event["brstack"], chain, *chain])
    kept.extend(entry["sym"] for entry in chain if "sym" in entry)
def trace_end(): print(len(kept), len(set(map(id, kept))))
"""
    count, distinct = map(int, script(source).stdout.split())
    assert count == distinct > 1000


@pytest.mark.parametrize(
    ("source", "named"),
    [
        ("def stat__cycles(*_): pass\ndef stat__interval(_): pass", "stat__cycles, stat__interval"),
        ("perf_db_export_mode = True\ndef trace_unhandled(*_): pass", "perf_db_export_mode"),
        ("from perf_trace_context import *\nperf_sample_insn(perf_script_context)", "perf_sample_insn"),
    ],
)
def test_a_hook_that_we_lack_is_named(script, source, named):
    done = script(source)
    [line] = done.stderr.splitlines()
    assert (done.returncode, named in line) == (1, True)


def test_a_script_with_a_spare_hook_runs_with_a_warning(script):
    done = script("def auxtrace_error(*_): pass\ndef process_event(_): print('sample')")
    assert (done.returncode, done.stdout[:7]) == (0, "sample\n")
    assert "auxtrace_error" in done.stderr


def test_samples_that_no_handler_takes_are_not_passed_over_in_silence(script, traced):
    assert "has no process_event" in script("def sched__sched_switch(*_): pass").stderr
    assert "neither sched__sched_switch nor" in script("def process_event(_): pass", data=traced).stderr
    assert "given no sample" not in script("def sched__sched_switch(*_): pass", data=traced).stderr


@pytest.mark.parametrize(
    ("source", "error"),
    [("def process_event(_): open('/no/such')", "FileNotFoundError"), ("print 1", "SyntaxError")],
)
def test_a_fault_in_the_script_shows_its_line_and_none_of_ours(script, source, error):
    done = script(source)
    assert done.returncode == 1
    assert error in done.stderr
    assert [line.split(",")[0] for line in done.stderr.splitlines() if 'File "' in line] == [
        '  File "script.py"'
    ]


@pytest.mark.parametrize(("name", "message"), [("gone.py", "No such file"), ("rwtop.pl", "Perl")])
def test_a_script_that_cannot_be_run(script, name, message):
    done = script("", name=name)
    [line] = done.stderr.splitlines()
    assert (done.returncode, message in line) == (1, True)


def test_the_exit_status_and_unclosed_files_are_the_scripts(script, tmp_path):
    done = script("import sys\nout = open('out', 'w')\ndef trace_end(): out.write('all'); sys.exit(3)")
    assert (done.returncode, (tmp_path / "out").read_text()) == (3, "all")


def test_ctrl_c_still_gives_the_summary(script):
    done = script("def process_event(_): raise KeyboardInterrupt\ndef trace_end(): print('summary')")
    assert (done.returncode, done.stdout) == (130, "summary\n")


def test_the_names_of_values_are_read_from_c_constants():
    text = (
        '"%s %s", __print_flags(REC->gfp & 7, "|", {( unsigned long)((( gfp_t)(1UL << (4))) | 0x1u), "A"},'
        ' { 010, "B" }, { UNRESOLVED, "C" }, {((void *)0), 0}),'
        ' __print_symbolic(REC->vec, { 0, "HI" }, { (int)-1, "NONE" })'
    )
    assert list(value_names(Tracepoint("a", "b", (), text, "little"))) == [
        ValueNames("gfp", "|", {17: "A", 8: "B"}),
        ValueNames("vec", None, {0: "HI", (1 << 64) - 1: "NONE"}),
    ]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (0x1E05080021, "|OP N/A|LVL N/A|SNP N/A|TLB N/A|LCK N/A|BLK  N/A"),
        (0x2000000540, "|OP No|LVL L1 or L2 hit|SNP N/A|TLB N/A|LCK No|BLK  N/A"),
        (0x82600000040, "|OP No|LVL Remote core, same node L3 hit|SNP N/A|TLB N/A|LCK No|BLK  N/A"),
        (0xC000300000, "|OP No|LVL N/A|SNP None or Hit or Fwd or Peer|TLB N/A|LCK No|BLK  N/A"),
        (0x68000000, "|OP No|LVL N/A|SNP N/A|TLB L1 or L2 hit|LCK No|BLK  N/A"),
        (0x60000000000, "|OP No|LVL N/A|SNP N/A|TLB N/A|LCK No|BLK  Data Addr"),
    ],
)
def test_data_sources_read_as_perf_7_prints_them(source, words):
    assert describe(source) == words
