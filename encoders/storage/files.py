"""Whole files, such as reports, exports and job files, which the driver reads and writes itself."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from outfold.core.errors import OutfoldError


def read_bytes(where: str | os.PathLike[str]) -> bytes:
    try:
        return Path(where).read_bytes()
    except OSError as error:
        raise OutfoldError(f"cannot read {where}: {error.strerror or error}. Check the path.") from None


@contextmanager
def replacing(where: str | os.PathLike[str]) -> Iterator[Path]:
    """A local file to fill, which takes the target's place at the end, so that nobody reads half a file."""
    target = Path(where)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            yield Path(folder, "draft")
            os.replace(Path(folder, "draft"), target)
    except OSError as error:
        raise OutfoldError(f"cannot write {target}: {error.strerror or error}. Choose another file.") from None


def write_text(where: str | os.PathLike[str], text: str) -> None:
    with replacing(where) as draft:
        draft.write_text(text, encoding="utf-8")


def remove_folder(where: str | os.PathLike[str]) -> None:
    """Remove a folder that outfold made, if it is there."""
    shutil.rmtree(where, ignore_errors=True)
