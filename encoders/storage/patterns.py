"""The files and folders that one of Spark's path patterns matches, found by the driver."""

import re
from fnmatch import fnmatchcase

import pyarrow.fs

from outfold.storage import files
from outfold.storage.addresses import Address, spelt_out

_ESCAPED = r"\\(.)"


def expand(pattern: str) -> list[str]:
    """As paths or URIs. A backslash makes the next character plain."""
    address = Address.of(pattern)
    root = "" if address.is_local else f"{address.store}://{address.host}"
    found = []
    for alternative in spelt_out(address.path):
        places = [root]
        for part in alternative.split("/")[1:]:
            places = [f"{place}/{name}" for place in places for name in _names_like(part, f"{place}/")]
        found += [place for place in places if files.is_file(place) or files.is_folder(place)]
    return sorted({*found})


def _names_like(part: str, folder: str) -> list[str]:
    """A part with no wildcard is not looked for, so the folders above an input need not be listable."""
    if not re.search(r"[*?\[]", re.sub(_ESCAPED, "", part)):
        return [re.sub(_ESCAPED, r"\1", part)]
    if not files.is_folder(folder):
        return []
    store, path = files.file_system(folder)
    with files.explained("list", folder):
        entries = store.get_file_info(pyarrow.fs.FileSelector(path))
    for_fnmatch = re.sub(_ESCAPED, r"[\1]", part).replace("[^", "[!")
    return [entry.base_name for entry in entries if fnmatchcase(entry.base_name, for_fnmatch)]
