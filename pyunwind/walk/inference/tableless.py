"""What to try where unwind tables end. Each answer holds for an address in a file, whatever the sample.

An address is the file's own. A return address is as it was found: after the call, with its mode bits.
The code that reads instructions is imported when first needed, which most recordings never do.
"""

from __future__ import annotations

from functools import cache
from itertools import accumulate, groupby
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary, proxy

from pyunwind.arch.base import INTERRUPTED_PC
from pyunwind.arch.steps import STORE
from pyunwind.rule import Method, Place, Rule, Stop
from pyunwind.tables.cfi import CfiEntry
from pyunwind.walk.inference.system_calls import AfterTrampoline, follows_system_call, without_stale_registers

if TYPE_CHECKING:
    from collections.abc import Callable

    from pyunwind.arch import Arch
    from pyunwind.binary.module import Module
    from pyunwind.tables.cfi_program import Rows
    from pyunwind.tables.entry import Entry
    from pyunwind.walk.inference.frame_reader import FrameReader

LOADERS = ("ld-", "ld.so", "ld64.so")

_readers: WeakKeyDictionary[Module, FrameReader | None] = WeakKeyDictionary()
"""Each goes with its module, to which it therefore has only a proxy."""


def reader_of(arch: Arch, module: Module) -> FrameReader | None:
    """Return the reader of a module's instructions, if it has any that can be read."""
    if module not in _readers:
        from pyunwind.arch import decoder_for
        from pyunwind.walk.inference.code import Code
        from pyunwind.walk.inference.frame_reader import FrameReader
        from pyunwind.walk.inference.v8_builtins import V8Code, V8Reader

        code, reader = (V8Code, V8Reader) if arch.v8 else (Code, FrameReader)
        elf = module.elf
        decoder = elf and decoder_for(arch, elf.read)
        _readers[module] = reader(code(proxy(module), elf, decoder)) if elf and decoder else None
    return _readers[module]


def skimmed_rules(arch: Arch, module: Module, addresses: list[int], exact: bool) -> list[Rule | None]:
    """Return the rules that are quickly shown at some pcs, if `exact`, or else at return addresses."""
    reader = reader_of(arch, module)
    return reader.skimmed(addresses, exact) if reader else [None] * len(addresses)


def firsts_of_runs(arch: Arch, module: Module, pcs: list[int]) -> list[int]:
    """Return for each of some ascending pcs the first of them in the same run of idle instructions."""
    reader, firsts, run = reader_of(arch, module), [], range(0)
    for pc in pcs:
        if reader and pc not in run:
            run = range(pc, reader.code.decoder.past_idle(pc))
        firsts.append(run.start if reader else pc)
    return firsts


def _signal_rule(arch: Arch, context: int) -> Rule:
    places = {
        register: Place(arch.sp, context + arch.word_size * index, load=True)
        for index, register in enumerate(arch.signal_context)
        if register is not None
    }
    pc = places.pop(INTERRUPTED_PC)
    saved = tuple(sorted(places.items()))
    return Rule(Place(arch.sp), pc, saved, Method.SIGNAL_TRAMPOLINE, signal=True, keeps_others=False)


