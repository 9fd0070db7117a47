"""What a version of the rates may be called."""

from typing import Any

from outfold.core.errors import OutfoldError

_LONGEST = 80  # bytes: escaped, it must still fit in a folder's name
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def check_name(version: Any) -> None:
    one_line = isinstance(version, str) and version.strip() == version and version.isprintable()
    if not one_line or not 0 < len(version.encode()) <= _LONGEST or version == _NULL_PARTITION:
        raise OutfoldError(
            f"version {version!r} is not a name. Use one line of text of up to {_LONGEST} bytes, "
            "with no space at either end, such as '2026-12-01'."
        )
