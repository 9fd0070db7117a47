"""Spark's path patterns, such as `days/{jan,feb}*.csv`. A backslash makes the next character plain.

No library's are the same: fsspec's and Python's know neither braces nor backslashes, and read `**` as any depth.
"""

import os
import re
from contextlib import suppress
from fnmatch import fnmatchcase

import pyarrow.fs

from outfold.core.errors import OutfoldError
from outfold.storage import files
from outfold.storage.addresses import Address

_SIGN = r"[\[\]{}*?\\]"
_ESCAPED = r"\\(.)"
_ALTERNATIVES = re.compile(r"(?<!\\)\{([^{}]*)\}")


def is_pattern(written: str) -> bool:
    """A name that exists as it is written is meant as it is written."""
    if not re.search(_SIGN, written):
        return False
    with suppress(OutfoldError):
        return not files.exists(written)
    return True


def escaped(path: str) -> str:
    """The pattern that matches only this path."""
    return re.sub(f"({_SIGN})", r"\\\1", path)


def fixed_part(written: str) -> str:
    """The place itself, or the folder in which a pattern begins."""
    if not is_pattern(written):
        return written
    return re.split(_SIGN, written)[0].rpartition("/")[0] or "/"


def would_read(pattern: Address, place: Address) -> bool:
    """Whether the pattern matches the place or a folder above it, through any symbolic link."""
    if (place.store, place.host) != (pattern.store, pattern.host):
        return False
    if place.is_local and os.path.exists(pattern.path):
        return False
    resolve = os.path.realpath if place.is_local else str
    names = resolve(place.path).split("/")
    for alternative in _spelt_out(resolve(pattern.path)):
        parts = alternative.split("/")
        if len(names) >= len(parts) and all(map(_matches, names, parts)):
            return True
    return False


def expand(pattern: str) -> list[str]:
    """The files and folders that match, as paths or URIs."""
    address = Address.of(pattern)
    root = "" if address.is_local else f"{address.store}://{address.host}"
    return sorted({place for spelt in _spelt_out(address.path) for place in _descend(root, spelt.split("/")[1:])})


def _descend(place: str, parts: list[str]) -> list[str]:
    """A part with no wildcard is not looked for, so the folders above an input need not be listable."""
    if not parts:
        return [place] if files.exists(place) else []
    part, folder, names = parts[0], f"{place}/", []
    if not re.search(r"[*?\[]", re.sub(_ESCAPED, "", part)):
        names = [re.sub(_ESCAPED, r"\1", part)]
    elif files.is_folder(folder):
        store, path = files.file_system(folder)
        with files.explained("list", folder):
            entries = store.get_file_info(pyarrow.fs.FileSelector(path))
        names = [entry.base_name for entry in entries if _matches(entry.base_name, part)]
    return [match for name in names for match in _descend(folder + name, parts[1:])]


def _matches(name: str, part: str) -> bool:
    return fnmatchcase(name, re.sub(_ESCAPED, r"[\1]", part).replace("[^", "[!"))


def _spelt_out(pattern: str) -> list[str]:
    """`{jan,feb}.csv` as `jan.csv` and `feb.csv`."""
    choice = _ALTERNATIVES.search(pattern)
    if not choice:
        return [pattern]
    before, after = pattern[: choice.start()], pattern[choice.end() :]
    return [spelt for option in choice[1].split(",") for spelt in _spelt_out(before + option + after)]