@cache
def _trampoline_positions(arch: Arch) -> list[tuple[bytes, int, Rule]]:
    """List each instruction of each trampoline: the whole code, the offset in it, and the rule there."""
    positions = []
    for trampoline in arch.signal_trampolines:
        sizes = [len(instruction) // 2 for instruction in trampoline.code.split()]
        for offset in accumulate(sizes[:-1], initial=0):
            rule = _signal_rule(arch, trampoline.context - trampoline.popped * (offset > 0))
            positions.append((bytes.fromhex(trampoline.code), offset, rule))
    return positions


def signal_trampoline(arch: Arch, module: Module, address: int) -> Rule | None:
    """Return the rule of the sigreturn trampoline that `address` is in, if it is in one."""
    if elf := module.elf:
        for code, offset, rule in _trampoline_positions(arch):
            if elf.read((address & ~arch.mode_bits) - offset, len(code)) == code:
                return rule
    return None


def after_trampoline(arch: Arch, module: Module, pc: int) -> AfterTrampoline | None:
    """If `pc` is just past a trampoline, a sample there is in sigreturn or at the start of other code."""
    elf = module.elf
    if elf is None or not follows_system_call(arch, elf, pc):
        return None
    for trampoline in arch.signal_trampolines:
        code = bytes.fromhex(trampoline.code)
        if elf.read(pc - len(code), len(code)) == code:
            in_sigreturn = _signal_rule(arch, trampoline.context - trampoline.popped)
            return AfterTrampoline(trampoline.pending, in_sigreturn, _rule_at_start(arch, module, pc))
    return None


def _rule_at_start(arch: Arch, module: Module, pc: int) -> Rule | None:
    """Return the rule of a function or trampoline that starts at `pc`. Padding must not pass for one."""
    reader = reader_of(arch, module)
    symbol = reader.code.symbol(pc) if reader else None
    is_start = symbol is not None and symbol.start == pc
    trampoline = signal_trampoline(arch, module, pc)
    return trampoline or (rule_without_table(arch, module, pc, exact=True) if is_start else None)


def rule_without_table(arch: Arch, module: Module, address: int, exact: bool) -> Rule | None:
    """Return the rule that the instructions show at a pc, if `exact`, or else at a return address."""
    reader = reader_of(arch, module)
    if reader is None:
        return None
    symbol = reader.code.symbol(address & ~arch.mode_bits) if arch.irregular_functions else None
    if symbol and symbol.name in arch.irregular_functions:
        return None
    if not exact:
        return reader.at_return_address(address)
    rule = reader.at_pc(address)
    return rule and without_stale_registers(arch, reader.code.elf, address, rule)


def correct_exidx(arch: Arch, module: Module, address: int, body_rule: Rule) -> Rule | None:
    """Return `body_rule` itself if it holds at this pc, or else the rule that does, if it can be found.

    EXIDX is meant for exceptions, so it is only true where a function makes calls.
    """
    reader = reader_of(arch, module)
    if reader is None or reader.is_in_body(address, body_rule):
        return body_rule
    rule = reader.at_pc(address)
    return body_rule if rule and rule[:2] == body_rule[:2] else rule


def _omits_epilogues(rows: Rows) -> bool:
    """Whether an FDE builds a frame and never takes it down."""
    frames = [row.cfa for row in rows.rows]
    return sum(cfa == frames[0] for cfa, _ in groupby(frames)) == 1 < len(set(frames))


def is_blanket(arch: Arch, rows: Rows) -> bool:
    """Whether an FDE claims a frame record from its first byte to its last, as Dart's does for all its code.

    That is false in prologues, epilogues and leaves. It is true of the cold part of a function.
    """
    return len(rows.rows) == 1 and rows.rows[0].cfa == (arch.jit_frame_pointer, 2 * arch.word_size, False)


def _is_loader(module: Module) -> bool:
    return module.path.rpartition("/")[2].startswith(LOADERS)


def _any_function(_: Rows) -> bool:
    return True


def doubts(arch: Arch, module: Module, exact: bool) -> Callable[[Rows], bool] | None:
    """Return a test for the module's functions whose rules `correct_cfi` may change, if there can be any."""
    if not arch.has_false_cfi:
        return None
    return _any_function if _is_loader(module) else _omits_epilogues if exact else None


def saved_through_itself(arch: Arch, rule: Rule) -> int | None:
    """Return the frame pointer, if its slot hangs on itself while the CFA hangs on another register.

    gcc says so in the prologue and epilogue of a frame that it realigns, even after the slot is popped.
    """
    if not isinstance(rule.cfa, Place) or rule.signal:
        return None
    return next((r for r, slot in rule.saved if slot == (r, 0, True) and r in arch.frame_registers), None)


def _without_popped(arch: Arch, module: Module, pc: int, rule: Rule, pointer: int) -> Rule:
    """In the prologue a push lies ahead, and early in the epilogue the pop. Otherwise all is restored."""
    reader = reader_of(arch, module)
    ahead = (step for _, step in reader.code.run_from(pc)) if reader else ()
    if any(kind == STORE or register == pointer for step in ahead for kind, register, *_ in step.effects):
        return rule
    return rule._replace(saved=tuple(item for item in rule.saved if not item[1] or item[1][0] != pointer))


def correct_cfi(
    arch: Arch, module: Module, address: int, exact: bool, entry: Entry, rule: Rule
) -> Rule | Stop:
    """Return `rule` itself, unless this is a kind of place where real CFI is false and the code shows so.

    clang up to 14 describes a prologue too late or too early, and no epilogue; gcc leaves out part of a large
    Thumb epilogue. glibc's CFI for its lazy-binding resolver is wrong on aarch64, PowerPC and RISC-V.
    Dart describes only the bodies of functions.
    """
    if exact and (register := saved_through_itself(arch, rule)) is not None:
        return _without_popped(arch, module, address, rule, register)
    if exact and module.elf:
        sound = without_stale_registers(arch, module.elf, address, rule)
        if sound is not rule:
            return sound or rule_without_table(arch, module, address, exact) or Stop.NO_UNWIND_INFO
    rows = entry.rows() if exact and isinstance(entry, CfiEntry) else None
    is_coarse = rows is not None and is_blanket(arch, rows)
    is_doubtful = is_coarse or (arch.has_false_cfi and rows is not None and _omits_epilogues(rows))
    in_loader = arch.has_false_cfi and _is_loader(module)
    if not (in_loader or is_doubtful) or (reader := reader_of(arch, module)) is None:
        return rule
    found = reader.by_what_follows(address) if is_coarse else None
    if found is None and (
        (in_loader and reader.ends_in_tail_call(entry.end))
        or (is_doubtful and reader.is_stale(address, entry, rule))
    ):
        found = rule_without_table(arch, module, address, exact)
    return found if found and found[:2] != rule[:2] else rule


def follows_call(arch: Arch, module: Module, address: int) -> bool:
    """Whether `address` can be a return address."""
    reader = reader_of(arch, module)
    return reader is None or reader.code.call_before(address) is not None
