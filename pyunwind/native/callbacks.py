"""Calling Python from a C library without losing an exception.

ctypes prints an exception that leaves a callback, and hands the library a garbage result. A `try` in
the callback is not enough: Python runs signal handlers on entering a function, before its `try`, which
is just where a Ctrl-C that came during the library's work would land. A generator can wait inside its
`try`. So a callback is `result = generator.send(arguments)`, spelled without a Python function.
"""

from __future__ import annotations

from collections.abc import Callable, Generator
from ctypes import CFUNCTYPE, c_char_p, c_int, c_uint32, c_uint64, c_void_p, cast, py_object, pythonapi
from functools import partial
from typing import Any

# https://docs.python.org/3/c-api/call.html#c.PyObject_CallFunction
_call_function = pythonapi["PyObject_CallFunction"]
_call_function.argtypes, _call_function.restype = (py_object, c_char_p), py_object

_FORMAT_UNITS: dict[Any, str] = {c_int: "i", c_uint32: "I", c_uint64: "K", c_void_p: "k"}
"""How that function is told the type of each argument."""
_UNCONVERTED = {kind: type(kind.__name__, (kind,), {}) for kind in _FORMAT_UNITS}
"""ctypes makes no int of a subclass's value, so it is passed on in its own width."""


class Callbacks:
    """Keeps one ops table's callbacks alive, and what they raised."""

    def __init__(self) -> None:
        self._alive: list[object] = []
        self._raised: list[BaseException] = []

    def add(self, function: Callable[..., int], *argument_types: Any, failure: int) -> int:
        """Return the address of a C function. The library gets `failure` if `function` raises.

        Every argument arrives as an int. Those after the declared ones are ignored.
        """
        server = self._serve(function, failure)
        next(server)
        one_tuple = "((" + "".join(_FORMAT_UNITS[kind] for kind in argument_types) + "))"
        send_arguments = partial(_call_function, server.send, one_tuple.encode())
        pointer = CFUNCTYPE(c_int, *(_UNCONVERTED[kind] for kind in argument_types))(send_arguments)
        self._alive.append(pointer)
        return cast(pointer, c_void_p).value or 0

    def constant(self, result: int) -> int:
        """Return the address of a C function that only returns `result`."""
        return self.add(lambda: result, failure=result)

    def reraise(self) -> None:
        """Raise the first exception since the last call. To be called once the library has returned."""
        if self._raised:
            first = self._raised[0]
            self._raised.clear()
            raise first

    def _serve(self, function: Callable[..., int], failure: int) -> Generator[int, tuple[int, ...], None]:
        while True:
            try:
                result = failure
                while True:
                    arguments = yield result
                    result = function(*arguments)
            except GeneratorExit:
                return
            except BaseException as error:
                self._raised.append(error)
