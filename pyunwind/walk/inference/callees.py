"""What a call can be expected to do, from the callee's name and its flow of control."""

from __future__ import annotations

from collections import deque
from functools import cached_property
from typing import TYPE_CHECKING

from pyunwind.arch.steps import CALL, COMPUTED, GO, POPPED, RETURN, Step

if TYPE_CHECKING:
    from pyunwind.arch.steps import CallSites
    from pyunwind.walk.inference.code import Code

MAX_CALLEE_INSTRUCTIONS = 600
MAX_CALLEE_DEPTH = 4
SURVEYED_BYTES = 1 << 22
ISLAND_BYTES = 1 << 15
"""How much is surveyed where tables or skimming serve for all but a little start-up code or assembly."""
CODE_PER_TABLE_BYTE = 50
LONGEST_CALL = 8
NEARLY_ALL = 0.85
"""The share of plain calls that shows a function after one of the others to be a false find."""
FEWEST_TO_OUTVOTE = 4
"""A function may return for some arguments only, and so many doubtful calls of it suggest that."""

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
        self._depth = MAX_CALLEE_DEPTH if code.arch.pushes_return_address else 0
        self._returns: dict[tuple[int, int], bool | None] = {}
        self._continues: dict[tuple[int, int], bool] = {}
        self._sites: dict[int, CallSites | None] = {}
        self._plain: dict[tuple[int, int], bool] = {}

    def may_return(self, call: Step, depth: int | None = None) -> bool:
        """Whether what follows the call is believed to be its continuation."""
        key = call.next, self._depth if depth is None else depth
        if key not in self._continues:
            self._continues[key] = self._is_continued(call, key[1])
        return self._continues[key]

    def _is_continued(self, call: Step, depth: int) -> bool:
        if self._code.ends_function(call.next) or self._code.decoder.is_data(call.next):
            return False
        returns = None if call.callee is None else self._verdict(call.callee, depth)
        if returns is False:
            return False
        start, sites = self._sites_around(call.next - 1)
        if sites is None:
            return True
        is_called, is_plain = sites.is_called(call.next - start), sites.is_plain(call.next - start)
        if call.callee is None:
            return is_plain
        # A switch or an exception enters code unseen, so all the calls of a function have a say.
        calls, plain, functions = sites.sequels(call.callee - start)
        if is_called:  # Stray bytes can look like a call of this place.
            return bool(returns) and 2 * plain > calls
        if returns:  # Assembly has helpers that cannot but return, and whose every call comes before a label.
            return is_plain or 2 * plain > calls or calls < FEWEST_TO_OUTVOTE or self.is_plain(call.callee)
        return plain > calls * (NEARLY_ALL if functions else 0.5)

    def surely_returns(self, call: Step) -> bool:
        """Whether the callee is seen to return, or else nothing in the whole file jumps to what follows."""
        if call.callee is not None and self._verdict(call.callee, self._depth):
            return True
        if any(segment.size > self._surveyed_bytes for segment in self._code.elf.code_segments):
            return False
        start, sites = self._sites_around(call.next - 1)
        return sites is not None and sites.is_plain(call.next - start)

    @cached_property
    def _surveyed_bytes(self) -> int:
        is_island = self._code.bytes_per_table_byte < CODE_PER_TABLE_BYTE
        return ISLAND_BYTES if is_island or self._code.worth_skimming else SURVEYED_BYTES

    def _sites_around(self, address: int) -> tuple[int, CallSites | None]:
        if (segment := self._code.segment_at(address)) is None:
            return address, None
        start = address - (address - segment.address) % self._surveyed_bytes
        if start not in self._sites:
            size = min(self._surveyed_bytes + LONGEST_CALL, segment.address + segment.size - start)
            self._sites[start] = self._code.decoder.call_sites(start, size)
        return start, self._sites[start]

    def _verdict(self, callee: int, depth: int) -> bool | None:
        """Whether a function returns, or None if its code does not show."""
        if (callee, depth) not in self._returns:
            verdict = False if self._is_named_noreturn(callee) else self._reaches_return(callee, depth)
            self._returns[callee, depth] = verdict
        return self._returns[callee, depth]

    def _is_named_noreturn(self, callee: int) -> bool:
        symbol = self._code.symbol(callee)
        name = symbol.name.partition("@")[0].partition("(")[0] if symbol else ""
        return name in NEVER_RETURN or name.startswith("std::__throw_")

    def _reaches_return(self, callee: int, depth: int) -> bool | None:
        waiting: deque[int | Step] = deque([callee])
        seen: set[int] = set()
        leaves_unseen = False
        while depth and waiting and len(seen) < MAX_CALLEE_INSTRUCTIONS:
            place = waiting.popleft()
            if isinstance(place, Step):
                if self.may_return(place, depth - 1):
                    waiting.appendleft(place.next)
                elif place.callee is None or self._verdict(place.callee, depth - 1) is not False:
                    leaves_unseen = True
            elif place not in seen:
                seen.add(place)
                for step in self._code.steps(place):
                    if step.flow == GO:
                        waiting.appendleft(step.next)
                    elif step.flow == CALL:
                        waiting.append(step)
                    elif step.flow == RETURN and not self._code.in_plt(place):
                        return True
                    else:
                        leaves_unseen = True
        return None if waiting or leaves_unseen else False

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
                if step.flow == COMPUTED or any(effect[1] == POPPED for effect in step.effects):
                    return False
                if step.flow == CALL and not self.is_plain(step.callee, depth - 1):
                    return False
                if step.flow in (GO, CALL) and step.next not in seen:
                    seen.add(step.next)
                    waiting.append(step.next)
        return not waiting
