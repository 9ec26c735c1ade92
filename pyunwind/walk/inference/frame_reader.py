"""The answers that a file's instructions give."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache, cached_property
from itertools import chain, islice
from typing import TYPE_CHECKING

from pyunwind.arch.steps import CALL, COMPUTED_JUMP, GO, RETURN, STORE, TARGET, writes
from pyunwind.rule import Method, Place, Rule
from pyunwind.walk.inference.entries import Entries
from pyunwind.walk.inference.from_entry import FunctionFrames
from pyunwind.walk.inference.prologues import Prologues
from pyunwind.walk.inference.skimming.paths import Paths
from pyunwind.walk.inference.skimming.rules import SkimReader
from pyunwind.walk.inference.state import SymbolicCaller
from pyunwind.walk.inference.to_join import JoinFinder
from pyunwind.walk.inference.to_return import ReturnFinder

if TYPE_CHECKING:
    from pyunwind.tables.entry import Entry
    from pyunwind.walk.inference.code import Code

MAX_KEPT_INSTRUCTIONS = 400_000
"""Of functions that were read from their entry. The builtins of node 20 have about 380,000."""
SKIMMED_BETWEEN_RELEASES = 8192
"""The addresses of a browser are strewn over 200 MB, all of which would stay in memory."""
LONG_FUNCTION = 16384
LONGEST_PROLOGUE = 32
MAX_QUIET_INSTRUCTIONS = 200


class FrameReader:
    """Addresses are the file's own. A pc may lack its mode bits."""

    return_finder = ReturnFinder

    def __init__(self, code: Code) -> None:
        self.code = code
        self.arch = code.arch
        self._returns = self.return_finder(code)
        self._functions: dict[tuple[int, int], FunctionFrames] = {}
        self._kept_instructions = self._skimmed_lately = 0
        self._rule_of = cache(lambda *registers: SymbolicCaller(dict(registers)).rule(code.arch))
        self._prologues = Prologues(code, cache(self.reaches_return))

    @cached_property
    def _entries(self) -> Entries:
        return Entries(self.code)

    @cached_property
    def _skim_readers(self) -> list[tuple[Paths, SkimReader]]:
        return [(paths, SkimReader(paths)) for paths in self.code.worth_skimming]

    def skimmed(self, addresses: list[int], exact: bool) -> list[Rule | None]:
        """Find what rules the quick way shows, at pcs if `exact`, or else at return addresses."""
        rules: list[Rule | None] = [None] * len(addresses)
        self._skimmed_lately += len(addresses)
        if self._skimmed_lately > SKIMMED_BETWEEN_RELEASES:
            self.code.elf.release()
            self._skimmed_lately = 0
        for paths, reader in self._skim_readers:
            find, start, end = reader.at_pc if exact else reader.at_return_address, paths.origin, paths.end
            pairs = zip(addresses, rules, strict=True)
            rules = [find(address - start) if start <= address < end else rule for address, rule in pairs]
        return rules

    def at_pc(self, pc: int) -> Rule | None:
        """Find the rule of a frame that was interrupted at `pc`."""
        address = self.code.with_mode(pc)
        if address is None:
            # Code in one instruction set hardly ever leads to a return when it is read in the other.
            rules = {self._at_instruction(pc | mode) for mode in (0, self.arch.mode_bits)} - {None}
            return rules.pop() if len(rules) == 1 else None
        return self._at_instruction(self.code.decoder.past_idle(address))

    def _at_instruction(self, address: int) -> Rule | None:
        rule = self._find(address, address, lambda way: way.from_pc(address), FunctionFrames.at_pc)
        return rule._replace(method=Method.STUB) if rule and self.code.in_plt(address) else rule

    def by_what_follows(self, pc: int) -> Rule | None:
        """Like `at_pc`, without taking a symbol for a function's entry: it may run in another's frame."""
        if skimmed := self.skimmed([pc], exact=True)[0]:
            return skimmed
        caller = self._returns.from_pc(pc)
        return self._rule_of(*caller.registers.items()) if caller else None

    def at_return_address(self, address: int) -> Rule | None:
        """Find the rule of a frame that waits for a call to return to `address`."""
        call = self.code.call_before(address)
        if call is None:
            return None
        inside = address - self.arch.mode_bits - 1
        rule = self._find(address, inside, lambda way: way.from_call(call), FunctionFrames.at_return_address)
        promised = self.code.decoder.suspended
        # The ABI's rule needs nothing but sp, whereas a leaf may have hidden the frame pointer below it.
        return rule if rule and (promised is None or rule.method is Method.INSTRUCTIONS) else promised

    def is_stale(self, pc: int, entry: Entry, rule: Rule) -> bool:
        """Whether the register under the CFA changes next to `pc`, unnoticed by the table."""
        if not isinstance(rule.cfa, Place) or (address := self.code.with_mode(pc)) is None:
            return False
        for run in (self.code.run_before(address), self.code.run_from(address)):
            for at, step in islice(run, LONGEST_PROLOGUE):
                if not entry.start <= at < step.next < entry.end:
                    break
                if writes(step, rule.cfa.base):
                    before, after = (entry.rule(place & ~self.arch.mode_bits) for place in (at, step.next))
                    if before.cfa == after.cfa == rule.cfa:
                        return True
                    break
                address = max(address, step.next)
        # A path that needs no frame may be laid out after the prologue, and then has the body's rule.
        returns = (step for step in self.code.steps(address) if step.flow == RETURN)
        has_frame = rule.cfa != Place(self.arch.sp, self.arch.cfa_bias)
        return has_frame and any(not writes(step, self.arch.sp) for step in returns)

    def ends_in_tail_call(self, end: int) -> bool:
        """Whether the function that ends there jumps to a computed address after its epilogue."""
        lasts = (end - size for size in self.code.decoder.sizes)
        return any(self.code.decoder.decode(at) == COMPUTED_JUMP != self.code.steps(at) for at in lasts)

    def _find(
        self,
        address: int,
        inside: int,
        to_return: Callable[[ReturnFinder], SymbolicCaller | None],
        from_entry: Callable[[FunctionFrames, int], SymbolicCaller | None],
    ) -> Rule | None:
        callers = filter(None, self._answers(address, inside, to_return, from_entry))
        if (first := next(callers, None)) is None:
            return None
        fuller = (caller for caller in chain([first], callers) if self._is_enough(caller, inside))
        best = next(fuller, first)
        return self._rule_of(*(best if self._is_same_frame(first, best) else first).registers.items())

    def _is_same_frame(self, first: SymbolicCaller, later: SymbolicCaller) -> bool:
        """A label in assembly passes for a function's entry, and then has no frame where there is one."""
        sp = self.arch.sp
        top, other = first.registers[sp], later.registers[sp]
        unbuilt = sp, self.arch.word_size * self.arch.pushes_return_address
        return other == top if other[0] == top[0] else other != unbuilt

    def _is_enough(self, caller: SymbolicCaller, address: int) -> bool:
        """Whether it needs no register that samples may lack, and loses none that its own caller may need."""
        arch, known = self.arch, caller.registers
        return known[arch.sp][0] not in arch.unsaved_in_system_calls and known.keys() >= {
            *arch.frame_registers
        }

    def _answers(
        self,
        address: int,
        inside: int,
        to_return: Callable[[ReturnFinder], SymbolicCaller | None],
        from_entry: Callable[[FunctionFrames, int], SymbolicCaller | None],
    ) -> Iterator[SymbolicCaller | None]:
        """Try each way in turn, the cheapest first."""
        is_stub, mode = self.code.in_plt(inside), address & self.arch.mode_bits
        symbol = None if is_stub else self.code.symbol(inside)
        if symbol and ".cold" not in symbol.name:
            entry, end = symbol.start | mode, symbol.end
            if self._reads_from_entry_first(entry, end):
                yield from_entry(self._function(entry, end), address)
            yield to_return(self._returns)
            yield from_entry(frames := self._function(entry, end), address)
            if self.code.decoder.prologue(address):
                yield to_return(JoinFinder(self.code, frames, is_bounded=True))
            return
        yield to_return(self._returns)
        if symbol is None and not is_stub:
            readings = self._readings(inside | mode)
            callers = [
                from_entry(frames, address) or to_return(JoinFinder(self.code, frames, is_bounded=False))
                for frames in readings
            ]
            # A reading that starts too late in a prologue has not seen where the return address went.
            found = [caller for caller in callers if caller]
            if found and found.count(found[0]) == len(found) and len(found[0].registers[TARGET]) > 2:
                yield found[0]

    def _readings(self, address: int) -> list[FunctionFrames]:
        """Read the functions that an address outside any symbol may be in."""
        return (self._entries if self.code.decoder.keeps_sp_aligned else self._prologues).readings(address)

    def _reads_from_entry_first(self, entry: int, end: int) -> bool:
        """A long function is cheaper read once from its entry, than to a return from each address."""
        return end - entry >= LONG_FUNCTION

    def _read_function(self, entry: int, end: int) -> FunctionFrames:
        return FunctionFrames(self.code, entry, end)

    def _function(self, entry: int, end: int) -> FunctionFrames:
        if (entry, end) not in self._functions:
            if self._kept_instructions > MAX_KEPT_INSTRUCTIONS:
                self._functions, self._kept_instructions = {}, 0
            self._functions[entry, end] = self._read_function(entry, end)
            self._kept_instructions += len(self._functions[entry, end])
        return self._functions[entry, end]

    def is_in_body(self, pc: int, rule: Rule) -> bool:
        """Whether a call is reached from `pc` with nothing done to the frame that `rule` describes."""
        start, link = self.code.with_mode(pc), self.arch.link
        if (
            start is None
            or link is None
            or not isinstance(rule.cfa, Place)
            or rule.return_address == Place(link)
        ):
            return False
        watched = self.arch.sp, rule.cfa.base
        waiting, seen = [start], {start}
        while waiting and len(seen) < MAX_QUIET_INSTRUCTIONS:
            address = waiting.pop()
            steps = self.code.resume(start) if address == start else self.code.steps(address)
            effects = (effect for step in steps for effect in step.effects)
            if any(
                register == link if kind == STORE else register in watched for kind, register, _, _ in effects
            ):
                continue
            for step in steps:
                if step.flow == CALL:
                    return True
                if step.flow == GO and step.next not in seen:
                    seen.add(step.next)
                    waiting.append(step.next)
        return False

    def reaches_return(self, address: int) -> bool:
        return self._returns.from_pc(address) is not None
