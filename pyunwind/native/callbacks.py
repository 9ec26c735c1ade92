"""Calling Python from a C library without losing an exception.

ctypes prints an exception that leaves a callback, and hands the library a garbage result. A `try` in
the callback is not enough: Python runs signal handlers on entering a function, before its `try`, which
is just where a Ctrl-C that came during the library's work would land. A generator can wait inside its
`try`, so each callback is served by one, and only built-in code runs between the library and it.
"""

from __future__ import annotations

from collections.abc import Callable, Generator
from ctypes import CFUNCTYPE, c_int, c_void_p, cast
from typing import Any

_Server = Generator[Callable[[], int], BaseException, None]


class Callbacks:
    """Keeps one ops table's callbacks alive, and what they raised."""

    def __init__(self) -> None:
        self._alive: list[object] = []
        self._raised: list[BaseException] = []

    def add(self, function: Callable[..., int], *argument_types: Any, failure: int) -> int:
        """Return the address of a C function. The library gets `failure` if `function` raises.

        Arguments after those that are declared are ignored.
        """
        server = self._serve(function, failure)
        next(server)
        # ctypes calls this class, whose built-in base keeps the arguments as `args`. To make a C int
        # of the instance it fetches and calls `__index__`, and the fetch sends the instance to the server.
        call = type("Call", (BaseException,), {"__index__": property(server.send)})
        self._alive.append(pointer := CFUNCTYPE(c_int, *argument_types)(call))
        return cast(pointer, c_void_p).value or 0

    def constant(self, result: int) -> int:
        """Return the address of a C function that only returns `result`."""
        return self.add(result.__index__, failure=result)

    def reraise(self) -> None:
        """Raise the first exception since the last call. To be called once the library has returned."""
        if self._raised:
            first = self._raised[0]
            self._raised.clear()
            raise first

    def _serve(self, function: Callable[..., int], failure: int) -> _Server:
        while True:
            try:
                result = failure
                while True:
                    call = yield result.__index__
                    result = function(*call.args)
            except GeneratorExit:
                return
            except BaseException as error:
                self._raised.append(error)
