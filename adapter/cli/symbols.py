"""A corpus that every machine has, and whose answers anyone can judge: the names of Unicode's emoji and symbols."""

import unicodedata

PLANES = range(0x20000)  # the first two planes hold all the symbols


def symbols() -> dict[str, str]:
    """Each symbol's name, in lower case, and the symbol."""
    found = [character for character in map(chr, PLANES) if unicodedata.category(character) == "So"]
    return {unicodedata.name(character).lower(): character for character in found}


def is_emoji(character: str) -> bool:
    """Roughly: whether a symbol is in one of the blocks of pictures."""
    return "\u2600" <= character < "\u27c0" or "\U0001f300" <= character < "\U0001f700" or character >= "\U0001f900"
