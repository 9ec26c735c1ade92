"""The parts of a recording and of a binary, and ways to damage them."""

import re
from typing import NamedTuple

from pyunwind.binary.elf.file import PT_NOTE, SECTION_HEADER, Elf
from pyunwind.binary.finding.finder import FileFinder
from pyunwind.perfdata.constants import Feature, Record
from pyunwind.perfdata.reader import PerfData

EDGES = [0, *(1 << bits for bits in (7, 8, 15, 16, 31, 32, 47, 48, 62, 63))]
UNREAD_SECTIONS = r"\.(bss|data|rodata|comment|note.*|debug_(loc|macro|pub|names).*|gcc_except_table)"


class Part(NamedTuple):
    name: str
    spans: list
    """Each is an offset and a size."""


def recording_parts(path):
    """Return the parts, the byte order, and each sample's time with the offset where its record ends."""
    size = path.stat().st_size
    with PerfData(path, FileFinder()) as data:
        header = data.header
        parts = {
            "header": [(0, header.data_start)],
            "features": [(header.data_end, min(512, size - header.data_end)), (header.data_end, size)],
            "records": [(header.data_start, header.data_end - header.data_start)],
        }
        samples = []
        for batch in () if Feature.COMPRESSED in header.announced else data.batches():
            records = batch.records
            sizes = dict(zip(records.at.tolist(), records.size.tolist(), strict=True))
            others = records.at[records.kind != Record.SAMPLE].tolist()
            samples += [(int(t), at + sizes[at]) for t, at in zip(batch.time, batch.record_at, strict=True)]
            found = {
                "side-band": [(at + 8, sizes[at] - 8) for at in others],
                "record headers": [(at, 8) for at in sizes],
                "fields and chains": [(at + 8, 96) for at in batch.record_at.tolist()],
                "registers": [(at, 8 * 34) for at in batch.registers_at[batch.abi != 0].tolist()],
                "stacks": [(at, 512) for at in batch.stack_at[batch.stack_size > 0].tolist()],
            }
            for name, spans in found.items():
                parts.setdefault(name, []).extend(spans)
    return _within(parts, size), header.byte_order, samples


def binary_parts(data, sampled):
    """`sampled` are the offsets of the code that the stacks pass through."""
    elf = Elf(data)
    segments_at, sections_at = elf.layout("WW").unpack_from(data, 24 + elf.word_size)
    row = elf.layout(SECTION_HEADER).size
    parts = {
        "ELF header": [(4, 60)],
        "program headers": [(segments_at, len(elf.segments) * (56 if elf.word_size == 8 else 32))],
        "section headers": [(sections_at, len(elf.sections) * row)],
        "code": [(max(offset - 24, 0) & -4, 48) for offset in sampled],
    }
    for section in elf.sections:
        if section.name and not re.fullmatch(UNREAD_SECTIONS, section.name):
            parts[section.name] = [(section.offset, section.size), (section.offset, min(section.size, 256))]
    notes = [(s.offset, s.size) for s in elf.segments if s.type == PT_NOTE]
    return _within(parts, len(data)), elf.byte_order, notes


def _within(parts, size):
    cut = {name: [(at, min(n, size - at)) for at, n in spans] for name, spans in parts.items()}
    found = (Part(name, [span for span in spans if span[1] > 0]) for name, spans in cut.items())
    return [part for part in found if part.spans]


def damage(data, part, byte_order, chance):
    """Change a bytearray inside a part. Return the lowest offset that changed."""
    if chance.random() < 0.05:
        start, size = chance.choice(part.spans)
        del data[start + chance.randrange(size) :]
        return len(data)
    if chance.random() < 0.1:  # A block that never arrived, or erased flash memory.
        start, size = chance.choice(part.spans)
        at = start + chance.randrange(size)
        length = min(chance.choice([16, 512, 4096, 1 << 20]), len(data) - at)
        data[at : at + length] = chance.choice([b"\0", b"\xff"]) * length
        return at
    lowest = len(data)
    total = sum(size for _, size in part.spans)
    for _ in range(min(1 + total // chance.choice([30, 200, 1000, 10_000]) + chance.randrange(3), 5000)):
        start, size = chance.choice(part.spans)
        width = chance.choice([1, 1, 2, 4, 8])
        at = start + (chance.randrange(size) & -width)
        old = data[at : at + width]
        data[at : at + width] = _replacement(old, data, start, size, byte_order, chance)[: len(old)]
        lowest = min(lowest, at)
    return lowest


def _replacement(old, data, start, size, byte_order, chance):
    width, value = len(old), int.from_bytes(old, byte_order)
    kind = chance.randrange(6)
    if kind == 0:
        return chance.randbytes(width)
    if kind == 1:  # A value that is plausible here.
        at = start + (chance.randrange(size) & -width)
        return data[at : at + width].ljust(width, b"\0")
    if kind == 2:
        value ^= 1 << chance.randrange(8 * width)
    elif kind == 3:
        value += chance.randint(-16, 16)
    else:
        value = chance.choice([*EDGES, 1 << 8 * width - 1]) + chance.choice([0, 0, -1, 1, -8, -4096])
    return (value % (1 << 8 * width)).to_bytes(width, byte_order)
