"""Whether a file is the one that ran. All the evidence is weighed here, but for the samples themselves."""

from __future__ import annotations

import os
from contextlib import suppress
from enum import IntEnum
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

from pyunwind.binary.finding.candidates import FORMER_LINK
from pyunwind.binary.finding.contents import fits, lack_of_code, misfit, other_build, other_process
from pyunwind.binary.finding.inodes import birth_time, is_inode, is_on_device
from pyunwind.binary.finding.locations import Location
from pyunwind.binary.finding.wanted import Inode, Wanted, recorded_form
from pyunwind.errors import FormatError

if TYPE_CHECKING:
    from pyunwind.binary.elf.file import Elf
    from pyunwind.binary.finding.candidates import Candidates
    from pyunwind.binary.finding.host import Evidence
    from pyunwind.columnar.arrays import Buffer

PACKAGED = ("/usr/lib", "/usr/bin/", "/usr/sbin/", "/lib", "/bin/", "/sbin/")
"""Package managers put a new inode in a file's place, and others seldom write there."""


class Grade(IntEnum):
    """From best to worst."""

    PROVEN = 0
    LIKELY = 1
    """Nothing speaks against it. It is used while the samples agree with its code."""
    DOUBTFUL = 2
    """The same, with a warning."""
    SUSPECT = 3
    """It is used only on trust."""
    OTHER = 4


class Verdict(NamedTuple):
    grade: Grade
    reason: str = ""
    """Completes a sentence that starts with the file's name."""


PROVEN, LIKELY = Verdict(Grade.PROVEN), Verdict(Grade.LIKELY)
REPLACED = Verdict(Grade.OTHER, "has taken the recorded file's place (its inode or generation differs)")
TOUCHED = Verdict(Grade.SUSPECT, "may have changed: it was written after the recording saw it, or touched")


class Provenance(IntEnum):
    """Why a file is a candidate."""

    HOST = 0
    """It lies at the recorded path on this machine."""
    PROCESS = 1
    """A running process leads to it."""
    SYMFS = 2
    COPY = 3
    """It has a listed build id, or the recorded name."""
    SAVED = 4
    """It was opened while the process ran."""


def last_write(path: str, status: os.stat_result) -> float:
    """Return when a file's bytes may last have changed.

    Only the change time cannot be set back. But it also moves when perf links the file into its cache.
    """
    if status.st_nlink == 1 and not path.startswith(PACKAGED):
        return status.st_ctime
    # A write sets both times. A later one was set by hand, as by tar from a machine whose clock is ahead.
    return status.st_mtime if status.st_mtime <= status.st_ctime else 0.0


def arrival(path: str) -> float:
    """Return when a file was last written or made. A new link or mode does not count."""
    status = os.stat(path)
    return min(status.st_ctime, max(status.st_mtime, birth_time(path) or status.st_ctime))


def _fault(reason: str | None) -> Verdict | None:
    return Verdict(Grade.OTHER, reason) if reason else None


