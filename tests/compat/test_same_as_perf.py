"""The same script under `perf script -s` and under us."""

import ast
import json
import os
import re

import pytest

from support.tools import cli, run

PRELUDE = """
import os, sys
sys.path.append(os.environ["PERF_EXEC_PATH"] + "/scripts/python/Perf-Trace-Util/lib/Perf/Trace")
from perf_trace_context import *
from Core import *
"""
DUMP = """
def process_event(event):
    # perf leaves the third item of these tuples unset unless losses are counted, and then crashes on it.
    event["sample"]["values"] = [(len(value), value[0], value[1]) for value in event["sample"]["values"]]
    print(event)
"""


@pytest.fixture
def both(tmp_path):
    def outputs(data, script, *arguments):
        if isinstance(script, str):
            (tmp_path / "script.py").write_text(PRELUDE + script)
            script = tmp_path / "script.py"
        command = ["script", "-i", data, "-s", script, "--", *arguments]
        env = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
        ours, theirs = cli(*command).stdout, run("perf", *command, env=env).stdout
        assert theirs
        return ours, theirs

    return outputs


@pytest.mark.parametrize("arguments", [[], ["--include-pid", "--include-tid", "--kernel"]])
def test_stackcollapse(both, dwarf, perf_scripts, arguments):
    ours, theirs = both(dwarf, perf_scripts / "stackcollapse.py", *arguments)
    assert ";main;middle;leaf;spin " in ours
    assert own_lines(ours) == own_lines(theirs)


def own_lines(folded):
    return [line for line in folded.splitlines() if ";leaf" in line]


def test_flamegraph(both, dwarf, perf_scripts):
    def leaves(node, *path):
        path = (*path, node["n"], node["l"])
        return [(path, node["v"])] * ("leaf" in path) + [x for c in node["c"] for x in leaves(c, *path)]

    ours, theirs = both(dwarf, perf_scripts / "flamegraph.py", "--format", "json", "--output", "-")
    assert leaves(json.loads(ours)) == leaves(json.loads(theirs)) != []


ONLY_IN_PERF_7 = {"map_pgoff", "addr_map_pgoff", "id", "stream_id", "ins_lat"}


def as_in_perf_6(ours, theirs):
    """Apply to our dictionary all that tells perf 6's from perf 7's, which ours follows."""
    for keys in (ours, ours["sample"]):
        for key in ONLY_IN_PERF_7 - theirs.keys() - theirs["sample"].keys():
            keys.pop(key, None)
    ours["sample"]["datasrc_decode"] = ours["sample"]["datasrc_decode"].replace("LVL N/A", "LVL N/A or N/A")
    for entry, other in zip(ours["callchain"], theirs["callchain"], strict=True):
        # Where there is no line, perf 6 gives an object file and line 0, or a symbol and an offset.
        if "sym_srcline" not in entry and re.search(r"(:0|^[^:]*)$", other.get("sym_srcline", ":1")):
            entry["sym_srcline"] = other["sym_srcline"]
    return ours


def compared(outputs, wanted):
    pairs = zip(*(map(ast.literal_eval, output.splitlines()) for output in outputs), strict=True)
    chosen = [(ours, theirs) for ours, theirs in pairs if wanted(theirs)]
    for ours, theirs in chosen:
        assert as_in_perf_6(ours, theirs) == theirs
    return [ours for ours, _ in chosen]


def in_leaf(event):
    """Elsewhere, perf 6 and 7 choose differently among the C library's aliases."""
    return event.get("symbol") == "leaf"


def test_the_dictionary_of_an_unwound_sample(both, dwarf):
    assert len(compared(both(dwarf, DUMP), in_leaf)) > 10


def test_the_dictionary_of_a_sample_with_counters_and_registers(both, flat):
    events = compared(both(flat, DUMP), in_leaf)
    assert len(events) > 10
    assert all(event["iregs"] and len(event["sample"]["values"]) == 2 for event in events)


def test_the_dictionary_of_a_page_fault_names_the_variable(both, record):
    outputs = both(record("faults.data", "-e", "page-faults:u", "-c", 1, "-d"), DUMP)
    [event] = compared(outputs, lambda event: event["sample"].get("addr_symbol") == "table")
    assert event["sample"]["addr_symoff"] == 40000


def test_source_lines_through_the_context(both, dwarf):
    script = """
def process_event(event):
    if event.get("symbol") == "leaf":
        print(perf_sample_srcline(perf_script_context), perf_sample_srccode(perf_script_context))
"""
    ours, theirs = both(dwarf, script)
    assert ours == theirs


def test_tracepoint_handlers_and_context_switches(both, traced):
    script = """
def trace_begin(): print("begin")
def trace_end(): print("end")
def context_switch(*arguments): print(arguments)
def sched__sched_switch(name, context, *fields):
    print(name, fields, common_pc(context), common_flags(context))
    print([flag_str(name, "prev_state", state) for state in (0, 1, 6)])
def raw_syscalls__sys_exit(name, context, cpu, secs, nsecs, pid, comm, callchain, id, ret, event):
    print(secs, nsecs, id, ret, event["ev_name"], event["raw_buf"])
def trace_unhandled(name, context, fields):
    # Pythons differ in how they print a bytearray.
    print(name, {key: [*value] if type(value) is bytearray else value for key, value in fields.items()})
"""
    ours, theirs = both(traced, script)
    assert "'filename': './program'" in ours
    assert ours == theirs


def test_a_stock_script_for_tracepoints(both, traced, perf_scripts):
    ours, theirs = both(traced, perf_scripts / "failed-syscalls-by-pid.py")
    assert "ENOENT" in ours
    assert ours in theirs  # perf may first ask for the audit module.


def test_the_helper_modules(both, flat):
    script = """
from EventClass import *
import Util
def trace_end():
    print("results", list(map(trace_flag_str, range(40))), list(map(taskState, range(66))))
    headers = EventHeaders(1, 2, 3000, 4, "comm", [])
    print(vars(headers), headers.ts(), headers.ts_format(), Util.nsecs(2, 5), Util.avg(7, 2))
    stats = {}
    for value in (4, 10, 1):
        Util.add_stats(stats, "key", value)
    print(stats, Util.strerror(-2), Util.strerror(9999), Util.FUTEX_CMD_MASK, Util.nsecs_nsecs(2500000001))
    for size in (0, 144, 176):
        event = create_event("name", "comm", "dso", "symbol", bytes(range(size)))
        print(type(event).__name__, sorted(vars(event).items()))
        event.show()
    print(PerfEvent.event_num, PebsEvent.pebs_num, PebsNHM.pebs_nhm_num)
"""
    ours, theirs = both(flat, script)
    assert ours == theirs[theirs.index("results") :]
