"""What a call can be expected to do, from the callee's name and its flow of control."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING

from pyunwind.arch.code.steps import CALL, GO, POPPED, Step

if TYPE_CHECKING:
    from pyunwind.walk.reading.code import Code

MAX_CALLEE_INSTRUCTIONS = 600
MAX_CALLEE_DEPTH = 4

NEVER_RETURN = frozenset(
    {"abort", "exit", "_exit", "_Exit", "quick_exit", "pthread_exit", "err", "errx", "verr", "verrx"}
    | {"longjmp", "_longjmp", "siglongjmp", "__longjmp_chk", "__libc_start_main", "__libc_fatal"}
    | {"__assert_fail", "__stack_chk_fail", "__stack_chk_fail_local", "__chk_fail", "__fortify_fail"}
    | {"_Unwind_Resume", "__cxa_throw", "__cxa_rethrow", "__cxa_end_cleanup", "std::terminate"}
)


class Callees:
    """An answer depends on the depth left, never on what was asked before."""

    def __init__(self, code: Code) -> None:
        self._code = code
        # With a link register, code that runs on past such a call gives itself away.
        self._depth = MAX_CALLEE_DEPTH if code.arch.link is None else 0
        self._returns: dict[tuple[int, int], bool] = {}
        self._plain: dict[tuple[int, int], bool] = {}

    def may_return(self, call: Step, depth: int | None = None) -> bool:
        """Whether what follows the call can be its continuation."""
        if self._code.ends_function(call.next) or self._code.decoder.is_data(call.next):
            return False
        if call.callee is None:
            return True
        key = call.callee, self._depth if depth is None else depth
        if key not in self._returns:
            self._returns[key] = not self._is_named_noreturn(call.callee) and self._reaches_return(*key)
        return self._returns[key]

    def _is_named_noreturn(self, callee: int) -> bool:
        symbol = self._code.symbol(callee)
        name = symbol.name.partition("@")[0].partition("(")[0] if symbol else ""
        return name in NEVER_RETURN or name.startswith("std::__throw_")

    def _reaches_return(self, callee: int, depth: int) -> bool:
        waiting: deque[int | Step] = deque([callee])
        seen: set[int] = set()
        while depth and waiting and len(seen) < MAX_CALLEE_INSTRUCTIONS:
            place = waiting.popleft()
            if isinstance(place, Step):
                waiting.extendleft([place.next] * self.may_return(place, depth - 1))
            elif place not in seen:
                seen.add(place)
                for step in self._code.steps(place):
                    if step.flow == GO:
                        waiting.appendleft(step.next)
                    elif step.flow == CALL:
                        waiting.append(step)
                    else:
                        return True
        return bool(waiting)

    def is_plain(self, callee: int | None, depth: int = MAX_CALLEE_DEPTH) -> bool:
        """Whether a function calls only its like and pops no arguments, so that sp need not be aligned."""
        if callee is None or depth == 0:
            return False
        if (callee, depth) not in self._plain:
            self._plain[callee, depth] = self._stays_plain(callee, depth)
        return self._plain[callee, depth]

    def _stays_plain(self, callee: int, depth: int) -> bool:
        waiting, seen = [callee], {callee}
        while waiting and len(seen) < MAX_CALLEE_INSTRUCTIONS:
            steps = self._code.steps(address := waiting.pop())
            if not steps or self._code.in_plt(address):
                return False
            for step in steps:
                if any(effect[1] == POPPED for effect in step.effects):
                    return False
                if step.flow == CALL and not self.is_plain(step.callee, depth - 1):
                    return False
                if step.flow in (GO, CALL) and step.next not in seen:
                    seen.add(step.next)
                    waiting.append(step.next)
        return not waiting