class CandidateJudge:
    """Judges the candidates for one wanted file."""

    def __init__(self, wanted: Wanted, evidence: Evidence, candidates: Candidates) -> None:
        self._wanted, self._evidence, self._candidates = wanted, evidence, candidates
        self._inode = None if evidence.is_elsewhere() else wanted.inode
        self._listed, self._files = wanted.listed, evidence.files_from(wanted.path)
        """The header's ids for its path, and the files that ran from there, less the host's own."""
        host = self._on_host if len(set(wanted.listed)) > 1 else None
        if host and len(self._off_host) < len(self._files) and not is_inode(host.path, self._inode or ()):
            self._listed = tuple(one for one in wanted.listed if other_build(one, host))
            self._files = self._off_host

    @property
    def build_ids(self) -> list[str]:
        """Those by which copies are worth looking for."""
        return [self._wanted.build_id] if self._wanted.build_id else list(dict.fromkeys(self._listed))

    @property
    def is_listing_void(self) -> bool:
        """Whether the header's build id was read from a file that cannot be taken for the wanted one."""
        return self._misreading is not None and self._misreading.grade >= Grade.SUSPECT

    def verdict(self, elf: Elf, source: Provenance) -> Verdict:
        wanted = self._wanted
        if wanted.build_id:
            return _fault(other_build(wanted.build_id, elf) or lack_of_code(elf)) or PROVEN
        if fault := _fault(lack_of_code(elf)):
            return fault
        if source is Provenance.SAVED:
            return PROVEN
        # A container has a host name of its own, and can run the host's files.
        if wanted.inode and is_inode(elf.path, wanted.inode, by_generation=not self._inode):
            verdict = self._same_inode(elf, source)
        elif self._listed and (self._is_listed(elf) or not self._misreading or source <= Provenance.PROCESS):
            verdict = self._by_listing(elf, source)
        else:
            verdict = self._unlisted(elf, source)
        if verdict.grade is Grade.OTHER or (verdict is LIKELY and self._is_listed(elf) and not self._inode):
            return verdict
        return _fault(other_process(self._evidence.origin.machine, wanted, elf)) or verdict

    def is_raw_file(self, path: str, data: Buffer, source: Provenance) -> bool:
        """Judge a file that is not ELF. A copy must be a PE image: anything else may be damage."""
        if self._inode and is_inode(path, self._inode):
            written = last_write(self._wanted.path, os.stat(path))
            return not self._evidence.is_after_mapping(written, self._wanted.time, (path, self._inode))
        is_given = source in (Provenance.SYMFS, Provenance.COPY) or (
            source is Provenance.HOST and not self._wanted.inode
        )
        return source is Provenance.SAVED or (is_given and data[:2] == b"MZ")

    def is_earlier_twin(self, cached: Elf, host: Elf) -> bool:
        """Tell whether a cached file ran, and not the one with its build id that lies at the path now.

        GNU ld does not hash the names of symbols, so a build with no DWARF keeps its id if they change.
        """
        if other_build(host.build_id, cached) or lack_of_code(cached) or not cached.section(".symtab"):
            return False
        if os.path.samefile(cached.path, host.path) or (self._inode and is_inode(host.path, self._inode)):
            return False
        is_later = self._evidence.is_after_mapping(arrival(host.path), self._wanted.time)
        return bool(is_later or (self._inode and is_inode(cached.path, self._inode, by_generation=True)))

    def _is_listed(self, elf: Elf) -> bool:
        return any(not other_build(build_id, elf) for build_id in self._listed)

    def _same_inode(self, elf: Elf, source: Provenance) -> Verdict:
        """`cp` over a file keeps its inode, so its times must tell."""
        wanted, evidence, status = self._wanted, self._evidence, os.stat(elf.path)
        is_listed, written = self._is_listed(elf), last_write(wanted.path, status)
        file = (elf.path, wanted.inode or ())
        is_changed = evidence.is_after_mapping(written, wanted.time, file)
        # The listed id may be of another file of that path: a container's, or for a chroot the host's.
        is_hosts_listing = source is Provenance.HOST and len(self._files) == 1
        if self._listed and not is_listed and (is_changed is not False or is_hosts_listing):
            return Verdict(Grade.OTHER, other_build(self._listed[-1], elf) or "")
        if not fits(elf, wanted.spans, exactly=False):
            return Verdict(Grade.OTHER, "has segments that do not fit the recorded mappings")
        if is_listed and is_changed is not False and evidence.is_after_listing(written, written):
            return LIKELY  # It still has the id that perf read before that.
        if is_changed is None:
            return Verdict(Grade.DOUBTFUL, "was changed at about the time when it was mapped")
        if is_changed:
            return TOUCHED
        is_packaged = wanted.path.startswith(PACKAGED)
        if is_listed and is_packaged:
            return PROVEN
        if evidence.is_after_mapping(status.st_ctime, wanted.time, file) is False:
            return PROVEN
        # Only the change time has moved: by a new link, or by `cp -p`, which perf's older links give away.
        own = recorded_form(elf.build_id)
        linked_as = set() if is_listed else self._ids_linked_to(status)
        if linked_as <= {own}:
            return LIKELY
        return TOUCHED._replace(grade=Grade.DOUBTFUL) if own in linked_as else TOUCHED

    def _ids_linked_to(self, status: os.stat_result) -> set[str]:
        """Return the build ids that a file had whenever perf linked it into a cache."""
        ids = set()
        folders = self._candidates.cached_builds(self._wanted.present_path)
        for folder, name in product(folders, ("elf", f"elf{FORMER_LINK}")):
            with suppress(OSError):
                if os.path.samestat(os.stat(f"{folder}/{name}"), status):
                    ids.add(recorded_form(os.path.basename(folder)))
        return ids

    def _by_listing(self, elf: Elf, source: Provenance) -> Verdict:
        wanted = self._wanted
        if not self._is_listed(elf):
            return Verdict(Grade.OTHER, other_build(self._listed[-1], elf) or "")
        misreading = (
            self._misreading if source is not Provenance.SYMFS or self._misreading is TOUCHED else None
        )
        if misreading and (misreading.grade >= Grade.SUSPECT or len(self._files) <= 1):
            return misreading
        files, listings = self._files, len(self._listed)
        is_one_build = len(set(map(recorded_form, self._listed))) == 1
        # An older perf lists a file twice if it has seen it both with its generation and without.
        is_repeated = listings == 2 and is_one_build and self._evidence.was_running(wanted.path)
        if not wanted.inode or (len(files) <= 1 and (listings == 1 or is_repeated)):
            return LIKELY
        if fault := _fault(misfit(wanted, elf)):
            return fault
        # perf can list one container's id for all. Those of one image share the inode, but not the device.
        is_one_inode = all(not major and number == wanted.inode[2] for major, _, number, *_ in self._off_host)
        is_one_image = is_one_inode and is_one_build and source is Provenance.SYMFS
        is_favoured = is_one_image or self._only_fitting_id == recorded_form(elf.build_id)
        several = f"has the build id of one of the {max(len(files), listings)} files that ran from that path"
        return Verdict(Grade.DOUBTFUL if is_favoured else Grade.SUSPECT, several)

    def _unlisted(self, elf: Elf, source: Provenance) -> Verdict:
        wanted = self._wanted
        if source is Provenance.HOST and self._evidence.is_elsewhere():
            return Verdict(Grade.OTHER, "is this machine's file, and the recording is another's")
        if source is Provenance.PROCESS or (source is Provenance.HOST and wanted.inode):
            return REPLACED
        if fault := _fault(other_process(self._evidence.origin.machine, wanted, elf) or misfit(wanted, elf)):
            return fault
        if self._is_like_successor(elf):
            grade = Grade.DOUBTFUL if source is Provenance.SYMFS else Grade.SUSPECT
            return Verdict(grade, "may have changed: it equals the file that took the recorded one's place")
        return LIKELY

    @cached_property
    def _on_host(self) -> Elf | None:
        with suppress(OSError, FormatError):
            return Location(self._wanted.present_path).open() if self._inode else None
        return None

    @cached_property
    def _off_host(self) -> list[Inode]:
        """The files that ran from the path, but for the one that this machine has there."""
        host, files = self._on_host, self._evidence.files_from(self._wanted.path)
        return [inode for inode in files if not (host and is_inode(host.path, inode))]

    def _is_like_successor(self, elf: Elf) -> bool:
        """Tell whether a file is, or is a copy of, one that came to the recorded path after the mapping."""
        host, inode = self._on_host, self._inode
        if not host or not inode or not is_on_device(os.stat(host.path), inode):
            return False
        if host.path.startswith(PACKAGED) and not self._evidence.is_recent():
            return False
        is_later = self._evidence.is_after_mapping(arrival(host.path), self._wanted.time)
        return bool(is_later) and bytes(host.data) == bytes(elf.data)

    @cached_property
    def _misreading(self) -> Verdict | None:
        """The verdict on files that have the header's id, if perf may have read it from another file."""
        host, inode, evidence = self._on_host, self._inode, self._evidence
        if not host or not inode or not self._is_listed(host):
            return None
        if is_inode(host.path, inode):
            verdict = self._same_inode(host, Provenance.HOST)
            return verdict if verdict.grade >= Grade.SUSPECT else None
        status = os.stat(host.path)
        if evidence.is_after_listing(status.st_ctime, born := birth_time(host.path) or 0):
            return None  # The same build was installed again.
        reason = "has the build id that perf found at that path when it ended, but in another file than ran"
        # In another mount namespace perf reads the right file, and copies it to its cache instead of linking.
        if is_on_device(status, inode):
            is_read_here = not self._has_cached_copy(host.build_id, status)
        else:  # A container has ended before perf did. It often has the host's own release of a package.
            is_read_here = bool(self._ids_linked_to(status)) and not host.path.startswith(PACKAGED)
        is_this_boot = evidence.is_recent() or evidence.is_after_mapping(born, self._wanted.time)
        return Verdict(Grade.SUSPECT if is_read_here and is_this_boot else Grade.DOUBTFUL, reason)

    def _has_cached_copy(self, build_id: str, original: os.stat_result) -> bool:
        if len(self._listed) > 1:
            return False
        for location in self._candidates.cached(build_id, "elf"):
            with suppress(OSError):
                copy = os.stat(location.resolve())
                return copy.st_dev == original.st_dev and copy.st_ino != original.st_ino
        return False

    @cached_property
    def _only_fitting_id(self) -> str | None:
        """Of several different listed builds, the one left when the cached others do not fit the mappings."""
        fitting = set(builds := {recorded_form(build_id) for build_id in self.build_ids})
        for build_id in self.build_ids:
            for location in self._candidates.cached(build_id, "elf"):
                with suppress(OSError, FormatError):
                    if misfit(self._wanted, location.open()):
                        fitting.discard(recorded_form(build_id))
        return fitting.pop() if len(fitting) == 1 < len(builds) else None
