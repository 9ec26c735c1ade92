"""Remote unwinding by libunwind, which has a library for each architecture."""

from pyunwind.native.cursor import Accessors, BaseCursor

__all__ = ["Accessors", "Cursor"]


class Cursor(BaseCursor):
    """Each step is a call of `unw_step`, which reads the stack through the accessors."""

    library = "libunwind"
