"""Inlined functions and source lines, from DWARF 2 to 5. https://dwarfstd.org/dwarf5std.html"""
