"""What the place where a walk failed says of the true reason."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pyunwind.binary.finding.search import USED
from pyunwind.binary.module import Kind
from pyunwind.columnar.arrays import groups
from pyunwind.rule import Stop
from pyunwind.walk import starts

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.binary.module import Attempt, Module
    from pyunwind.columnar.arrays import Ints
    from pyunwind.walk.sites import Sites

BLAMING_TABLES = (Stop.NO_UNWIND_INFO, Stop.BAD_UNWIND_INFO)
JITDUMP_SUFFIX = ".dump"

SWITCHES = frozenset(
    {"swapcontext", "__swapcontext", "setcontext", "__setcontext", "jump_fcontext", "ontop_fcontext"}
    | {"__longjmp", "____longjmp_chk", "__morestack", "rust_psm_on_stack", "coroutine_transfer"}
    | {"runtime.systemstack", "runtime.morestack", "runtime.asmcgocall", "runtime.cgocallback"}
    | {"runtime.gogo", "gogo", "runtime.nanotime1", "runtime.walltime"}
)
"""Functions that load another stack into sp. perf copies only the one in use."""
OCAML_FIBERS = "caml_runstack"
"""From version 5, OCaml runs on stacks of its own, and any function changes to the system's to call C."""


def lacks_jitdump(attempts: list[Attempt]) -> bool:
    """Whether the search for a process's generated code was for a jitdump too, and in vain."""
    outcomes = [attempt.outcome for attempt in attempts if attempt.path.endswith(JITDUMP_SUFFIX)]
    return bool(outcomes) and USED not in outcomes


class Endings:
    """Answers once for each site."""

    def __init__(self, arch: Arch, sites: Sites) -> None:
        self._arch = arch
        self._sites = sites
        self._reasons: dict[tuple[Stop, int, bool], Stop | None] = {}
        self._clones: dict[int, bool] = {}

    def final_stop(self, stop: Stop, site: int, *, is_leaf: bool) -> Stop:
        """Return why a stack really ends at `site`, where a step failed with `stop`."""
        if stop not in BLAMING_TABLES:
            return stop
        if (key := (stop, site, is_leaf)) not in self._reasons:
            self._reasons[key] = self._reason(stop, *self._sites[site], is_leaf)
        return self._reasons[key] or stop

    def stand_ins(self, sites: Ints) -> Ints:
        """Return for each site one that has the same `final_stop`. Without a file, its module decides."""
        alike = sites.copy()
        for number, rows in groups(self._sites.module.take(sites)):
            if not self._sites.modules[number].elf:
                alike[rows] = sites[rows[0]]
        return alike

    def is_after_clone(self, site: int) -> bool:
        if site not in self._clones:
            module, offset = self._sites[site]
            address = self._address(module, offset)
            self._clones[site] = address is not None and starts.is_after_clone(self._arch, module, address)
        return self._clones[site]

    def _reason(self, stop: Stop, module: Module, offset: int, is_leaf: bool) -> Stop | None:
        if module.kind is Kind.JIT and lacks_jitdump(module.attempts):
            return Stop.JITDUMP_UNREAD
        if (address := self._address(module, offset)) is None:
            return None
        if (symbol := module.symbol(offset)) and symbol.name.removesuffix(".abi0") in SWITCHES:
            return Stop.STACK_SWITCH
        if stop is Stop.BAD_UNWIND_INFO and module.offset_of(OCAML_FIBERS) is not None:
            return Stop.STACK_SWITCH
        is_outermost = starts.is_outermost(self._arch, module, address, is_leaf)
        return Stop.COMPLETE if is_outermost or starts.is_start_thread(self._arch, module, address) else None

    def _address(self, module: Module, offset: int) -> int | None:
        return module.elf.code_address(offset) if module.elf and module.elf.arch is self._arch else None
