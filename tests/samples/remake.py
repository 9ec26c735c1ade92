"""Remake the samples here, with the cross compilers and qemu-user.

From the top of the repository: PYTHONPATH=tests python -m samples.remake
"""

from support.captured import SAMPLES, TOOLS, record

for arch in TOOLS:
    (SAMPLES / arch).mkdir(exist_ok=True)
    record(SAMPLES / arch, arch=arch)
