"""The ELF file: its segments, sections and symbols."""
