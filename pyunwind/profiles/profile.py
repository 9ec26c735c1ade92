"""Being moved."""

from pyunwind.profiling import Profile

__all__ = ["Profile"]
