"""Lists of levels: how a column is cut into items, and how a row pools what its items get."""

from __future__ import annotations

import string
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, PlainSerializer

from outfold.core.settings import before
from outfold.spec.values import Name, as_mapping, as_pairs, one_or_many

# Any other `split` is the text that stands between the items.
ARRAY = "array"  # the column holds lists already. A fit notes this of every such column
WORDS = "words"
BRACKETS = "brackets"  # a list as JSON, Python or PostgreSQL prints it

# These cut at any of several characters, all in ASCII, on which the engines and the warehouses agree.
BREAKS = {WORDS: string.whitespace + string.punctuation, BRACKETS: "[]{}\"',\t\n\r"}
MOST_ITEMS = 1_000  # distinct ones, in a row
TOO_MANY = f"which has more than {MOST_ITEMS:,} distinct items, the limit for a row. Keep the first ones"

Pool = Literal["mean", "min", "max", "sum"]
DEFAULT_POOLS: tuple[Pool, ...] = ("mean", "min", "max")

_BREAKS_AS_COMMAS = {split: dict.fromkeys(map(ord, breaks), ",") for split, breaks in BREAKS.items()}


def pieces(text: str, split: str) -> list[str]:
    """A text, cut up. Spaces around a piece are no part of it."""
    if split in BREAKS:
        text, split = text.translate(_BREAKS_AS_COMMAS[split]), ","
    return [piece.strip(" ") for piece in text.split(split)]


def literally(text: str) -> str:
    """A pattern for Spark, in which no character has a meaning of its own."""
    return "".join(f"\\x{{{ord(character):X}}}" for character in text)


_Separator = Annotated[str, Field(min_length=1)]
Splits = Annotated[tuple[tuple[Name, _Separator], ...], BeforeValidator(as_pairs), PlainSerializer(as_mapping)]
Pools = Annotated[tuple[Pool, ...], before(one_or_many)]
