"""Fuzz DWARF CFI and its expressions: python fuzz/cfi.py -max_total_time=600 -max_len=256 -len_control=0"""

import steps
from steps import cfiwriter as w

from pyunwind.arch import architectures


def flipped(valid, data):
    return bytes(a ^ b for a, b in zip(valid, data.ljust(len(valid), b"\0"), strict=False))


def test_one_input(data):
    """The first two bytes choose the architecture, and which part of a valid file the rest replaces."""
    if len(data) < 2:
        return
    arch, part, data = architectures()[data[0] % len(architectures())], data[1] % 10, data[2:]
    programs = [data, w.def_cfa_expression(data), w.expression(w.return_column(arch), data)]
    debug = part == 3
    frames = w.section(
        {w.START: programs[part] if part < 3 else w.def_cfa_offset(16)}, arch=arch, debug=debug
    )
    header = b""
    if part in (3, 4):
        frames = flipped(frames, data) + data[len(frames) :]
    elif part == 5:
        frames = w.section({w.START: data[8:]}, arch=arch, initial=data[:8])
    elif part == 6:
        frames = w.section({w.START: data}, arch=arch, signal=True)
    elif part == 7:
        header = b"\x01" + data
    elif part == 8:
        frames, header = w.usual_sections({w.START: data}, arch=arch).values()
    elif part == 9:
        frames, header = w.usual_sections({w.START: w.def_cfa_offset(16)}, arch=arch).values()
        frames, header = flipped(frames, data), flipped(header, data[len(frames) :])
    sections = {".debug_frame" if debug else ".eh_frame": frames, ".eh_frame_hdr": header}
    steps.check(arch, sections, {".eh_frame_hdr": w.PT_GNU_EH_FRAME})


if __name__ == "__main__":
    steps.run(test_one_input)
