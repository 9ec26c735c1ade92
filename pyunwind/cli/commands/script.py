"""Print every sample's stack as `perf script` does, or run a perf script on them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pyunwind.cli.flags import Parser, add_common
from pyunwind.errors import Error

if TYPE_CHECKING:
    from pyunwind.cli.session import Session

EXAMPLE = "script -i perf.data --symfs sysroot -F comm,tid,time,ip,sym,dso"


def add_flags(parser: Parser) -> None:
    add_common(parser)
    add = parser.add_argument_group("output").add_argument
    add(
        "-F",
        "--fields",
        action="append",
        default=[],
        metavar="FIELD,...",
        help=(
            "what to print, or with + and - what to change: comm, pid, tid, cpu, time, period, event, "
            "trace, addr, ip, sym, symoff, dso, dsoff, srcline; and stop (why the stack ends), method (how "
            "a frame was found)"
        ),
    )
    add("--ns", action="store_true", help="print times to the nanosecond")
    add("-G", "--hide-call-graph", action="store_true", help="print only the sampled frame")
    add("--full-source-path", action="store_true", help="print srcline with its folders")
    add("-s", "--script", metavar="FILE.py", help="run a perf script instead; its arguments follow --")


def run(session: Session) -> None:
    arguments = session.arguments
    if arguments.script:
        _run_script(session)
        return
    from pyunwind.outputs.script.samples import ScriptText

    with session.recording(arguments.files[0], streams=True) as recording, session.output() as output:
        passes = session.passes(recording)
        text = ScriptText(
            passes.header,
            passes.names,
            fields=arguments.fields,
            nanoseconds=arguments.ns,
            call_graph=not arguments.hide_call_graph,
            full_paths=arguments.full_source_path,
        )
        passes.write(output, text.chunks)


def _run_script(session: Session) -> None:
    from pyunwind.cli.process import collect_garbage_as_usual
    from pyunwind.compat.runner import run_script

    arguments = session.arguments
    if not session.to_stdout:
        raise Error("a script writes its own output; redirect it with > instead of -o")
    with session.recording(arguments.files[0], streams=True) as recording:
        collect_garbage_as_usual()
        run_script(session.passes(recording), arguments.script, arguments.script_arguments)
