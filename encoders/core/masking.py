"""How a rate table knows a value that `forget` removed without holding it: by a digest.

A stored row's id may hold such a value. It then gives way to its own digest, under which a late label still finds it.
"""

import hashlib
from collections.abc import Collection, Sequence

from outfold.core import keys


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def of_value(column: str, text: str | None) -> str:
    return digest(keys.key([column, text]) or "")


def holds(key: str | None, columns: Sequence[str], values: Collection[str]) -> bool:
    """Whether a level or an id, which is made of these columns, holds one of the values that have these digests."""
    texts = [key] if len(columns) == 1 else map(keys.unescaped, str(key).split(keys.SEPARATOR))
    return any(of_value(column, text) in values for column, text in zip(columns, texts, strict=True))


def stored_id(row_id: str, columns: Sequence[str], masked: Collection[str]) -> str:
    """The id under which a version with this `Header.masked` holds a row."""
    return digest(row_id) if masked and holds(row_id, columns, masked) else row_id
