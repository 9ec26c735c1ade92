"""Remote unwinding by elfutils' libdw, which has every architecture."""

from pyunwind.native.cursor import Accessors, BaseCursor

__all__ = ["Accessors", "Cursor"]


class Cursor(BaseCursor):
    """Each step is a call of `dwfl_getthread_frames`, which reads the stack through the accessors."""

    library = "libdw"
