"""Running a script that was written for `perf script -s`."""

from __future__ import annotations

import os
import re
import select
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from pyunwind.compat.hooks import Hooks
from pyunwind.errors import Error

if TYPE_CHECKING:
    from pyunwind.engine.passes import Passes

_HELPERS = os.path.join(os.path.dirname(__file__), "helpers")
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_PERF_EXEC_PATHS = ("/usr/lib/perf-core", "/usr/libexec/perf-core")


def run_script(passes: Passes, script_path: str | os.PathLike[str], args: Sequence[str] = ()) -> None:
    """Run the script on the samples. It becomes this process's `__main__`, and `sys.argv` becomes its."""
    installed = next(filter(os.path.isdir, _PERF_EXEC_PATHS), _HELPERS)
    path = _find(os.fspath(script_path), os.environ.setdefault("PERF_EXEC_PATH", installed))
    try:
        with open(path, "rb") as file:
            source = file.read()
    except OSError as error:
        raise Error(f"{path}: {error.strerror}") from error

    # Scripts append perf's own helpers to the path. Ours come before those, and after the script's own.
    sys.path[:] = [os.path.dirname(os.path.realpath(path)), *sys.path, _HELPERS]
    sys.argv[:] = [path, *args]
    context = import_module("perf_trace_context").perf_script_context
    script = sys.modules["__main__"] = ModuleType("__main__")
    vars(script).update(__file__=path, perf_script_context=context)
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(script))
        Hooks(passes, vars(script), context).run()
    except Exception as error:
        if isinstance(error, Error) or (isinstance(error, BrokenPipeError) and _stdout_is_broken()):
            raise
        _print_traceback(error)
        raise Error(f"{path} failed") from error


def _stdout_is_broken() -> bool:
    watch = select.poll()
    watch.register(1, select.POLLERR | select.POLLHUP)
    return bool(watch.poll(0))


def _find(path: str, perf_exec_path: str) -> str:
    """As in perf, the path may start with its language, and a bare name may be one of perf's own scripts."""
    language, _, rest = path.partition(":")
    if language == "report":
        return _report_script(rest, os.path.join(perf_exec_path, "scripts", "python"))
    if language.lower() in ("python", "py") and rest:
        path = rest
    if path.endswith(".pl") or (language.lower() in ("perl", "pl") and rest):
        raise Error(f"{path} is a Perl script; only Python scripts can be run")
    bundled = os.path.join(perf_exec_path, "scripts", "python", path)
    return bundled if not os.path.exists(path) and os.path.exists(bundled) else path


def _report_script(name: str, folder: str) -> str:
    """Return the script that `perf script report NAME` runs, which a wrapper in bin/ names."""
    with suppress(OSError), open(os.path.join(folder, "bin", f"{name}-report"), errors="replace") as wrapper:
        if found := re.search(r"scripts/python/([\w.-]+\.py)", wrapper.read()):
            return os.path.join(folder, found[1])
    if os.path.exists(path := os.path.join(folder, f"{name}.py")):
        return path
    raise Error(f"perf has no Python script {name} in {folder}; install perf, or set PERF_EXEC_PATH")


def _print_traceback(error: Exception) -> None:
    """Show the script's author where it failed, without the calls that led into the script."""
    import traceback

    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(_PACKAGE):
        frames = frames.tb_next
    traceback.print_exception(type(error), error, frames)
