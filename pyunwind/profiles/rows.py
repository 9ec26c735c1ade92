"""Being moved."""

from pyunwind.columnar.portions import portions
from pyunwind.profiles.tallies import totals

__all__ = ["portions", "totals"]
