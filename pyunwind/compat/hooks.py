"""Calling a perf script's handlers. See perf-script-python(1)."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from pyunwind.compat.dictionaries import Describer, Dictionary, Samples, copy_callchain
from pyunwind.compat.read_ahead import read_ahead
from pyunwind.compat.side_events import HOOKS, SideEvent, side_events
from pyunwind.compat.trace_fields import field_values, value_names
from pyunwind.errors import Error, RecordingWarning
from pyunwind.perfdata.event import TRACEPOINT

if TYPE_CHECKING:
    from pyunwind.compat.context import Context
    from pyunwind.engine.passes import Passes
    from pyunwind.perfdata.batch import Batch
    from pyunwind.perfdata.event import Event
    from pyunwind.perfdata.tracepoints import Tracepoint
    from pyunwind.walk.stacks import Stacks

Handler = Callable[[Dictionary], object]

_NANOSECONDS = 1_000_000_000
_COMMON_NAMES = ("common_cpu", "common_s", "common_ns", "common_pid", "common_comm", "common_callchain")


class Hooks:
    """The handlers among a script's globals, matched with a recording's events."""

    def __init__(self, passes: Passes, script: dict[str, Any], context: Context) -> None:
        self._passes, self._script, self._context = passes, script, context
        self._header = passes.header
        self._seen: set[int] = set()

    @property
    def _functions(self) -> dict[str, Any]:
        return {name: value for name, value in self._script.items() if callable(value)}

    def run(self) -> None:
        """Call the handlers for the whole recording. As in perf, Ctrl-C still gets the script's summary."""
        self._refuse_lacking()
        self._call("trace_begin")  # It may define the other handlers.
        self._side_hooks = self._functions.keys() & HOOKS.values()
        self._handlers = list(map(self._handler, self._header.events))
        try:
            self._replay()
        except KeyboardInterrupt:
            self._call("trace_end")
            raise
        self._warn_of_ignored_events()
        self._call("trace_end")

    def _call(self, name: str, *arguments: Any) -> None:
        if callable(function := self._script.get(name)):
            function(*arguments)

    def _refuse_lacking(self) -> None:
        if self._script.get("perf_db_export_mode"):
            raise Error("the script needs perf's database export (perf_db_export_mode), which pyunwind lacks")
        lacking = [name for name in self._functions if name.startswith("stat__") or name == "auxtrace_error"]
        if lacking:
            text = f"pyunwind lacks the script's hooks {', '.join(lacking)}"
            others = self._functions.keys() - lacking
            if not any(name in ("process_event", "trace_unhandled") or "__" in name[1:-2] for name in others):
                raise Error(text)
            warnings.warn(f"{text}; they will not be called", RecordingWarning, stacklevel=2)

    def _replay(self) -> None:
        describer = Describer(self._header, self._passes.names)

        def prepare(batch: Batch, stacks: Stacks) -> tuple[Samples, list[SideEvent]]:
            return describer.samples(batch, stacks), list(side_events(self._header, batch, self._side_hooks))

        read_ahead(self._passes, prepare, lambda prepared: self._handle(*prepared))

    def _handle(self, samples: Samples, others: list[SideEvent]) -> None:
        context, handlers, waiting = self._context, self._handlers, others[::-1]
        self._seen.update(samples.events.tolist())
        for event, context.line, sample in samples.dictionaries(self._header.events):
            while waiting and waiting[-1][0] < sample["sample"]["time"]:
                _, hook, arguments = waiting.pop()
                self._call(hook, *arguments)
            if handler := handlers[event]:
                handler(sample)
        for _, hook, arguments in reversed(waiting):
            self._call(hook, *arguments)

    def _warn_of_ignored_events(self) -> None:
        """A script for some tracepoints ignores other events on purpose; else silence would mislead."""
        if "process_event" not in self._functions and (
            self._side_hooks or any(self._handlers[index] for index in self._seen)
        ):
            return
        for index in sorted(self._seen):
            if not self._handlers[index]:
                event = self._header.events[index]
                text = f"the script was given no sample of {event.name}: {_why_ignored(event)}"
                warnings.warn(text, RecordingWarning, stacklevel=2)

    def _handler(self, event: Event) -> Handler | None:
        if event.type != TRACEPOINT:
            return self._functions.get("process_event")
        if (tracepoint := event.tracepoint) is None:
            return None
        name = _handler_name(tracepoint)
        function = self._functions.get(name) or self._functions.get("trace_unhandled")
        if function is None:
            return None
        self._define_value_names(name, tracepoint)
        own_fields = [field.name for field in tracepoint.fields if not field.name.startswith("common_")]
        is_own = name in self._functions
        parameter_count = _parameter_count(function)

        def handle(sample: Dictionary) -> None:
            self._context.trace_fields = fields = field_values(tracepoint, sample["raw_buf"])
            common = (
                sample["sample"]["cpu"],
                *divmod(sample["sample"]["time"], _NANOSECONDS),
                fields.get("common_pid", sample["sample"]["tid"]),
                sample["comm"],
                copy_callchain(sample["callchain"]),
            )
            values = (*common, *(fields[field] for field in own_fields))
            if not is_own:
                values = (dict(zip((*_COMMON_NAMES, *own_fields), values, strict=True)),)
            arguments = (name, self._context, *values)
            # A handler with one more parameter also gets what `process_event` would.
            function(*arguments, *([sample] if parameter_count == len(arguments) + 1 else []))
            self._context.trace_fields = {}

        return handle

    def _define_value_names(self, name: str, tracepoint: Tracepoint) -> None:
        """Tell `Core`, if the script has imported it, what `flag_str` and `symbol_str` are to answer."""
        for field, delimiter, names in value_names(tracepoint):
            if delimiter is None:
                self._call("define_symbolic_field", name, field)
            else:
                self._call("define_flag_field", name, field, delimiter)
            define = "define_symbolic_value" if delimiter is None else "define_flag_value"
            for value, text in names.items():
                self._call(define, name, field, value, text)


def _handler_name(tracepoint: Tracepoint) -> str:
    return f"{tracepoint.system}__{tracepoint.name}"


def _why_ignored(event: Event) -> str:
    if event.type != TRACEPOINT:
        return "it has no process_event"
    if event.tracepoint is None:
        return "the recording lacks the tracepoint's format"
    return f"it has neither {_handler_name(event.tracepoint)} nor trace_unhandled"


def _parameter_count(function: Callable[..., Any]) -> int:
    parameters = inspect.signature(function).parameters.values()
    return sum(each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD) for each in parameters)
