"""MIPS: o32 and n64, in both byte orders."""
