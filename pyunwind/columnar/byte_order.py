"""Byte orders, for code that must run before NumPy is loaded as well as after."""

from typing import Literal

ByteOrder = Literal["little", "big"]
STRUCT_ORDER = {"little": "<", "big": ">"}
