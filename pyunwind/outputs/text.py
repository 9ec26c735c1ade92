"""Keeping text from a recording harmless where it is printed."""


def printable(text: str) -> str:
    """Spell out control characters, line breaks and invisible formatting, as in `\\x1b` or `\\u202e`."""
    if text.isprintable():
        return text
    return "".join([char if char.isprintable() else repr(char)[1:-1] for char in text])


def all_printable(texts: list[str]) -> list[str]:
    """Apply `printable` to each, at the cost of one check where none needs it."""
    return texts if "".join(texts).isprintable() else list(map(printable, texts))
