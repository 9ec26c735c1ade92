"""ELF files: their code, symbols and source lines, and finding the file that ran."""
