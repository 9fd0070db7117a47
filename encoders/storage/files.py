"""Files that the driver reads and writes itself, such as reports, exports and job files, on any store.

Each function takes a path or a URI as the user wrote it. None needs Spark, so none has Spark's credentials.
"""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.fs
from pyarrow.fs import FileType, LocalFileSystem

from outfold.core.errors import OutfoldError
from outfold.storage import azure, clouds
from outfold.storage.addresses import Address, refuse_secrets, without_signatures

PathOrUri = str | os.PathLike[str]

_ELSEWHERE = "Use a local path, a /Volumes path, or an s3://, gs:// or abfss:// URI."


class Listed(NamedTuple):
    name: str  # the path below the listed folder, with `/` between its parts; empty if a file was listed
    size: int


def file_system(where: PathOrUri) -> tuple[pyarrow.fs.FileSystem, str]:
    """The pyarrow file system that holds a place, and the path that it has there."""
    written = os.fspath(where)
    refuse_secrets(written)
    if written.startswith("table:"):
        raise OutfoldError(f"{written} names a table, and a file is needed here. {_ELSEWHERE}")
    address = Address.of(written)
    if address.is_local:
        mount = "/".join(address.path.split("/")[:2])
        if written.lower().startswith("dbfs:") and not os.path.isdir(mount):
            raise OutfoldError(f"cannot open {written}: this machine has no {mount}. {_ELSEWHERE}")
        return LocalFileSystem(), address.path
    try:
        if cloud := clouds.BY_STORE.get(address.store):
            store, root = cloud.open_bucket(address.host)
        elif address.store in ("hdfs", "viewfs"):
            store, root = pyarrow.fs.FileSystem.from_uri(f"{address.store}://{address.host}/")
        else:
            raise OSError(f"outfold has no client of its own for {address.store}://{address.host}")
    except (OSError, ImportError, pa.ArrowException) as error:
        raise OutfoldError(f"cannot open {written}: {cause(error)}. {_cure(address, _ELSEWHERE)}") from None
    return store, f"{root.rstrip('/')}{address.path}".rstrip("/")


def exists(where: PathOrUri) -> bool:
    return _kind(where) in (FileType.File, FileType.Directory)


def is_file(where: PathOrUri) -> bool:
    return _kind(where) == FileType.File


def is_folder(where: PathOrUri) -> bool:
    return _kind(where) == FileType.Directory


def _kind(where: PathOrUri) -> FileType:
    store, path = file_system(where)
    with explained("read", where):
        entry = store.get_file_info(path)
        return FileType.Directory if azure.marks_a_folder(store, entry) else entry.type


def list_files(where: PathOrUri) -> list[Listed]:
    """Every file at any depth, hidden ones too, in the order of their names. Nothing, if the place is not there."""
    store, path = file_system(where)
    with explained("list", where):
        top = store.get_file_info(path)
        if top.is_file and not azure.marks_a_folder(store, top):
            return [Listed("", top.size)]
        entries = store.get_file_info(pyarrow.fs.FileSelector(path, allow_not_found=True, recursive=True))
        folders = {entry.path for entry in entries if not entry.is_file}
        listed = []
        for entry in entries:
            is_known_folder = entry.path in folders and not entry.size  # which spares a request for each partition
            if entry.is_file and not is_known_folder and not azure.marks_a_folder(store, entry):
                listed.append(Listed(entry.path[len(path) :].lstrip("/"), entry.size))
    return sorted(listed)


def read_bytes(where: PathOrUri, most: int | None = None) -> bytes:
    """The whole file as it is stored, or its first `most` bytes."""
    store, path = file_system(where)
    with explained("read", where):
        if isinstance(store, LocalFileSystem):
            with open(path, "rb") as file:  # which, unlike pyarrow, also reads a pipe such as /dev/stdin
                return file.read(most)
        with store.open_input_file(path) as file:
            return file.read(most)


@contextmanager
def replacing(where: PathOrUri, even_a_folder: bool = False) -> Iterator[Path]:
    """A local file to fill, which takes the target's place at the end, so that nobody reads half a file."""
    store, path = file_system(where)
    was_folder = is_folder(where)
    if was_folder and not even_a_folder:
        raise OutfoldError(f"cannot write {where}: it is a folder. Name a file.")
    local = isinstance(store, LocalFileSystem)
    with explained("write", where):
        if local:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=Path(path).parent if local else None) as folder:
            draft = Path(folder, "draft")
            yield draft
            if was_folder:
                store.delete_dir(path)
            if local:
                os.replace(draft, path)
            elif Address.of(where).store == "abfss":
                azure.upload(draft, store, path)
            else:  # an object appears only when its upload is complete
                pyarrow.fs.copy_files(str(draft), path, destination_filesystem=store)


def write_text(where: PathOrUri, text: str) -> None:
    with replacing(where) as draft:
        draft.write_text(text, encoding="utf-8")


def remove_folder(where: PathOrUri) -> None:
    """Remove a folder that outfold made, if it is there and within reach."""
    with suppress(OutfoldError, OSError):
        store, path = file_system(where)
        store.delete_dir(path)


@contextmanager
def explained(doing: str, where: PathOrUri) -> Iterator[None]:
    """Turns a failure of the disk or the store into a refusal that names the file."""
    try:
        yield
    except FileNotFoundError:
        raise OutfoldError(f"cannot {doing} {where}: No such file or directory. Check the path.") from None
    except (OSError, pa.ArrowException) as error:
        if not isinstance(error, OSError) and type(error) is not pa.ArrowException:
            raise  # its subclasses are about the rows, and not about the store
        cure = _cure(Address.of(where), "Check the path.")
        raise OutfoldError(f"cannot {doing} {where}: {cause(error)}. {cure}") from None


def _cure(address: Address, otherwise: str) -> str:
    cloud = clouds.BY_STORE.get(address.store)
    return cloud.CURE if cloud else otherwise


def cause(error: Exception) -> str:
    """On one line, without the colours that deltalake adds, the markup of a store's answer and its request's id."""
    said = getattr(error, "strerror", None) or str(error)
    said = re.sub(r"\s*\x1b\[\d+m↳\x1b\[0m", ":", said)
    said = re.sub(r"</?(\?xml[^>]*|Error|Code|Message)>", " ", said.partition("\nRequestId:")[0])
    lines = dict.fromkeys(line.strip() for line in said.splitlines())
    return without_signatures(" ".join(filter(None, lines))).rstrip(". ")
