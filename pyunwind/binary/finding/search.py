"""Choosing among the candidates for a file that ran: the right one or none."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

from pyunwind.binary.elf.file import Elf
from pyunwind.binary.finding import live
from pyunwind.binary.finding.candidates import Candidates
from pyunwind.binary.finding.contents import has_code_of, lack_of_code, misfit, other_build, other_process
from pyunwind.binary.finding.debuginfod import Debuginfod
from pyunwind.binary.finding.files import map_file
from pyunwind.binary.finding.host import Evidence, own_vdso
from pyunwind.binary.finding.identity import CandidateJudge, Grade, Provenance, Verdict
from pyunwind.binary.finding.locations import IN_APK, Location, explain
from pyunwind.binary.finding.trees import shared_names
from pyunwind.binary.finding.wanted import MEMFD, VDSO_NAMES, Wanted
from pyunwind.binary.module import Attempt
from pyunwind.errors import FormatError, RecordingWarning
from pyunwind.rule import Stop

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Buffer

USED = "used"
USED_FOR_DEBUG = "used for debug information"
ON_TRUST = "--trust-changed (trust_changed=) uses it all the same"

Check = Callable[[Elf], str | None]
"""Returns what is wrong with a file, if anything."""


class Found(NamedTuple):
    """The end of a search."""

    file: Elf | Stop
    is_proven: bool = True
    """If not, the samples can still refute it."""
    is_listing_void: bool = False


class _Judged(NamedTuple):
    verdict: Verdict
    elf: Elf
    location: Location
    source: Provenance
    attempt: int


def first_right(
    locations: Iterable[Location], check: Check, attempts: list[Attempt], outcome: str = USED
) -> Elf | None:
    """Open the first of `locations` that passes, and note every one tried in `attempts`."""
    for location in locations:
        try:
            elf = location.open()
            fault = check(elf)
        except (OSError, FormatError) as error:
            fault = explain(error)
        attempts.append(Attempt(str(location), fault or outcome))
        if not fault:
            return elf
    return None


class Search:
    """Finds one recording's files."""

    def __init__(self, candidates: Candidates, *, trust_changed: bool) -> None:
        self.candidates = candidates
        self.evidence = Evidence()
        self.debuginfod = Debuginfod()
        self.held: Callable[[Wanted], str | None] | None = None
        self.trusts_changed = trust_changed
        self._worst_used = Grade.SUSPECT if trust_changed else Grade.DOUBTFUL
        self._said: set[str] = set()

    def warn(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            warnings.warn(message, RecordingWarning, stacklevel=2)

    def binary(self, wanted: Wanted, attempts: list[Attempt]) -> Found:
        """Find the file that ran, or say why not. Warns of a doubt, or if another stands in its place."""
        if wanted.path in VDSO_NAMES:
            return Found(self._vdso(wanted, attempts) or Stop.BINARY_MISSING)
        judge = CandidateJudge(wanted, self.evidence, self.candidates)
        judged = self._judged(wanted, judge, attempts)
        best = min(judged, key=lambda one: one.verdict.grade, default=None)
        if not best or best.verdict.grade > self._worst_used:
            return Found(self._refuse(wanted, judged), is_listing_void=judge.is_listing_void)
        if best.source is Provenance.HOST:
            best = self._earlier_twin(best, judge) or best
        (grade, reason), elf = best.verdict, best.elf
        attempts[best.attempt] = Attempt(str(best.location), USED)
        if grade is Grade.DOUBTFUL:
            self.warn(f"{wanted.path} may get the names of another build: {best.location} {reason}")
        elif grade is Grade.LIKELY and not judge.build_ids and best.source is Provenance.COPY:
            self._warn_of_namesakes(wanted, judge, best)
        if elf.is_cut_short:
            self.warn(f"{best.location} is cut short and has lost names")
        return Found(elf, grade is Grade.PROVEN, bool(wanted.listed and other_build(wanted.listed[-1], elf)))

    def _earlier_twin(self, host: _Judged, judge: CandidateJudge) -> _Judged | None:
        for location in self.candidates.cached(host.elf.build_id, "elf"):
            with suppress(OSError, FormatError):
                if judge.is_earlier_twin(elf := location.open(), host.elf):
                    return host._replace(elf=elf, location=location)
        return None

    def _judged(self, wanted: Wanted, judge: CandidateJudge, attempts: list[Attempt]) -> list[_Judged]:
        """Try candidates until one leaves no doubt."""
        judged = []
        for location, source in self._locations(wanted, judge, attempts):
            try:
                elf = location.open()
                verdict = judge.verdict(elf, source)
            except (OSError, FormatError) as error:
                if source is not Provenance.PROCESS:
                    attempts.append(Attempt(str(location), explain(error)))
                continue
            if source is not Provenance.PROCESS or verdict.grade < Grade.OTHER:
                judged.append(_Judged(verdict, elf, location, source, len(attempts)))
                remedy = f"; {ON_TRUST}" if verdict.grade is Grade.SUSPECT else ""
                attempts.append(Attempt(str(location), verdict.reason + remedy))
            if verdict.grade <= Grade.LIKELY:
                break
        return judged

    def _locations(
        self, wanted: Wanted, judge: CandidateJudge, attempts: list[Attempt]
    ) -> Iterator[tuple[Location, Provenance]]:
        candidates, path = self.candidates, wanted.present_path
        if self.held and (held := self.held(wanted)):
            yield Location(held), Provenance.SAVED
        if candidates.saved_folders:
            yield from product(candidates.saved(wanted.saved_name), [Provenance.SAVED])
        for location in candidates.at_path(path) if not path.startswith(("[", MEMFD)) else ():
            is_host = not location.root or os.path.realpath(location.root) == "/"
            yield (
                location,
                Provenance.HOST if is_host and not self._is_given_host(location) else Provenance.SYMFS,
            )
        is_live = bool(wanted.inode or wanted.build_id) and not (
            candidates.symfs or self.evidence.is_elsewhere()
        )
        if is_live:
            yield from product(live.held_by_mapper(wanted), [Provenance.PROCESS])
        for build_id in judge.build_ids:
            yield from product(candidates.cached(build_id, "elf"), [Provenance.COPY])
            yield from product(candidates.trees.by_build_id(build_id), [Provenance.COPY])
        if not judge.build_ids or judge.is_listing_void or IN_APK in path:
            yield from product(self._namesakes(wanted), [Provenance.COPY])
        if is_live and wanted.holder:
            yield from product(live.in_roots(wanted, self._other_roots), [Provenance.PROCESS])
        for build_id in judge.build_ids if not judge.is_listing_void else ():
            yield from (
                (one, Provenance.COPY) for one in self.debuginfod.fetch(build_id, "executable", attempts)
            )

    def _is_given_host(self, location: Location) -> bool:
        """`--symfs /` on another machine's recording says that this one has the same files."""
        return bool(location.root) and self.evidence.is_elsewhere()

    @cached_property
    def _other_roots(self) -> list[str]:
        return live.other_roots()

    def _namesakes(self, wanted: Wanted) -> list[Location]:
        return self.candidates.trees.by_name(wanted.present_path)

    def _warn_of_namesakes(self, wanted: Wanted, judge: CandidateJudge, best: _Judged) -> None:
        """A build tree can have a debug and a release build that both fit."""
        path = wanted.present_path
        for location in self._namesakes(wanted):
            if location != best.location and shared_names(location.path, path) == shared_names(
                best.elf.path, path
            ):
                rival = first_right([location], lambda elf: judge.verdict(elf, Provenance.COPY).reason, [])
                if rival and not (has_code_of(rival, best.elf) or has_code_of(best.elf, rival)):
                    doubt = f"{best.location} is used, and {location} fits as well"
                    self.warn(f"{wanted.path} may get the names of another build: {doubt}")
                    return

    def _refuse(self, wanted: Wanted, judged: list[_Judged]) -> Stop:
        """A file counts as changed if another lies at its path, or one that may be it cannot be told."""
        is_foreign = not (wanted.build_id or wanted.listed) and self.evidence.is_elsewhere()
        for (grade, reason), _, location, source, _ in sorted(judged, key=lambda one: one.verdict.grade):
            if grade is Grade.SUSPECT:
                self.warn(f"{wanted.path} is not used: {location} {reason}; {ON_TRUST}")
                return Stop.BINARY_CHANGED
            if source is Provenance.SYMFS or (source is Provenance.HOST and not is_foreign):
                self.warn(
                    f"{wanted.path} is not the file that was recorded, and is not used: {location} {reason}"
                )
                return Stop.BINARY_CHANGED
        if any(os.path.exists(str(one)) for one in self.candidates.saved(f"{wanted.saved_name}.changed")):
            self.warn(f"{wanted.path} had changed when this pack was made, and is not in it")
            return Stop.BINARY_CHANGED
        return Stop.BINARY_MISSING

    def raw_code(self, wanted: Wanted, attempts: list[Attempt]) -> Buffer | None:
        """Find a file that holds code and is not ELF, such as a precompiled assembly of .NET."""
        judge = CandidateJudge(wanted, self.evidence, self.candidates)
        for location, source in self._locations(wanted, judge, []) if not judge.build_ids else ():
            with suppress(OSError):
                data = map_file(path := location.resolve())
                if data and data[:4] != b"\x7fELF" and judge.is_raw_file(path, data, source):
                    attempts[:] = [Attempt(str(location), USED)]
                    return data
        return None

    def _vdso(self, wanted: Wanted, attempts: list[Attempt]) -> Elf | None:
        candidates = self.candidates

        def check(elf: Elf) -> str | None:
            if wanted.build_id:
                return other_build(wanted.build_id, elf) or lack_of_code(elf)
            if (elf.word_size == 4) != wanted.is_low:
                return "is for another word size"
            return (
                lack_of_code(elf)
                or other_process(self.evidence.origin.machine, wanted, elf)
                or misfit(wanted, elf)
            )

        held = self.held and self.held(wanted)
        if held and (elf := first_right([Location(held)], check, attempts)):
            return elf
        if wanted.build_id:
            return (
                first_right(candidates.cached(wanted.build_id, "vdso"), check, attempts)
                or _own_vdso(check, attempts)
                or first_right(candidates.cached(wanted.build_id, "elf"), check, attempts)
                or first_right(candidates.trees.by_build_id(wanted.build_id), check, attempts)
                or first_right(
                    self.debuginfod.fetch(wanted.build_id, "executable", attempts), check, attempts
                )
            )
        # A 32-bit perf lists its own vdso under the name that a 64-bit one has for the other.
        known = [
            *candidates.saved(wanted.saved_name),
            *(c for b in wanted.listed for c in candidates.cached(b, "vdso")),
        ]
        if elf := first_right(known, check, attempts):
            return elf
        given = (*candidates.cached_vdsos(), *candidates.trees.vdsos())
        fitting = {location: elf for location in given if (elf := first_right([location], check, []))}
        if len({elf.build_id for elf in fitting.values()}) == 1:
            return first_right(fitting, check, attempts)
        attempts += [Attempt(str(one), "is one of several, and no build id tells which") for one in fitting]
        if self.evidence.is_running_kernel():
            return _own_vdso(check, attempts)
        attempts.append(Attempt("this machine's vdso", "is not known to be the recorded one"))
        return None


def _own_vdso(check: Check, attempts: list[Attempt]) -> Elf | None:
    try:
        elf = Elf(own_vdso())
        fault = check(elf)
    except (OSError, FormatError) as error:
        fault = explain(error)
    attempts.append(Attempt("this machine's vdso", fault or USED))
    return None if fault else elf
