"""Profiles for `pprof` and the services that take its format."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from pyunwind.binary.module import Kind
from pyunwind.columnar.arrays import ADDRESS_MASK, Numbering, groups
from pyunwind.columnar.portions import portions
from pyunwind.columnar.ranking import in_use, rank_columns
from pyunwind.outputs.pprof.columns import Part, joined, number_fields, sized_field, varints
from pyunwind.outputs.pprof.schema import message_classes
from pyunwind.outputs.text import all_printable
from pyunwind.profiles.tallies import FRAMES_AT_ONCE, REASON_FRAMES
from pyunwind.rule import STOPS

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Ints, Unsigned
    from pyunwind.outputs.pprof.columns import Bytes
    from pyunwind.profiles.weighted import WeightedStacks

_FILE_SPACING = 1 << 40
"""A profile spans many processes, so each library is placed at a made-up multiple of this."""
_PAGE_SIZE = 4096
"""What pprof's elfexec.ProgramHeadersForMapping assumes."""
_GZIP_WINDOW = 16 + zlib.MAX_WBITS


def pprof_bytes(profile: WeightedStacks) -> bytes:
    """Return the gzipped profile, with each stack's number of samples and sum of periods."""
    compressor = zlib.compressobj(zlib.Z_BEST_SPEED, wbits=_GZIP_WINDOW)
    chunks = list(map(compressor.compress, _Encoder(profile.compact()).chunks()))
    return b"".join([*chunks, compressor.flush()])


class _Encoder:
    """Ids count from 1, and string 0 is the empty one."""

    def __init__(self, profile: WeightedStacks) -> None:
        self._profile = profile
        self._strings = Numbering("")
        self._message = message_classes()["Profile"]()
        """All but the large tables."""

    def chunks(self) -> Iterator[Any]:
        """Yield messages that each have some of the profile's fields. Strung together, they are one."""
        locations = self._profile.locations
        names = locations.marked_names
        examples, functions = rank_columns(names.codes, locations.files.codes)
        name, file = (
            self._strings.of(column.values).take(column.codes.take(examples))
            for column in (names, locations.files)
        )
        self._add_types()
        mappings, addresses = self._add_mappings()
        reasons, labels = self._add_reasons(len(examples)), self._labels()
        self._message.string_table.extend(all_printable(list(self._strings)))
        yield self._message.SerializeToString()

        ids = np.arange(1, len(examples) + 1)
        yield _table("function", number_fields("Function", id=ids, name=name, filename=file))
        line = number_fields("Line", function_id=functions + 1, line=locations.lines)
        lines = joined(sized_field("Location", "line", line)).grouped(locations.depths)
        ids = np.arange(1, len(addresses) + 1)
        fields = number_fields("Location", id=ids, mapping_id=mappings, address=addresses)
        yield _table("location", [*fields, lines])
        yield from self._samples(varints(ids), reasons, labels)

    def _add_types(self) -> None:
        message, strings, profile, rows = self._message, self._strings, self._profile, self._profile.tallies
        period_type = {
            "type": strings[profile.measure or profile.event or "events"],
            "unit": strings[profile.unit],
        }
        message.sample_type.add(type=strings["samples"], unit=strings["count"])
        message.sample_type.add(**period_type)
        message.period_type.MergeFrom(message_classes()["ValueType"](**period_type))
        message.period = int(rows.periods.sum()) // max(int(rows.samples.sum()), 1)
        message.default_sample_type = period_type["type"] if rows.periods.any() else strings["samples"]

    def _add_mappings(self) -> tuple[Ints, Unsigned]:
        """Return each location's mapping and address."""
        locations = self._profile.locations
        modules, members = locations.modules.values, dict(groups(locations.modules.codes))
        with_lines = set(in_use(locations.scope_modules.codes[locations.lines != 0], len(modules)).tolist())

        def rank(index: int) -> tuple[Any, ...]:
            # pprof takes the first mapping for the main program.
            path, kind, *_ = modules[index]
            return (
                kind != Kind.USER,
                ".so" in path or path.startswith("["),
                -locations.depths[members[index]].sum(),
            )

        mappings, addresses = np.empty(len(locations.offsets), np.int64), locations.offsets.copy()
        for number, index in enumerate(sorted(members, key=rank), 1):
            path, kind, build_id, segment, segment_address = modules[index]
            offsets = addresses.take(members[index])
            least, most = int(offsets.min()), int(offsets.max())
            # The offsets of kernel, JIT and unmapped code are addresses already.
            is_file = kind == Kind.USER and most < _FILE_SPACING
            shift = number * _FILE_SPACING * is_file
            if is_file and number == 1 and segment <= segment_address < _FILE_SPACING:
                shift = (
                    segment_address - segment
                )  # Go 1.19's pprof disassembles only at a file's own addresses.
            # pprof finds a file's own addresses from the segment that it takes the mapping to be of.
            start = segment - segment % _PAGE_SIZE
            mappings[members[index]], addresses[members[index]] = number, offsets + np.uint64(shift)
            self._message.mapping.add(
                id=number,
                memory_start=shift + start if is_file else least,
                file_offset=start if is_file else 0,
                memory_limit=min(shift + most + 1, ADDRESS_MASK),
                filename=self._strings[path],
                build_id=self._strings[build_id],
                has_functions=True,
                has_filenames=index in with_lines,
                has_line_numbers=index in with_lines,
                has_inline_frames=index in with_lines,
            )
        return mappings, addresses

    def _add_reasons(self, functions: int) -> Part:
        """Add a location for each reason that stacks hang under. Return its id, or nothing, by stop."""
        used = in_use(self._profile.row_stops, len(STOPS)).tolist()
        ids, counts = [], np.zeros(len(STOPS), np.int64)
        for number, stop in enumerate(filter(REASON_FRAMES.__getitem__, used), 1):
            ids.append(len(self._profile.locations.depths) + number)
            counts[stop] = 1
            self._message.function.add(id=functions + number, name=self._strings[REASON_FRAMES[stop]])
            self._message.location.add(id=ids[-1]).line.add(function_id=functions + number)
        return varints(np.array(ids, np.int64)).grouped(counts)

    def _labels(self) -> Part:
        """Return the labels of each thread's samples."""
        threads, parts = self._profile.threads, []
        for index, key in enumerate(("comm", "pid", "tid")):
            keys = np.full(len(threads), self._strings[key])
            texts = self._strings.of(str(thread[index]) for thread in threads)
            parts += sized_field("Sample", "label", number_fields("Label", key=keys, str=texts))
        return joined(parts)

    def _samples(self, ids: Part, reasons: Part, labels: Part) -> Iterator[Bytes]:
        rows, threads, stops = self._profile.tallies, self._profile.row_threads.codes, self._profile.row_stops
        for some, own in portions(rows.lengths, FRAMES_AT_ONCE):
            frames = ids.take(rows.frames[own]).grouped(rows.lengths[some])
            stacks = sized_field("Sample", "location_id", [frames, reasons.take(stops[some])])
            values = sized_field(
                "Sample", "value", [varints(rows.samples[some]), varints(rows.periods[some])]
            )
            yield _table("sample", [*stacks, *values, labels.take(threads[some])])


def _table(name: str, fields: list[Part]) -> Bytes:
    return joined(sized_field("Profile", name, fields)).data
