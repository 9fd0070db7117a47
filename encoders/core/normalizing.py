"""What `normalize: true` does to a level's text. It is part of the stored format and never changes.

Engines disagree on `lower`, which follows a locale and a release of Unicode, and Spark cannot compose accents. So the
rule is a fixed table of characters, which every engine applies exactly:

1. An accented Latin, Greek or Cyrillic letter becomes its plain letter followed by its accents, as in Unicode's NFD.
2. A capital of those scripts becomes its small letter.
3. Every kind of white space becomes a plain space, and spaces at either end are dropped.

`spark/inputs/level_columns.py` does the same in Spark, and `sinks/sql_keys.py` in SQL.
"""

import unicodedata
from collections import defaultdict
from itertools import chain
from typing import NamedTuple

# Unicode never changes a character's decomposition or its case pair.
_LATIN = (*range(0x41, 0x5B), *range(0xC0, 0x250), *range(0x1E00, 0x1F00))
_GREEK = range(0x386, 0x3CF)
_CYRILLIC = range(0x400, 0x500)
_SPACES = (*range(0x09, 0x0E), 0x85, 0xA0, 0x1680, *range(0x2000, 0x200B), 0x2028, 0x2029, 0x202F, 0x205F, 0x3000)
_MOST_GROUPS = 9  # that a replacement can name in every warehouse


class Swap(NamedTuple):
    """The arguments of SQL's `translate`: each character of `old` becomes the one at its place in `new`."""

    old: str
    new: str


class Rewrite(NamedTuple):
    """The arguments of `regexp_replace`, with a group written as `$1`."""

    pattern: str
    replacement: str


def normalized(text: str) -> str:
    """The one text that all spellings of this one share. Normalizing it again changes nothing."""
    return text.translate(_TABLE).strip(" ")


def _build_table() -> dict[int, str]:
    table = dict.fromkeys(_SPACES, " ")
    for code in chain(_LATIN, _GREEK, _CYRILLIC):
        letter, *marks = list(unicodedata.normalize("NFD", chr(code)))
        small = letter.lower().replace("\u03c2", "\u03c3")  # the two small sigmas share one capital
        spelling = small + "".join(marks)
        if spelling != chr(code):
            table[code] = spelling
    return table


def _build_swap(below: int) -> Swap:
    codes = [code for code in _TABLE if code < below]
    return Swap(old="".join(map(chr, codes)), new="".join(_TABLE[code][0] for code in codes))


def _list_accents(place: int) -> list[tuple[str, str]]:
    """Each combining mark, with the letters that have it as their first accent, or as their second."""
    letters_by_mark: dict[str, str] = defaultdict(str)
    for code, spelling in _TABLE.items():
        if len(spelling) > place:
            letters_by_mark[spelling[place]] += chr(code)
    return list(letters_by_mark.items())


def _build_rewrites() -> list[Rewrite]:
    """Put each letter's marks after it, nine kinds of mark at a time, since a rewrite for each would nest 36 deep.

    A rewrite has a group of letters for each mark, and writes an `A`, the group and the mark for all nine. Only one
    group holds a letter, so the last rewrite removes every `A` along with any mark that follows it directly.
    """
    rewrites = [Rewrite("A", "a")]  # which frees the `A`
    for place in (2, 1):  # second accents first, because a mark goes in before those that are there already
        accents = _list_accents(place)
        for start in range(0, len(accents), _MOST_GROUPS):
            groups, replacement = [], ""
            for number, (mark, letters) in enumerate(accents[start : start + _MOST_GROUPS], start=1):
                groups.append(f"([{letters}])")
                replacement += f"A${number}{mark}"
            rewrites.append(Rewrite("|".join(groups), replacement))
    marks = "".join(mark for mark, _ in _list_accents(1) + _list_accents(2))
    return [*rewrites, Rewrite(f"A[{marks}]?", "")]


_TABLE = _build_table()

# The table in steps that SQL has, where `translate` cannot make two characters of one: the REWRITES in their order,
# and then the SWAP. Text in ASCII needs only the ASCII_SWAP.
REWRITES = _build_rewrites()
SWAP = _build_swap(below=0x10000)
ASCII_SWAP = _build_swap(below=0x80)
