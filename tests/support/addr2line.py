"""What another tool says of inlined functions and lines."""

import re

from support.tools import run


def addr2line(tool, file, addresses):
    text = run(tool, "-a", "-i", "-f", "-C", "-e", file, *map(hex, addresses)).stdout
    for block in re.split(r"(?m)^0x[0-9a-f]+\n", text)[1:]:
        rows = block.splitlines()
        places = (re.match(r"(.*):(\d*)", row).groups() for row in rows[1::2])
        yield tuple(rows[:-2:2]), tuple((path, int(line or 0) or None) for path, line in places)
